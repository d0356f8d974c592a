"""CSV files and workbooks, as people save them, show the model what they show their owners."""

import csv
from datetime import datetime
from io import StringIO

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from swarmlog.files.convert import convert
from swarmlog.files.number_formats import show
from tests.files import samples

ROWS = [["Nr", "Name", "Preis"], ["007", 'Müller; "Söhne"', "1,50"], ["8", "a|b\nc", "1.234,00 €"]]
TABLE = """\
| Nr | Name | Preis |
| --- | --- | --- |
| 007 | Müller; "Söhne" | 1,50 |
| 8 | a\\|b<br>c | 1.234,00 € |"""


def delimited(rows, delimiter, **options):
    text = StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def read(text, name="a.csv"):
    return convert(name, text.encode()).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_any_delimiter_and_encoding_gives_the_same_table(delimiter, encoding, quoting):
    data = delimited(ROWS, delimiter, quoting=quoting).encode(encoding)
    assert convert("a.CSV", data).text == TABLE


@pytest.mark.parametrize("padding", [[], ["", ""]])
def test_a_title_stays_above_the_table_and_empty_rows_go(padding):
    rows = [["Preise, Mai", *padding], padding, ROWS[0], ROWS[1], padding, ROWS[2], padding]
    assert read(delimited(rows, ";")) == f"Preise, Mai\n\n{TABLE}"


def test_a_declared_delimiter_wins():
    assert read("sep=,\r\na;b,c\r\n") == "| a;b | c |\n| --- | --- |"


def test_decimal_commas_without_a_header_are_not_delimiters():
    assert read("1,5;2,5\n3,5;4\n") == "| 1,5 | 2,5 |\n| --- | --- |\n| 3,5 | 4 |"


def test_a_row_longer_than_the_header_loses_nothing():
    assert read("a,b\n1,2,3\n4,5").splitlines()[2:] == ["| 1 | 2 | 3 |", "| 4 | 5 |  |"]


@pytest.mark.parametrize(
    "text",
    [
        "Preis\n1,50\n2,75 €\n",
        "Name\nDoe, Jane\nPlato\nHomer\n",
        'a,b\n"5 inch,2\n3,4\n',
        f"a,b\n1,{'x' * 200_000}",
    ],
    ids=["decimal commas", "names", "open quote", "huge cell"],
)
def test_where_splitting_would_be_a_guess_the_text_is_kept(text):
    assert read(text) == text


@pytest.mark.parametrize("data", [samples.workbook(), samples.old("book.xls")], ids=["xlsx", "xls"])
def test_a_workbook_has_every_sheet_with_cells_as_they_are_shown(data):
    cells, _, blank, rates = convert("book.xlsx", data).text.split("## Sheet: ")[1:]
    rows = "".join(f"| case {n} | {shown} |\n" for n, (*_, shown) in enumerate(samples.CELLS))
    assert cells == f"Cells\n\nSales report\n\n| Case | Value |\n| --- | --- |\n{rows}\n"
    assert blank == "Blank\n\n[Empty]\n\n"
    assert rates.startswith("Rates (hidden)\n\n| VAT | 19 |")


@pytest.mark.parametrize("name", ["book.xls", "book.xlsx"])
def test_formulas_give_their_values_and_a_merged_value_counts_once(name):
    converted = convert(name, samples.old(name))
    assert "| North | 42 |\n| [merged ↑] | #DIV/0! |" in converted.text
    assert not converted.warnings


def test_a_formula_that_was_never_computed_is_shown_with_a_warning():
    converted = convert("book.xlsx", samples.workbook())
    assert "| North | =20+22 |" in converted.text
    assert "'Sums' has formulas that were never computed (2)" in converted.warnings[0]


