"""Removing disallowed tags with their content, outside code, from whole text and from deltas.

Models write this text, so each pass over it takes linear time whatever it holds.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

_FENCE = re.compile(r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)", re.MULTILINE)
_CODE = re.compile(rf"{_FENCE.pattern}|(?P<ticks>`+)", re.MULTILINE)
_FENCE_INFO = re.compile(r"[^`\n]*+(?P<end>\n|\Z)")
_SPAN_END = re.compile(r"`+|\n\n")
_PROSE_GOES_ON = re.compile(r"[.,;:)]|[ \t]+[^\s{\[<]|\s*\Z")
_LONGEST_SPAN = 2000
_LONGEST_TAG = 500

_CALL_TAGS = ("tool_call", "toolcall", "tool")
_CALL_START = 200
"""The number of characters of an element's content that decide whether it holds a call."""
_CALL = re.compile(
    r"""(?:```\w*+\s*+)?(?:
        \[?\s*+\{(?: .*?["'](?:arguments|parameters|args|input)["']\s*+:
                  | \s*+["'](?:name|tool|function)["']\s*+:\s*+["'][\w.-]*+["']?[\s}\]`]*+\Z )
      | \[?[\w.-]++(?: \(\s*+(?:[)"'{]|[\d.]++\s*+[,)]|\w++\s*+=) | \s*+(?:\{\s*+"|<arg_key>) )
      | <(?:function=|invoke\s) | <.*?<(?:arguments|parameters|args)>
    )""",
    re.DOTALL | re.VERBOSE,
)
_LOOSE_CALL = re.compile(r"[{<`]|\[\s*+\{|[\w.-]*+(?:\(|\Z)")
"""A looser pattern for a call, used in a tag whose own name says that it holds one."""
_NAMED = re.compile(r"""\b(?:name|tool|function)["']?\s*+[=:>]\s*+["']?([\w-]++)|\A([\w-]++)""")


class Tags(NamedTuple):
    """The tags to remove."""

    listed: tuple[str, ...] | None
    """The setting `disallowed_tags`. None stands for the tags that hold a call."""
    tools: Collection[str] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return _CALL_TAGS if self.listed is None else self.listed


