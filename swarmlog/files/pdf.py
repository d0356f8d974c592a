"""A PDF's text, and which of its pages are only pictures."""

from contextlib import closing
from typing import Any

from swarmlog.files.errors import ENCRYPTED, FileRefused, too_large

_STAMP = 80  # Scanners add a line of real text, such as a date or their own name.


def read_pdf(data: bytes, limit: int) -> tuple[dict[int, str], list[int]]:
    """Return each page's text by its number, and the numbers of the scanned pages."""
    import pypdfium2 as pdfium  # type: ignore[import-untyped]

    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise FileRefused(ENCRYPTED) from None
        raise
    texts, scanned, size = {}, [], 0
    with closing(document):
        for number, page in enumerate(document, 1):
            with closing(page):
                text = page.get_textpage().get_text_range().replace("\r\n", "\n").strip()
                # PDFium joins a word that a hyphen broke across lines, and marks the place.
                texts[number] = text.replace("\ufffe", "-")
                if _is_scan(page, text):
                    scanned.append(number)
            if (size := size + len(text)) > limit:
                raise too_large("its text", limit)
    return texts, scanned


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
