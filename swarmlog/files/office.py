"""Word and PowerPoint files, old and new."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from swarmlog.files.text import read_html

# HTML would collapse tabs and indentation, so they pass through it as Unicode's noncharacters.
_HIDE, _REVEAL = str.maketrans(" \t", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", " \t")
_RULE = "<hr />"
_UNTITLED = re.compile(r"^\s*<h2>Slide \d+</h2>")


def read_office(data: bytes, format: Any, limit: int) -> str:
    """By way of HTML, because the library's own Markdown leaves a PPT's speaker notes out."""
    from office_oxide import Document

    document = Document.from_bytes(data, format)
    html = re.sub(r" {2,}|\t", lambda spaces: spaces[0].translate(_HIDE), document.to_html())
    parts = html.split(_RULE)
    if format.startswith("ppt") and "".join(parts).strip():
        slides = zip_longest(_labels(document), parts, fillvalue="")
        parts = [label + _UNTITLED.sub("", slide) for label, slide in slides]
    html = "".join(parts).replace('<aside class="speaker-notes">', "<aside><p>[Speaker notes]</p>")
    return read_html(html, limit).translate(_REVEAL)


def _labels(document: Any) -> Iterator[str]:
    """The HTML leaves blank slides out, but they count."""
    for number, slide in enumerate(document.to_ir()["sections"], 1):
        if any(map(slide.get, ("title", "elements", "speaker_notes"))):
            yield f"<p>[Slide {number}{', hidden' if slide.get('hidden') else ''}]</p>"
