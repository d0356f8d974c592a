"""Markdown as a flat list of blocks, which both document writers lay out.

Tables are fitted to A4 paper by smaller type, then by landscape pages, then by splitting them.
"""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from swarmlog.events.errors import InvalidRequest

_MAX_NESTING = 64
_MAX_INDENT = 10  # Any further, and no room would be left for the text.
_LINK = re.compile(r"(https?://|mailto:)\S{1,2000}", re.IGNORECASE)

# Lengths are in points.
MARGIN = 57
INDENT = 18
PADDING = 4
_PORTRAIT, _LANDSCAPE = 595 - 2 * MARGIN, 842 - 2 * MARGIN
_SIZES = (9.5, 8.0)
_LETTER = 0.62  # A letter's average width as a share of the type size, rounded up.
LONG_WORD = 24  # Letters. A longer word may be broken anywhere.


class Span(NamedTuple):
    text: str
    styles: frozenset[str] = frozenset()  # Of "strong", "em", "s" and "code".
    link: str = ""


class Marker(NamedTuple):
    list_id: int
    number: int | None  # None for a bullet.


Row = list[list[Span]]


@dataclass(frozen=True)
class Block:
    kind: Literal["paragraph", "heading", "code", "rule", "table"] = "paragraph"
    spans: tuple[Span, ...] = ()
    level: int = 0
    indent: int = 0
    quoted: bool = False
    marker: Marker | None = None
    rows: tuple[Row, ...] = ()
    aligns: tuple[str, ...] = ()


def plain(spans: tuple[Span, ...] | list[Span]) -> str:
    return "".join(span.text for span in spans)


