"""A clock that a test moves, so that timers, deadlines and debouncing take no real time."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from swarmlog.events import ambient
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.log import Log, session_stream
from swarmlog.projections.loading import load_state
from swarmlog.projections.state import SessionState, debounced_until, next_due

if TYPE_CHECKING:
    from swarmlog.actors.hosts.inline import InlineHosting


class _Served(NamedTuple):
    """An open runtime that has the clock."""

    swarm: str
    log: Log
    hosting: "InlineHosting"

    async def due(self, until: float) -> AsyncIterator[tuple[float, str]]:
        """The sessions that have something due by then, and those in which it has begun.

        One reading answers both, since a session may pass from either to the other at any time.
        """
        for head in await self.log.session_heads(self.swarm):
            owner, deadline = head.summary.owner, head.summary.deadline
            if owner or (deadline is not None and deadline <= until):
                state = await load_state(self.log, session_stream(head.id))
                due = -math.inf if _has_begun(state) else next_due(state)
                if due is not None and due <= until:
                    yield due, head.id


def _has_begun(state: SessionState) -> bool:
    """Whether work runs that no test can await, and that must not see the time jump."""
    ask = state.turn.ask
    if state.owner and (ask.notice or ask.debounce) and debounced_until(state) is None:
        return True
    return any(each.is_running_workflow for each in state.background)


class FakeClock:
    """A clock for tests, which stands still until you advance it.

    Pass it to an inline runtime as `clock`. While that runtime is open, all of swarmlog in the
    process reads this clock.

    Args:
        start: The clock's first time, as a `datetime` with a time zone or as a Unix time. By
            default, the present.
    """

    _in_use: ClassVar["FakeClock | None"] = None

    def __init__(self, start: datetime | float | None = None) -> None:
        if isinstance(start, datetime) and start.utcoffset() is not None:
            start = start.timestamp()
        if not isinstance(start, int | float | None):
            raise ConfigurationError(
                f"start must be a datetime with a time zone, or a Unix time, not {start!r}."
            )
        # Sums of whole seconds are exact, so a timer is due at the very time that a test expects.
        self._now = float(int(time.time()) if start is None else start)
        self._served: list[_Served] = []
        self._installed = ExitStack()

    def now(self) -> datetime:
        """Return the clock's time."""
        return datetime.fromtimestamp(self._now, UTC)

    def time(self) -> float:
        return self._now

    def monotonic(self) -> float:
        """Time limits on real work, such as a drain, keep to real time."""
        return time.monotonic()

    async def advance(self, seconds: float | timedelta) -> None:
        """Move the clock forward. Whatever falls due on the way runs at its own time."""
        span = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not (isinstance(span, int | float) and 0 <= span < math.inf):
            raise InvalidRequest(f"A clock advances by 0 or more seconds, not by {seconds!r}.")
        await asyncio.sleep(0)  # A send that a test has just put in a task comes first.
        for each in self._served:
            await each.hosting.until_recorded()
        # Steps such as 0.1 + 0.2 must reach what is due after 0.3, whatever their rounding.
        end, slack = self._now + span, 1e-5
        while found := [
            (*due, each) for each in self._served async for due in each.due(end + slack)
        ]:
            self._now = max(self._now, min(due for due, _, _ in found))
            await asyncio.gather(
                *(each.hosting.run_due(id) for due, id, each in found if due <= self._now)
            )
        self._now = max(self._now, end)

    @contextmanager
    def serving(self, swarm: str, log: Log, hosting: "InlineHosting") -> Iterator[None]:
        if FakeClock._in_use not in (None, self):
            raise ConfigurationError(
                "Another FakeClock is in use, and a process has one time. Close its runtime first, "
                "or give both runtimes the same clock."
            )
        if not self._served:
            self._installed.enter_context(ambient.replaced(self))
        FakeClock._in_use = self
        self._served = [*self._served, served := _Served(swarm, log, hosting)]
        try:
            yield
        finally:
            self._served = [each for each in self._served if each is not served]
            if not self._served:
                FakeClock._in_use = None
                self._installed.close()
