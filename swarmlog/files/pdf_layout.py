"""A PDF page's text from its lines, with each value beside its label and under its heading."""

from bisect import bisect_right
from itertools import groupby, pairwise

from swarmlog.files.pdf_lines import Cell, Line
from swarmlog.files.tables import markdown_table

_WIDE, _NARROW = 14, 6
"""The widths of a line of prose, in heights of the line. Narrow ones count only in a run."""
_MOST_SPACES = 200
_NO_GRID = "[Columns aligned by position: a cell that spans others may be out of place]"


def lay_out(lines: list[Line], fields: list[Line], notes: list[Line], limit: int) -> str:
    """Fields join the line that they stand on, and each note follows the line that it is beside."""
    rows = _rows(lines)
    if _is_one_column(rows):
        rows.sort(key=lambda each: -each.baseline)
    for field in sorted(fields, key=lambda each: -each.baseline):
        at = _nearest(rows, field)
        if rows and abs(rows[at].baseline - field.baseline) < 0.7 * max(field.height, 12):
            rows[at].cells = sorted(rows[at].cells + field.cells)
        else:
            rows.insert(at + bool(rows and rows[at].baseline > field.baseline), field)
    after: dict[int, list[str]] = {}
    for note in notes:
        at = _nearest(rows, note)
        is_above = rows and note.baseline > rows[at].baseline + 2 * rows[at].height
        marks, text = after.setdefault(at - bool(is_above), []), note.cells[0].text
        # One picture is often drawn as many strips, and one formula has many signs.
        if not (text.startswith(("[Image]", "[Formula")) and text in marks):
            marks.append(text)
    parts, start = after.pop(-1, []), 0
    for block in _blocks(rows):
        parts.append(_block(block, limit))
        for at in range(start, start := start + len(block)):
            parts += after.pop(at, [])
    parts += after.pop(0, [])
    return "\n".join(parts).strip("\n")


def _rows(lines: list[Line]) -> list[Line]:
    """Join what stands on one baseline but was drawn apart, unless it is a column of prose."""
    long = [_is_prose(lines, at) for at in range(len(lines))]
    rows: list[Line] = []
    levels: dict[tuple[int, int], list[Line]] = {}
    prose, joined = set[int](), set[int]()
    for at, line in enumerate(lines):
        near = range(max(0, at - 2), min(len(lines), at + 3))
        if any(long[n] and _is_in_paragraph(line, lines[n], abs(n - at)) for n in near):
            prose.add(id(line))
        level = round(line.baseline)
        for row in (
            r for off in (0, 1, -1, 2, -2) for r in levels.get((line.turns, level + off), ())
        ):
            if prose.isdisjoint((id(row), id(line))) or _is_filled_in(row, line, id(line) in prose):
                row.cells = sorted(row.cells + line.cells)
                joined.add(id(row))
                break
        else:
            rows.append(line)
            levels.setdefault((line.turns, level), []).append(line)
    # A table that was drawn by column has rows whose first cell is empty, and so came late.
    runs = [list(run) for _, run in groupby(rows, lambda each: (id(each) in prose, each.turns))]
    for run in runs:
        if joined.intersection(map(id, run)):
            run.sort(key=lambda each: -each.baseline)
    return [row for run in runs for row in run]


def _is_one_column(rows: list[Line]) -> bool:
    """Whether no row stands beside another, so that the page can only be read from the top down."""
    for upper, lower in pairwise(sorted(rows, key=lambda each: -each.baseline)):
        least = 0.6 if _overlap(upper, lower) else 1.5
        if upper.turns or lower.turns or upper.baseline - lower.baseline < least * upper.height:
            return False
    return True


def _overlap(one: Line, other: Line) -> bool:
    return one.cells[0].left < other.cells[-1].right and other.cells[0].left < one.cells[-1].right


def _is_filled_in(label: Line, value: Line, is_prose: bool) -> bool:
    """Whether a line is the value of a flattened form, which is drawn after all of the labels."""
    end = label.cells[-1]
    if label.cells[0].left < value.cells[0].left < end.right:
        return True
    return not is_prose and end.right <= value.cells[0].left and end.text.endswith((":", "?"))


