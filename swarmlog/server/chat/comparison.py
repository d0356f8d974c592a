"""Comparing a UI's copy of a conversation with the log, to tell a new message from an edit.

A UI says nothing of an edit or a regeneration. It sends its history up to that point, and then the
message. The copy decides only where that message goes: the model sees the log either way.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from swarmlog.events import types as ev
from swarmlog.server.chat.messages import UiMessage
from swarmlog.server.chat.notes import without_notes

Said = ev.Message | ev.ReplyInterrupted
_MARGIN = 20
"""How many more of the log's messages are read at first than the UI has sent."""
_MOST_UNANSWERED = 100
"""Each of these is compared with as many of the log's, so only the last ones are."""


@dataclass
class _Exchange:
    """A user's message, with what the assistant said before the next one."""

    text: str
    answers: list[str] = field(default_factory=list)
    turn: int = 0
    """In the log, the message's turn. It is 0 for a message that has had none."""
    message: UiMessage | None = None


class MessagePlace(NamedTuple):
    replaces: int | None
    """The turn whose message the new one replaces, or None if it is appended."""
    unsent: list[UiMessage]
    """The user's messages just before the new one that have not reached the log."""


class HistoryComparison:
    """
    Args:
        backwards: What was said on the session's branch, newest first. It is read as far as needed.
        redacted: Gives a text as `transform_input` would have stored it.
    """

    def __init__(
        self, backwards: AsyncIterator[Said], redacted: Callable[[str], Awaitable[str]]
    ) -> None:
        self._backwards, self._redact = backwards, redacted
        self._newest_first: list[_Exchange] = []
        self._greeting: list[str] = []
        """The answers that have been read, and whose message has not."""
        self._redacted: dict[str, str] = {}

    async def placement(self, earlier: Sequence[UiMessage]) -> MessagePlace:
        """Where a message goes that follows these."""
        greeting, theirs = _exchanges(earlier)
        if not earlier:
            return MessagePlace(None, [])
        end = max((at + 1 for at, each in enumerate(theirs) if each.answers), default=0)
        answered, unanswered = theirs[:end], theirs[end:][-_MOST_UNANSWERED:]
        ours = await self._log(most := len(theirs) + _MARGIN)
        if len(ours) == most and answered and await self._is_same(answered[-1], ours[-1]):
            matched: int | None = len(ours)  # A UI that sends only a window costs only that.
        else:
            ours = await self._log() if answered or greeting else ours
            matched = await self._matched(greeting, answered, ours)
        # The log may have messages that the UI lacks, such as the one whose answer it regenerates.
        sought = len(unanswered) + _MARGIN
        start = max(0, len(ours) - sought) if matched is None else matched
        rest, unsent, after = ours[start : start + sought], [], start
        for each in unanswered:
            places = [at for at, it in enumerate(rest, start) if await self._is_asked(each, it)]
            if places:
                after = next((at for at in places if at >= after), places[-1]) + 1
            elif each.message:
                unsent.append(each.message)
        if matched is None or after >= len(ours):
            return MessagePlace(None, unsent)
        # An edit replaces a whole turn, and would take an earlier message of it along.
        is_merged = after > 0 and ours[after - 1].turn == ours[after].turn
        return MessagePlace(None if is_merged else ours[after].turn or None, unsent)

    async def has_last(self, messages: Sequence[UiMessage]) -> bool:
        """Whether the log ends with the last of these, as many times over as they do."""
        _, theirs = _exchanges(messages)
        last = theirs[-1]
        times = next((n for n, e in enumerate(theirs[::-1]) if e.text != last.text), len(theirs))
        ours = await self._log(times)
        return len(ours) == times and all([await self._is_asked(last, each) for each in ours])

    async def _matched(
        self, greeting: list[str], theirs: list[_Exchange], ours: list[_Exchange]
    ) -> int | None:
        """How many of the log's exchanges lie up to the UI's last answer, if the two agree."""
        if not theirs:
            return 0 if greeting and self._greeting and _agree(greeting, self._greeting) else None
        for own, logged in zip(theirs, ours, strict=False):
            if not await self._is_same(own, logged):
                break
        else:
            return len(theirs) if len(theirs) <= len(ours) else None
        # The log may have more in between, such as a first message that the UI has sent twice.
        wanted, matched = [each for each in theirs if each.answers], None
        for at in reversed(range(len(ours))):
            if await self._is_same(wanted[-1], ours[at]):
                matched = matched or at + 1
                wanted.pop()
                if not wanted:
                    return matched
        return None

    async def _is_same(self, own: _Exchange, logged: _Exchange) -> bool:
        return _agree(own.answers, logged.answers) and await self._is_asked(own, logged)

    async def _is_asked(self, own: _Exchange, logged: _Exchange) -> bool:
        if _is_among(own.text, logged.text):
            return True
        if own.text not in self._redacted:
            self._redacted[own.text] = await self._redact(own.text)
        return _is_among(self._redacted[own.text], logged.text)

    async def _log(self, most: int | None = None) -> list[_Exchange]:
        """The last exchanges, oldest first."""
        found = self._newest_first
        while (most is None or len(found) < most) and (said := await anext(self._backwards, None)):
            if isinstance(said, ev.Message) and said.role == "user":
                found.append(_Exchange(said.text, self._greeting, said.turn))
                self._greeting = []
            else:
                self._greeting.insert(0, said.text)
        return found[:most][::-1]


def _exchanges(messages: Sequence[UiMessage]) -> tuple[list[str], list[_Exchange]]:
    """What the assistant said before the user's first message, and all that follows."""
    found = [_Exchange("")]
    for each in messages:
        if each.role == "user":
            found.append(_Exchange(each.text, message=each))
        else:
            found[-1].answers.append(_bare(without_notes(each.text)))
    return found[0].answers, found[1:]


def _is_among(text: str, logged: str) -> bool:
    """Messages that were sent together are stored as the paragraphs of one."""
    return f"\n\n{text.strip()}\n\n" in f"\n\n{logged.strip()}\n\n"


def _agree(own: list[str], logged: list[str]) -> bool:
    """A UI may have only the last of a turn's messages, or the start of one that it stopped.

    The end of a turn that waited reaches it late, and so comes before the next turn's answer.
    Where the log has no answer, the UI has whatever it made of the error.
    """
    parts, shown = [*map(_bare, logged)], "".join(own)
    whole, starts = "".join(parts), accumulate(map(len, parts), initial=0)
    return shown.endswith(whole) or any(whole.startswith(shown, start) for start in starts)


def _bare(text: str) -> str:
    return "".join(text.split())