def test_the_local_date_format_is_unambiguous_in_the_1904_calendar_too():
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active["C5"] = datetime(2024, 2, 1)
    book.active["C5"].number_format = "mm-dd-yy"
    book.active["XFD1048576"].number_format = "0.0"  # Formatted, but empty.
    assert "| 2024-02-01 |" in convert("a.xlsx", samples.saved(book)).text


ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (3.0, "General", "3"),
        (-1.5e-9, "General", "-1.5E-09"),
        (12, "@", "12"),
        (5, 'General" kg"', "5 kg"),
        (0.5, "#.##", ".5"),
        (2.5, "0", "3"),
        (-0.001, "0.00", "0.00"),
        (1.5, "0.0##", "1.5"),
        (1234567, '#,##0.0,,"M"', "1.2M"),
        (1234567, "#,##0,", "1,235"),
        (-5, "[$£-809]#,##0", "-£5"),
        (1234.5, ACCOUNTING, "$1,234.50"),
        (-1234.5, ACCOUNTING, "$(1,234.50)"),
        (0, ACCOUNTING, "$-"),
        (2125551234, "[<=9999999]###-####;(###) ###-####", "(212) 555-1234"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
        (12345678, "000-00-0000", "012-34-5678"),
        (1.75, "# ?/?", "1 3/4"),
        (0.3, "?/8", "2/8"),
        (0.00012, "0.0E+00", "1.2E-04"),
        (99999, "0.00E+00", "1.00E+05"),
        (12345, "##0.0E+0", "12.3E+3"),
        (5, "0.00 EUR", "5.00 EUR"),
        (5, "0.00 USD", "5.00 USD"),
        (5, ";;;", ""),
        (45323, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "Thursday, February 01, 2024"),
        (45323, "DD/MM/YY;@", "01/02/24"),
        (45323.5, "yyyy-mm-dd hh:mm:ss", "2024-02-01 12:00:00"),
        (45323, 'yyyy"年"m"月"d"日"', "2024年2月1日"),
        (61.25 / 86400, "mm:ss.00", "01:01.25"),
        (-0.25, "[h]:mm", "-6:00"),
        (1, "yyyy-mm-dd", "1900-01-01"),
        (1e10, "yyyy", "10000000000"),
    ],
)
def test_number_formats(value, number_format, shown):
    assert show(value, number_format) == shown


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.floats() | st.integers(), st.text('0#?.,;%/Ee+-"\\[]<>$@_* hmsdy1', max_size=12))
def test_no_format_makes_a_workbook_unreadable(value, number_format):
    assert isinstance(show(value, number_format), str)


def test_the_built_in_accounting_format():
    book = openpyxl.Workbook()
    book.active.append([1234.5, -2, 0])
    for cell in book.active[1]:
        cell.number_format = openpyxl.styles.numbers.BUILTIN_FORMATS[44]
    assert "| $1,234.50 | $(2.00) | $- |" in convert("a.xlsx", samples.saved(book)).text


def test_a_stray_nul_does_not_make_a_table_binary():
    assert read(delimited(ROWS, ";").replace("Name", "Name\0")) == TABLE


def long_and_short(rows):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Other")):
        for number in range(rows):
            sheet.append([f"row {number}", number])
    book.create_sheet("Sums").append(["Total", 42])
    return book


def test_long_sheets_share_the_room_and_are_read_no_further():
    book = long_and_short(500)
    book.active["XFD1048576"] = "If this were read, the workbook would be refused."
    _, _, text, warnings, *_ = convert("a.xlsx", samples.saved(book), most_chars=2000)
    assert 1900 < len(text) <= 2000 and text.endswith("| Total | 42 |\n| --- | --- |")
    for name, part, warning in zip(
        ["Sheet", "Other"], text.split("## ")[1:3], warnings, strict=True
    ):
        assert f"'{name}' is cut: only its first {part.count('| row ')} filled rows" in warning


def test_a_workbook_that_just_fits_is_not_cut():
    data = samples.saved(long_and_short(50))
    whole = convert("a.xlsx", data)
    assert convert("a.xlsx", data, most_chars=len(whole.text) + 2) == whole
