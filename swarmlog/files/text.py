"""Plain text and HTML."""

import re
import warnings
from typing import Any

from swarmlog.files.errors import too_large
from swarmlog.files.tables import MERGED_LEFT, MERGED_UP, markdown_table

_ANY_BYTES = "cp437"  # This encoding never fails, so the library makes no guesses of its own.
NOT_UTF8 = "It is not UTF-8, and was read as Windows-1252. If letters look wrong, save it as UTF-8."


def decode(data: bytes) -> tuple[str, tuple[str, ...]] | None:
    """The text and any warning, or None for bytes that are not text."""
    from bs4.dammit import EncodingDetector, UnicodeDammit

    declared = EncodingDetector.find_declared_encoding(data[:2048], is_html=True)
    known = ["utf-8", declared or "utf-8", "cp1252"]
    read = UnicodeDammit(data, user_encodings=[*known, _ANY_BYTES])
    text, is_guess = read.unicode_markup or "", read.original_encoding == "cp1252"
    stray = 0 if is_guess else len(text) / 50  # Exports have a stray NUL.
    if read.original_encoding == _ANY_BYTES or text.count("\0") > stray:
        return None
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    return text, (NOT_UTF8,) if is_guess else ()


def read_html(html: str, limit: int) -> str:
    """Markdown of what a browser would show. It is only parsed: nothing is fetched or run."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore"):  # It remarks on pages that look like XML.
        page = BeautifulSoup(html, "lxml")
    for unseen in page.find_all(["script", "style", "template", "xml"]):
        unseen.decompose()
    for picture in page.find_all("img"):
        picture.replace_with(f"[Image: {alt}]" if (alt := picture.get("alt")) else "")
    if page.title:
        page.title.name = "p"
    converter: Any = MarkdownConverter(
        heading_style="ATX",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="<sup>",
        sub_symbol="<sub>",
    )
    converter.convert_sheet = lambda tag, inner, **_: f"\n\n{tag.get('text', inner)}\n\n"
    for table in page.find_all("table"):
        if not table.find("table"):  # One around other tables is only there for the layout.
            text = _table(table, converter, limit)
            if table.caption:
                table.insert_before(table.caption)
            table.replace_with(page.new_tag("sheet", text=text))
    for part in page.find_all(["table", "tr", "td", "th"]):
        part.name = "div"
    return str(converter.convert_soup(page)).strip()


def _table(table: Any, converter: Any, limit: int) -> str:
    """Lay an HTML table out like a sheet, so that cells after a merged one keep their columns."""
    rows: list[list[str]] = []
    covered: dict[int, int] = {}  # For a column, the first row that no cell from above reaches.
    size = 0
    for number, line in enumerate(table.find_all("tr")):
        row: list[str] = []
        rows.append(row)
        for cell in line.find_all(["td", "th"]):
            while covered.get(len(row), 0) > number:
                row.append(MERGED_UP)
            across, down = _span(cell.get("colspan")), _span(cell.get("rowspan"))
            covered |= dict.fromkeys(range(len(row), len(row) + across), number + down)
            cell.name = "div"
            lines = map(str.strip, converter.convert_soup(cell).split("\n"))
            row += ["\n".join(filter(None, lines)), *[MERGED_LEFT] * (across - 1)]
            if (size := size + across * down * len(MERGED_LEFT)) > limit:
                raise too_large("its tables", limit)
        while covered.get(len(row), 0) > number:
            row.append(MERGED_UP)
        if set(row[1:]) == {MERGED_LEFT}:
            del row[1:]  # A title.
    return markdown_table(rows, limit)


def _span(attribute: str | None) -> int:
    return max(1, int(attribute)) if attribute and re.fullmatch("[0-9]{1,3}", attribute) else 1
