"""From a file's bytes to what a model is shown: text cut to size, or an image that all accept."""

import sys
from itertools import groupby
from typing import Any, Literal, NamedTuple

from swarmlog.events.codec import pack
from swarmlog.files import formats
from swarmlog.files.errors import FileRefused, refusing, too_large
from swarmlog.files.formats import MEDIA_TYPES
from swarmlog.files.html import read_html
from swarmlog.files.images import check_image, smaller_copy
from swarmlog.files.office import read_office
from swarmlog.files.pdf import count_pages, read_pdf
from swarmlog.files.tables import read_delimited
from swarmlog.files.text import decode
from swarmlog.files.workbooks import read_workbook

MAX_UNPACKED_BYTES = 200 * 2**20
_SMALL_TABLE = 20_000  # Bytes. Even at its most ragged, such a table is laid out in a moment.


class Shown(NamedTuple):
    """`text` is the file's own if `kind` is "text". An "image", and a "document" (a scanned PDF),
    go to the provider as they are; "audio" is still to be transcribed. `warnings` are sentences
    about the file, for both the user and the model. `read` adds them to the text, with a note of
    any cut, and sets the last two fields."""

    media_type: str
    kind: Literal["text", "image", "document", "audio"]
    text: str = ""
    warnings: tuple[str, ...] = ()
    jpeg: bytes = b""
    """A copy that stands in for the image."""
    pages: int = 0
    """The number of pages, if the file is a scanned PDF."""

    def stored(self) -> Any:
        """The value of the blob that `Attachment.text` names, or "" if there is to be none."""
        return {"text": self.text, "jpeg": self.jpeg} if self.jpeg else self.text


def needs_process(name: str, data: bytes) -> bool:
    """Whether `convert` would run a parser whose time and memory must be limited."""
    if found := formats.signature(data):
        return not MEDIA_TYPES.get(found, "").startswith("audio/")
    named = formats.named_format(name)
    if named in ("csv", "tsv"):
        return len(data) > _SMALL_TABLE
    return named == "html" or named in formats.BINARY_TYPES


def convert(
    name: str,
    data: bytes,
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
    most_chars: int = sys.maxsize,
) -> Shown:
    """Read a file, or raise `InvalidRequest` with its name and the cause.

    Only a workbook is cut to `most_chars` here, since it is slow to read whole. For the same
    reason, a PDF's pages beyond that are not laid out.
    """
    limit = max_unpacked_bytes
    with refusing(name, extra="documents"):
        if not data:
            raise FileRefused("it is empty.")
        found = formats.binary_format(data, limit)
        converted = (
            _binary(found, data, limit, most_chars) if found else _textual(name, data, limit)
        )
        if converted.kind == "text" and not converted.text.strip():
            raise FileRefused("it is empty: there is no text in it.")
        if len(converted.text) > limit:
            raise too_large("its text", limit)
        return converted


def _textual(name: str, data: bytes, limit: int) -> Shown:
    if (decoded := decode(data)) is None:
        raise formats.not_as_named(name)
    text, warnings = decoded
    found = formats.text_format(name, text)
    if found == "html":
        text = read_html(text, limit)
    elif found in ("csv", "tsv"):
        text = read_delimited(text, limit)
    return Shown(MEDIA_TYPES[found], "text", text, warnings)


def _binary(found: str, data: bytes, limit: int, most_chars: int) -> Shown:
    media_type = MEDIA_TYPES[found]
    if media_type.startswith("audio/"):
        return Shown(media_type, "audio")
    if media_type.startswith("image/"):
        check_image(data, limit)
        return Shown(media_type, "image")
    if found == "pdf":
        return _pdf(data, limit, most_chars)
    if found in ("xlsx", "xls"):
        return Shown(media_type, "text", *read_workbook(data, found, limit, most_chars))
    return Shown(media_type, "text", *read_office(data, found, limit))


def _pdf(data: bytes, limit: int, most_chars: int) -> Shown:
    texts, scanned, warnings = read_pdf(data, limit, most_chars)
    if scanned and not any(texts[number] for number in texts.keys() - scanned):
        return Shown(MEDIA_TYPES["pdf"], "document")
    for number in scanned:
        texts[number] = f"{texts[number]}\n[This page is scanned, and was not read.]".lstrip()
    text = "\n\n".join(f"[Page {number}]\n{text}" for number, text in texts.items() if text)
    if scanned:
        warnings.append(f"It is partly scanned. These pages were not read: {_ranges(scanned)}.")
    return Shown(MEDIA_TYPES["pdf"], "text", text, tuple(warnings))


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def read(name: str, data: bytes, max_unpacked_bytes: int, most_chars: int) -> Shown:
    media_type, kind, text, warnings, *_ = convert(name, data, max_unpacked_bytes, most_chars)
    with refusing(name, extra="documents"):
        if kind == "document":
            return Shown(media_type, kind, pages=count_pages(data))
        if kind == "image" and (copy := smaller_copy(data)):
            jpeg, changes = copy
            return Shown(media_type, kind, "\n".join(f"[{each}]" for each in changes), jpeg=jpeg)
    return _of_text(media_type, text, warnings, most_chars) if text else Shown(media_type, kind)


def read_packed(name: str, data: bytes, max_unpacked_bytes: int, most_chars: int) -> bytes:
    """Return the result of `read` as bytes, which a child process can hand back."""
    return pack(list(read(name, data, max_unpacked_bytes, most_chars)))


def of_speech(media_type: str, said: str, most_chars: int) -> Shown:
    if not said.strip():
        return _of_text(media_type, "", ("No speech was found in it.",), most_chars)
    seen = _of_text(media_type, said, (), most_chars)
    return seen._replace(text=f"[A transcript of the recording.]\n{seen.text}")


def cut_to(whole: Shown, most_chars: int) -> Shown:
    """Cut a text that was read whole, and that has its warnings in it already."""
    cut = _of_text(whole.media_type, whole.text, (), most_chars)
    return cut._replace(warnings=(*whole.warnings, *cut.warnings))


def _of_text(media_type: str, text: str, warnings: tuple[str, ...], most: int) -> Shown:
    lines = [text]
    if len(text) > most:
        # Cut at a line's end if one is near, since half of a number looks like a whole one.
        end = text.rfind("\n", most * 9 // 10, most + 1)
        end = end if end > 0 else most
        cut = f"Only the first {end:,} of its {len(text):,} characters are shown"
        warnings = (*warnings, f"{cut} (shown_file_chars).")
        lines = [text[:end], f"[{len(text) - end:,} more characters not shown]"]
    notes = [f"[Warning: {each}]" for each in warnings]
    return Shown(media_type, "text", "\n".join(filter(None, [*notes, *lines])), warnings)