def _is_prose(lines: list[Line], at: int) -> bool:
    """Whether a line is wide, or is one of a run of lines that all fill the same narrow column."""
    line, run = lines[at], lines[max(0, at - 2) : at + 3]
    if any(each.right - each.left >= _WIDE * line.height for each in line.cells):
        return True
    widths = [each.cells[-1].right - each.cells[0].left for each in run]
    is_full = min(widths) >= max(_NARROW * line.height, 0.6 * max(widths))
    return len(run) > 3 and is_full and all(len(each.cells) == 1 for each in run)


def _is_in_paragraph(line: Line, other: Line, apart: int) -> bool:
    return (
        _overlap(line, other) and abs(line.baseline - other.baseline) <= 1.6 * apart * other.height
    )


def _nearest(rows: list[Line], to: Line) -> int:
    def distance(at: int) -> float:
        cells, (own, *_) = rows[at].cells, to.cells
        aside = max(0, cells[0].left - own.right, own.left - cells[-1].right)
        return abs(rows[at].baseline - to.baseline) + aside / 50

    return min(range(len(rows)), key=distance, default=0)


def _blocks(rows: list[Line]) -> list[list[Line]]:
    """Group the rows that may make a table. Any other row is a block of its own."""
    blocks: list[list[Line]] = []
    for at, row in enumerate(rows):
        block = blocks[-1] if blocks else []
        if block and len(block[0].cells) > 1 and _goes_on(block, row, rows[at + 1 : at + 2]):
            block.append(row)
        else:
            blocks.append([row])
    return blocks


def _goes_on(block: list[Line], row: Line, following: list[Line]) -> bool:
    if row.turns != block[0].turns or not 0 < block[-1].baseline - row.baseline < 3.5 * row.height:
        return False
    if len(row.cells) > 1:
        return True
    # A lone cell belongs if it keeps to one column, and is not a heading or a line below the table.
    first, second = max(block[0], block[-1], key=lambda each: len(each.cells)).cells[:2]
    (cell,) = row.cells
    spanned = sum(each.left < cell.right and cell.left < each.right for each in block[0].cells)
    is_inside = cell.right < second.left and any(
        len(each.cells) > 1 and row.baseline - each.baseline < 2.5 * row.height
        for each in following
    )
    return spanned <= 1 and (cell.left > first.right or is_inside)


def _block(rows: list[Line], limit: int) -> str:
    if len(rows) == 1:
        return "  ".join(each.text for each in rows[0].cells)
    starts, edge = [], -float("inf")
    for cell in sorted(cell for row in rows for cell in row.cells):
        if cell.left > edge:
            starts.append(cell.left)
        edge = max(edge, cell.right)
    placed = [{bisect_right(starts, c.left) - 1: c.text for c in row.cells} for row in rows]
    if len(starts) > 2 and all(len(a) == len(b.cells) for a, b in zip(placed, rows, strict=True)):
        _join_headings(placed)
        columns = sorted({at for each in placed for at in each})
        grid = ([each.get(at, "") for at in columns] for each in placed)
        return f"\n{markdown_table(grid, limit)}\n"
    text = _aligned([row.cells for row in rows], starts[0])
    is_table = len(starts) > 1 and sum(len(row.cells) > 1 for row in rows) > 2
    is_regular = all(len(a) == len(b.cells) == 2 for a, b in zip(placed, rows, strict=True))
    return f"{_NO_GRID}\n{text}" if is_table and not is_regular else text


def _join_headings(placed: list[dict[int, str]]) -> None:
    """Move a heading over its values, where one is aligned to the left and the other is not."""
    head, used = placed[0], {at for row in placed[1:] for at in row}
    for at in sorted(head.keys() - used):
        for beside in (at + 1, at - 1):
            if beside in used and beside not in head:
                head[beside] = head.pop(at)
                break


def _aligned(rows: list[list[Cell]], margin: float) -> str:
    """Pad with spaces, where cells span columns and a grid would be a guess."""
    widths = sorted((c.right - c.left) / len(c.text) for row in rows for c in row if c.text)
    width, lines = max(1, 0.85 * widths[len(widths) // 2]) if widths else 1, []
    for row in rows:
        text = ""
        for cell in row:
            column = min(round((cell.left - margin) / width), len(text) + _MOST_SPACES)
            text = (f"{text}  " if text else "").ljust(column) + cell.text
        lines.append(text)
    return "\n".join(lines)
