"""An answer that streams into a pipe, which cannot take text back."""

import asyncio
import re
from contextlib import suppress

from swarmlog.cli import terminal

HOLD = 1.0
"""Seconds that a draft is held, so that a remark before a tool call is not taken for the answer."""

_UNFINISHED = re.compile("[\r\ud800-\udbff]\\Z")  # half of a line's end, or of a character


class Flow:
    def __init__(self) -> None:
        self._held = ""
        self._written: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._flowing = self._has_written = False

    def add(self, text: str) -> None:
        self._held += text
        if self._flowing:
            self._write()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(HOLD, self._write)

    def part(self) -> None:
        """Leave a blank line after an earlier message, if that has gone into the pipe."""
        if self._has_written:
            with suppress(BrokenPipeError):
                terminal.out("")
        self._has_written = False

    def end(self, answer: str = "") -> None:
        """End the draft, with the answer that was stored, if there is one."""
        if self._timer:
            self._timer.cancel()
        written = "".join(self._written)
        self._has_written = not answer and (self._has_written or bool(written))
        self._held, self._written, self._timer, self._flowing = "", [], None, False
        with suppress(BrokenPipeError):  # The exit status must still be the turn's.
            if not answer.startswith(written):
                terminal.out("")
                terminal.note("The text above is not the answer. Without --stream it is left out.")
                written = ""
            if answer != written or (answer and not answer.endswith("\n")):
                terminal.out(answer.removeprefix(written))

    def _write(self) -> None:
        self._flowing, text = True, _UNFINISHED.sub("", self._held)
        self._held = self._held[len(text) :]
        self._written.append(text)
        with suppress(BrokenPipeError):
            terminal.out(text, end="")