@lru_cache(maxsize=64)
def _patterns(tags: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One pattern that finds a tag, and one that finds a tag or the start of code."""
    names = "|".join(map(re.escape, tags))
    tag = rf"<(?P<closes>/)?(?P<tag>{names})(?:\s[^<>]{{0,{_LONGEST_TAG}}}+|/)?>"
    flags = re.IGNORECASE | re.MULTILINE
    return re.compile(tag, flags), re.compile(f"{_CODE.pattern}|{tag}", flags)


def outside_code(text: str) -> str:
    kept, start, position = [], 0, 0
    while found := _CODE.search(text, position):
        position = found.end()
        if (end := _code_end(text, found, whole=True)) and end > position:
            kept.append(text[start : found.start()])
            start = position = end
    return "".join(kept) + text[start:]


def without_tags(text: str, tags: Tags, whole: bool = True) -> str:
    """From unfinished text, this gives only the part that no later text could remove."""
    if tags.names and not whole:
        text = text[: _partial_tag(text, tags.names)]
    if "<" not in text or not tags.names or not _patterns(tags.names)[0].search(text):
        return text if whole else text.rstrip()
    pieces = _between_tags(text, tags, whole)
    clean = "".join(pieces)
    if len(pieces) > 1 and not pieces[0].strip():
        clean = clean.lstrip()
    return clean.rstrip() if not whole or (len(pieces) > 1 and not pieces[-1].strip()) else clean


def _between_tags(text: str, tags: Tags, whole: bool) -> list[str]:
    tag, tag_or_code = _patterns(tags.names)
    ends, start, position = _ends(text, tag), 0, 0
    pieces: list[str] = []
    while found := tag_or_code.search(text, position):
        position = found.end()
        if not found["tag"]:
            if (end := _code_end(text, found, whole)) is None:
                doubtful = tag.search(text, position)
                return [*pieces, text[start : doubtful.start() if doubtful else None]]
            position = end
        elif tags.listed is None and not (is_call := _holds_call(text, found, tags, whole)):
            if is_call is None:
                return [*pieces, text[start : found.start()]]
        elif found["closes"] or found[0].endswith("/>") or found.start() in ends:
            pieces.append(text[start : found.start()])
            start = position = ends.get(found.start(), position)
        elif not (whole and _is_prose(text, found)):
            return [*pieces, text[start : found.start()], ""]
    return [*pieces, text[start:]]


def _holds_call(text: str, tag: re.Match[str], tags: Tags, whole: bool) -> bool | None:
    """None if it cannot be told yet."""
    if tag["closes"]:
        return False
    content, end = "", tag.end() + _CALL_START
    if not tag[0].endswith("/>"):
        following = _patterns(tags.names)[0].search(text, tag.end(), end)
        if not (following or whole or len(text) >= end):
            return None
        content = text[tag.end() : following.start() if following else end].strip()
    if _CALL.match(content) or (tag["tag"].lower() != "tool" and _LOOSE_CALL.match(content)):
        return True
    if "name=" in tag[0] and content.startswith("{"):
        return True
    is_markup = content.startswith(("{", "[", "<")) or content in tags.tools
    names = _NAMED.findall(tag[0]) + (_NAMED.findall(content) if is_markup else [])
    return any((name or word) in tags.tools for name, word in names)


def _ends(text: str, tag: re.Pattern[str]) -> dict[int, int]:
    """Where each element that is closed ends, by its start."""
    ends, opened = {}, defaultdict[str, list[int]](list)
    for found in tag.finditer(text):
        starts = opened[found["tag"].lower()]
        if found["closes"] and starts:
            ends[starts.pop()] = found.end()
        elif not found["closes"] and not found[0].endswith("/>"):
            starts.append(found.start())
    return ends


def _code_end(text: str, mark: re.Match[str], whole: bool) -> int | None:
    """Where the code ends that this mark opens, or else the mark. None if it cannot be told yet."""
    fence, start = mark["fence"], mark.end()
    if fence and (info := _FENCE_INFO.match(text, start)):
        if info["end"]:
            closers = _FENCE.finditer(text, info.end())
            return next((e.end() for e in closers if e["fence"].startswith(fence)), len(text))
        if not whole:
            return None
    if (ticks := fence or mark["ticks"]).startswith("~"):
        return start
    for found in _SPAN_END.finditer(text, start):
        if found[0] == "\n\n" or found.start() > start + _LONGEST_SPAN:
            return start
        if found.end() == len(text) and not whole:
            return None
        if found[0] == ticks:
            return found.end()
    return start if whole or len(text) > start + _LONGEST_SPAN else None


def _is_prose(text: str, tag: re.Match[str]) -> bool:
    """As in "run <tool> --help": a word in a sentence, not a call whose end was cut."""
    line = text[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
    return bool(line.strip() and _PROSE_GOES_ON.match(text[tag.end() : tag.end() + 20]))


def _partial_tag(text: str, tags: tuple[str, ...]) -> int:
    """Where a tag may be starting at the text's end, or else that end."""
    start = text.rfind("<", -_LONGEST_TAG * 2)
    if start < 0 or ">" in text[start:]:
        return len(text)
    name, *rest = re.split(r"[\s/]", text[start + 1 :].lower().removeprefix("/"), maxsplit=1)
    fits = any(tag.lower() == name if rest else tag.lower().startswith(name) for tag in tags)
    return start if fits else len(text)


class TagFilter:
    """Passes deltas on, less the tags. None takes all the text so far back, both ways.

    What it has passed on is always a start of what `without_tags` makes of the whole.
    """

    def __init__(self, tags: Tags, emit: Callable[[str | None], None]) -> None:
        self._tags, self._emit = tags, emit
        self._start_over()

    def __call__(self, delta: str | None) -> None:
        if delta is None:
            self._start_over()
            self._emit(None)
            return
        self._deltas.append(delta)
        self._length += len(delta)
        if new := self._next_text(delta):
            self._shown += len(new)
            self._emit(new)

    def _start_over(self) -> None:
        self._deltas: list[str] = []
        self._held = ""
        self._length = self._shown = self._scanned = 0

    def _next_text(self, delta: str) -> str:
        if not self._scanned:  # Most answers never have a tag, and need no looking back.
            text = self._held + delta
            if "<" not in text and len(self._held) <= _LONGEST_TAG * 2:
                new = text.rstrip()
                self._held = text[len(new) :]
                return new
            names = self._tags.names
            if len(self._held) <= _LONGEST_TAG * 2 and not _patterns(names)[0].search(text):
                new = text[: _partial_tag(text, names)].rstrip()
                self._held = text[len(new) :]
                return new
        elif self._scanned > _LONGEST_SPAN and self._length < self._scanned * 1.125:
            return ""  # A long text is scanned ever more seldom, so that the sum stays linear.
        self._scanned = self._length
        return without_tags("".join(self._deltas), self._tags, whole=False)[self._shown :]
