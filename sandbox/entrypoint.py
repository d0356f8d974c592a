"""The main program of a sandboxed Python process. It is started by path, and must start fast.

The request comes on standard input, and the answer leaves by a descriptor of its own.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from typing import Any

_FILE = "<code>"
_EFBIG = 27


class ModuleFinder:
    """Finds the app's modules without listing their folders, which the sandbox forbids."""

    def __init__(self, files: Mapping[str, str | None], namespaces: bool = False) -> None:
        self._files = {name: file for name, file in files.items() if (file is None) == namespaces}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        from importlib.machinery import ModuleSpec, SourceFileLoader
        from importlib.util import spec_from_file_location

        if (file := self._files[name]) is None:
            return ModuleSpec(name, None, is_package=True)
        loader = None if file.endswith((".pyc", ".so")) else SourceFileLoader(name, file)
        return spec_from_file_location(name, file, loader=loader)


def _load(source: str, name: str) -> dict[str, Any]:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, _FILE, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _awaited(value: Any) -> Any:
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio

    async def wait() -> Any:
        return await value

    return asyncio.run(wait())


def _code(request: dict[str, Any]) -> bytes:
    import json

    names = _load(request["program"], "forged")
    if "run" not in names:
        raise NameError("name 'run' is not defined")
    result = _awaited(names["run"](json.loads(request["input"])))
    return b"J" + _json(result)


def _function(request: dict[str, Any]) -> bytes:
    import pickle

    sys.meta_path.insert(0, ModuleFinder(request["modules"]))
    sys.meta_path.append(ModuleFinder(request["modules"], namespaces=True))
    result = _awaited(pickle.loads(request.pop("program"))())
    if request["kind"] == "function":
        return _tool_result(result, request["max_bytes"] - 1)
    if isinstance(result, bytes):
        return b"B" + result
    if _room_after(result, sys.maxsize) < 0:  # Importing swarmlog takes longer than most calls.
        from swarmlog.events.plain import to_plain

        result = to_plain(result)
    return b"J" + _json(result)


def _tool_result(result: Any, max_bytes: int) -> bytes:
    """A tool that has returned gives what can be shown of its result, and never an error."""
    if _room_after(result, max_bytes) >= 0 and len(data := _json(result)) <= max_bytes:
        return b"J" + data
    from swarmlog.sandbox.display import cut, displayable, image_as_text

    for on_image in (image_as_text, None):  # Images that are too large must not cost the rest.
        if len(data := _json(displayable(result, max_bytes, on_image))) <= max_bytes:
            return b"J" + data
    return b"C" + cut(data.decode(), max_bytes).encode()


def _json(value: Any) -> bytes:
    import json

    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def _room_after(value: Any, room: int, depth_left: int = 64) -> int:
    """At most so many bytes are left after the value's JSON. It is negative if that is not plain.

    Encoding a value that is far too large could exceed the run's memory.
    """
    kind = type(value)
    if kind is str:
        return room - len(value) - 2
    if kind in (float, int):
        return room - 1 if abs(value) < 1e308 else -1
    if value is None or kind is bool:
        return room - 4
    if depth_left == 1 or kind not in (dict, list):
        return -1
    if kind is dict:
        if any(type(key) is not str for key in value):
            return -1
        room, value = room - sum(map(len, value)), value.values()
    for item in value:
        if (room := _room_after(item, room, depth_left - 1)) < 0:
            break
    return room - 2


def _script(request: dict[str, Any]) -> bytes:
    import site

    site.setquit()
    sys.argv[:] = [_FILE]
    try:
        _load(request["program"], "__main__")
    except Exception as error:
        if _name(error) in ("MemoryError", "RecursionError", "FileTooLarge"):
            raise
        import linecache
        import traceback

        linecache.cache[_FILE] = (0, None, request["program"].splitlines(True), _FILE)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != _FILE:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    sys.exit(0)


def _name(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno == _EFBIG:
        return "FileTooLarge"
    return "MemoryError" if isinstance(error, MemoryError) else type(error).__name__


def _failure(error: BaseException) -> bytes:
    import json

    reason, line, frames = str(error), None, error.__traceback__
    if isinstance(error, SyntaxError) and error.filename == _FILE:
        reason, line = error.msg, error.lineno
    while frames:
        if frames.tb_frame.f_code.co_filename == _FILE:
            line = frames.tb_lineno
        frames = frames.tb_next
    return b"E" + json.dumps([_name(error), reason[:2000], line]).encode()


def _tool_failure(error: BaseException) -> bytes:
    from swarmlog.events.errors import describe, leaves, message_of, safe_to_store
    from swarmlog.sandbox.causes import leaves_outcome_unknown

    first, *others = leaves(error)
    reason = safe_to_store("; ".join([message_of(first)[:4000], *map(describe, others[:9])]), 1900)
    return b"E" + _json([_name(first), reason, None, leaves_outcome_unknown(error)])


def main() -> None:
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    request = marshal.loads(sys.stdin.buffer.read())
    kind, path = request["kind"], request["path"]
    sys.path[:] = dict.fromkeys([*path, *sys.path] if kind == "limited" else [*sys.path, *path])
    try:
        answer = {"code": _code, "script": _script}.get(kind, _function)(request)
    except BaseException as error:
        if kind == "script" and isinstance(error, SystemExit):
            raise
        if isinstance(error, MemoryError):  # There may be none left to describe it with.
            answer = b'E["MemoryError", "", null]'
        else:
            answer = _tool_failure(error) if kind == "function" else _failure(error)
    with open(descriptor, "wb") as file:
        file.write(answer)
    os._exit(0)  # Threads that the code left behind must not hold the answer up.


if __name__ == "__main__":
    main()