def is_right_to_left(text: str) -> bool:
    directions = map(unicodedata.bidirectional, text)
    return next((each for each in directions if each in ("L", "R", "AL")), "L") != "L"


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Allow only web and mail links. Others, to a file or a script, stay as plain text."""
        return bool(_LINK.fullmatch(url))


class Outline:
    def __init__(self, markdown: str) -> None:
        self.blocks: list[Block] = []
        self.warnings: set[str] = set()
        self._lines = markdown.split("\n")
        self._list_ids = count()
        parser = _Parser("js-default", {"html": False, "maxNesting": _MAX_NESTING + 4})
        tokens = parser.parse(markdown)
        inner = [child for token in tokens for child in token.children or ()]
        if any(token.level > _MAX_NESTING for token in tokens + inner):
            raise InvalidRequest("Cannot export: the Markdown is nested too deeply.")
        self._add_all(SyntaxTreeNode(tokens), Block())

    def _add_all(self, parent: SyntaxTreeNode, place: Block) -> None:
        inner = replace(place, indent=min(place.indent + 1, _MAX_INDENT))
        for node in parent.children:
            if node.type in ("bullet_list", "ordered_list"):
                self._add_list(node, inner)
            elif node.type == "blockquote":
                self._add_all(node, replace(inner, quoted=True))
            else:
                self.blocks.append(self._block(node, place))

    def _add_list(self, node: SyntaxTreeNode, place: Block) -> None:
        list_id = next(self._list_ids)
        for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
            first = len(self.blocks)
            if not item.children or item.children[0].type != "paragraph":
                self.blocks.append(place)
            self._add_all(item, place)
            marker = Marker(list_id, number if node.type == "ordered_list" else None)
            self.blocks[first] = replace(self.blocks[first], marker=marker)

    def _block(self, node: SyntaxTreeNode, place: Block) -> Block:
        if node.type == "hr":
            return replace(place, kind="rule")
        if node.type in ("fence", "code_block"):
            code = Span(node.content.removesuffix("\n").expandtabs(4))
            return replace(place, kind="code", spans=(code,))
        if node.type == "table":
            rows = [row for part in node.children for row in part.children]
            styles = [str(cell.attrs.get("style", "left")) for cell in rows[0].children]
            aligns = tuple(style.removeprefix("text-align:") for style in styles)
            return replace(place, kind="table", rows=tuple(map(self._row, rows)), aligns=aligns)
        spans = tuple(self._spans(node, Span("")))
        if node.type == "heading":
            return replace(place, kind="heading", spans=spans, level=int(node.tag[1]))
        return replace(place, spans=spans)

    def _row(self, row: SyntaxTreeNode) -> Row:
        line = row.map[0] if row.map else 0
        written = re.split(r"(?<!\\)\|", self._lines[line].strip(" \t>|"))
        if row.children[0].type == "td" and len(written) > len(row.children):
            raise InvalidRequest(
                f"Cannot export: the table row in line {line + 1} has more cells than its header, "
                "and they would be lost. Add a column, or write a | inside a cell as \\|."
            )
        return [list(map(_with_breaks, self._spans(cell, Span("")))) for cell in row.children]

    def _spans(self, node: SyntaxTreeNode, style: Span) -> list[Span]:
        if node.type == "text":
            return [style._replace(text=printable(node.content))]  # &#12; is a control too.
        if node.type in ("softbreak", "hardbreak"):
            return [style._replace(text="\n")]
        if node.type == "code_inline":
            return [style._replace(text=node.content, styles=style.styles | {"code"})]
        if node.type == "image":
            self.warnings.add("Images are not fetched, so each became a link.")
            return [Span(f"[Image: {node.content}]", style.styles, str(node.attrs["src"]))]
        if node.type == "link":
            style = style._replace(link=str(node.attrs["href"]))
        elif node.type in ("strong", "em", "s"):
            style = style._replace(styles=style.styles | {node.type})
        return [span for child in node.children for span in self._spans(child, style)]


def _with_breaks(span: Span) -> Span:
    """`<br>` is the only way to break a line in a cell."""
    return (
        span if "code" in span.styles else span._replace(text=re.sub("<br ?/?>", "\n", span.text))
    )


def printable(text: str) -> str:
    """Remove the characters that XML or a font cannot represent."""
    text = re.sub("\r\n|[\r\v\f\x85\u2028\u2029]", "\n", text)
    text = re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    return re.sub("[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]", "", text)


class Table(NamedTuple):
    block: Block
    size: float
    widths: list[float]

    def letters(self, column: int) -> float:
        """Return how many letters surely fit on a line of this column."""
        return round((self.widths[column] - 2 * PADDING) / (self.size * _LETTER), 2) + 0.01


def needs_landscape(blocks: list[Block]) -> bool:
    tables = (block for block in blocks if block.kind == "table")
    return any(sum(_widths(table, _SIZES[-1])[0]) > _room(table, False) for table in tables)


def fit(block: Block, landscape: bool) -> list[Table]:
    """The table, or parts of it that each repeat its first column."""
    room = _room(block, landscape)
    for size in _SIZES:
        least, most = _widths(block, size)
        if sum(least) <= room:
            break
    parts = [[0]]
    for column in range(1, len(least)):
        if sum(least[each] for each in parts[-1]) + least[column] > room:
            parts.append([0])
        parts[-1].append(column)
    tables = []
    for part in parts:
        spare = room - sum(least[c] for c in part)
        share = min(1, spare / max(1, sum(most[c] - least[c] for c in part)))
        rows = tuple([row[c] for c in part] for row in block.rows)
        piece = replace(block, rows=rows, aligns=tuple(block.aligns[c] for c in part))
        tables.append(Table(piece, size, [least[c] + (most[c] - least[c]) * share for c in part]))
    return tables


def _room(block: Block, landscape: bool) -> float:
    return (_LANDSCAPE if landscape else _PORTRAIT) - block.indent * INDENT


def _widths(block: Block, size: float) -> tuple[list[float], list[float]]:
    """For each column, the width that breaks no ordinary word, and the one that breaks no line."""
    least, most = [], []
    for column in zip(*block.rows, strict=True):
        lines = "\n".join(map(plain, column)).split("\n")
        word = max((length(word) for line in lines for word in line.split()), default=0)
        line = max(map(length, lines))
        least.append(max(2, min(word, LONG_WORD)) * size * _LETTER + 2 * PADDING)
        most.append(max(2, min(line, 150)) * size * _LETTER + 2 * PADDING)
    return least, most


def length(text: str) -> float:
    """Estimate the width of a text, in average letters."""
    return sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if letter in "MWm@%" or unicodedata.east_asian_width(letter) in ("W", "F"):
        return 1.7
    return 1.3 if letter.isupper() or letter > "~" or letter == "w" else 1
