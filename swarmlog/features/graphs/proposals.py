"""From a model's reply, which is read leniently, to a proposal: the steps that it means."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypedDict, cast

from swarmlog.definitions.schemas import record
from swarmlog.events.plain import well_formed
from swarmlog.features.graphs.diffs import DIFF, read_diff
from swarmlog.projections.model_json import json_texts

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
    "diff": ("patch", "diffs", "patches", "unified_diff"),
    "summary": ("explanation", "description"),
}
_NAMES = {other: name for name, others in _SYNONYMS.items() for other in others}
_LISTS = ("files", "changes", "edits", "deletions")
_START = re.compile(r'\{\s*"|\[\s*\{')
_FENCE = re.compile(r"(?m)^```json")
_THINKS = re.compile(r"(?i)\s*<think(?:ing)?>")
# A string is matched whole, and only where JSON can have one, so that its commas stay.
_TRAILING_COMMA = re.compile(r'(?s)([\[{:,]\s*+"(?:[^"\\]|\\.)*+")|,(?=\s*+[]}])')
_CHANGE = re.compile(r"content|search|replace|diff|[\w./-]*[\w/]\.[A-Za-z]\w{0,4}")
"""A key of a change, or a file's name."""
_WRAPPED = re.compile(r"(?s)```[\w+#.-]*[ \t]*\r?\n(.*\n)```")
PROSE = (".md", ".mdx", ".markdown", ".rst", ".txt")
_decoder = json.JSONDecoder(strict=False)  # Models put real line breaks in strings.


class Step(TypedDict, total=False):
    """With `content` it is a whole file, with `search` an edit, and with neither a deletion."""

    path: str
    content: str
    search: str
    replace: str
    line: int
    """Marks an edit as a diff's hunk, and is the line at which it claims to start, or 0."""


class PlanProposal(TypedDict):
    summary: str
    steps: list[Step]
    read: list[str]


class Unreadable(Exception):
    """A reply cannot be read as a proposal. The message is written for the model."""


def read_proposal(reply: str) -> PlanProposal:
    """Read a proposal, tolerating prose and fences around the JSON, synonyms, and a diff."""
    reply = without_thinking(reply)
    diff = DIFF.search(reply)
    if diff and not (_START.match(reply.lstrip()) or _FENCE.search(reply, 0, diff.start())):
        steps, prose = _from_diff(reply)
        return _proposal(_FENCE.split(prose)[0], steps, [])
    plans = _plans(json_values(reply), reply if diff else "")
    if not (last := next(plans, None)):
        raise Unreadable('The reply holds no JSON object with "edits", "files" or "deletions".')
    # An earlier object may be a draft, but if it changes other files it may be half of the plan.
    paths = {each["path"] for each in last["steps"]}
    with suppress(Unreadable):
        paths |= {step["path"] for each in plans for step in each["steps"]}
    if len(paths) > len({each["path"] for each in last["steps"]}):
        raise Unreadable("The reply holds several plans. Put all changes in one JSON object.")
    return last


def _plans(values: list[Any], diff: str) -> Iterator[PlanProposal]:
    """The values that are proposals, the last first. One with no steps stands for the diff."""
    for value in reversed(values):
        fields = _named({"changes": value} if isinstance(value, list) else value)
        if isinstance(fields.get("plan"), dict):
            fields |= _named(fields.pop("plan"))
        if "path" in fields:
            fields = {"changes": fields}
        if fields.keys() & {*_LISTS, "read", "diff"}:
            steps = [
                step
                for name in _LISTS
                for each in _listed(fields.get(name))
                for step in _steps(each, name == "deletions")
            ]
            diffs = _listed(fields.get("diff")) or ([] if steps or not diff else [diff])
            steps += [step for each in diffs for step in _from_diff(str(each))[0]]
            read = [_asked_for(each) for each in _listed(fields.get("read"))]
            _refuse_unknown(fields, steps, bool(read))
            yield _proposal(str(fields.get("summary") or ""), steps, read)


def _proposal(summary: str, steps: list[Step], read: list[str]) -> PlanProposal:
    return cast(
        PlanProposal, well_formed({"summary": summary.strip(), "steps": steps, "read": read})
    )


def _from_diff(text: str) -> tuple[list[Step], str]:
    try:
        changes, prose = read_diff(text)
    except ValueError as error:
        raise Unreadable(f"The diff cannot be used, since {error}. Reply with JSON.") from None
    if not changes:
        raise Unreadable("The diff has no header with ---, +++ and @@. Reply with edits.")
    return [{"path": c["path"]} if "action" in c else cast(Step, c) for c in changes], prose


def _asked_for(item: Any) -> str:
    if not isinstance(item, dict):
        return str(item)
    fields = _named(item)
    return f"{fields.pop('path', '')}:{'-'.join(map(str, fields.values()))}".rstrip(":")


def _refuse_unknown(fields: dict[str, Any], steps: list[Step], asks: bool) -> None:
    """Refuse a key that seems to hold changes, which would otherwise be lost in silence."""
    known = {each["path"] for each in steps}
    for name, value in fields.items():
        if name in (*_LISTS, "summary", "read", "diff") or not value:
            continue
        is_all = not (steps or asks) and isinstance(value, list | dict)
        if is_all or any(_CHANGE.fullmatch(each) and each not in known for each in _texts(value)):
            raise Unreadable(
                f'"{name}" is not a key of a plan. Changes go in "edits", "files" or "deletions".'
            )


def _texts(value: Any) -> Iterator[str]:
    """The keys and the strings in a value, and the start of any diff in those."""
    pending = [value]
    while pending:
        match pending.pop():
            case dict() as fields:
                pending += [*_named(fields), *fields.values()]
            case list() as items:
                pending += items
            case str() as text:
                yield "diff" if DIFF.search(text) else text[:300]


def without_thinking(reply: str) -> str:
    """The reply after its thinking, whose opening tag some chat templates write themselves."""
    is_opened = _THINKS.match(reply)
    if not is_opened and (_START.match(reply.lstrip()) or reply.lstrip().startswith("```")):
        return reply
    end = re.search(r"(?im)</think(?:ing)?>" + ("" if is_opened else r"[ \t]*$"), reply)
    return reply[end.end() :].lstrip() if end else "" if is_opened else reply


def json_values(reply: str) -> list[Any]:
    """The objects in a text, and the lists of them."""
    fence = None if _START.match(reply.lstrip()) else _FENCE.search(reply)
    text = reply[fence.end() if fence else 0 :]
    try:
        try:
            texts = json_texts(text, _is_prose)
        except ValueError:
            texts = json_texts(_TRAILING_COMMA.sub(r"\1", text), _is_prose)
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
    return fenced[1] if fenced and not path.lower().endswith(PROSE) else content


def _named(fields: dict[str, Any]) -> dict[str, Any]:
    return {_NAMES.get(k.lower(), k.lower()): v for k, v in fields.items() if v is not None}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _steps(item: Any, deletes: bool) -> list[Step]:
    fields = _named(item) if isinstance(item, dict) else {"path": item}
    if isinstance(diff := fields.get("diff") or item, str) and re.search("(?m)^@@", diff):
        header = "--- a/{0}\n+++ b/{0}\n".format(fields.get("path"))
        return _from_diff(diff if DIFF.search(diff) else header + diff[diff.index("@@") :])[0]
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
