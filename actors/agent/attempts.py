"""The tool calls of one process, by `call_id`, so that a call that is asked for twice runs once."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Literal, NamedTuple

from swarmlog.actors.agent.questions import Questions
from swarmlog.definitions.context import NewFile, Question
from swarmlog.events.errors import MAX_ERROR_CHARS, StaleWrite, describe, leaves
from swarmlog.events.types import Event, ToolResult
from swarmlog.projections.scope_state import HeldChange
from swarmlog.sandbox.causes import leaves_outcome_unknown
from swarmlog.sandbox.display import cut, display
from swarmlog.sandbox.errors import ResultCut
from swarmlog.tools import user_code

logger = logging.getLogger("swarmlog")

STOP_GRACE = 0.5
"""Seconds that a cancelled call has to finish before it counts as still running."""
_MAX_CLOSED = 10_000
_MAX_ERROR_CHARS = 1_000_000


class Ended(NamedTuple):
    """What became of an attempt. With `unknown`, the content is the tool's own reason.

    `stopped` says that none of its work goes on, and `still-running` that some may.
    """

    how: Literal["ok", "error", "unknown", "never-started", "stopped", "still-running"]
    content: str = ""
    rollup: str | None = None
    changes: tuple[HeldChange, ...] = ()
    files: tuple[NewFile, ...] = ()
    events: tuple[Event, ...] = ()
    is_stale: bool = False
    """Whether the error is a stale write, which may have come after the tool's effect."""
    is_reconciled: bool = False
    is_text: bool = False
    """Whether the tool returned text, and not data that `content` has as JSON."""


class Work(NamedTuple):
    function: Callable[[], Any]
    max_bytes: int
    rollup: Callable[[Any], Any] | None = None
    sandboxed: bool = False
    """Whether a cancel ends all of the tool's work."""
    may_leave_work: bool = False
    """Whether the tool can hand an effect to a thread or task, which outlives a cancel."""
    questions: Questions | None = None
    timeout: float = math.inf


def ended_with(result: object, max_bytes: int) -> Ended:
    """A tool that has returned has had its effect, so it is `ok` whatever it returned."""
    images: list[NewFile] = []

    def keep(data: bytes, media_type: str) -> str:
        name = f"image-{len(images) + 1}.{media_type.removeprefix('image/')}"
        images.append(NewFile(name, media_type, data, for_model=True, for_client=False))
        return f"[{name}]"

    content = display(result, max_bytes, keep)
    return Ended("ok", content, files=tuple(images), is_text=type(result) is str)


def _failed_with(error: BaseException, max_bytes: int) -> Ended:
    if leaves_outcome_unknown(error):
        return Ended("unknown", cut(describe(error, MAX_ERROR_CHARS), max_bytes))
    is_stale = any(isinstance(each, StaleWrite) for each in leaves(error))
    return Ended("error", cut(describe(error, _MAX_ERROR_CHARS), max_bytes), is_stale=is_stale)


async def _rolled_up(rollup: Callable[[Any], Any], result: object, max_bytes: int) -> str | None:
    """The rollup's answer, or None to leave it to the model. A fault gives None: the tool ran."""
    answer, error = await user_code.run(partial(rollup, result))
    if error is not None:
        logger.error("A tool's rollup raised %s", describe(error))
    text = "" if answer is None else display(answer, max_bytes)
    return text if text.strip() else None


class _Leftovers:
    """The work that may go on running after the attempts that started it have ended."""

    def __init__(self) -> None:
        self.threads: set[Future[Any]] = set()
        self.untracked = False
        """An async tool was cut off, and may have handed work to a thread or a task."""


