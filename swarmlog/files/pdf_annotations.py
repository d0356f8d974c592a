"""What a PDF page has beside its text: form fields, comments and links."""

import ctypes
from collections.abc import Callable
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from swarmlog.files.marks import checkbox, comment, mark
from swarmlog.files.pdf_lines import Cell, Line

_ON_TEXT = {
    raw.FPDF_ANNOT_HIGHLIGHT: "Highlight",
    raw.FPDF_ANNOT_UNDERLINE: "Underline",
    raw.FPDF_ANNOT_SQUIGGLY: "Underline",
    raw.FPDF_ANNOT_STRIKEOUT: "Strikeout",
    raw.FPDF_ANNOT_REDACT: "Redaction",
}
_KINDS = _ON_TEXT | {
    raw.FPDF_ANNOT_TEXT: "Comment",
    raw.FPDF_ANNOT_FREETEXT: "Comment",
    raw.FPDF_ANNOT_CARET: "Insertion",
    raw.FPDF_ANNOT_STAMP: "Stamp",
    raw.FPDF_ANNOT_FILEATTACHMENT: "Attached file",
}


def annotations(page: Any, letters: Any, form: Any) -> tuple[list[Line], list[Line]]:
    """The page's fields, and its comments and links, each as a line of one cell."""
    fields, notes, box = list[Line](), list[Line](), raw.FS_RECTF()
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        each = raw.FPDFPage_GetAnnot(page, at)
        try:
            kind = raw.FPDFAnnot_GetSubtype(each)
            raw.FPDFAnnot_GetRect(each, box)
            (bottom, top), (left, right) = (
                sorted((box.bottom, box.top)),
                sorted((box.left, box.right)),
            )
            if kind == raw.FPDF_ANNOT_WIDGET:
                text = _field(form, each)
            elif kind == raw.FPDF_ANNOT_LINK:
                text = _link(page, each, letters.get_text_bounded(left, bottom, right, top))
            else:
                text = "" if kind == raw.FPDF_ANNOT_POPUP else _note(each, kind, letters)
            if text:
                height = min(top - bottom, 16)
                line = Line([Cell(left, right, text)], top - 0.75 * height, height)
                (fields if kind == raw.FPDF_ANNOT_WIDGET else notes).append(line)
        finally:
            raw.FPDFPage_CloseAnnot(each)
    return fields, notes


def _field(form: Any, widget: Any) -> str:
    if not form:  # A page that was copied out of a form keeps its values, but has no form.
        name, text = (_string(raw.FPDFAnnot_GetStringValue, widget, key) for key in (b"T", b"V"))
        return mark(f"Field {name}".strip(), text or "empty")
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
    text = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
        return ""
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        text = checkbox(bool(raw.FPDFAnnot_IsChecked(form, widget)))
        if kind == raw.FPDF_FORMFIELD_RADIOBUTTON:
            text += " " + _string(raw.FPDFAnnot_GetFormFieldExportValue, form, widget)
    elif kind == raw.FPDF_FORMFIELD_SIGNATURE:
        text = "signed" if raw.FPDFAnnot_HasKey(widget, b"V") else "not signed"
    elif kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, widget, at)]
        labels = (_string(raw.FPDFAnnot_GetOptionLabel, form, widget, at) for at in chosen)
        text = ", ".join(labels) or text
    return mark(f"Field {name}".strip(), text.strip() or "empty")


def _note(annotation: Any, kind: int, letters: Any) -> str:
    keys = (b"T", b"Contents", b"Name")
    author, text, name = (_string(raw.FPDFAnnot_GetStringValue, annotation, key) for key in keys)
    covered, quad = [], raw.FS_QUADPOINTSF()
    for at in range(raw.FPDFAnnot_CountAttachmentPoints(annotation) if kind in _ON_TEXT else 0):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, at, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        inset = (max(ys) - min(ys)) / 4  # The box of a highlight touches the lines around it.
        covered.append(letters.get_text_bounded(min(xs), min(ys) + inset, max(xs), max(ys) - inset))
    text = text or (name if kind == raw.FPDF_ANNOT_STAMP else "")
    return comment(author, text, " ".join(covered), _KINDS.get(kind, "Drawing"))


def _link(page: Any, annotation: Any, words: str) -> str:
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
    size = raw.FPDFAction_GetURIPath(page.pdf, action, None, 0) if action else 0
    raw.FPDFAction_GetURIPath(page.pdf, action, buffer := ctypes.create_string_buffer(size), size)
    address = buffer.value.decode(errors="replace")
    is_written = address.removeprefix("mailto:").rpartition("://")[2].rstrip("/") in words
    return "" if is_written else comment(None, address, words, "Link")


def _string(read: Callable[..., int], *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = read(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    read(*arguments, buffer, size)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace")
