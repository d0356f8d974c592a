"""XLSX and XLS: every sheet as a table of what its cells show."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from io import BytesIO, StringIO
from itertools import islice, pairwise
from types import SimpleNamespace
from typing import Any

from swarmlog.files.errors import ENCRYPTED, FileRefused, too_large
from swarmlog.files.marks import comment, mark
from swarmlog.files.number_formats import show
from swarmlog.files.tables import CELL_BYTES, MERGED_LEFT, MERGED_UP, markdown_table

# These built-in formats follow the computer's locale, so they get a form that cannot be misread.
_BUILT_IN = dict.fromkeys([14, *range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd")
_BUILT_IN |= {22: "yyyy-mm-dd hh:mm"} | dict.fromkeys(range(32, 36), "hh:mm:ss")
# openpyxl has these two wrong. The first is the Accounting button's.
_BUILT_IN |= {44: '"$"#,##0.00;"$"(#,##0.00);"$"-', 47: "mm:ss.0"}
_SCRIPTS = {1: "superscript", 2: "subscript"}
_ON, _MOST_COLUMNS = ("1", "true"), 16_384


@dataclass
class _Sheet:
    """Only filled cells are kept. Rows and columns count from 0, and a merge's ends are open."""

    name: str
    hidden: bool
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    merges: list[tuple[int, int, int, int]] = field(default_factory=list)
    notes: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    """The marks that follow the values of cells."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    drawings: list[str] = field(default_factory=list)
    uncomputed: int = 0
    size: int = 0
    """A lower bound on the characters of its table."""

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self.rows.setdefault(row, {})[column] = text
            self.size += len(text) + CELL_BYTES

    def place_notes(self, is_cut: bool) -> None:
        last = max(self.rows, default=-1)
        for (row, column), notes in self.notes.items():
            if row <= last or not is_cut:
                self.put(row, column, " ".join([self.rows.get(row, {}).get(column, ""), *notes]))


_Source = tuple[_Sheet, Iterator[Any]]
"""An empty sheet, and what fills it, a row at each step."""


def read_workbook(data: bytes, format: str, limit: int, most: int) -> tuple[str, tuple[str, ...]]:
    """The text, of about `most` characters at most, and any warnings. No text if all is empty."""
    # openpyxl warns of each feature that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        sheets, cut = _filled(list(_xlsx(data) if format == "xlsx" else _xls(data)), most)
    heads = [f"## Sheet: {each.name}{' (hidden)' if each.hidden else ''}\n\n" for each in sheets]
    tables = []
    for number, sheet in enumerate(sheets):
        sheet.place_notes(number in cut)
        parts = [_table(sheet, limit), *sheet.drawings] if sheet.rows else sheet.drawings
        tables.append("\n\n".join(parts) or "[Empty]")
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
    return text if any(each.rows or each.drawings for each in sheets) else "", tuple(notes)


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
    for column in sheet.hidden_columns.intersection(columns):
        # The mark goes on the column's heading, and not on a title that spans it.
        filled = [sheet.rows[row] for row in rows if column in sheet.rows[row]]
        cells = next((each for each in filled if len(each) > 1), filled[0])
        cells[column] = f"[hidden column] {cells[column]}"
    for row in sheet.hidden_rows.intersection(rows):
        cells = sheet.rows[row]
        cells[min(cells)] = f"[hidden row] {cells[min(cells)]}"
    return markdown_table(([sheet.rows[r].get(c, "") for c in columns] for r in rows), limit)


def _xlsx(data: bytes) -> Iterator[_Source]:
    """Open an XLSX with openpyxl's parts, since `load_workbook` reads every string and row."""
    from openpyxl.reader.excel import ExcelReader  # type: ignore[import-untyped]
    from openpyxl.styles.stylesheet import apply_stylesheet  # type: ignore[import-untyped]

    from swarmlog.files.package import Package
    from swarmlog.files.sheet_notes import xlsx_comments, xlsx_drawings

    package = Package(data)
    reader = ExcelReader(BytesIO(data), read_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    apply_stylesheet(reader.archive, reader.wb)
    strings = _Strings(reader)
    for about, part in reader.parser.find_sheets():
        sheet = _Sheet(about.name, about.state != "visible")
        sheet.notes = xlsx_comments(package, reader.parser.workbook_part_name, part.target)
        sheet.drawings = list(xlsx_drawings(package, part.target))
        source, links = reader.archive.open(part.target), package.links(part.target)
        yield sheet, _xlsx_rows(sheet, source, strings, reader.wb, links)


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

        from swarmlog.files.sheet_notes import xlsx_text

        part = reader.package.find(constants.SHARED_STRINGS).PartName[1:]
        item = f"{{{constants.SHEET_MAIN_NS}}}si"
        for _, element in functions.iterparse(reader.archive.open(part)):
            if element.tag == item:
                yield xlsx_text(element)
                element.clear()


def _xlsx_rows(
    sheet: _Sheet, source: Any, strings: _Strings, book: Any, links: dict[str, tuple[str, str]]
) -> Iterator[Any]:
    """Uses openpyxl's parser itself: `iter_rows` pads rows, and hides merges and formulas."""
    from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]
    from openpyxl.utils.escape import unescape  # type: ignore[import-untyped]
    from openpyxl.worksheet import _reader  # type: ignore[import-untyped]

    from swarmlog.files.sheet_notes import place_of, styled, xlsx_text

    parser = _reader.WorkSheetParser(source, strings, data_only=True)
    parse_value = parser.parse_cell
    formats: dict[int, str] = {}
    struck: dict[int, bool] = {}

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
                looks = ReadOnlyCell(SimpleNamespace(parent=book), **cell)
                built_in = _BUILT_IN.get(looks.style_array.numFmtId)
                formats[style] = built_in or looks.number_format
            text = show(value, formats[style], book.epoch.year == 1904)
        else:
            if element.get("t") == "inlineStr":
                value = xlsx_text(element.find(_reader.INLINE_STRING))
            text = unescape(str(value)) if "_x" in str(value) else str(value)
        if style:
            if style not in struck:
                struck[style] = bool(ReadOnlyCell(SimpleNamespace(parent=book), **cell).font.strike)
            text = styled(text, None, struck[style])
        sheet.put(cell["row"] - 1, cell["column"] - 1, text)

    parser.parse_cell = parse_cell
    for number, _ in parser.parse():
        if parser.row_dimensions.pop(str(number), {}).get("hidden") in _ON:
            sheet.hidden_rows.add(number - 1)
        while parser.column_dimensions:
            if (span := parser.column_dimensions.popitem()[1]).get("hidden") in _ON:
                last = min(int(span["max"]), _MOST_COLUMNS)
                sheet.hidden_columns.update(range(int(span["min"]) - 1, last))
        yield number
    for link in parser.hyperlinks.hyperlink:
        if link.id in links:
            _add_link(sheet, *place_of(link.ref), links[link.id][1])
    for merge in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.merges.append((merge.min_row - 1, merge.max_row, merge.min_col - 1, merge.max_col))


