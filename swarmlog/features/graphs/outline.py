"""A source file's definitions and statements, as ranges of lines.

They are found by indentation, so that this works in any language, and despite a syntax error.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

_LONG_QUOTE = re.compile(r"\"\"\"|'''")
_GOES_ON = re.compile(r"[])}{]|(?:else|elif|except|finally|catch|end|where)\b")
_LEADS = re.compile(r"[#@*]|//|/\*")
_NAME = re.compile(
    r"(?:[\w()]+ +){0,4}?(?:def|class|function\*?|func(?: \([^)]*\))?|fn|struct|interface|enum"
    r"|trait|impl|type|const|let|var) +(\w+)"
    r"|(?!(?:if|for|while|switch|return|with|new)\b)(?:[\w:<>,*&\[\]]+ +){0,6}[*&]*(?:\w+::)?(\w+)"
    r"\([^;]*\{\s*$"
)
_TOP_NAME = re.compile(r"(\w+) *[:=]|(?:[\w:<>*&]+ +){1,6}[*&]*(?:\w+::)?(\w+)\([^;]*$")
_HEAD_CHARS, _MOST_DEPTH = 300, 8


class SourceOutline:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._depths = dict(_statements(lines))

    def blocks(self, span: range) -> list[tuple[int, range]]:
        """The least indented statements: each one's first line, and its lines with comments."""
        depths = {at: self._depths[at] for at in span if at in self._depths}
        least = min(depths.values(), default=0)
        heads = [at for at, depth in depths.items() if depth == least]
        starts = []
        for start in heads:
            while start > span.start and self._leads(start - 1, least):
                start -= 1
            starts.append(start)
        return list(
            zip(heads, (range(*each) for each in pairwise([*starts, span.stop])), strict=True)
        )

    def definitions(self, span: range | None = None, depth: int = 0) -> Iterator[tuple[str, range]]:
        """Each definition's name, which for a method is `Class.method`, and its lines."""
        for head, block in self.blocks(range(len(self._lines)) if span is None else span):
            text = self._lines[head][:_HEAD_CHARS]
            found = _NAME.match(text.lstrip()) or _TOP_NAME.match(text)
            if name := found and (found[1] or found[2]):
                yield name, block
            if depth < _MOST_DEPTH and block.stop > head + 1:
                for inner, lines in self.definitions(range(head + 1, block.stop), depth + 1):
                    yield f"{name}.{inner}" if name else inner, lines

    def pieces(self, span: range, most: int, depth: int = 0) -> Iterator[range]:
        """Divide lines between their statements, and only those of over `most` bytes further."""
        if sum(len(self._lines[at].encode(errors="replace")) + 1 for at in span) <= most:
            yield span
            return
        blocks = self.blocks(span)
        if len(blocks) == 1:
            blocks = self.blocks(range(blocks[0][0] + 1, span.stop))
        if not blocks or depth > _MOST_DEPTH:
            yield from (span[at : at + 10] for at in range(0, len(span), 10))
            return
        for block in filter(None, [range(span.start, blocks[0][1].start), *(b for _, b in blocks)]):
            yield from self.pieces(block, most, depth + 1)

    def _leads(self, at: int, depth: int) -> bool:
        text = self._lines[at].lstrip()
        return bool(_LEADS.match(text)) and 0 <= len(self._lines[at]) - len(text) - depth <= 1


def _statements(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The number and the indentation of each line that may start a statement."""
    quote = ""
    for at, line in enumerate(lines):
        text = line.lstrip()
        if text and not (quote or _GOES_ON.match(text) or _LEADS.match(text)):
            yield at, len(line) - len(text)
        for found in _LONG_QUOTE.finditer(text):
            # Quotes that a short string or a comment only mentions open nothing.
            before = text[max(0, found.start() - _HEAD_CHARS) : found.start()]
            if quote == found[0]:
                quote = ""
            elif not (quote or before.count('"') % 2 or before.count("'") % 2 or "#" in before):
                quote = found[0]
