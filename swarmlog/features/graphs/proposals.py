"""From a model's reply to a plan, or to a list of faults.

The reply is read leniently as a proposal, which is applied in memory and has its syntax checked.
"""

import hashlib
import json
import os
import re
import stat
import warnings
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NoReturn, TypedDict

from swarmlog.definitions.schemas import record
from swarmlog.events.plain import well_formed
from swarmlog.features.graphs.excerpts import MAX_FILE_BYTES
from swarmlog.features.graphs.plans import FileChange, Plan
from swarmlog.features.graphs.texts import Text
from swarmlog.projections.model_json import json_texts
from swarmlog.tools.workspace import OutOfBounds, Workspace

_TEXT = {"type": "string"}
SCHEMA = record(
    summary=_TEXT,
    edits={"type": "array", "items": record(path=_TEXT, search=_TEXT, replace=_TEXT)},
    files={"type": "array", "items": record(path=_TEXT, content=_TEXT)},
    deletions={"type": "array", "items": _TEXT},
    read={"type": "array", "items": _TEXT},
)
FORMAT = """\
Reply with one JSON object, and leave empty the lists that you do not need:
- "summary": what the plan does and why, in a few sentences.
- "edits": changes to existing files, made in order. "search" is text copied exactly from the \
file, with its indentation, and long enough to occur only once. "replace" takes its place.
- "files": new files, or files that you rewrite, each with its "path" and its whole "content".
- "deletions": the paths of files to delete.
- "read": if you cannot plan without files that are listed but not shown, their paths. You will be \
asked again.
Paths are relative to the project's folder. Change only what the request needs."""

_SYNONYMS = {
    "path": ("file", "filename", "file_path"),
    "content": ("contents", "new_content"),
    "search": ("old", "find", "old_string", "old_str", "old_text"),
    "replace": ("new", "replacement", "new_string", "new_str", "new_text"),
    "action": ("op", "operation", "type"),
    "deletions": ("delete", "deletes"),
    "summary": ("explanation", "description"),
}
_NAMES = {other: name for name, others in _SYNONYMS.items() for other in others}
_LISTS = ("files", "changes", "edits", "deletions")
_START = re.compile(r'\{\s*"|\[\s*\{')
_FENCE = re.compile(r"(?m)^```json")
_WRAPPED = re.compile(r"(?s)```[\w+#.-]*[ \t]*\r?\n(.*\n)```")
_PROSE = (".md", ".mdx", ".markdown", ".rst", ".txt")
_decoder = json.JSONDecoder(strict=False)  # Models put real line breaks in strings.

_MAX_NAME_BYTES = 255

_DIALECT = re.compile(r"(?m)(?:^|\s)/[/*]|\{\{|\{%|,\s{0,200}[]}]")
"""Signs of JSON with comments, and of templates."""


class Step(TypedDict, total=False):
    """With `content` it is a whole file, with `search` an edit, and with neither a deletion."""

    path: str
    content: str
    search: str
    replace: str


class PlanProposal(TypedDict):
    summary: str
    steps: list[Step]
    read: list[str]


class Unreadable(Exception):
    """A reply cannot be read as a proposal. The message is written for the model."""


def read_proposal(reply: str) -> PlanProposal:
    """Read a proposal, tolerating prose and fences around the JSON, and synonyms for its keys."""
    for value in reversed(json_values(reply)):
        fields = _named({"changes": value} if isinstance(value, list) else value)
        if isinstance(fields.get("plan"), dict):
            fields = _named(fields["plan"])
        if "path" in fields:
            fields = {"changes": fields}
        if fields.keys() & {*_LISTS, "read"}:
            steps = [
                step
                for name in _LISTS
                for each in _listed(fields.get(name))
                for step in _steps(each, name == "deletions")
            ]
            read = [each for each in _listed(fields.get("read")) if isinstance(each, str)]
            summary = str(fields.get("summary") or "").strip()
            proposal: PlanProposal = well_formed({"summary": summary, "steps": steps, "read": read})
            return proposal
    raise Unreadable('The reply holds no JSON object with "edits", "files" or "deletions".')