def _add_link(sheet: _Sheet, row: int, column: int, address: str) -> None:
    if address.removeprefix("mailto:").rstrip("/") not in sheet.rows.get(row, {}).get(column, ""):
        sheet.notes.setdefault((row, column), []).append(mark("Link", address))


def _xls(data: bytes) -> Iterator[_Source]:
    import xlrd  # type: ignore[import-untyped]

    from swarmlog.files.sheet_notes import xls_drawings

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
    sources = {each.name: each for each in book.sheets()}
    for name, drawings in xls_drawings(data) or [(name, []) for name in sources]:
        if not (source := sources.get(name)):
            yield _Sheet(name, False, drawings=drawings), iter(())
            continue
        sheet = _Sheet(name, bool(source.visibility), merges=source.merged_cells, drawings=drawings)
        sheet.notes = {at: [comment(n.author, n.text)] for at, n in source.cell_note_map.items()}
        sheet.hidden_rows = {at for at, each in source.rowinfo_map.items() if each.hidden}
        sheet.hidden_columns = {at for at, each in source.colinfo_map.items() if each.hidden}
        yield sheet, _xls_rows(sheet, source, formats, book)


def _xls_rows(sheet: _Sheet, source: Any, formats: dict[int, str], book: Any) -> Iterator[Any]:
    import xlrd

    from swarmlog.files.sheet_notes import styled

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
            runs = [(0, book.xf_list[cell.xf_index].font_index)]
            runs += source.rich_text_runlist_map.get((row, column), ())
            pieces = []
            for (start, index), (end, _) in pairwise([*runs, (len(text), 0)]):
                font = book.font_list[index]
                pieces.append(
                    styled(text[start:end], _SCRIPTS.get(font.escapement), font.struck_out)
                )
            sheet.put(row, column, "".join(pieces))
        yield row
    for link in source.hyperlink_list:
        if link.type == "url":
            _add_link(sheet, link.frowx, link.fcolx, link.url_or_path)
