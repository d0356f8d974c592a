"""A PDF's text, and which of its pages are only pictures."""

import re
from contextlib import closing
from typing import Any

from swarmlog.files.errors import ENCRYPTED, FileRefused, too_large

_STAMP = 80  # Scanners add a line of real text, such as a date or their own name.
_XFA = "It is an XFA form, whose content was not read. Print it to a new PDF, and send that."
# Word names the stroke that stretches justified Arabic as a letter, and then others wrongly too.
_TRIPLED = re.compile(r"([\u0621-\u063a\u0641-\u064a])\1\1+")
_MISNAMED = "[This page's font seems to name its letters wrongly, so words may be misspelled.]"


def read_pdf(data: bytes, limit: int, most: int) -> tuple[dict[int, str], list[int], list[str]]:
    """Return each page's text by its number, the numbers of the scanned pages, and warnings."""
    import pypdfium2 as pdfium  # type: ignore[import-untyped]

    from swarmlog.files.pdf_annotations import annotations
    from swarmlog.files.pdf_graphics import graphics
    from swarmlog.files.pdf_layout import lay_out
    from swarmlog.files.pdf_lines import read_lines

    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise FileRefused(ENCRYPTED) from None
        raise
    texts, scanned, size = {}, [], 0
    with closing(document):
        warnings = _unread(document)
        document.init_forms()
        for number, page in enumerate(document, 1):
            with closing(page):
                letters = page.get_textpage()
                text = letters.get_text_range().strip()
                if is_scan := _is_scan(page, text):
                    scanned.append(number)
                if size <= most:
                    fields, notes = annotations(page, letters, document.formenv)
                    notes += [] if is_scan else graphics(page, letters)
                    text = lay_out(read_lines(letters), fields, notes, limit)
                if len(_TRIPLED.findall(text)) >= 3:
                    text = f"{_MISNAMED}\n{text}"
                texts[number] = text
            if (size := size + len(text)) > limit:
                raise too_large("its text", limit)
    return texts, scanned, warnings


def _unread(document: Any) -> list[str]:
    import pypdfium2 as pdfium

    warnings = [_XFA] if document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL else []
    if names := [
        document.get_attachment(at).get_name() for at in range(document.count_attachments())
    ]:
        warnings.append(f"The files that are attached to it were not read: {', '.join(names)}.")
    return warnings


def count_pages(data: bytes) -> int:
    import pypdfium2 as pdfium

    with closing(pdfium.PdfDocument(data)) as document:
        return len(document)


def _is_scan(page: Any, text: str) -> bool:
    import pypdfium2 as pdfium

    if not text:
        return any(True for _ in page.get_objects())
    if len(text) > _STAMP:
        return False
    pictures = (each.get_bounds() for each in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in pictures)
    return bool(covered > page.get_width() * page.get_height() / 2)
