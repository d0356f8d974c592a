"""Writing out in a DOCX, as ordinary text, whatever its reader would drop or flatten."""

from collections import Counter
from typing import Any

from swarmlog.files import marks
from swarmlog.files.equations import from_omml
from swarmlog.files.numbering import Numbering, Styles, attribute, numeral, value
from swarmlog.files.package import Package, paragraphs
from swarmlog.files.symbols import SYMBOL_FONTS, in_font, symbol

_CHANGES = {"ins": "inserted", "del": "deleted", "moveTo": "moved here", "moveFrom": "moved away"}
_OFF = ("0", "off", "false")
_MOST_COLUMNS = 63
_PICTURES = ("{*}pic", "{*}imagedata", "{*}chart", "{*}relIds", "{*}OLEObject", "{*}textpath")


def spell_out(package: Package, main: str) -> None:
    styles = Styles(package.first(main, "styles"))
    definitions = package.first(main, "numbering")
    notes: dict[tuple[str, str], str] = {}
    comments = {}
    for name, root in package.related(main, "comments"):
        _WordPart(package, name, root, styles, {}, {}).rewrite(Numbering(definitions, styles))
        comments = {attribute(each, "id"): each for each in root}
        del root[:]  # Each goes to its place in the text instead.
        package.replace(name, root)
    others = package.related(main, "footnotes", "endnotes", "header", "footer")
    for name, root in [(main, package.xml(main)), *others]:
        _WordPart(package, name, root, styles, notes, comments).rewrite(
            Numbering(definitions, styles)
        )
        if name == main:
            placed = {attribute(each, "id") for each in root.iter("{*}commentReference")}
            for id in [each for each in comments if each not in placed]:
                _append_paragraph(root.find("{*}body"), _comment(comments.pop(id), ""))
        package.replace(name, root)


