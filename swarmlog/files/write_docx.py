"""Blocks as a Word document. Text enters it only as the text of a run, never as a field."""

from datetime import UTC, datetime
from io import BytesIO
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from docx.oxml.parser import OxmlElement
from docx.shared import Mm, Pt, RGBColor

from swarmlog.files.blocks import (
    INDENT,
    MARGIN,
    PADDING,
    Block,
    Marker,
    Span,
    Table,
    fit,
    is_right_to_left,
    needs_landscape,
    plain,
)

_MONOSPACE = "Courier New"


def write_docx(title: str, blocks: list[Block]) -> bytes:
    writer = _DocxWriter(title, needs_landscape(blocks))
    for block in blocks:
        writer.add(block)
    buffer = BytesIO()
    writer.document.save(buffer)
    return buffer.getvalue()


def _element(tag: str, *children: Any, **attributes: object) -> Any:
    element = OxmlElement(f"w:{tag}", {qn(f"w:{k}"): str(v) for k, v in attributes.items()})
    element.extend(children)
    return element


class _DocxWriter:
    def __init__(self, title: str, landscape: bool) -> None:
        self.document: Any = docx.Document()
        self._landscape = landscape
        self._lists: dict[int, int] = {}
        about = self.document.core_properties
        about.title, about.author, about.comments = title[:255], "", ""
        about.created = about.modified = datetime.now(UTC)
        page = self.document.sections[0]
        page.page_width, page.page_height = sorted((Mm(210), Mm(297)), reverse=landscape)
        page.orientation = WD_ORIENT.LANDSCAPE if landscape else WD_ORIENT.PORTRAIT
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Pt(MARGIN)
        code = self.document.styles.add_style("Code", WD_STYLE_TYPE.PARAGRAPH)
        code.font.name, code.font.size = _MONOSPACE, Pt(9)
        code.element.get_or_add_pPr().append(_element("shd", val="clear", fill="F4F4F4"))
        self._write(self.document.add_paragraph(), "Title", [Span(title)])

    def add(self, block: Block) -> None:
        if block.kind == "table":
            for table in fit(block, self._landscape):
                self._add_table(table)
            return
        paragraph = self.document.add_paragraph()
        if block.kind == "rule":
            line = _element("bottom", val="single", sz=4, color="AAAAAA")
            paragraph._p.get_or_add_pPr().append(_element("pBdr", line))
        style = "Quote" if block.quoted else "ListParagraph" if block.marker else None
        style = {"heading": f"Heading{block.level}", "code": "Code"}.get(block.kind, style)
        self._write(paragraph, style, list(block.spans))
        if block.indent:
            paragraph.paragraph_format.left_indent = Pt(block.indent * INDENT)
        if block.marker:
            room = max(INDENT, 7 * len(f"{block.marker.number or 0}.") + 4)
            paragraph.paragraph_format.first_line_indent = Pt(-room)
            numbering = paragraph._p.pPr.get_or_add_numPr()
            numbering.get_or_add_ilvl().val = level = min(block.indent - 1, 8)
            numbering.get_or_add_numId().val = self._list(block.marker, level)

    def _list(self, marker: Marker, level: int) -> int:
        """Each list has a numbering of its own, or Word would count on from the last."""
        if marker.list_id not in self._lists:
            numberings = self.document.part.numbering_part.element
            bullet = marker.number is None
            look = _element(
                "lvl",
                _element("start", val=1 if bullet else marker.number),
                _element("numFmt", val="bullet" if bullet else "decimal"),
                _element("lvlText", val="•" if bullet else f"%{level + 1}."),
                ilvl=level,
            )
            number = self._lists[marker.list_id] = 100 + marker.list_id  # After the template's.
            numberings.insert(0, _element("abstractNum", look, abstractNumId=number))
            numberings.append(_element("num", _element("abstractNumId", val=number), numId=number))
        return self._lists[marker.list_id]

    def _add_table(self, table: Table) -> None:
        grid = self.document.add_table(0, len(table.widths), "Table Grid")
        grid.autofit = False
        sides = (_element(side, w=PADDING * 20, type="dxa") for side in ("left", "right"))
        layout = grid._tbl.tblPr.find(qn("w:tblLayout"))
        layout.addnext(_element("tblCellMar", *sides))
        layout.addprevious(_element("tblInd", w=table.block.indent * INDENT * 20, type="dxa"))
        for column, width in zip(grid.columns, table.widths, strict=True):
            column.width = Pt(width)
        for number, cells in enumerate(table.block.rows):
            row = grid.add_row()
            if number == 0:
                row._tr.get_or_add_trPr().append(_element("tblHeader"))
            for cell, spans, align in zip(row.cells, cells, table.block.aligns, strict=True):
                if number == 0:
                    cell._tc.get_or_add_tcPr().append(_element("shd", val="clear", fill="EBEBEB"))
                    spans = [span._replace(styles=span.styles | {"strong"}) for span in spans]
                paragraph = cell.paragraphs[0]
                self._write(paragraph, None, spans, table.size)
                if align != "left":
                    paragraph._p.get_or_add_pPr().append(_element("jc", val=align))
        self.document.add_paragraph()  # Word joins tables that touch.

    def _write(self, paragraph: Any, style: str | None, spans: list[Span], size: float = 0) -> None:
        if style:
            paragraph._p.style = style  # By id: a search by name takes a millisecond.
        if style != "Code" and is_right_to_left(plain(spans)):
            paragraph._p.get_or_add_pPr().append(_element("bidi"))
        for span in spans:
            run = paragraph.add_run(span.text)
            for name, flag in (("strong", "bold"), ("em", "italic"), ("s", "strike")):
                if name in span.styles:
                    setattr(run.font, flag, True)
            if "code" in span.styles:
                run.font.name = _MONOSPACE
            if size:
                run.font.size = Pt(size)
            if style != "Code" and is_right_to_left(span.text):
                run.font.rtl, run.font.cs_bold = True, run.font.bold
            if span.link:
                run.font.underline, run.font.color.rgb = True, RGBColor(0x0B, 0x57, 0xD0)
                link = _element("hyperlink", run._r)
                relation = self.document.part.relate_to(
                    span.link, RELATIONSHIP_TYPE.HYPERLINK, True
                )
                link.set(qn("r:id"), relation)
                paragraph._p.append(link)
