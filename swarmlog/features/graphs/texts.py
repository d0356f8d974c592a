"""A file's text, with what it takes to write it back as it was saved."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

from swarmlog.files.text import detect

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LEAST_CONFIDENCE = 0.1
"""A few accented letters fit many encodings, and a plan must not write in the wrong one."""
_BREAK = re.compile(r"\r?\n")
_DECLARATION = re.compile(
    r"""(?:\A(?:[ \t]*(?:\#.*)?\r?\n)?[ \t]*\#.*?coding[:=][ \t]*  # Python and Ruby
      | \A<\?xml[^>]*encoding=["'] | \A@charset\ "
      | \A\s*<(?s:.*?)(?i:<meta[^>]*charset=["']?)
    )([-\w.]+)""",
    re.VERBOSE,
)


class Text(NamedTuple):
    content: str = ""
    codec: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def of(cls, data: bytes) -> "Text | None":
        """Decode text, or return None. Latin-1 stands in for an encoding that is unclear or would
        not give back each byte, since a plan must change only what it edits.
        """
        mark = next((each for each in _MARKS if data.startswith(each)), b"")
        body = data[len(mark) :]
        # An ASCII file fits many encodings, and what is added to it is to be UTF-8.
        guess, confidence = ("utf-8", 1.0) if data.isascii() else detect(data)
        codec = _MARKS.get(mark) or (guess if confidence > _LEAST_CONFIDENCE else "utf-8")
        text = cls(body.decode("latin-1"), "latin-1", mark)
        for each in filter(None, (None if mark else _declared(text.content), codec)):
            with suppress(UnicodeError):
                if (content := body.decode(each)).encode(each) == body:
                    text = cls(content, each, mark)
                    break
        return None if "\0" in text.content else text

    @property
    def plain(self) -> str:
        """The text as a model sees it, with Unix line endings."""
        return self.content.replace("\r\n", "\n")

    def encode(self) -> bytes:
        return self.mark + self.content.encode(self.codec)

    def places(self, search: str) -> list[tuple[int, int]]:
        """Return the first two spans that match `search`, whatever the line endings of either."""
        pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, _BREAK.split(search))))
        first = pattern.search(self.content)
        second = first and pattern.search(self.content, first.start() + 1)
        return [each.span() for each in (first, second) if each]

    def spliced(self, start: int, end: int, new: str) -> "Text":
        """Replace a span with new text, which gets the line ending that most lines have."""
        is_crlf = 2 * self.content.count("\r\n") > self.content.count("\n")
        new = _BREAK.sub("\r\n" if is_crlf else "\n", new)
        content = self.content[:start] + new + self.content[end:]
        if not self.mark and (codec := _declared(content)) != _declared(self.content):
            return Text(content, codec or "utf-8")
        return self._replace(content=content)


def _declared(text: str) -> str | None:
    """The encoding that the text declares, if the declaration could be written in it."""
    if found := _DECLARATION.search(text[:1024]):
        with suppress(LookupError, UnicodeError):
            if "coding".encode(name := found[1]) == b"coding":
                return name
    return None
