"""A page of HTML as Markdown."""

import re
import warnings
from typing import Any

from swarmlog.files.equations import from_mathml
from swarmlog.files.errors import too_large
from swarmlog.files.marks import checkbox, mark
from swarmlog.files.numbering import numeral
from swarmlog.files.tables import MERGED_LEFT, MERGED_UP, markdown_table

_DRAWN = {"img": "Image", "svg": "Image", "canvas": "Image", "video": "Recording"}
_DRAWN |= {"audio": "Recording", "iframe": "Embedded page"}
_DRAWN |= dict.fromkeys(("object", "embed"), "Embedded object")
_LIST_STYLES = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_LIST_STYLES |= {"lower-alpha": "lowerLetter", "upper-alpha": "upperLetter"}
_LIST_STYLES |= {"lower-latin": "lowerLetter", "upper-latin": "upperLetter"}
_LIST_STYLES |= {"lower-roman": "lowerRoman", "upper-roman": "upperRoman"}
_LOOKS = {
    "sup": re.compile(r"vertical-align\s*:\s*super"),
    "sub": re.compile(r"vertical-align\s*:\s*sub"),
    "del": re.compile(r"text-decoration[\w-]*\s*:[^;]*line-through"),
    "unseen": re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden"),
}
_CLASS = re.compile(r"\s*\w*\.([\w-]+)\s*")


def read_html(html: str, limit: int) -> str:
    """Markdown of what a browser would show. It is only parsed: nothing is fetched or run."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore"):  # It remarks on pages that look like XML.
        page = BeautifulSoup(html, "lxml")
    _spell_out(page)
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
    converter.convert_unseen = lambda _, inner, **__: inner.strip() and f"[hidden: {inner.strip()}]"
    converter.convert_ins = lambda _, inner, **__: f"[inserted: {inner}]"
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


def _spell_out(page: Any) -> None:
    """Turn into text, or into tags that Markdown has, whatever the converter would pass over."""
    classes = _class_styles(page)
    for unseen in page.find_all(["script", "style", "template", "xml"]):
        unseen.clear()
    for tag in page.find_all():
        if (text := _text_for(tag)) is not None:
            # The tag stays, since taking one out searches all of its siblings.
            tag.name, tag.string = "span", text
        elif tag.name == "ol":
            _number(tag)
        elif tag.name == "strike":
            tag.name = "del"
        style = ";".join(
            [tag.get("style", ""), *(classes.get(c, "") for c in tag.get("class", ()))]
        )
        looks = [name for name, rule in _LOOKS.items() if style and rule.search(style.lower())]
        for look in dict.fromkeys([*looks, *["unseen"] * tag.has_attr("hidden")]):
            if look != tag.name and tag.name not in ("table", "tbody", "ul", "ol"):
                for holder in tag.find_all(["td", "th"]) if tag.name == "tr" else [tag]:
                    inner = page.new_tag(look)
                    inner.extend(list(holder.contents))
                    holder.append(inner)


def _class_styles(page: Any) -> dict[str, str]:
    """The looks of plain classes, in which editors' exports keep raised and struck text."""
    styles: dict[str, str] = {}
    for sheet in page.find_all("style"):
        for rule in sheet.get_text().split("}"):
            selector, _, style = rule.partition("{")
            # What a class hides, a script or a wider screen commonly shows again.
            if found := _CLASS.fullmatch(selector):
                styles[found[1]] = _LOOKS["unseen"].sub("", style)
    return styles


def _text_for(tag: Any) -> str | None:
    kind = tag.get("type", "").lower()
    match tag.name:
        case "math":
            return f"${from_mathml(tag)}$"
        case "input" if kind in ("checkbox", "radio"):
            return f"{checkbox(tag.has_attr('checked'))} "
        case "input" if kind not in ("hidden", "password", "submit", "button", "reset", "image"):
            return mark("Field", tag.get("value"))
        case "select":
            chosen = tag.find_all("option", selected=True)
            options = chosen or tag.find_all("option")
            return mark("Selected" if chosen else "Options", ", ".join(o.text for o in options))
        case "embed":  # The parser takes all that follows this tag for its content.
            tag.insert(0, mark(_DRAWN["embed"], tag.get("title")))
        case name if name in _DRAWN:
            about = tag.get("alt") or tag.get("aria-label") or tag.get("title")
            return mark(_DRAWN[name], about or tag.get_text(" "))
    return None


def _number(items: Any) -> None:
    """Write each item's label, unless the list counts upward in digits as Markdown does."""
    entries = items.find_all("li", recursive=False)
    named = re.search(r"(?:lower|upper)-\w+", items.get("style", ""))
    style = _LIST_STYLES.get(named[0] if named else items.get("type"), "decimal")
    step = -1 if items.has_attr("reversed") else 1
    if style == "decimal" and step == 1 and not any(each.has_attr("value") for each in entries):
        return
    items.name, number = "ul", _integer(items.get("start"), 1 if step == 1 else len(entries))
    for each in entries:
        number = _integer(each.get("value"), number)
        each.insert(0, f"{numeral(number, style)}. ")
        number += step


def _integer(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch("-?[0-9]{1,9}", text) else default