def json_values(reply: str) -> list[Any]:
    """The objects in a text, and the lists of them."""
    fence = None if _START.match(reply.lstrip()) else _FENCE.search(reply)
    try:
        texts = json_texts(reply[fence.end() if fence else 0 :], _is_prose)
        return [_decoder.decode(each) for each in texts if _START.match(each)]
    except ValueError as error:
        raise Unreadable(f"The reply is not valid JSON: {error}.") from None


def _is_prose(reply: str, at: int) -> bool:
    """Whether a sentence merely quotes some code here, such as `{"total": total}`."""
    before, after = reply[max(0, at - 200) : at], reply[at : at + 200].partition("\n")[0]
    keys = {_NAMES.get(each, each) for each in re.findall(r'"(\w+)"\s*:', after.lower())}
    is_ours = keys & {*_LISTS, "summary", "plan", "path", "read", "code"}
    return bool(before.rpartition("\n")[2].strip()) and "}" in after and not is_ours


def _unfenced(path: str, content: str) -> str:
    """Models wrap a file in a Markdown fence, which only prose can mean to keep."""
    fenced = _WRAPPED.fullmatch(content.strip())
    return fenced[1] if fenced and not path.lower().endswith(_PROSE) else content


def _named(fields: dict[str, Any]) -> dict[str, Any]:
    return {_NAMES.get(k.lower(), k.lower()): v for k, v in fields.items() if v is not None}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _steps(item: Any, deletes: bool) -> list[Step]:
    fields = _named(item) if isinstance(item, dict) else {"path": item}
    if not isinstance(path := fields.get("path"), str) or not path.strip():
        raise Unreadable('Each change needs a "path".')
    if deletes or str(fields.get("action")).lower() in ("delete", "remove"):
        return [{"path": path}]
    if edits := [each for each in _listed(fields.get("edits")) if isinstance(each, dict)]:
        return [step for each in edits for step in _steps(each | {"path": path}, False)]
    content, search, replace = (fields.get(each) for each in ("content", "search", "replace"))
    if isinstance(content, str) and not search:
        return [{"path": path, "content": _unfenced(path, content)}]
    if isinstance(search, str) and isinstance(replace, str):
        return [{"path": path, "search": search, "replace": replace}]
    raise Unreadable(f'The change to {path} needs "content", or "search" and "replace", as text.')


class _InvalidStep(Exception):
    pass


def validate(folder: str, proposal: PlanProposal, seen: Mapping[str, str]) -> dict[str, Any]:
    """A plan as plain data, or else `faults` and the files that they are in, as `wanted`.

    Args:
        seen: The hashes of the files that the model was shown in full.
    """
    space = Workspace(folder)
    changes: dict[str, FileChange] = {}
    faults: dict[str, str] = {}
    wanted: list[str] = []
    for step in proposal["steps"]:
        path = step["path"]
        try:
            path = _located(space, step)
            change = changes.get(path) or _as_found(space, path)
            is_missing = change.before is None and change.after is None and "content" not in step
            if is_missing and step.get("search") != "" and (meant := _namesakes(space, path)):
                wanted += meant
                raise _InvalidStep(f"there is no such file. Did you mean {' or '.join(meant)}?")
            changes[path] = _changed(change, step, seen)
        except (_InvalidStep, OutOfBounds) as error:
            faults.setdefault(path, str(error))
        except OSError as error:
            faults.setdefault(path, f"it cannot be read or made: {error.strerror}.")
    real = tuple(each for each in changes.values() if each.before != each.after)
    for change in real:
        parents = map(str, PurePosixPath(change.path).parents)
        above = (f"{each} would be a file." for each in parents if each in changes)
        if change.path not in faults and (fault := next(above, None) or syntax_fault(change)):
            faults[change.path] = fault
    if faults:
        said = [f"{path}: {each}" for path, each in faults.items()]
        return {"faults": said, "wanted": [*faults, *wanted]}
    return Plan(folder, proposal["summary"], real).plain()


