"""What a model is shown of a file: its text, cut to size, or an image that every provider takes."""

from typing import Any, NamedTuple

from swarmlog.events.codec import pack
from swarmlog.files.convert import convert
from swarmlog.files.errors import refusing
from swarmlog.files.images import smaller_copy
from swarmlog.files.pdf import count_pages


class Shown(NamedTuple):
    media_type: str
    kind: str
    text: str = ""
    """The text includes the warnings, and a note of any cut."""
    warnings: tuple[str, ...] = ()
    jpeg: bytes = b""
    """A copy that stands in for the image."""
    pages: int = 0
    """The number of pages, if the file is a scanned PDF."""

    def stored(self) -> Any:
        """The value of the blob that `Attachment.text` names, or "" if there is to be none."""
        return {"text": self.text, "jpeg": self.jpeg} if self.jpeg else self.text


def read(name: str, data: bytes, max_unpacked_bytes: int, most_chars: int) -> Shown:
    media_type, kind, text, warnings = convert(name, data, max_unpacked_bytes, most_chars)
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
