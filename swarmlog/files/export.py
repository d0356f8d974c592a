"""From Markdown to a document that a person can open."""

import re
from typing import NamedTuple

from swarmlog.events.errors import InvalidRequest
from swarmlog.files.errors import missing_extra
from swarmlog.files.formats import MEDIA_TYPES

MAX_CHARACTERS = 1_000_000


class Exported(NamedTuple):
    """`name` is a bare file name that is safe on any system."""

    name: str
    media_type: str
    data: bytes
    warnings: tuple[str, ...] = ()


def export(title: str, markdown: str, format: str) -> Exported:
    """A "pdf" or a "docx". Raises `InvalidRequest`, in words that a model can act on."""
    from swarmlog.files.blocks import Outline, plain, printable

    extension = format.strip().lower().removeprefix(".")
    if extension not in ("pdf", "docx"):
        raise InvalidRequest(f"Cannot export to {format!r}. Choose 'pdf' or 'docx'.")
    if len(title) + len(markdown) > MAX_CHARACTERS:
        raise InvalidRequest(f"Cannot export more than {MAX_CHARACTERS:,} characters. Split it.")
    title = " ".join(printable(title).split())
    outline = Outline(printable(markdown))
    blocks, warnings = outline.blocks, sorted(outline.warnings)
    if not blocks:
        raise InvalidRequest("Cannot export: the content is empty.")
    if blocks[0].kind == "heading" and plain(blocks[0].spans) == title:
        blocks = blocks[1:]  # The title is printed anyway.
    try:
        if extension == "pdf":
            from swarmlog.files.write_pdf import write_pdf

            data, lacking = write_pdf(title, blocks)
            warnings += lacking
        else:
            from swarmlog.files.write_docx import write_docx

            data = write_docx(title, blocks)
    except ModuleNotFoundError as error:
        raise InvalidRequest(f"Cannot export: {missing_extra(error, 'export')}") from None
    return Exported(_file_name(title, extension), MEDIA_TYPES[extension], data, tuple(warnings))


def _file_name(title: str, extension: str) -> str:
    stem = re.sub(rf"(?i)\.{extension}$", "", title)
    stem = "".join(c if c.isprintable() and c not in '<>:"/\\|?*$`;&' else " " for c in stem)
    stem = " ".join(stem.split()).lstrip(" .-~").encode()[:150].decode(errors="ignore").rstrip(" .")
    if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", stem):  # Devices, on Windows.
        stem = f"_{stem}"
    return f"{stem or 'document'}.{extension}"
