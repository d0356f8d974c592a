"""Applying a plan: all of it or none, whenever the process dies.

First each change is written to a temporary file beside its target (the phase `drafting`). Then
those files are renamed into place (`swapping`). Each phase is stored before it starts and is
harmless to repeat, so the next run finishes whatever this one leaves.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from swarmlog.events.errors import InvalidRequest, SwarmlogError
from swarmlog.events.log import Log
from swarmlog.features.graphs.plans import (
    Attempt,
    FileChange,
    Phase,
    Plan,
    StoredPlan,
    load_plan,
    plan_store_of,
    reached,
)
from swarmlog.tools.atomic_write import sync_folder, write_synced
from swarmlog.tools.workspace import OutOfBounds, Workspace

NO_PLAN = "There is no plan to apply. Make one with `agents build`."
_AGAIN = "Undo that and apply again, or ask for a new plan."


async def apply_latest(log: Log, folder: str) -> tuple[Plan, bool]:
    """Apply the latest plan, and say whether it wrote anything. Hold the folder's lock first."""
    stored = await plan_store_of(log).refresh()
    if not (entry := stored.latest):
        raise InvalidRequest(NO_PLAN)
    if attempt := stored.unfinished.get(folder):
        writer = _PlanWriter(log, await load_plan(log, attempt.plan), attempt)
        if await writer.recover() and attempt.plan == entry:
            return writer.plan, True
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
    states = [_state(space, change) for change in plan.changes]
    if changed := [c.path for c, state in zip(plan.changes, states, strict=True) if not state]:
        raise InvalidRequest(_changed_since(changed))
    places = tuple(place for place, state in enumerate(states) if state == "before")
    above = {each for at in places for each in PurePosixPath(plan.changes[at].path).parents}
    folders = sorted(str(each) for each in above if not (space.root / each).exists())
    return Attempt(entry, "drafting", places, tuple(folders))


def _changed_since(paths: list[str]) -> str:
    return f"The plan was not applied. Changed since it was made: {', '.join(paths)}. {_AGAIN}"


def _state(space: Workspace, change: FileChange) -> Literal["before", "after"] | None:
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
        await self._undo()
        return False

    async def _swap(self) -> None:
        try:
            for change, temporary in self._temporaries.items():
                state = _state(self._space, change)
                if state == "before":
                    if not temporary.exists():
                        self._write_temporary(change, change.after)
                    self._put(change, change.after)
                # If its temporary file is gone, the file was swapped in, and was edited afterwards.
                elif not state and (temporary.exists() or not self._is_in_place(temporary.parent)):
                    await self._undo()
                    raise InvalidRequest(_changed_since([change.path]))
                temporary.unlink(missing_ok=True)
            self._sync()
        except OSError as error:
            raise await self._rolled_back(error) from None
        await self._enter("applied")

    async def _undo(self) -> None:
        has_swapped = self._attempt.phase != "drafting"
        if has_swapped:
            await self._enter("undoing")
        for change, temporary in self._temporaries.items():
            if has_swapped and _state(self._space, change) == "after":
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
        await self._undo()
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
