"""Whether a changed file still parses. Python is judged by the version that the project uses."""

import ast
import json
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import NoReturn

from swarmlog.features.graphs.plans import FileChange
from swarmlog.features.graphs.texts import Text
from swarmlog.tools.workspace import OutOfBounds, Workspace

_DIALECT = re.compile(r"(?m)(?:^|\s)/[/*]|\{\{|\{%|,\s{0,200}[]}]")
"""Signs of JSON with comments, and of templates."""
_VERSIONS = {
    ".venv/pyvenv.cfg": r"version(?:_info)? *= *",
    "venv/pyvenv.cfg": r"version(?:_info)? *= *",
    ".python-version": r"[a-z-]*",
    "pyproject.toml": r"(?:requires-)?python *= *(?:.*[>~=]= *|.[~^]?)",
    "setup.cfg": r"python_requires *=.*[>~=]= *",
    "setup.py": r".*python_requires *=.*[>~=]= *",
}
"""Files that name a project's Python, the most telling first, and the text before its version."""
_OLDEST_MINOR = 7


def syntax_fault(change: FileChange, space: Workspace, plan: Sequence[FileChange]) -> str | None:
    suffix, before = PurePosixPath(change.path).suffix.lower(), change.before or b""
    if change.after is None:
        return None
    if suffix in (".py", ".pyi"):
        fault = _python_fault(before, change.after, _minor_version(change.path, space, plan))
    elif parse := _PARSERS.get(suffix):
        fault = _fault(parse, change.after)
        if fault and _DIALECT.search(_text(before)) and _fault(parse, before):
            return None
    else:
        return None
    return fault and f"it would not parse: {fault}"


def _python_fault(before: bytes, after: bytes, minor: int | None) -> str | None:
    own = sys.version_info.minor
    if not (fault := _fault(_python, after)):
        if minor is None or minor >= own:
            return None
        older = partial(ast.parse, feature_version=(3, max(minor, _OLDEST_MINOR)))
        fault = None if _fault(older, before) else _fault(older, after)
        return fault and f"{fault} (the project's Python is 3.{minor})"
    # A file that only a newer Python can parse shows that the project uses one.
    if (minor or 0) > own or (_fault(_python, before) and not _fault(_newer_python, before)):
        newer = _fault(_newer_python, after)
        # The compiler finds faults that a parser does not, such as a `return` outside a function.
        return newer or (None if _fault(ast.parse, after) else fault)
    return fault


def _minor_version(path: str, space: Workspace, plan: Sequence[FileChange]) -> int | None:
    """The Python of the nearest folder that names one, once the plan is applied."""
    planned = {each.path: each.after for each in plan}
    for folder in PurePosixPath(path).parents:
        for name, lead in _VERSIONS.items():
            with suppress(OutOfBounds, OSError):
                file = space.resolve(place := str(folder / name), ignored_too=True)
                data = planned.get(place) or (file.read_bytes() if file.is_file() else b"")
                if found := re.search(rf"(?m)^ *{lead}3\.(\d+)", _text(data)):
                    return int(found[1])
    return None


def _fault(parse: Callable[[bytes], object], data: bytes) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(data)
    except SyntaxError as error:
        return f"{error.msg}, on line {error.lineno}: {(error.text or '').strip()[:200]}"
    except (RecursionError, MemoryError):
        return "it nests too deeply"
    except Exception as error:
        return " ".join(str(error).split())[:500]
    return None


def _text(data: bytes) -> str:
    return (Text.of(data) or Text()).content


def _python(data: bytes) -> None:
    compile(data, "<plan>", "exec", dont_inherit=True)


def _newer_python(data: bytes) -> None:
    """Use the sandbox's parser, since running the project's own interpreter would need consent."""
    from swarmlog.sandbox.interpreter import parse_fault

    if fault := parse_fault(_text(data)):
        raise ValueError(fault)


def _json(data: bytes) -> None:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    json.loads(_text(data), parse_constant=refuse, parse_int=str)


def _yaml(data: bytes) -> None:
    from ruamel.yaml import YAML

    list(YAML(typ="safe", pure=True).compose_all(_text(data)))


def _toml(data: bytes) -> None:
    import tomllib

    tomllib.loads(_text(data))


_PARSERS = {
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".toml": _toml,
}
