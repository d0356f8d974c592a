"""Detecting a file's format. Its first bytes decide, and its name only tells texts apart."""

import re
import zipfile
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any
from xml.parsers import expat

from swarmlog.files.errors import ENCRYPTED, FileRefused, too_large

_OFFICE = "application/vnd.openxmlformats-officedocument"
BINARY_TYPES = {
    "pdf": "application/pdf",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "xls": "application/vnd.ms-excel",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "doc": "application/msword",
    "pptx": f"{_OFFICE}.presentationml.presentation",
    "ppt": "application/vnd.ms-powerpoint",
    "jpg": "image/jpeg",
    "png": "image/png",
    "gif": "image/gif",
    "webp": "image/webp",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "m4a": "audio/mp4",
    "opus": "audio/ogg",
}
TEXT_TYPES = {
    "txt": "text/plain",
    "md": "text/markdown",
    "html": "text/html",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": "application/json",
}
MEDIA_TYPES = BINARY_TYPES | TEXT_TYPES
UNSUPPORTED = f"its type is not supported. Send text, or one of: {', '.join(BINARY_TYPES).upper()}."
_SPELLINGS = {"jpeg": "jpg", "htm": "html", "xhtml": "html", "markdown": "md", "tab": "tsv"}
# Each holds a byte that no text starts with, or enough letters to rule out chance.
_SIGNATURES = {
    "pdf": rb"(\xef\xbb\xbf)?\s*%PDF-\d",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "ole": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a.{0,10}[\x00-\x08\x80-\xff]",
    "webp": rb"RIFF.{4}WEBP",
    "wav": rb"(RIFF|RF64).{4}WAVE",
    "mp3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"\x00.{3}ftyp(M4[AB] |mp4[12]|iso[m2-6]|dash|3gp)",
    "opus": rb"OggS\x00",
}
_ZIP_FOLDERS = {"word/": "docx", "xl/": "xlsx", "ppt/": "pptx"}
_OLE_STREAMS = {
    "WordDocument": "doc",
    "Workbook": "xls",
    "Book": "xls",
    "PowerPoint Document": "ppt",
}


def named_format(name: str) -> str:
    extension = PurePosixPath(name.strip()).suffix.lower().removeprefix(".")
    return _SPELLINGS.get(extension, extension)


def signature(data: bytes) -> str | None:
    """A binary format, or the container `zip` or `ole`. None for what may be text."""
    head = data[:1024]
    return next((f for f, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def binary_format(data: bytes, limit: int) -> str | None:
    found = signature(data)
    if found == "zip":
        return _zip_format(data, limit)
    return _ole_format(data) if found == "ole" else found


def text_format(name: str, text: str) -> str:
    """Web applications export tables as `.xls`, and letters as `.doc`, that are really text."""
    named = named_format(name)
    head = text[:2000].lstrip().lower()
    if head.startswith("{\\rtf"):
        raise FileRefused("it is RTF, which is not supported. Save it as DOCX.")
    if named in TEXT_TYPES:
        return named
    if named in ("xls", "xlsx", "doc", "docx"):
        if head.startswith("<") and re.search(r"<(!doctype html|html|head|body|table)\b", head):
            return "txt" if "<workbook" in head else "html"
        if named.startswith("xls") and re.search(r"[,;\t]", head):
            return "csv"
    if named in BINARY_TYPES:
        raise not_as_named(name)
    return "txt"


def not_as_named(name: str) -> FileRefused:
    named = named_format(name)
    if named in BINARY_TYPES:
        return FileRefused(f"it is corrupt, or its content is not {named.upper()}.")
    if named in TEXT_TYPES:
        return FileRefused("it is corrupt, or is not text in a known encoding. Save it as UTF-8.")
    return FileRefused(UNSUPPORTED)


def _zip_format(data: bytes, limit: int) -> str:
    with zipfile.ZipFile(BytesIO(data)) as archive:
        members = archive.infolist()
        if any(member.flag_bits & 1 for member in members):
            raise FileRefused(ENCRYPTED)
        if sum(member.file_size for member in members) > limit:
            raise too_large("its parts", limit)
        names = archive.namelist()
        found = [f for top, f in _ZIP_FOLDERS.items() if any(n.startswith(top) for n in names)]
        if not found or "[Content_Types].xml" not in names or "xl/workbook.bin" in names:
            raise FileRefused(UNSUPPORTED)
        # A part that understates its size fails its checksum here, before a parser unpacks it.
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        for name in names:  # The reader of these would skip a damaged slide without a word.
            if name.startswith(("word/", "ppt/")) and name.endswith(".xml"):
                with archive.open(name) as part:
                    expat.ParserCreate().ParseFile(part)
    return found[0]


def _ole_format(data: bytes) -> str:
    import olefile  # type: ignore[import-untyped]

    with olefile.OleFileIO(BytesIO(data)) as container:
        if container.exists("EncryptedPackage") or container.exists("EncryptedSummary"):
            raise FileRefused(ENCRYPTED)
        for stream, found in _OLE_STREAMS.items():
            if container.exists(stream):
                if _is_locked(container, found):
                    raise FileRefused(ENCRYPTED)
                return found
    raise FileRefused(UNSUPPORTED)


def _is_locked(container: Any, found: str) -> bool:
    if found == "doc":
        return bool(container.openstream("WordDocument").read(12)[11] & 1)  # fEncrypted
    if found == "ppt" and container.exists("Current User"):
        return bool(container.openstream("Current User").read(16)[12:] == b"\xdf\xc4\xd1\xf3")
    return False  # The XLS reader detects encryption itself.
