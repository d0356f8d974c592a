"""The form in which a model gives a plan, and a lenient reading of its reply."""

import json
import re
from typing import Any, TypedDict

from swarmlog.definitions.schemas import record
from swarmlog.events.plain import well_formed
from swarmlog.projections.model_json import json_texts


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
