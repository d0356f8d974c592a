"""What followers read from memory: the text in flight and the latest events."""

import asyncio
from dataclasses import dataclass, field

from swarmlog.events.sizes import measure
from swarmlog.events.types import Custom, Event, ItemsUpserted, StateChanged, ToolCall, TurnStarted
from swarmlog.events.values import new_id

_TAIL, _LARGE_BYTES = 64, 2**16
_VALUES = {StateChanged: "value", ItemsUpserted: "items", Custom: "data", ToolCall: "arguments"}
"""The fields that may hold far more than a message. Measuring all events would slow each commit."""


def _is_large(event: Event) -> bool:
    name = _VALUES.get(type(event))
    return name is not None and measure(getattr(event, name), _LARGE_BYTES).bytes > _LARGE_BYTES


class Signal:
    """Wakes all who wait, each time that it fires."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []
        self._last_word: Exception | None = None

    def wait(self) -> asyncio.Future[None]:
        if self._last_word:
            raise self._last_word
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters = [each for each in self._waiters if not each.done()]
        self._waiters.append(waiter)
        return waiter

    def fire(self, error: Exception | None = None, for_good: bool = False) -> None:
        self._last_word = error if for_good else self._last_word
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.done():
                continue
            if error:
                waiter.set_exception(error)
            else:
                waiter.set_result(None)


@dataclass
class LiveText:
    """The text so far of the reply in flight. It is the only thing that runs ahead of the log."""

    request: int = 0
    attempt: str = ""
    text: str = ""
    shown: int = 0
    """How much of the text a client has been given."""
    followed: bool = False
    moved: Signal = field(default_factory=Signal)
    """Fires for new text, and for new events too."""
    tail: list[Event] = field(default_factory=list)
    """The latest stored events of a followed turn, in a row, which spare followers a read."""

    def keep(self, stored: list[Event]) -> None:
        if self.followed and stored:
            goes_on = self.tail and self.tail[-1].seq + 1 == stored[0].seq
            kept = self.tail if goes_on and type(stored[0]) is not TurnStarted else []
            self.tail = [] if any(map(_is_large, stored)) else (kept + stored)[-_TAIL:]

    def events(self, after: int, until: int) -> list[Event] | None:
        """The events in that range, if the tail has them all."""
        if until <= after:
            return []
        if not self.tail or after + 1 < (first := self.tail[0].seq) or until > self.tail[-1].seq:
            return None
        return self.tail[after + 1 - first : until + 1 - first]

    def begin(self, request: int) -> None:
        self.request, self.attempt, self.text, self.shown = request, "", "", 0

    def add(self, text: str | None) -> None:
        if text is None:
            self.begin(self.request)
        else:
            self.attempt = self.attempt or new_id()
            self.text += text
        self.moved.fire()