def _namesakes(space: Workspace, path: str) -> list[str]:
    name = os.path.basename(path).casefold()
    found = (each for each in space.files() if os.path.basename(each).casefold() == name)
    return list(islice(found, 3))


def _located(space: Workspace, step: Step) -> str:
    path = step["path"]
    if any(each < " " or each == "\x7f" for each in path):
        raise _InvalidStep("a path can hold no control character.")
    if not os.path.lexists(space.root / path):
        path = path.strip().replace("\\", "/")
    if path.startswith("~/") or path.endswith("/"):
        raise _InvalidStep("give the path of a file, relative to the project's folder.")
    real = space.resolve(path)
    if step.keys() == {"path"} and (space.root / path).is_symlink():
        raise _InvalidStep("it is a link, and a plan deletes only files.")
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in real.parts):
        raise _InvalidStep("the name is too long.")
    return space.relative(real)


def _as_found(space: Workspace, path: str) -> FileChange:
    try:
        found = (space.root / path).stat()
    except FileNotFoundError:
        return FileChange(path, None, None)
    if not stat.S_ISREG(found.st_mode):
        raise _InvalidStep("it is not a file.")
    if found.st_size > MAX_FILE_BYTES:
        raise _InvalidStep(f"it is over {MAX_FILE_BYTES // 2**20} MB, too large for a plan.")
    data = (space.root / path).read_bytes()
    return FileChange(path, data, data, stat.S_IMODE(found.st_mode))


def _changed(change: FileChange, step: Step, seen: Mapping[str, str]) -> FileChange:
    if step.keys() == {"path"}:
        if change.before is None:
            raise _InvalidStep("there is no such file to delete.")
        if change.after not in (None, change.before):
            raise _InvalidStep("the plan both changes and deletes it.")
        return change._replace(after=None)
    if not (text := Text.of(change.after or change.before or b"")):
        raise _InvalidStep("it is not a text file.")
    if "content" in step:
        if change.before and seen.get(change.path) != hashlib.sha256(change.before).hexdigest():
            raise _InvalidStep("it exists, and you had not seen all that is in it now. Use edits.")
        text = text.spliced(0, len(text.content), step["content"].removeprefix("\ufeff"))
    else:
        text = text.spliced(*_place(change, text, step["search"]), step["replace"])
    if "\0" in text.content:
        raise _InvalidStep("a text file can hold no NUL character.")
    try:
        return change._replace(after=text.encode())
    except UnicodeEncodeError as error:
        wrong = error.object[error.start]
        raise _InvalidStep(f"it is not saved as Unicode, and cannot hold {wrong!r}.") from None


def _place(change: FileChange, text: Text, search: str) -> tuple[int, int]:
    if not search and not text.content:
        return 0, 0
    if change.after is None:
        raise _InvalidStep('there is no such file to edit. A new file goes in "files".')
    match text.places(search):
        case [place]:
            return place
        case []:
            raise _InvalidStep(f"the search text {search[:200]!r} is not in it. Copy it exactly.")
    raise _InvalidStep(
        f"the search text {search[:200]!r} occurs more than once. Include more lines."
    )


def syntax_fault(change: FileChange) -> str | None:
    parse = _PARSERS.get(PurePosixPath(change.path).suffix.lower())
    if change.after is None or not parse or not (fault := _fault(parse, change.after)):
        return None
    before = change.before or b""
    if parse is not _python and _DIALECT.search(_text(before)) and _fault(parse, before):
        return None
    return f"it would not parse: {fault}"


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
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".toml": _toml,
}
