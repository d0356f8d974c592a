"""What a workbook has beside the values of its cells: comments, links, charts and pictures."""

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from openpyxl.utils import coordinate_to_tuple  # type: ignore[import-untyped]

from swarmlog.files.marks import comment, mark
from swarmlog.files.numbering import attribute
from swarmlog.files.package import Package, paragraphs

Place = tuple[int, int]
"""A row and a column, counted from 0."""

# The kinds of record in an XLS file, and the kind of a part that is a chart.
_SHEET, _START, _END, _CHART_TEXT, _OBJECT, _CHART = 0x85, 0x809, 0x0A, 0x100D, 0x5D, b"\x20\0"
_OBJECTS = {b"\x06\0": "Text box, not read", b"\x08\0": "Image"}


def place_of(reference: str) -> Place:
    row, column = coordinate_to_tuple(reference.partition(":")[0])
    return row - 1, column - 1


def xlsx_comments(package: Package, book: str, sheet: str) -> dict[Place, list[str]]:
    found: dict[Place, list[str]] = {}
    for _, threads in package.related(sheet, "threadedComment"):
        people = {
            p.get("id"): p.get("displayName") for _, r in package.related(book, "person") for p in r
        }
        for each in threads.iter("{*}threadedComment"):
            kind = "Reply" if each.get("parentId") else "Comment"
            kind += ", resolved," if each.get("done") in ("1", "true") else ""
            text = comment(people.get(each.get("personId")), each.findtext("{*}text"), kind=kind)
            found.setdefault(place_of(each.get("ref")), []).append(text)
    for _, notes in package.related(sheet, "comments"):
        authors = {str(at): each.text for at, each in enumerate(notes.iter("{*}author"))}
        for each in notes.iter("{*}comment"):
            # A thread is also saved as a note, for old programs.
            text = "".join(piece.text or "" for piece in each.iter("{*}t"))
            found.setdefault(
                place_of(each.get("ref")), [comment(authors.get(each.get("authorId")), text)]
            )
    return found


def xlsx_drawings(package: Package, sheet: str) -> Iterator[str]:
    for name, root in package.related(sheet, "drawing"):
        for each in root.iter("{*}graphicFrame", "{*}pic", "{*}sp"):
            if next(each.iterancestors("{*}Fallback"), None) is not None:
                continue
            if not each.tag.endswith("}sp"):
                yield package.drawing(name, each)
            elif text := paragraphs(each):
                yield mark("Text box", " ".join(text))


def xlsx_text(item: Any) -> str:
    """The text of a string, with the runs that are raised, lowered or struck out marked."""
    parts = [item.findtext("{*}t", "")]
    for run in item.iterfind("{*}r"):
        looks = {e.tag.rpartition("}")[2]: attribute(e, "val") for e in run.iterfind("{*}rPr/*")}
        is_struck = looks.get("strike", "0") not in ("0", "false")
        parts.append(styled(run.findtext("{*}t", ""), looks.get("vertAlign"), is_struck))
    return "".join(parts)


def styled(text: str, script: str | None, is_struck: bool) -> str:
    if not text.strip():
        return text
    if script in ("superscript", "subscript"):
        text = f"<{script[:3]}>{text}</{script[:3]}>"
    return f"~~{text}~~" if is_struck else text


def xls_drawings(data: bytes) -> list[tuple[str, list[str]]]:
    """Each sheet's name and its marks, from the records that xlrd passes over."""
    import olefile  # type: ignore[import-untyped]

    with olefile.OleFileIO(BytesIO(data)) as container:
        if not container.exists("Workbook"):
            return []
        stream = container.openstream("Workbook").read()
    sheets: dict[int, tuple[str, list[str]]] = {}
    drawn: list[str] = []
    texts: list[str] | None = None
    end = 0
    while (at := end) + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        body = stream[at + 4 : (end := at + 4 + size)]
        if kind == _SHEET:
            sheets[int.from_bytes(body[:4], "little")] = _short_text(body[6:]), []
        elif kind == _START:
            drawn = sheets[at][1] if at in sheets else drawn
            texts = [] if body[2:4] == _CHART else None
        elif kind == _CHART_TEXT and texts is not None:
            texts.append(_short_text(body[2:]))
        elif kind == _END and texts is not None:
            drawn.append(mark("Chart", "; ".join(texts)))
            texts = None
        elif kind == _OBJECT and body[4:6] in _OBJECTS:
            drawn.append(mark(_OBJECTS[body[4:6]]))
    return list(sheets.values())


def _short_text(data: bytes) -> str:
    return data[2:].decode("utf-16-le" if data[1] & 1 else "latin-1", "replace")[: data[0]]
