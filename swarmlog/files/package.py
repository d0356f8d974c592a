"""The parts of a DOCX, PPTX or XLSX file, and the drawings that all three can hold."""

import posixpath
from collections.abc import Iterator
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree  # type: ignore[import-untyped]

from swarmlog.files.marks import mark
from swarmlog.files.number_formats import show
from swarmlog.files.numbering import attribute

_AXES = (("{*}cat", "{*}xVal"), ("{*}val", "{*}yVal"))
_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)


class Package:
    def __init__(self, data: bytes) -> None:
        self._archive = ZipFile(BytesIO(data))
        self._names = {name.lower(): name for name in self._archive.namelist()}
        self._links: dict[str, dict[str, tuple[str, str]]] = {}
        self._changed: dict[str, bytes] = {}
        self.texts: list[str] = []
        """The paragraphs of the replaced parts."""

    def xml(self, part: str) -> Any:
        """The part's root element, or None if there is no such part."""
        name = self._names.get(part.lower())
        return etree.fromstring(self._archive.read(name), _PARSER) if name else None

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the target of each of a part's relationships, by id."""
        if part not in self._links:
            folder, name = posixpath.split(part)
            root = self.xml(posixpath.join(folder, "_rels", f"{name}.rels"))
            self._links[part] = found = {}
            for each in () if root is None else root:
                target = each.get("Target", "")
                if each.get("TargetMode") != "External":
                    target = posixpath.normpath(posixpath.join("/", folder, unquote(target)))[1:]
                found[each.get("Id")] = each.get("Type", "").rpartition("/")[2], target
        return self._links[part]

    def related(self, part: str, *kinds: str) -> Iterator[tuple[str, Any]]:
        """The name and the root of each part of these kinds that a part refers to."""
        for kind, name in dict.fromkeys(self.links(part).values()):
            if kind in kinds and (root := self.xml(name)) is not None:
                yield name, root

    def first(self, part: str, kind: str) -> Any:
        return next((root for _, root in self.related(part, kind)), None)

    def target(self, part: str, id: str) -> str:
        return self.links(part).get(id, ("", ""))[1]

    def replace(self, part: str, root: Any) -> None:
        self._changed[self._names[part.lower()]] = etree.tostring(root, encoding="utf-8")
        for each in root.iter("{*}p"):
            # The reader puts a field's value, or a text box, into the midst of such a paragraph.
            if next(each.iterdescendants("{*}p", "{*}fld", "{*}ffData"), None) is None:
                self.texts += paragraphs(each)

    def saved(self) -> bytes:
        """The file with the replaced parts. Pictures and films are emptied, since none is read."""
        with ZipFile(buffer := BytesIO(), "w") as copy:
            for name in self._names.values():
                data = b"" if "/media/" in name else self._changed.get(name)
                copy.writestr(name, self._archive.read(name) if data is None else data)
        return buffer.getvalue()

    def drawing(self, part: str, frame: Any) -> str:
        """The mark for a picture, chart, diagram or embedded object."""
        about: Any = next(frame.iter("{*}docPr", "{*}cNvPr", "{*}shape"), {})
        text = about.get("descr") or about.get("title") or about.get("alt")
        for each in frame.iter("{*}chart", "{*}relIds"):
            id = attribute(each, "id") or attribute(each, "dm")
            if (root := self.xml(self.target(part, id))) is not None:
                if each.tag.endswith("chart"):
                    return _chart(root)
                return mark("Diagram", "; ".join(paragraphs(root)))
        for each in frame.iter("{*}OLEObject", "{*}oleObj"):
            return mark("Embedded object", each.get("ProgID") or each.get("progId"))
        for each in frame.iter("{*}textpath"):
            return mark("Text as a picture", each.get("string"))
        is_film = any(True for _ in frame.iter("{*}videoFile", "{*}audioFile"))
        return mark("Recording" if is_film else "Image", text)


def paragraphs(root: Any) -> list[str]:
    texts = ("".join(t.text or "" for t in each.iter("{*}t")) for each in root.iter("{*}p"))
    return [each for each in texts if each.strip()]


def _chart(root: Any) -> str:
    """A chart's titles, and the values that the file keeps for each series."""
    titles = [
        " ".join(paragraphs(each) or _points(each).values()) for each in root.iter("{*}title")
    ]
    parts = list(filter(None, titles))
    for series in root.iter("{*}ser"):
        name = " ".join(series.xpath("*[local-name()='tx']//*[local-name()='v']/text()"))
        labels, values = (_points(*series.iterchildren(*tags)) for tags in _AXES)
        pairs = (f"{labels.get(at, at + 1)} = {each}" for at, each in values.items())
        source = series.findtext("{*}val//{*}f") or "not saved"
        parts.append(f"{name or 'Series'}: {', '.join(pairs) or source}")
    # The newer kinds, such as waterfalls, keep their labels and values in lists of their own.
    for level in root.iterfind("{*}chartData//{*}lvl"):
        parts.append(", ".join(each.text or "" for each in level))
    return mark("Chart", "; ".join(parts))


def _points(*sources: Any) -> dict[int, str]:
    points: dict[int, str] = {}
    for source in sources:
        code = source.findtext(".//{*}formatCode")
        for each in source.iter("{*}pt"):
            at, text = int(each.get("idx", 0)), each.findtext("{*}v") or ""
            if code and text.lstrip("-")[:1].isdigit():
                text = show(float(text), each.get("formatCode", code), False)
            points[at] = f"{text} {points[at]}" if at in points else text
    return points
