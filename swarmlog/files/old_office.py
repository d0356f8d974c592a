"""Where a DOC or PPT file has pictures, objects and tables, which their reader passes over."""

import struct
from collections.abc import Iterator
from io import BytesIO

import olefile  # type: ignore[import-untyped]

from swarmlog.files.marks import mark

# Windows-1252 has no letter at these codes, so no text holds them.
PLACEHOLDERS = {0x81: mark("Image or embedded object"), 0x8D: mark("Drawing")}
_ANCHORS = {1: 0x81, 8: 0x8D}
_SLIDE_LIST, _SLIDE_ENTRY, _SHAPE, _MORE_OPTIONS = 0x0FF0, 0x03F3, 0xF00A, 0xF122
_OBJECT, _PICTURE_FRAME, _TABLE_OPTION = 0x0BC1, 75, 0x039F


def with_placeholders(doc: bytes) -> bytes:
    """Give each anchor in a DOC's text a code that the reader keeps. See [MS-DOC] 2.4.1."""
    with olefile.OleFileIO(saved := BytesIO(doc), write_mode=True) as container:
        body = bytearray(container.openstream("WordDocument").read())
        if not container.exists(name := f"{body[11] >> 1 & 1}Table"):  # Word 95 has none.
            return doc
        table, (at,) = container.openstream(name).read(), struct.unpack_from("<I", body, 0x1A2)
        while table[at] == 1:
            at += 3 + struct.unpack_from("<H", table, at + 1)[0]
        count = struct.unpack_from("<I", table, at + 1)[0] // 12
        starts = struct.unpack_from(f"<{count + 1}I", table, at + 5)
        for piece in range(count):
            (place,) = struct.unpack_from("<I", table, at + 11 + 4 * count + 8 * piece)
            first, width = ((place ^ 2**30) // 2, 1) if place & 2**30 else (place, 2)
            end = min(len(body), first + width * (starts[piece + 1] - starts[piece]))
            for each in range(first, end, width):
                if body[each] in _ANCHORS and (width == 1 or not body[each + 1]):
                    body[each] = _ANCHORS[body[each]]
        container.write_stream("WordDocument", bytes(body))
        return saved.getvalue()


def slide_marks(ppt: bytes) -> list[list[str]]:
    """The marks of each slide. See [MS-PPT] 2.1.2."""
    with olefile.OleFileIO(BytesIO(ppt)) as container:
        if not container.exists("Current User"):
            return []
        body = container.openstream("PowerPoint Document").read()
        (edit,) = struct.unpack_from("<I", container.openstream("Current User").read(), 16)
    (root,), places = struct.unpack_from("<I", body, edit + 24), dict[int, int]()
    while edit:  # Each save has a table of the records that it wrote, and the latest comes first.
        earlier, table = struct.unpack_from("<II", body, edit + 16)
        words = (each for (each,) in struct.iter_unpack("<I", next(_records(body, table))[2]))
        for run in words:
            for number, place in zip(range(run >> 20), words, strict=False):
                places.setdefault((run & 0xFFFFF) + number, place)
        edit = earlier if earlier < edit else 0
    slides, is_slides = [], False
    for kind, instance, content in _records(body, places[root]):
        if kind == _SLIDE_LIST:
            is_slides = instance == 0  # The other lists hold masters and notes.
        elif kind == _SLIDE_ENTRY and is_slides:
            slides.append(list(_marks(body, places[int.from_bytes(content[:4], "little")])))
    return slides


def _marks(body: bytes, slide: int) -> Iterator[str]:
    for kind, instance, content in _records(body, slide):
        if kind == _SHAPE and instance == _PICTURE_FRAME:
            yield mark("Image")
        elif kind == _OBJECT:
            yield mark("Embedded object", "a chart, an equation or the like")
        elif kind == _MORE_OPTIONS:
            options = struct.iter_unpack("<HI", content[: 6 * instance])
            if any(key & 0x3FFF == _TABLE_OPTION and value & 1 for key, value in options):
                yield mark("Table", "its cells follow one by one, without their rows and columns")


def _records(body: bytes, at: int) -> Iterator[tuple[int, int, bytes]]:
    """The type, instance and content of the record at a place, and of all that it contains."""
    end = at + 8 + struct.unpack_from("<I", body, at + 4)[0]
    while at + 8 <= min(end, len(body)):
        head, kind, size = struct.unpack_from("<HHI", body, at)
        size = 0 if head & 15 == 15 else size
        yield kind, head >> 4, body[at + 8 : (at := at + 8 + size)]
