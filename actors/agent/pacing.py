"""Gathering a model's text, since a message for each piece would cost more than the model call."""

import asyncio
from typing import NamedTuple

from swarmlog.providers.retries import OnText


class Pace(NamedTuple):
    seconds: float
    """The least time between two messages."""
    is_eager: bool
    """Whether text that follows a pause, as the first does, is sent at once."""


class TextBuffer:
    def __init__(self, progress: OnText, pace: Pace) -> None:
        self._progress, self._pace = progress, pace
        self._held: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str | None) -> None:
        if text is None:
            self.drop()
            self._progress(None)
            return
        self._held.append(text)
        if self._timer:
            return
        if self._pace.is_eager:
            self._flush()
        else:
            self._start_timer()

    def drop(self) -> None:
        """What is held at the end of a reply needs no message: the reply itself has it."""
        if self._timer:
            self._timer.cancel()
        self._held, self._timer = [], None

    def _flush(self) -> None:
        held, self._held, self._timer = self._held, [], None
        if held:
            self._start_timer()
            self._progress("".join(held))

    def _start_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._pace.seconds, self._flush)