class _WordPart:
    def __init__(
        self,
        package: Package,
        name: str,
        root: Any,
        styles: Styles,
        notes: dict[tuple[str, str], str],
        comments: dict[str, Any],
    ) -> None:
        self._package, self._name, self._root, self._styles = package, name, root, styles
        self._notes, self._comments = notes, comments
        self._counted: Counter[str] = Counter()
        self._w = root.tag.partition("}")[0] + "}"

    def rewrite(self, numbering: Numbering) -> None:
        for each in self._all("{*}AlternateContent"):
            # The choices repeat each other. The last is for old programs, and has emoji as text.
            is_drawn = (
                each.find(".//{*}drawing") is not None or each.find(".//{*}oMath") is not None
            )
            _unwrap(each, list(each[0 if is_drawn else -1]) if len(each) else [])
        for each in self._all(self._w + "ruby"):
            base, reading = (
                "".join(t.text or "" for t in each.iterfind(f"{{*}}{part}//{{*}}t"))
                for part in ("rubyBase", "rt")
            )
            each.getparent().replace(each, self._run(f"{base}({reading})")[0])
        for each in self._all(self._w + "gridBefore"):
            # The cells of a row that starts late would otherwise move to the first columns.
            if (first := each.getparent().getparent().find(".//{*}tc")) is not None:
                for _ in range(min(int(attribute(each, "val") or 0), _MOST_COLUMNS)):
                    first.addprevious(cell := each.makeelement(self._w + "tc"))
                    cell.append(each.makeelement(self._w + "p"))
            each.getparent().remove(each)
        for each in self._all("{*}oMath"):
            gap = "  " if each.getnext() is not None and each.getnext().tag == each.tag else ""
            each.getparent().replace(each, self._run(f"${from_omml(each)}${gap}"))
        for each in self._all("{*}oMathPara"):
            _unwrap(each, each.findall(f"{self._w}r"))
        for each in self._all(self._w + "r"):
            self._spell_run(each)
        self._place_comments()
        self._mark_changes()
        self._number(numbering)
        for each in self._all(self._w + "footnote", self._w + "endnote"):
            label = self._notes.get((_local(each), attribute(each, "id")))
            if label and (first := each.find(".//{*}p")) is not None:
                self._prefix(first, f"{label}: ")
        for each in self._all(self._w + "altChunk"):
            each.getparent().replace(each, paragraph := each.makeelement(self._w + "p"))
            paragraph.append(self._run(marks.mark("Embedded document, not read")))

    def _all(self, *tags: str) -> list[Any]:
        return list(self._root.iter(*tags))

    def _run(self, text: str) -> Any:
        return _run(self._root, text)

    def _prefix(self, paragraph: Any, text: str) -> None:
        paragraph.insert(int(paragraph.find("{*}pPr") is not None), self._run(text))

    def _spell_run(self, run: Any) -> None:
        if (own := run.find("{*}rPr")) is None:
            run.insert(0, own := run.makeelement(self._w + "rPr"))
        paragraph = next(run.iterancestors(self._w + "p"), None)
        looks = self._styles.looks(value(paragraph, "pPr/pStyle")) | self._styles.looks(
            value(own, "rStyle")
        )
        looks |= {_local(each): each for each in own}
        font = attribute(looks["rFonts"], "ascii") if "rFonts" in looks else ""
        for each in list(run):
            if (text := self._text_of(each, font)) is not None:
                run.replace(each, self._run(text)[0])
                if _local(each).endswith("noteReference"):
                    own.clear()
                    return
        if not looks or run.find("{*}t") is None:
            return
        on = {name for name, each in looks.items() if attribute(each, "val") not in _OFF}
        if "dstrike" in on and "strike" not in on:
            own.append(own.makeelement(self._w + "strike"))
        shift = attribute(looks["position"], "val") if "position" in on else ""
        if shift.lstrip("-").isdigit() and abs(int(shift)) >= 4 and "vertAlign" not in looks:
            script = "superscript" if int(shift) > 0 else "subscript"
            own.append(own.makeelement(self._w + "vertAlign", {self._w + "val": script}))
        if "vanish" in on:
            own.clear()
            own.append(own.makeelement(self._w + "vanish", {self._w + "val": "0"}))
            words = run.findall("{*}t")
            words[0].text = f"[hidden: {words[0].text or ''}"
            words[-1].text = f"{words[-1].text or ''}]"

    def _text_of(self, element: Any, font: str) -> str | None:
        """The text to put in the place of a run's child, or None to leave it."""
        match tag := _local(element):
            case "t" | "delText" if tag == "delText" or font in SYMBOL_FONTS:
                return in_font(element.text or "", font)
            case "sym":
                code = int(attribute(element, "char") or "3f", 16)
                font = attribute(element, "font")
                is_private = font in SYMBOL_FONTS or code >> 8 == 0xF0
                return symbol(chr(code & 0xFF), font) if is_private else chr(code)
            case "noBreakHyphen":
                return "-"
            case "footnoteReference" | "endnoteReference":
                kind = tag.removesuffix("Reference")
                self._counted[kind] += 1
                style = "decimal" if kind == "footnote" else "lowerRoman"
                label = f"[^{numeral(self._counted[kind], style)}]"
                return self._notes.setdefault((kind, attribute(element, "id")), label)
            case "footnoteRef" | "endnoteRef":
                return ""
            case "drawing" | "pict" | "object":
                has_text = element.find(".//{*}txbxContent") is not None
                if any(True for _ in element.iter(*_PICTURES)):
                    drawn = self._package.drawing(self._name, element)
                    if not has_text:
                        return drawn
                    element.getparent().addprevious(self._run(drawn))
        return None

    def _place_comments(self) -> None:
        reading: dict[str, list[str]] = {}
        covered: dict[str, str] = {}
        anchors = ("{*}commentRangeStart", "{*}commentRangeEnd", "{*}commentReference")
        for each in self._all("{*}t", *anchors):
            match _local(each):
                case "t":
                    for pieces in reading.values():
                        pieces.append(each.text or "")
                case "commentRangeStart":
                    reading[attribute(each, "id")] = []
                case "commentRangeEnd":
                    covered[attribute(each, "id")] = "".join(reading.pop(attribute(each, "id"), ()))
                case _ if (found := self._comments.get(id := attribute(each, "id"))) is not None:
                    each.getparent().addnext(self._run(f" {_comment(found, covered.get(id, ''))}"))

    def _mark_changes(self) -> None:
        for each in self._all(*(self._w + name for name in _CHANGES)):
            kind, parent = _CHANGES[_local(each)], each.getparent()
            by = f" by {author}" if (author := attribute(each, "author")) else ""
            if _local(parent) == "trPr":
                parent.remove(each)
                if (first := parent.getparent().find(".//{*}p")) is not None:
                    self._prefix(first, f"[row {kind}{by}] ")
            elif each.find(".//{*}t") is not None:
                _unwrap(each, [self._run(f"[{kind}{by}: "), *each, self._run("]")])

    def _number(self, numbering: Numbering) -> None:
        for paragraph in self._all(self._w + "p"):
            if (own := paragraph.find("{*}pPr")) is None:
                continue
            # A paragraph that a tracked change deletes takes no number.
            gone = [*own.iterfind("{*}rPr/{*}del"), *own.iterfind("{*}rPr/{*}moveFrom")]
            for each in gone:
                each.getparent().remove(each)
            if (label := "" if gone else numbering.label(paragraph)) is None:
                continue
            for each in own.findall("{*}numPr"):
                own.remove(each)
            own.append(unnumbered := own.makeelement(self._w + "numPr"))
            unnumbered.append(own.makeelement(self._w + "numId", {self._w + "val": "0"}))
            if label.strip():
                self._prefix(paragraph, f"{label.strip()} ")


def _comment(element: Any, about: str) -> str:
    return marks.comment(attribute(element, "author"), " ".join(paragraphs(element)), about)


def _local(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _run(near: Any, text: str) -> Any:
    w = near.tag.partition("}")[0] + "}"
    run, words = near.makeelement(w + "r"), near.makeelement(w + "t")
    words.text = text
    words.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    run.append(words)
    return run


def _append_paragraph(body: Any, text: str) -> None:
    body.append(paragraph := body.makeelement(body.tag.replace("}body", "}p")))
    paragraph.append(_run(body, text))


def _unwrap(element: Any, children: list[Any]) -> None:
    for each in children:
        element.addprevious(each)
    element.getparent().remove(element)
