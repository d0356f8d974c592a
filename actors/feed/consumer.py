"""The consumer, which works off the stored deliveries of one subscription, hook or adapter.

The store is the queue, so a backlog takes no memory and outlives the process. Each stream has at
most one worker, which delivers in order. After a failure the worker notes when to try again and
ends, and a periodic scan starts another. That scan also adopts the deliveries of dead owners.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Context
from itertools import count
from typing import Any, NamedTuple

from swarmlog.actors.suspects import Suspects
from swarmlog.events import ambient
from swarmlog.events.consumers import Delivery
from swarmlog.events.errors import StoreError, SwarmlogError, describe, safe_to_store
from swarmlog.events.log import Log, session_of

logger = logging.getLogger("swarmlog")

Deliver = Callable[[Delivery], Awaitable[None]]

SCAN_SECONDS = 0.25
FIRST_PAUSE = 0.2
SLOW_SECONDS = 1.0
"""An attempt that takes longer shows as held up, and makes room for another stream's worker."""
AT_ONCE = 64
MAX_WORKERS = 2000
"""The most workers, with the slow ones. Further streams wait in the store."""
MAX_KEPT, MAX_KEPT_PER_STREAM = 10_000, 100
"""How many deliveries keep their events in memory. Later ones read them back from the log."""

_PAGE = 50
_FRESH_SECONDS = 0.1
"""Deliveries are read again after so long, since they may have been erased, skipped or rewound."""
_DELETE_SECONDS = 0.02
"""Finished deliveries gather for so long, so that one sync to disk serves many."""
_MAX_ERROR_CHARS = 500
_UNANSWERED = "The receiver has not answered."
"""It marks an attempt that is under way, so the next owner can tell that it was cut off."""
_CUT_OFF = "Its process ended during the attempt. The receiver may be what ends it."
_WARY_SECONDS = 5.0
"""For so long after a takeover, each attempt is marked before it begins."""
_CUT_OFF_PAUSE, _LONGEST_CUT_OFF_PAUSE = 2.0, 60.0
"""These outlast a process's restart, so that the other streams get their turn first."""


