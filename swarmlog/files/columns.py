"""Fitting tables on A4 paper: by smaller type, then by turning the paper, then by splitting."""

import unicodedata
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from swarmlog.files.blocks import Block, plain

# In points.
MARGIN = 57
INDENT = 18
PADDING = 4
_UPRIGHT, _TURNED = 595 - 2 * MARGIN, 842 - 2 * MARGIN
_SIZES = (9.5, 8.0)
_LETTER = 0.62  # Of the type size: a generous average.
LONG_WORD = 24  # Letters. A longer word may be broken anywhere.


class Table(NamedTuple):
    block: Block
    size: float
    widths: list[float]

    def letters(self, column: int) -> float:
        """How many surely fit on a line of this column."""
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
    return (_TURNED if landscape else _UPRIGHT) - block.indent * INDENT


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
    """About how wide it is, in average letters."""
    return sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if letter in "MWm@%" or unicodedata.east_asian_width(letter) in ("W", "F"):
        return 1.7
    return 1.3 if letter.isupper() or letter > "~" or letter == "w" else 1
