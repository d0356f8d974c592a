"""Delimited text, and the Markdown table that every kind of sheet becomes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import islice

from swarmlog.files.errors import too_large

CELL_BYTES = len(" | ")
# A value is not repeated over its merged cells, where it would be counted twice.
MERGED_UP, MERGED_LEFT = "[merged ↑]", "[merged ←]"
_DELIMITERS = "\t;,|"  # On a tie the earlier wins: beside semicolons, commas are decimal ones.
_SAMPLE_ROWS = 200


def markdown_table(rows: Iterable[Sequence[str]], limit: int) -> str:
    """Lay rows out as a table, without the empty ones. Titles above it stay lines of their own."""
    texts, counts, size = [], [], 0
    for row in filter(None, map(_trimmed, rows)):
        texts.append(" | ".join(row))
        counts.append(len(row))
        if (size := size + len(texts[-1])) > limit:
            raise too_large("its cells", limit)
    width = max(counts, default=0)
    if len(texts) * width * CELL_BYTES > limit:
        raise too_large(f"a table of {len(texts):,} rows and {width:,} columns", limit)
    start = next((n for n, count in enumerate(counts) if count > 1), 0)
    lines = [f"| {texts[n]} |" + "  |" * (width - counts[n]) for n in range(start, len(texts))]
    if lines:
        lines.insert(1, "|" + " --- |" * width)
    return "\n\n".join([*texts[:start], "\n".join(lines)])


def _trimmed(row: Sequence[str]) -> list[str]:
    cells = [
        cell.strip().replace("|", "\\|").replace("\r", "").replace("\n", "<br>") for cell in row
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_delimited(text: str, limit: int) -> str:
    """A table, or the text as it stands where splitting it would be a guess."""
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        fits = {each: _fit(text, each) for each in _DELIMITERS}
        delimiter = max(fits, key=fits.__getitem__)
        if not fits[delimiter]:
            return text
    try:
        return markdown_table(_rows(text, delimiter), limit)
    except csv.Error:  # A stray quote would swallow the cells that follow it.
        return text


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)


def _fit(text: str, delimiter: str) -> float:
    """The share of rows that the delimiter splits alike, or 0 if it does not make a table."""
    try:
        sample = list(islice(filter(any, _rows(text[:1_000_000], delimiter)), _SAMPLE_ROWS))
    except csv.Error:
        return 0
    split = [row for row in sample if len(row) > 1]
    if not split or all(
        re.fullmatch(r"\D{0,4}[\d. ]+(,[\d.]+)+\D{0,4}", delimiter.join(row)) for row in split
    ):
        return 0  # One column of numbers such as 1,50 or 1,200.
    if len(split) * 2 <= len(sample) - sample.index(split[0]):
        return 0  # One column, in which some cells have a comma.
    [(_, alike)] = Counter(map(len, split)).most_common(1)
    return alike / len(sample)
