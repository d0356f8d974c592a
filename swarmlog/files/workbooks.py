"""XLSX and XLS: every sheet as a table of what its cells show."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from io import BytesIO, StringIO
from itertools import islice
from types import SimpleNamespace
from typing import Any

from swarmlog.files.errors import ENCRYPTED, FileRefused, too_large
from swarmlog.files.number_formats import show
from swarmlog.files.tables import CELL_BYTES, MERGED_LEFT, MERGED_UP, markdown_table

# These built-in formats follow the computer's locale, so they get a form that cannot be misread.
_BUILT_IN = dict.fromkeys([14, *range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd")
_BUILT_IN |= {22: "yyyy-mm-dd hh:mm"} | dict.fromkeys(range(32, 36), "hh:mm:ss")
# openpyxl has these two wrong. The first is the Accounting button's.
_BUILT_IN |= {44: '"$"#,##0.00;"$"(#,##0.00);"$"-', 47: "mm:ss.0"}


@dataclass
class _Sheet:
    """Only filled cells are kept. Rows and columns count from 0, and a merge's ends are open."""

    name: str
    hidden: bool
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    merges: list[tuple[int, int, int, int]] = field(default_factory=list)
    uncomputed: int = 0
    size: int = 0
    """A lower bound on the characters of its table."""

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self.rows.setdefault(row, {})[column] = text
            self.size += len(text) + CELL_BYTES


_Source = tuple[_Sheet, Iterator[Any]]
"""An empty sheet, and what fills it, a row at each step."""


def read_workbook(data: bytes, format: str, limit: int, most: int) -> tuple[str, tuple[str, ...]]:
    """The text, of about `most` characters at most, and any warnings. No text if all is empty."""
    # openpyxl warns of each feature that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        sheets, cut = _filled(list(_xlsx(data) if format == "xlsx" else _xls(data)), most)
    heads = [f"## Sheet: {each.name}{' (hidden)' if each.hidden else ''}\n\n" for each in sheets]
    tables = []
    for sheet in sheets:
        tables.append(_table(sheet, limit) if sheet.rows else "[Empty]")
        if sum(map(len, tables)) > limit:
            raise too_large("its sheets", limit)
    share = _share(list(map(len, tables)), most - sum(len(head) + 2 for head in heads))
    notes = []
    for number, (sheet, table) in enumerate(zip(sheets, tables, strict=True)):
        if len(table) > share:
            tables[number] = table[:share].rpartition("\n")[0]
        if len(table) > share or number in cut:
            rows = sum(bool(each.strip("|- ")) for each in tables[number].split("\n"))
            notes.append(
                f"Sheet {sheet.name!r} is cut: only its first {rows:,} filled rows are shown "
                "(shown_file_chars)."
            )
        if sheet.uncomputed:
            notes.append(
                f"Sheet {sheet.name!r} has formulas that were never computed "
                f"({sheet.uncomputed:,}), which are shown as written. To get their values, open "
                "it in a spreadsheet and save it."
            )
    text = "\n\n".join(map(str.__add__, heads, tables))
    return text if any(each.rows for each in sheets) else "", tuple(notes)


def _filled(sources: list[_Source], most: int) -> tuple[list[_Sheet], set[int]]:
    """Read a row of each sheet in turn, the smallest first, until no more could be shown.

    Gives the sheets, and the numbers of those that were not read to their end.
    """
    unread, size = [(0, number) for number in range(len(sources))], 0
    while unread and size <= most:
        before, number = heappop(unread)
        sheet, rows = sources[number]
        for _ in rows:
            size += sheet.size - before
            heappush(unread, (sheet.size, number))
            break
    return [sheet for sheet, _ in sources], {number for _, number in unread}


def _share(sizes: list[int], room: int) -> int:
    """Return each sheet's allowance, if small sheets stay whole and the rest share equally."""
    for taken, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - taken)):
            return max(0, share)
        room -= size
    return max(sizes, default=0)


def _table(sheet: _Sheet, limit: int) -> str:
    from openpyxl.utils import get_column_letter  # type: ignore[import-untyped]

    rows = sorted(sheet.rows)
    columns = sorted({column for cells in sheet.rows.values() for column in cells})
    if (rows[-1] + 1) * (columns[-1] + 1) * CELL_BYTES > limit:
        corner = f"{get_column_letter(columns[-1] + 1)}{rows[-1] + 1}"
        raise too_large(f"sheet {sheet.name!r}, whose cells reach as far as {corner},", limit)
    for top, bottom, left, right in sheet.merges:
        if left not in sheet.rows.get(top, ()):
            continue
        for row in rows[bisect_left(rows, top) : bisect_left(rows, bottom)]:
            cells = sheet.rows[row]
            if row == top and len(cells) == 1:
                continue  # A title.
            for column in columns[bisect_left(columns, left) : bisect_left(columns, right)]:
                if (row, column) != (top, left):
                    cells[column] = MERGED_UP if column == left else MERGED_LEFT
    return markdown_table(([sheet.rows[r].get(c, "") for c in columns] for r in rows), limit)


