"""Blocks as a PDF, set by Typst. Text reaches Typst only as a string literal, through `_string`."""

import re
import tempfile
import unicodedata
from collections import defaultdict
from typing import Any

from swarmlog.files.blocks import (
    INDENT,
    LONG_WORD,
    MARGIN,
    PADDING,
    Block,
    Span,
    Table,
    fit,
    is_right_to_left,
    length,
    needs_landscape,
    plain,
)

# Letters that Typst's mathematics font has, but cannot join into words.
_NOT_MATHEMATICS = ("ARABIC", "DEVANAGARI")
_STYLE = f"""
#set page(paper: "a4", margin: {MARGIN}pt, numbering: "1")
#set text(size: 11pt, ligatures: false, hyphenate: false)
#set par(linebreaks: "simple")
#set table(inset: {PADDING}pt, stroke: 0.5pt + luma(170), fill: (_, y) => if y == 0 {{ luma(235) }})
#show heading: set block(above: 1.3em, below: 0.8em)
#show link: set text(fill: rgb("#0b57d0"))
#let code = text.with(font: "DejaVu Sans Mono", size: 0.82em)
#let listing(body) = block(width: 100%, fill: luma(244), inset: 7pt, code(body))
#let quoted = block.with(stroke: (left: 2pt + luma(190)), outset: (left: 9pt, y: 3pt))
#let item(mark, body) = context block(spacing: 0.9em, grid(
  columns: (calc.max({INDENT}pt, measure(mark).width + 4pt), 1fr), mark, body,
))
"""
_LONG_IN_PROSE = 40
_FUNCTIONS = {"strong": "strong", "em": "emph", "s": "strike", "code": "code"}
# Scripts whose letters do not join, and which offer no break within a word.
_UNBROKEN = re.compile("([!-~\u00a1-\u02ff\u0370-\u058f\u1e00-\u1fff\u2010-\u2027\u2500-\u259f]+)")


def write_pdf(title: str, blocks: list[Block]) -> tuple[bytes, list[str]]:
    import typst

    landscape = needs_landscape(blocks)
    heading = _directed(f"text(size: 20pt, strong({_text(title, LONG_WORD)}))", title)
    source = [
        _STYLE,
        f"#set document(title: {_string(title)})",
        f"#set page(flipped: {str(landscape).lower()})",
        f"#block(below: 1.6em, width: 100%, {heading})",
        *(f"#{_block(block, landscape)}" for block in blocks),
    ]
    text = "\n\n".join(source)
    with tempfile.TemporaryDirectory() as nothing:
        fonts, scripts = typst.Fonts(), _scripts(text)
        compiler: Any = typst.Compiler(root=nothing, font_paths=fonts)
        choice = _font_choice(fonts.families(), scripts)
        pdf = compiler.compile(f"{choice}\n{text}".encode(), format="pdf")
        return pdf, _font_warnings(compiler, choice, scripts)


def _string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _text(text: str, letters: float) -> str:
    """Return Typst content in which words longer than `letters` can break, with no hyphen."""
    pieces = [""]
    for n, part in enumerate(_UNBROKEN.split(text.expandtabs(4))):
        if n % 2 and length(part) > letters:
            pieces[-1] += part[:4]
            pieces += (part[at : at + 4] for at in range(4, len(part), 4))
        else:
            pieces[-1] += part
    return "{[];" + ";box();".join(map(_string, pieces)) + "}"


def _spans(spans: tuple[Span, ...] | list[Span], letters: float = _LONG_IN_PROSE) -> str:
    pieces = []
    for span in spans:
        piece = _text(span.text, letters)
        for style in sorted(span.styles):
            piece = f"{_FUNCTIONS[style]}({piece})"
        pieces.append(f"link({_string(span.link)}, {piece})" if span.link else piece)
    return "{[];" + ";".join(pieces) + "}"


def _directed(content: str, text: str) -> str:
    if is_right_to_left(text):
        return f"{{set text(dir: rtl); block(width: 100%, {content})}}"
    return content


def _block(block: Block, landscape: bool) -> str:
    body, indent = _spans(block.spans), block.indent
    if block.kind == "table":
        body = "{" + ";".join(map(_table, fit(block, landscape))) + "}"
    elif block.kind == "rule":
        body = "line(length: 100%, stroke: 0.5pt + luma(170))"
    elif block.kind == "code":
        body = f"listing({body})"
    elif block.kind == "heading":
        body = f"heading(level: {block.level}, {body})"
    elif block.marker:
        mark = "•" if block.marker.number is None else f"{block.marker.number}."
        body, indent = f"item({_string(mark)}, {body})", indent - 1
    if block.quoted:
        body = f"quoted({body})"
    text = "" if block.kind == "code" else plain(block.spans)
    if indent:
        body = f"pad({'right' if is_right_to_left(text) else 'left'}: {indent * INDENT}pt, {body})"
    return _directed(body, text)


def _table(table: Table) -> str:
    header, *rows = (
        [
            _directed(_spans(cell, table.letters(column)), plain(cell))
            for column, cell in enumerate(row)
        ]
        for row in table.block.rows
    )
    widths = "".join(f"{width:.1f}pt," for width in table.widths)
    aligns = "".join(f"{align}," for align in table.block.aligns)
    head = ",".join(f"strong({cell})" for cell in header)
    cells = ",".join(cell for row in rows for cell in row)
    arguments = f"columns: ({widths}), align: ({aligns}), table.header({head}), {cells}"
    return f"text(size: {table.size}pt, table({arguments}))"


def _scripts(text: str) -> dict[str, list[str]]:
    """The characters beyond ASCII, by the first word of their Unicode names."""
    scripts = defaultdict(list)
    for letter in sorted(set(text)):
        category = unicodedata.category(letter)
        if not letter.isascii() and category[0] != "Z" and category != "Cf":
            name = unicodedata.name(letter, "other").split()[0]
            scripts[name if category[0] in "LM" else "other"].append(letter)
    scripts.pop("VARIATION", None)
    return scripts


def _font_choice(families: list[str], scripts: dict[str, list[str]]) -> str:
    """Typst brings the first font, and looks among all others for what the named ones lack."""
    named = ["Libertinus Serif"]
    if any(script in scripts for script in _NOT_MATHEMATICS):
        others = (family for family in families if "Math" not in family)
        named += sorted(
            others, key=lambda family: scripts.keys().isdisjoint(family.upper().split())
        )
    return f"#set text(font: ({''.join(f'{_string(family)},' for family in named)}))"


def _font_warnings(compiler: Any, choice: str, scripts: dict[str, list[str]]) -> list[str]:
    """Typst draws a box for a letter that no font has, and objects only when it writes PDF/A."""
    import typst

    lacking = []
    for script, letters in scripts.items():
        fallback = str(script not in _NOT_MATHEMATICS).lower()
        sample = f"#text(fallback: {fallback}, {_string(' '.join(letters))})"
        probe = f"{choice}\n#set document(date: datetime.today())\n{sample}"
        try:
            compiler.compile(probe.encode(), format="pdf", pdf_standards=["a-2b"])
        except typst.TypstError:
            lacking.append(
                {"CJK": "Chinese", "other": "symbols or emoji"}.get(script, script.title())
            )
    warning = (
        f"This machine lacks a font for some characters ({', '.join(lacking)}), so the PDF shows "
        "boxes or unjoined letters for them. Export to DOCX, or install a font such as Noto."
    )
    return [warning] if lacking else []