class Consumer:
    """
    Args:
        owner: A name whose lock this process holds.
        reader: Gives what reads a stream's events from the log and delivers them.
        longest_pause: The seconds up to which the pause between attempts doubles.
        suspects: Those of this process, if the deliveries run users' code.
        is_awaited: Whether turns wait for the deliveries, which then pass a suspect at work.
    """

    def __init__(
        self,
        log: Log,
        name: str,
        owner: str,
        reader: Callable[[str], Deliver],
        longest_pause: float,
        suspects: Suspects | None = None,
        is_awaited: bool = False,
    ) -> None:
        self.name, self._suspects, self._is_awaited = name, suspects, is_awaited
        self._log, self._table, self._owner = log, log.deliveries, owner
        self._reader, self._longest_pause = reader, longest_pause
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._slow: set[str] = set()
        self._woken: set[str] = set()
        """The streams that have got deliveries since their workers last looked."""
        self._queued: dict[str, None] = {}
        self._committing: dict[int, Deliver] = {}
        self._kept: dict[str, dict[int, Deliver]] = {}
        self._kept_count = 0
        self._delivered: dict[str, set[int]] = {}
        """The deliveries that are done, and still in the store."""
        self._deleting: asyncio.Task[None] | None = None
        self._scanning: asyncio.Task[None] | None = None
        self._wary_until = 0.0
        self._passes: dict[str, bool] = {}
        """The streams that wait for a suspect at work, and whether each has been let pass."""
        self.is_halted = False
        self._reported: str | None = None

    @property
    def has_room(self) -> bool:
        """Whether to make more deliveries. The scan fills only half of the queue with retries."""
        return len(self._queued) < MAX_WORKERS * 3 // 4

    def scan(self, is_wanted: bool = True) -> None:
        """Start or stop looking in the store for retries, and for the deliveries of dead owners."""
        if is_wanted and not (self._scanning or self.is_halted):
            self._scanning = _task(self._keep_scanning())
        elif self._scanning and not is_wanted:
            self._scanning.cancel()
            self._scanning = None

    def wake(self, stream: str) -> None:
        """Work off the stream's deliveries, now or once there is room."""
        if stream in self._workers:
            self._woken.add(stream)
        elif len(self._queued) < MAX_WORKERS:
            self._queued[stream] = None
            self._start_workers()

    @contextmanager
    def committing(self, stream: str, ready: Mapping[int, Deliver]) -> Iterator[None]:
        """Surround the commit of deliveries, which `ready` makes by their ids from memory."""
        self._committing.update(ready)  # A worker may read them before the commit has returned.
        try:
            yield
        finally:
            for id in ready:
                del self._committing[id]
        if self._kept_count < MAX_KEPT and len(self._kept.get(stream, ())) < MAX_KEPT_PER_STREAM:
            self._kept.setdefault(stream, {}).update(ready)
            self._kept_count += len(ready)
        self.wake(stream)

    def let_pass(self, stream: str) -> None:
        """If the stream's first delivery waits for the suspect at work, try it beside that one."""
        if stream in self._passes:
            self._passes[stream] = True

    def working_on(self, stream: str) -> bool:
        return stream in self._workers or stream in self._queued

    async def until_idle(self, stream: str) -> None:
        """Return once the stream's deliveries are made, or one has failed."""
        while self.working_on(stream):
            if worker := self._workers.get(stream):
                await asyncio.wait([worker])
            else:
                await asyncio.sleep(_DELETE_SECONDS)

    async def close(self, drain: float) -> None:
        """Give the workers so many seconds. What is left goes to the next owner."""
        deadline, was_scanning = ambient.monotonic() + drain, self._scanning
        self.scan(False)
        try:
            if was_scanning and drain > 0:  # A short-lived runtime may not have looked yet.
                with suppress(StoreError, TimeoutError):
                    async with asyncio.timeout(drain):
                        await self._scan()
            while (
                self._workers
                and not self.is_halted
                and (left := deadline - ambient.monotonic()) > 0
            ):
                await asyncio.wait(self._workers.values(), timeout=left)
        finally:
            self.halt()
        with suppress(StoreError):
            await self._delete_delivered()

    def halt(self) -> None:
        """Cancel the attempts that are under way, and start no others."""
        self.is_halted = True
        self.scan(False)
        self._queued.clear()
        for task in filter(None, [*self._workers.values(), self._deleting]):
            task.cancel()

    def _report(self, error: Exception) -> None:
        """Log a fault of the store, unless it is the same as the last."""
        if str(error) != self._reported and not self.is_halted:
            self._reported = str(error)
            is_bug = not isinstance(error, SwarmlogError)
            logger.warning("Deliveries are held up: %s", error, exc_info=is_bug)

    async def _keep_scanning(self) -> None:
        for number in count(1):
            try:
                await self._scan()
            except StoreError as error:
                self._report(error)
            if number % 20 == 0:  # A worker lets go of what has been erased in the meantime.
                for stream in [*self._kept]:
                    self.wake(stream)
            await asyncio.sleep(SCAN_SECONDS)

    async def _scan(self) -> None:
        owners = await self._table.owners(self.name)
        has_some = any([await self._is_or_becomes_ours(each) for each in owners])
        if has_some and len(self._queued) < MAX_WORKERS // 2:
            most = len(self._workers) + MAX_WORKERS // 2
            due = await self._table.due_streams(self.name, self._owner, ambient.now(), most)
            for stream in due:
                if not self.working_on(stream) and len(self._queued) < MAX_WORKERS // 2:
                    self.wake(stream)

    async def _is_or_becomes_ours(self, owner: str) -> bool:
        if owner == self._owner:
            return True
        if self._log.lost.done() or await self._log.is_alive(owner):
            return False
        self._wary_until = ambient.monotonic() + _WARY_SECONDS
        await self._table.adopt(self.name, owner, self._owner)
        return True

    def _start_workers(self) -> None:
        while self._queued and not self.is_halted:
            if len(self._workers) >= min(AT_ONCE + len(self._slow), MAX_WORKERS):
                return
            del self._queued[stream := next(iter(self._queued))]
            self._workers[stream] = _task(self._work(stream))

    async def _work(self, stream: str) -> None:
        try:
            await self._work_off(stream)
        except Exception as error:  # The scan finds the stream again.
            self._report(error)
        finally:
            del self._workers[stream]
            self._woken.discard(stream)
            self._start_workers()

    async def _work_off(self, stream: str) -> None:
        read_back, pause = self._reader(stream), _DELETE_SECONDS
        while not self._log.lost.done():
            self._woken.discard(stream)
            done = {*self._delivered.get(stream, ())}  # They may be deleted during the read.
            stored = await self._table.of_stream(self.name, stream, len(done) + _PAGE)
            due = deque(each for each in stored if each.id not in done)
            has_more = len(due) >= _PAGE
            if due and not due[0].is_due(ambient.now()):
                if due[-1].due < due[0].due or has_more:
                    await self._table.note(due[0])  # Or else each scan would find the later ones.
                return
            if due and due[0].owner != self._owner:
                if not await self._is_or_becomes_ours(due[0].owner):
                    if pause > SCAN_SECONDS:
                        return
                    await asyncio.sleep(pause)  # Another process has the stream's earlier events.
                    pause *= 2
            elif not await self._deliver_some(due, read_back):
                return
            elif not (due or has_more or stream in self._woken):
                self._kept_count -= len(self._kept.pop(stream, ()))
                return

    async def _deliver_some(
        self, due: deque[Delivery], read_back: Deliver, is_alone: bool = False
    ) -> bool:
        """Take out of `due` those that it makes. Give False if the stream is held up."""
        stale = ambient.monotonic() + _FRESH_SECONDS
        while due and (each := due[0]).owner == self._owner:
            was_cut_off = each.error == _UNANSWERED
            if was_cut_off and each.attempts:  # The first time, a close or a kill is likelier.
                await self._put_off(each, SwarmlogError(_CUT_OFF))
                return False
            if self._suspects and (was_cut_off or each.error == _CUT_OFF) and not is_alone:
                return await self._deliver_alone(self._suspects, due, read_back)
            is_needed = self._is_awaited and self._suspects and self._suspects.is_any_at_work
            beside = None if is_alone or is_needed else self._suspects
            async with beside.other_work() if beside else nullcontext():
                if ambient.monotonic() > stale:  # The wait for a suspect's last try counts too.
                    break
                if was_cut_off or each.error == _CUT_OFF or ambient.monotonic() < self._wary_until:
                    each = each._replace(attempts=each.attempts + was_cut_off, error=_UNANSWERED)
                    await self._table.note(each)
                kept = self._kept.get(each.stream, {})
                deliver = kept.get(each.id) or self._committing.get(each.id) or read_back
                try:
                    if not await self._attempt(deliver, each):
                        break
                except Exception as error:
                    await self._put_off(each, error)
                    return False
            self._kept_count -= bool(kept.pop(due.popleft().id, None))
            self._delivered.setdefault(each.stream, set()).add(each.id)
            self._deleting = self._deleting or _task(self._keep_deleting())
        return True

    async def _deliver_alone(
        self, suspects: Suspects, due: deque[Delivery], read_back: Deliver
    ) -> bool:
        """Try the first, which may kill the process, while no turn would be blamed for that."""
        try:
            if not await self._is_let_pass(suspects, due[0].stream):
                await suspects.enter(_DeliveryMark(due[0].stream))
            if not await self._still_waits(due[0]):  # It may have been erased in the meantime.
                return True
            return await self._deliver_some(deque([due[0]]), read_back, is_alone=True)
        finally:
            suspects.leave()

    async def _is_let_pass(self, suspects: Suspects, stream: str) -> bool:
        """Wait until no suspect is at work, or until the one at work needs this stream."""
        self._passes[stream] = False
        try:
            while self._is_awaited and suspects.is_any_at_work and not self._passes[stream]:
                await asyncio.sleep(_DELETE_SECONDS)
            return self._passes[stream]
        finally:
            del self._passes[stream]

    async def _attempt(self, deliver: Deliver, delivery: Delivery) -> bool:
        """Give False if the delivery has left the store meanwhile, which cancels the attempt."""
        attempt, stream = asyncio.ensure_future(deliver(delivery)), delivery.stream
        try:
            while not (await asyncio.wait([attempt], timeout=SLOW_SECONDS))[0]:
                self._slow.add(stream)
                self._start_workers()
                with suppress(StoreError):
                    if not await self._still_waits(delivery) and not attempt.done():
                        return False
        finally:
            self._slow.discard(stream)
            attempt.cancel()
        attempt.result()
        return True

    async def _still_waits(self, delivery: Delivery) -> bool:
        most = len(self._delivered.get(delivery.stream, ())) + _PAGE
        for each in await self._table.of_stream(self.name, delivery.stream, most):
            if each.id == delivery.id and each.owner == self._owner:
                if each.error is None:
                    await self._table.note(each._replace(error=_UNANSWERED))
                return True
        return False

    async def _put_off(self, delivery: Delivery, error: Exception) -> None:
        attempts = delivery.attempts + 1
        text = str(error) if isinstance(error, SwarmlogError) else describe(error)
        text = safe_to_store(text, _MAX_ERROR_CHARS)
        if attempts.bit_count() == 1:  # A receiver that is down for a day must not flood the log.
            session = session_of(delivery.stream)
            logger.error(
                "Event %d of %r is held up, and will be tried again. %s",
                *(delivery.seq, session or delivery.stream, text),
                exc_info=error.__cause__ if attempts == 1 else None,
                extra={"session": session or ""},
            )
        first, longest = FIRST_PAUSE, self._longest_pause
        if text == _CUT_OFF:
            first, longest = _CUT_OFF_PAUSE, _LONGEST_CUT_OFF_PAUSE
        pause = min(first * 2 ** min(delivery.attempts, 30), longest)
        due = ambient.now() + pause * ambient.random().uniform(0.75, 1)
        noted = delivery._replace(attempts=attempts, error=text, due=due)
        await self._table.note(noted)

    async def _keep_deleting(self) -> None:
        while self._delivered:
            await asyncio.sleep(_DELETE_SECONDS)
            try:
                await self._delete_delivered()
            except StoreError as error:
                self._report(error)
                await asyncio.sleep(SCAN_SECONDS)
        self._deleting = None

    async def _delete_delivered(self) -> None:
        if not (delivered := {stream: {*ids} for stream, ids in self._delivered.items()}):
            return
        await self._table.delete([id for ids in delivered.values() for id in ids])
        for stream, ids in delivered.items():
            if left := self._delivered.pop(stream, ids) - ids:
                self._delivered[stream] = left


class _DeliveryMark(NamedTuple):
    stream: str

    async def __call__(self, suspected: bool) -> None:
        """A delivery's own row says that it is being tried, so there is nothing more to store."""


def _task(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """The task inherits no context variable, since another client may have caused it."""
    return asyncio.create_task(work, context=Context())
