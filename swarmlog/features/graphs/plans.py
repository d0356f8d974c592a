"""A plan, which holds each file's exact bytes before and after: its diff, storage and applying.

The store's one stream of plans says which is the latest, and how far applying it has got. A plan
itself is a blob of the session that made it, and is erased with that session.

A plan is applied whole or not at all, whenever the process dies.
First each change is written to a temporary file beside its target (the phase `drafting`). Then
those files are renamed into place (`swapping`). Each phase is stored before it starts and is
harmless to repeat, so the next run finishes whatever this one leaves.
"""

import difflib
import os
import re
import stat
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from swarmlog.actors.aggregate import Aggregate
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest, Outage, StoreError, SwarmlogError
from swarmlog.events.log import Log
from swarmlog.events.types import Event, StateChanged
from swarmlog.features.graphs.texts import Text
from swarmlog.tools.atomic_write import sync_folder, write_synced
from swarmlog.tools.workspace import OutOfBounds, Workspace

_LINE = re.compile(r"[^\n]*\n|[^\n]+")

STREAM = "plans"

Phase = Literal["drafting", "swapping", "undoing", "applied", "undone"]

NO_PLAN = "There is no plan to apply. Make one with `agents build`."
NOT_APPLIED = "There is nothing to undo: no plan is applied in this folder."
_UNDO_DEPTH = 100
_AGAIN = "Undo that and apply again, or ask for a new plan."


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
    applied: tuple[Attempt, ...] = ()
    """The attempts that can be undone, oldest first."""


def plan_store_of(log: Log) -> Aggregate[PlanStore]:
    return Aggregate(log, STREAM, PlanStore(), _fold)


def planned(digest: str, folder: str) -> Event:
    return StateChanged(name="plan", value=[digest, folder])


def built(marks: Mapping[str, int]) -> Event:
    return StateChanged(name="built", value=dict(marks))


def discarded() -> Event:
    return StateChanged(name="discarded", value=True)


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
            case StateChanged(name="discarded") if not state.is_applied:
                state = state._replace(latest=None)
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
    applied = tuple(each for each in state.applied if each.plan != attempt.plan)
    is_done = attempt.phase == "applied"
    return state._replace(
        unfinished=unfinished,
        is_applied=is_done if attempt.plan == state.latest else state.is_applied,
        applied=(*applied, attempt)[-_UNDO_DEPTH:] if is_done and attempt.changes else applied,
    )


async def undo_latest(log: Log, folder: str) -> Plan:
    """Take back the folder's last applied plan, and return what is undone. Hold its lock first."""
    stored = await plan_store_of(log).refresh()
    done = (each for each in reversed(stored.applied) if each.plan.folder == folder)
    if not (attempt := stored.unfinished.get(folder) or next(done, None)):
        raise InvalidRequest(NOT_APPLIED)
    plan, space = await load_plan(log, attempt.plan), Workspace(folder)
    changes = tuple(plan.changes[at] for at in attempt.changes)
    if attempt.phase == "applied" and (edited := [c.path for c in changes if not _side(space, c)]):
        raise InvalidRequest(
            f"The plan was not undone. Changed since it was applied: {', '.join(edited)}. "
            "Take that back first."
        )
    try:
        await _PlanWriter(log, plan, attempt).undo()
    except OSError as error:
        raise SwarmlogError(
            f"The plan is partly undone. Writing {error.filename or 'a file'} failed: "
            f"{error.strerror}. Mend that, and undo it again."
        ) from None
    return plan._replace(changes=changes)


async def apply_latest(log: Log, folder: str) -> tuple[Plan, bool]:
    """Apply the latest plan, and say whether it wrote anything. Hold the folder's lock first."""
    stored = await plan_store_of(log).refresh()
    if attempt := stored.unfinished.get(folder):
        writer = _PlanWriter(log, await load_plan(log, attempt.plan), attempt)
        if await writer.recover() and stored.latest in (attempt.plan, None):
            return writer.plan, True
    if not (entry := stored.latest):
        raise InvalidRequest(NO_PLAN)
    if entry.folder != folder:
        raise InvalidRequest(f"The latest plan was made for {entry.folder}. Apply it from there.")
    plan = await load_plan(log, entry)
    if stored.is_applied:
        return plan, False
    attempt = _begin(entry, plan)
    await _PlanWriter(log, plan, attempt).write()
    return plan, bool(attempt.changes)


def _begin(entry: StoredPlan, plan: Plan) -> Attempt:
    space = Workspace(plan.folder)
    states = [_side(space, change) for change in plan.changes]
    if changed := [c.path for c, state in zip(plan.changes, states, strict=True) if not state]:
        raise InvalidRequest(_changed_since(changed))
    places = tuple(place for place, state in enumerate(states) if state == "before")
    above = {each for at in places for each in PurePosixPath(plan.changes[at].path).parents}
    folders = sorted(str(each) for each in above if not (space.root / each).exists())
    return Attempt(entry, "drafting", places, tuple(folders))