class _ToolRun:
    def __init__(self, work: Work, leftovers: _Leftovers) -> None:
        self._work, self._leftovers = work, leftovers
        self._thread: Future[Any] | None = None
        self._stopping, self.questions = False, work.questions
        self._ended = Ended("stopped")
        """The outcome, as far as it is known."""
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        work = self._work
        self._ended = Ended("still-running")
        try:
            result, error = await user_code.run(work.function, self._in_thread, work.timeout)
        except asyncio.CancelledError:
            if work.sandboxed:
                self._ended = Ended("stopped")
            else:
                self.note_cut_off()
            raise
        if error is None:
            self._ended = ended_with(result, work.max_bytes)
            if work.rollup:
                rollup = await _rolled_up(work.rollup, result, work.max_bytes)
                self._ended = self._ended._replace(rollup=rollup)
        elif isinstance(error, ResultCut):  # A rollup must not take the part for the whole.
            self._ended = ended_with(error.text, work.max_bytes)
        elif self._stopping:  # An error that is raised on the way out says nothing of the effect.
            self.note_cut_off()
        else:
            self._ended = _failed_with(error, work.max_bytes)
            logger.info("A tool raised an error.", exc_info=error)
            if self._ended.how == "unknown":
                self.note_cut_off()

    def _in_thread(self, thread: Future[Any]) -> None:
        self._thread = thread
        self._leftovers.threads.add(thread)
        thread.add_done_callback(self._leftovers.threads.discard)

    def note_cut_off(self) -> None:
        in_own_thread = self._thread is not None and not self._thread.done()
        if self._work.may_leave_work and not in_own_thread:
            self._leftovers.untracked = True

    async def stop(self) -> Ended:
        """Cancelling a task is no proof that its work has stopped: it may await a thread."""
        if not self.task.done():
            self._stopping = True
            self.task.cancel()
            await asyncio.wait([self.task], timeout=STOP_GRACE)
            if not self.task.done():
                self.note_cut_off()
        return self._ended


class Attempts:
    def __init__(self) -> None:
        self._open: dict[str, _ToolRun] = {}
        self._closed: OrderedDict[str, None] = OrderedDict()  # so that a late request runs nothing
        self._leftovers = _Leftovers()

    async def run(self, call_id: str, work: Work) -> Ended:
        """Start the call, or join it if it has started. It goes on if the caller is cancelled."""
        if call_id in self._closed:
            return Ended("still-running")
        attempt = self._joined(call_id, work)
        await asyncio.wait([attempt.task])
        return await attempt.stop()

    async def question(
        self, call_id: str, work: Work, answers: Sequence[ToolResult]
    ) -> Question | None:
        """Start or join the call as `run` does, and wait until it asks something or ends."""
        if call_id in self._closed or not (attempt := self._joined(call_id, work)).questions:
            return None
        return await attempt.questions.next(answers, attempt.task)

    def _joined(self, call_id: str, work: Work) -> _ToolRun:
        if call_id not in self._open:
            self._open[call_id] = _ToolRun(work, self._leftovers)
        return self._open[call_id]

    @property
    def are_running(self) -> bool:
        return any(not each.task.done() for each in self._open.values())

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._open or call_id in self._closed

    async def stop(self, call_id: str) -> Ended:
        if attempt := self._open.get(call_id):
            return await attempt.stop()
        self.forget(call_id)
        return Ended("never-started")

    def forget(self, call_id: str) -> None:
        """Drop a call whose result is in the log."""
        self._open.pop(call_id, None)
        self._closed[call_id] = None
        if len(self._closed) > _MAX_CLOSED:
            self._closed.popitem(last=False)

    async def stop_all(self) -> None:
        await asyncio.gather(*(each.stop() for each in self._open.values()))

    def when_stopped(self, callback: Callable[[], None]) -> None:
        """Call back once every attempt has surely stopped, and never if that cannot be known."""
        for each in self._open.values():
            if not each.task.done():
                each.note_cut_off()
        if self._leftovers.untracked:
            return
        if threads := list(self._leftovers.threads):
            user_code.in_thread(lambda: wait(threads)).add_done_callback(lambda _: callback())
        else:
            callback()
