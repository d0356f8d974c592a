"""A plan, which holds the exact bytes of each file before and after: its diff, and its storage.

The store's one stream of plans says which is the latest, and how far applying it has got. A plan
itself is a blob of the session that made it, and is erased with that session.
"""

import difflib
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from swarmlog.actors.aggregate import Aggregate
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest, Outage, StoreError
from swarmlog.events.log import Log
from swarmlog.events.types import Event, StateChanged
from swarmlog.features.graphs.texts import Text

_LINE = re.compile(r"[^\n]*\n|[^\n]+")

STREAM = "plans"

Phase = Literal["drafting", "swapping", "undoing", "applied", "undone"]


class FileChange(NamedTuple):
    path: str
    before: bytes | None
    after: bytes | None
    """`before` and `after` are None if the file does not exist then."""
    mode: int | None = None
    """The permissions of the file before the change."""

    @property
    def action(self) -> str:
        return "create" if self.before is None else "delete" if self.after is None else "modify"


class Plan(NamedTuple):
    folder: str
    summary: str
    changes: tuple[FileChange, ...]

    def plain(self) -> dict[str, Any]:
        changes = [[c.path, _text(c.before), _text(c.after), c.mode] for c in self.changes]
        return {"folder": self.folder, "summary": self.summary, "changes": changes}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Plan":
        changes = (FileChange(p, _data(old), _data(new), m) for p, old, new, m in plain["changes"])
        return cls(plain["folder"], plain["summary"], tuple(changes))


def _text(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _data(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def patch(plan: Plan) -> bytes:
    """Return a diff of the files' exact bytes, for `git apply`.

    Only empty files get git's header, since in a repository's subfolder git passes over what has
    one. They come last, or the next file's lines would be read as theirs.
    """
    parts: list[str] = []
    for change in sorted(plan.changes, key=lambda each: not (each.before or each.after)):
        path, before, after = os.fsencode(change.path), change.before or b"", change.after or b""
        parts += _lines(change, *(each.decode("latin-1") for each in (path, before, after)))
    return "".join(parts).encode("latin-1")


def readable(plan: Plan) -> str:
    """Return a diff of the files' text, for people."""
    parts: list[str] = []
    for change in plan.changes:
        before, after = (Text.of(each or b"") for each in (change.before, change.after))
        if before and after:
            parts += _lines(change, change.path, before.plain, after.plain)
        else:
            parts.append(f"Binary file {change.path}: {change.action}\n")
    return "".join(parts)


def _lines(change: FileChange, path: str, before: str, after: str) -> Iterator[str]:
    old, new = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    if not (before or after):
        mode = "100755" if (change.mode or 0) & 0o100 else "100644"
        yield f"diff --git {old} {new}\n"
        yield f"{'new' if change.before is None else 'deleted'} file mode {mode}\n"
        return
    end = "\t" if " " in path else ""
    old = "/dev/null" if change.before is None else old + end
    new = "/dev/null" if change.after is None else new + end
    for line in difflib.unified_diff(_LINE.findall(before), _LINE.findall(after), old, new):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _quoted(path: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'


class StoredPlan(NamedTuple):
    number: int
    """The `seq` of its event, which tells two equal plans apart."""
    digest: str
    folder: str


class Attempt(NamedTuple):
    """One attempt to apply a plan."""

    plan: StoredPlan
    phase: Phase
    changes: tuple[int, ...]
    """The indexes of the changes that were still to be made."""
    folders: tuple[str, ...]
    """The folders that the attempt creates, outermost first."""


class PlanStore(NamedTuple):
    latest: StoredPlan | None = None
    is_applied: bool = False
    unfinished: Mapping[str, Attempt] = {}
    """The unfinished attempt for each folder."""
    built: Mapping[str, int] = {}
    """For each session, the `seq` up to which its instructions are used up."""


def plan_store_of(log: Log) -> Aggregate[PlanStore]:
    return Aggregate(log, STREAM, PlanStore(), _fold)


def planned(digest: str, folder: str) -> Event:
    return StateChanged(name="plan", value=[digest, folder])


def built(marks: Mapping[str, int]) -> Event:
    return StateChanged(name="built", value=dict(marks))


def reached(attempt: Attempt) -> Event:
    plan, phase, changes, folders = attempt
    return StateChanged(name="apply", value=[list(plan), phase, list(changes), list(folders)])


async def load_plan(log: Log, entry: StoredPlan) -> Plan:
    try:
        return Plan.of(unpack(await log.blob(entry.digest)))
    except Outage:
        raise
    except StoreError as error:
        raise InvalidRequest(f"The plan cannot be read. Was its session erased? {error}") from None


def _fold(state: PlanStore, events: Iterable[Event]) -> PlanStore:
    marks = dict(state.built)
    for event in events:
        match event:
            case StateChanged(name="plan", value=[digest, folder]):
                latest = StoredPlan(event.seq, digest, folder)
                state = state._replace(latest=latest, is_applied=False)
            case StateChanged(name="built"):
                marks |= {name: max(seq, marks.get(name, 0)) for name, seq in event.value.items()}
            case StateChanged(name="apply", value=[plan, phase, changes, folders]):
                attempt = Attempt(StoredPlan(*plan), phase, tuple(changes), tuple(folders))
                state = _advanced(state, attempt)
    return state._replace(built=marks)


def _advanced(state: PlanStore, attempt: Attempt) -> PlanStore:
    unfinished = {**state.unfinished, attempt.plan.folder: attempt}
    if attempt.phase in ("applied", "undone"):
        del unfinished[attempt.plan.folder]
    is_done = attempt.phase == "applied" and attempt.plan == state.latest
    return state._replace(unfinished=unfinished, is_applied=state.is_applied or is_done)
