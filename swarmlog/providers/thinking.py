"""Removing the `<think>` text that some models write before their answer."""

import re
from collections.abc import Callable

from swarmlog.definitions.model import Completion

_NAMES = ("think", "thinking", "thought")
_OPENERS = tuple(f"<{name}>" for name in _NAMES)
_CLOSERS = tuple(f"</{name}>" for name in _NAMES)
_OPENER = re.compile("|".join(_OPENERS), re.IGNORECASE | re.ASCII)
_TAG = re.compile("|".join((*_OPENERS, *_CLOSERS)), re.IGNORECASE | re.ASCII)
_LONGEST = max(map(len, _CLOSERS))
_HOSTED = re.compile(r"/(claude-|gemini-|gpt-\d|o\d)")
_IN_A_SENTENCE = re.compile(r"([\w,:] +|['\u2018\u201c(])\Z")


class ThinkingFilter:
    """Passes on a text, given in pieces, without the thinking that leads it.

    Some chat templates write the opening tag themselves, so a reply may have only the closing one.
    What was passed on before that tag is taken back, with None. With `is_open`, such a reply is
    expected, and its text is held instead.
    """

    def __init__(self, on_text: Callable[[str | None], None], is_open: bool = False) -> None:
        self._on_text, self._is_open = on_text, is_open
        self._state: Callable[[ThinkingFilter, bool], bool] = ThinkingFilter._start
        """A bound method here would form a cycle, and keep the reply until the collector runs."""
        self._unread = ""
        self._read: list[str] = []
        """The text so far, while a closing tag may yet turn it into thinking."""
        self._closer = ""
        self.has_thought = False
        self.lacked_opener = False

    def add(self, text: str, is_last: bool = False) -> None:
        self._unread += text
        while self._state(self, is_last):
            pass

    # Each state reads what it can, and returns whether it has handed over to another.

    def _start(self, is_last: bool) -> bool:
        text = self._unread.lstrip()
        if opener := _OPENER.match(text):
            self._closer = f"</{opener[0][1:].lower()}"
            self._unread, self._state = text[opener.end() :], ThinkingFilter._inside
            self.has_thought = True
        elif not is_last and _may_become(text, _OPENERS):
            return False
        elif self.has_thought:
            self._unread, self._state = text, ThinkingFilter._answer
        else:
            self._state = ThinkingFilter._undecided
        return True

    def _inside(self, is_last: bool) -> bool:
        if closer := re.search(self._closer, self._unread, re.IGNORECASE):
            self._unread, self._state = self._unread[closer.end() :], ThinkingFilter._start
        else:
            self._unread = self._unread[-_LONGEST:]
        return bool(closer)

    def _undecided(self, is_last: bool) -> bool:
        text = self._unread
        if "<" not in text and not is_last:
            self._pass(len(text))
            return False
        tag = _TAG.search(text)
        if not tag or (tag.end() == len(text) and not is_last):
            end = text.rfind("<")
            is_whole = is_last or end < 0 or not _may_become(text[end:], (*_OPENERS, *_CLOSERS))
            self._pass(len(text) if is_whole else end)
            if is_last and self._is_open:
                self._on_text("".join(self._read))
            return False
        before = "".join(self._read) + text[: tag.start()]
        if tag[0][1] != "/" or _is_mentioned(before, text[tag.end() :]):
            # The text speaks of these tags, so a later closing tag is no end of thinking either.
            self._unread = "".join(self._read) + text if self._is_open else text
            self._state = ThinkingFilter._answer
            return True
        if self._read and not self._is_open:
            self._on_text(None)
        self._unread, self._state = text[tag.end() :], ThinkingFilter._start
        self.has_thought = self.lacked_opener = True
        return True

    def _pass(self, count: int) -> None:
        if text := self._unread[:count]:
            self._read.append(text)
            self._unread = self._unread[count:]
            if not self._is_open:
                self._on_text(text)

    def _answer(self, is_last: bool) -> bool:
        if text := self._unread:
            self._unread = ""
            self._on_text(text)
        return False


def _may_become(text: str, tags: tuple[str, ...]) -> bool:
    return len(text) <= _LONGEST and any(tag.startswith(text.lower()) for tag in tags)


def _is_mentioned(before: str, after: str) -> bool:
    """Return whether a closing tag stands in code, in a quotation or within a sentence."""
    line = before.rpartition("\n")[2]
    if before.count("```") % 2:
        return True
    if after.startswith(("\n", "\r")):
        return False
    is_quoted = line.count("`") % 2 or (line.count('"') - line.count('\\"')) % 2
    return bool(is_quoted or _IN_A_SENTENCE.search(line[-80:]))


def may_omit_opener(model: str) -> bool:
    """Return False for hosted models, whose lone closing tag can only have come from a client."""
    return not _HOSTED.search(model)


def without_thinking(completion: Completion, is_open: bool) -> tuple[Completion, bool]:
    """Return the completion with its answer alone, and whether the model omits the opening tag.

    `is_open` says that its last reply did. A reply of such a model that is cut off before any
    closing tag is all thinking.
    """
    if completion.stop == "invalid":
        return completion, is_open
    if "<" in completion.text:
        pieces: list[str] = []
        text = ThinkingFilter(
            lambda piece: pieces.clear() if piece is None else pieces.append(piece)
        )
        text.add(completion.text, is_last=True)
        if text.has_thought:
            return completion._replace(text="".join(pieces)), text.lacked_opener
    if is_open and completion.stop == "length":
        return completion._replace(text=""), True
    return completion, is_open and not completion.text
