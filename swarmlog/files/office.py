"""Word and PowerPoint files, read as HTML since the library's Markdown omits speaker notes."""

import re
from collections.abc import Iterator
from html import escape, unescape
from typing import Any

from swarmlog.files.html import read_html
from swarmlog.files.marks import mark

# HTML would collapse tabs and indentation, so they pass through it as Unicode's noncharacters.
_HIDE, _REVEAL = str.maketrans(" \t", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", " \t")
_RULE = "<hr />"
_UNTITLED = re.compile(r"^\s*<h2>Slide \d+</h2>")
# Editors split words into runs, and Markdown's stars between those would split a number in two.
_FONT = re.compile(r"</?span\b[^>]*>")
_SEAM = re.compile(r"</(strong|em|su[bp]|s|u|del)><\1>")
_LINK_SEAM = re.compile(r"(<a [^>]*>)(?:(?:(?!</a>).)*+</a>\1)+")
_LINK_BREAK = re.compile(r"</a><a [^>]*>")
_OLD = {
    "doc": "In a DOC file, clause numbers and tracked changes may be missing "
    "or unmarked. Save it as DOCX to have them read.",
    "ppt": "In a PPT file, equations, charts and the grids of tables are only marked. "
    "Save it as PPTX to have them read.",
}


def read_office(data: bytes, format: Any, limit: int) -> tuple[str, tuple[str, ...]]:
    """The text and any warning."""
    from office_oxide import Document

    from swarmlog.files.old_office import PLACEHOLDERS, slide_marks, with_placeholders

    data, texts = (data, []) if format in _OLD else _spelled_out(data, format)
    data = with_placeholders(data) if format == "doc" else data
    document = Document.from_bytes(data, format)
    html = re.sub(r" {2,}|\t", lambda spaces: spaces[0].translate(_HIDE), document.to_html())
    html = _LINK_SEAM.sub(lambda found: _LINK_BREAK.sub("", found[0]), _FONT.sub("", html))
    while _SEAM.search(html):
        html = _SEAM.sub("", html)
    parts = (html.translate(PLACEHOLDERS) if format == "doc" else html).split(_RULE)
    if format.startswith("ppt") and "".join(parts).strip():
        parts = list(_slides(document, parts, slide_marks(data) if format == "ppt" else []))
    html = "".join(parts).replace('<aside class="speaker-notes">', "<aside><p>[Speaker notes]</p>")
    html += "".join(
        f"<p>{escape(mark('Text out of place', each))}</p>" for each in _lost(texts, html)
    )
    return read_html(html, limit, is_web=False).translate(_REVEAL), (
        _OLD[format],
    ) if format in _OLD else ()


def _spelled_out(data: bytes, format: str) -> tuple[bytes, list[str]]:
    from swarmlog.files import slides, word
    from swarmlog.files.package import Package

    package = Package(data)
    main = next(name for kind, name in package.links("").values() if kind == "officeDocument")
    (word if format == "docx" else slides).spell_out(package, main)
    return package.saved(), package.texts


def _lost(texts: list[str], html: str) -> Iterator[str]:
    """The paragraphs that the library has passed over, as it does with markup that it lacks."""
    shown = _letters(unescape(re.sub("<[^>]*>", "", html)))
    end = 0
    for text in dict.fromkeys(texts):
        # Paragraphs mostly keep their order, so the search starts where the last one ended.
        letters = _letters(text)
        if (at := shown.find(letters, end)) >= 0 or (at := shown.rfind(letters)) >= 0:
            end = at + len(letters)
        else:
            yield text


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()


def _slides(document: Any, parts: list[str], marks: list[list[str]]) -> Iterator[str]:
    """Label the slides. The HTML omits blank ones, but they count in the numbering."""
    rest = iter(parts)
    for number, slide in enumerate(document.to_ir()["sections"], 1):
        own = marks[number - 1] if number <= len(marks) else []
        has_text = any(map(slide.get, ("title", "elements", "speaker_notes")))
        if has_text or own:
            label = f"[Slide {number}{', hidden' if slide.get('hidden') else ''}]"
            yield "".join(f"<p>{each}</p>" for each in (label, *own))
        if has_text:
            yield _UNTITLED.sub("", next(rest, ""))
    yield from rest