def _xlsx(data: bytes) -> Iterator[_Source]:
    """Open an XLSX with openpyxl's parts, since `load_workbook` reads every string and row."""
    from openpyxl.reader.excel import ExcelReader  # type: ignore[import-untyped]
    from openpyxl.styles.stylesheet import apply_stylesheet  # type: ignore[import-untyped]

    reader = ExcelReader(BytesIO(data), read_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    apply_stylesheet(reader.archive, reader.wb)
    strings = _Strings(reader)
    for about, part in reader.parser.find_sheets():
        if "chartsheet" not in part.Type:
            sheet = _Sheet(about.name, about.state != "visible")
            yield sheet, _xlsx_rows(sheet, reader.archive.open(part.target), strings, reader.wb)


class _Strings:
    """The texts that a workbook's cells share, read only as far as they are needed."""

    def __init__(self, reader: Any) -> None:
        self._read: list[str] = []
        self._unread = self._texts(reader)

    def __getitem__(self, index: int) -> str:
        self._read += islice(self._unread, max(0, index + 1 - len(self._read)))
        return self._read[index]

    @staticmethod
    def _texts(reader: Any) -> Iterator[str]:
        from openpyxl.xml import constants, functions  # type: ignore[import-untyped]

        part = reader.package.find(constants.SHARED_STRINGS).PartName[1:]
        item, text, run = (f"{{{constants.SHEET_MAIN_NS}}}{tag}" for tag in ("si", "t", "r"))
        for _, element in functions.iterparse(reader.archive.open(part)):
            if element.tag == item:
                pieces = [element, *element.findall(run)]
                yield "".join(each.findtext(text, "") for each in pieces)
                element.clear()


def _xlsx_rows(sheet: _Sheet, source: Any, strings: _Strings, book: Any) -> Iterator[Any]:
    """Uses openpyxl's parser itself: `iter_rows` pads rows, and hides merges and formulas."""
    from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]
    from openpyxl.utils.escape import unescape  # type: ignore[import-untyped]
    from openpyxl.worksheet import _reader  # type: ignore[import-untyped]

    parser = _reader.WorkSheetParser(source, strings, data_only=True)
    parse_value = parser.parse_cell
    formats: dict[int, str] = {}

    def parse_cell(element: Any) -> None:
        cell = parse_value(element)
        value, style = cell["value"], cell["style_id"] or 0
        if value is None:
            formula = element.find(_reader.FORMULA_TAG)
            if formula is None or element.get("t") == "str":
                return
            sheet.uncomputed += 1
            text = str(getattr(written := parser.parse_formula(element), "text", written))
        elif isinstance(value, bool):
            text = str(value).upper()
        elif isinstance(value, int | float):
            if style not in formats:
                styled = ReadOnlyCell(SimpleNamespace(parent=book), **cell)
                built_in = _BUILT_IN.get(styled.style_array.numFmtId)
                formats[style] = built_in or styled.number_format
            text = show(value, formats[style], book.epoch.year == 1904)
        else:
            text = unescape(str(value)) if "_x" in str(value) else str(value)
        sheet.put(cell["row"] - 1, cell["column"] - 1, text)

    parser.parse_cell = parse_cell
    yield from parser.parse()
    for merge in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.merges.append((merge.min_row - 1, merge.max_row, merge.min_col - 1, merge.max_col))


def _xls(data: bytes) -> Iterator[_Source]:
    import xlrd  # type: ignore[import-untyped]

    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, ragged_rows=True, logfile=StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise FileRefused(ENCRYPTED) from None
        raise
    formats = {key: each.format_str for key, each in book.format_map.items()}
    formats |= {key: each for key, each in _BUILT_IN.items() if key != 44}  # XLS spells that out.
    for source in book.sheets():
        sheet = _Sheet(source.name, bool(source.visibility), merges=source.merged_cells)
        yield sheet, _xls_rows(sheet, source, formats, book)


def _xls_rows(sheet: _Sheet, source: Any, formats: dict[int, str], book: Any) -> Iterator[Any]:
    import xlrd

    for row in range(source.nrows):
        for column, cell in enumerate(source.row(row)):
            text = cell.value
            if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                number_format = formats.get(book.xf_list[cell.xf_index].format_key, "")
                text = show(cell.value, number_format, book.datemode == 1)
            elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                text = "TRUE" if cell.value else "FALSE"
            elif cell.ctype == xlrd.XL_CELL_ERROR:
                text = xlrd.error_text_from_code.get(cell.value, "#N/A")
            sheet.put(row, column, text)
        yield row
