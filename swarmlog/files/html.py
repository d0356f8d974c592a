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
_LONG_LIST = 200  # The converter counts all the items before each one, again and again.
_INLINE = frozenset({"a", "b", "strong", "i", "em", "s", "del", "sup", "sub", "code"})
_CLASS = re.compile(r"\s*\w*\.([\w-]+)\s*")


def read_html(html: str, limit: int, is_web: bool = True) -> str:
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
    for table in reversed([each for each in page.find_all("table") if _is_data(each, is_web)]):
        text = _table(table, converter, limit)
        caption = table.find("caption", recursive=False)
        table.name, table.attrs = "div", {}
        table.clear()
        table.extend([*filter(None, [caption]), page.new_tag("sheet", text=text)])
    for part in page.find_all(["table", "tr", "td", "th"]):
        part.name = "div"
    return str(converter.convert_soup(page)).strip()


def _is_data(table: Any, is_web: bool) -> bool:
    """On the web, a table around other tables is there for the layout, unless it has headings."""
    if not table.find("table"):
        return True
    rows = _own_rows(table)
    return len(rows) > 1 and not (is_web and not any(r.find("th", recursive=False) for r in rows))


def _own_rows(table: Any) -> list[Any]:
    return [each for each in table.find_all("tr") if each.find_parent("table") is table]


def _table(table: Any, converter: Any, limit: int) -> str:
    """Lay an HTML table out like a sheet, so that cells after a merged one keep their columns."""
    rows: list[list[str]] = []
    covered: dict[int, int] = {}  # For a column, the first row that no cell from above reaches.
    size = 0
    for number, line in enumerate(_own_rows(table)):
        row: list[str] = []
        rows.append(row)
        for cell in [c for c in line.find_all(["td", "th"]) if c.find_parent("tr") is line]:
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
        elif tag.name in _INLINE and (tag.string or "").isspace():
            tag.name = "span"  # The converter would drop the space, and so join two words.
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
    is_plain = style == "decimal" and step == 1 and not any(e.has_attr("value") for e in entries)
    if is_plain and len(entries) <= _LONG_LIST:
        return
    items.name, number = "ul", _integer(items.get("start"), 1 if step == 1 else len(entries))
    for each in entries:
        number = _integer(each.get("value"), number)
        each.insert(0, f"{numeral(number, style)}. ")
        number += step


def _integer(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch("-?[0-9]{1,9}", text) else default