def _changed_since(paths: list[str]) -> str:
    return f"The plan was not applied. Changed since it was made: {', '.join(paths)}. {_AGAIN}"


def _side(space: Workspace, change: FileChange) -> Literal["before", "after"] | None:
    """Return which side of the change the file matches: None if neither, or if it is a link now."""
    path, data = space.root / change.path, None
    try:
        if space.resolve(change.path, ignored_too=True) != path:
            return None
        with suppress(FileNotFoundError):
            found, sizes = path.stat(), (len(change.before or b""), len(change.after or b""))
            if not stat.S_ISREG(found.st_mode) or found.st_size not in sizes:
                return None
            data = path.read_bytes()
    except (OutOfBounds, NotADirectoryError):
        return None
    return "before" if data == change.before else "after" if data == change.after else None


class _PlanWriter:
    def __init__(self, log: Log, plan: Plan, attempt: Attempt) -> None:
        self.plan, self._attempt, self._store = plan, attempt, plan_store_of(log)
        self._space = Workspace(plan.folder)
        stem = f".swarmlog-{attempt.plan.digest[:12]}"
        self._temporaries = {
            (change := plan.changes[at]): self._path(change).with_name(f"{stem}-{at}.tmp")
            for at in attempt.changes
        }

    async def write(self) -> None:
        await self._enter("drafting")
        try:
            for folder in self._attempt.folders:
                (self._space.root / folder).mkdir(exist_ok=True)
            for change in self._temporaries:
                self._write_temporary(change, change.after)
            self._sync()
        except OSError as error:
            raise await self._rolled_back(error) from None
        await self._enter("swapping")
        await self._swap()

    async def recover(self) -> bool:
        """Finish or undo an interrupted attempt, and return whether the plan is now applied."""
        if self._attempt.phase == "swapping":
            await self._swap()
            return True
        await self.undo()
        return False

    async def _swap(self) -> None:
        try:
            for change, temporary in self._temporaries.items():
                state = _side(self._space, change)
                if state == "before":
                    if not temporary.exists():
                        self._write_temporary(change, change.after)
                    self._put(change, change.after)
                # If its temporary file is gone, the file was swapped in, and was edited afterwards.
                elif not state and (temporary.exists() or not self._is_in_place(temporary.parent)):
                    await self.undo()
                    raise InvalidRequest(_changed_since([change.path]))
                temporary.unlink(missing_ok=True)
            self._sync()
        except OSError as error:
            raise await self._rolled_back(error) from None
        await self._enter("applied")

    async def undo(self) -> None:
        has_swapped = self._attempt.phase != "drafting"
        if has_swapped:
            await self._enter("undoing")
        for change, temporary in self._temporaries.items():
            if has_swapped and _side(self._space, change) == "after":
                temporary.parent.mkdir(parents=True, exist_ok=True)
                self._write_temporary(change, change.before)
                self._put(change, change.before)
            if self._is_in_place(temporary.parent) and os.path.lexists(temporary):
                temporary.unlink()
        for folder in reversed(self._attempt.folders):
            if self._is_in_place(path := self._space.root / folder):
                with suppress(OSError):  # Somebody has put a file in it.
                    path.rmdir()
        self._sync()
        await self._enter("undone")

    async def _rolled_back(self, error: OSError) -> SwarmlogError:
        await self.undo()
        where = f" in {Path(error.filename).parent}" if error.filename else ""
        return SwarmlogError(f"The plan was not applied. Writing{where} failed: {error.strerror}.")

    def _write_temporary(self, change: FileChange, data: bytes | None) -> None:
        """Write a change's temporary file. A deletion's is empty, and marks it as still to do."""
        path, temporary = self._path(change), self._temporaries[change]
        temporary.unlink(missing_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else change.mode
        write_synced(temporary, data or b"", mode)

    def _put(self, change: FileChange, data: bytes | None) -> None:
        if data is None:
            self._path(change).unlink()
        else:
            os.replace(self._temporaries[change], self._path(change))

    def _sync(self) -> None:
        made = [self._space.root / each for each in self._attempt.folders]
        for folder in {each.parent for each in (*made, *self._temporaries.values())}:
            if folder.is_dir():
                sync_folder(folder)

    def _path(self, change: FileChange) -> Path:
        return self._space.root / change.path

    def _is_in_place(self, folder: Path) -> bool:
        """Return whether the folder has not been replaced by a link."""
        return os.path.realpath(folder) == str(folder)

    async def _enter(self, phase: Phase) -> None:
        self._attempt = self._attempt._replace(phase=phase)
        await self._store.append(lambda _: [reached(self._attempt)])
