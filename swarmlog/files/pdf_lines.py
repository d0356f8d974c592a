"""A PDF page's lines, from the places of its letters: their spelling, and their wide gaps."""

import math
import re
import unicodedata
from collections.abc import Iterator
from ctypes import c_double, create_string_buffer
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from pypdfium2 import raw  # type: ignore[import-untyped]

from swarmlog.files.symbols import SYMBOL_FONTS, private_signs

_RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_IN_ORDER = re.compile("\u0644[\u0622\u0623\u0625\u0627]|\u0627\u0644\u0644\u0647")
"""Ligatures that PDFium has spelled out itself, and so has not turned around."""
_FACING_AWAY = re.compile(r"(?<!\S)[])](?=\w)|(?<=\S)[(\[](?!\w)")
_LIST_MARKER = re.compile(r"[•▪◦‣]|\(?(?:\d{1,3}|[a-zA-Z]|[ivx]+)[.)]")
_GAP, _SPACE = 0.75, 0.15  # The gaps between two cells and two words, as shares of the height.


class Cell(NamedTuple):
    """Words that no wide gap parts. Places are in points, along the line."""

    left: float
    right: float
    text: str


@dataclass
class Line:
    cells: list[Cell]
    baseline: float
    height: float
    turns: int = 0
    """The quarter turns by which its text is rotated."""


class _Glyph(NamedTuple):
    text: str
    left: float
    right: float
    baseline: float
    height: float
    turns: int
    is_spaced: bool
    """Whether a space comes before it."""
    script: str = ""


def read_lines(letters: Any) -> list[Line]:
    """The lines in the order in which the file draws them, which keeps columns of prose apart."""
    lines: list[list[_Glyph]] = []
    base = None
    for glyph in _glyphs(letters):
        if base and glyph.turns == base.turns:
            rise = (glyph.baseline - base.baseline) / max(base.height, glyph.height)
            if abs(rise) < 0.6:
                gap = (glyph.left - lines[-1][-1].right) / base.height
                if abs(gap) < _GAP / 2 and abs(rise) > 0.08 and glyph.height < 0.9 * base.height:
                    glyph = glyph._replace(script="sup" if rise > 0 else "sub")
                elif not unicodedata.combining(glyph.text[0]):
                    base = glyph
                if glyph.script or lines[-1][-1].script:  # PDFium breaks the line around these.
                    glyph = glyph._replace(is_spaced=gap > _SPACE)
                elif gap > _GAP / 2:
                    glyph = glyph._replace(is_spaced=True)
                lines[-1].append(glyph)
                continue
        lines.append([base := glyph])
    return [_line(each) for each in lines]


def _glyphs(letters: Any) -> Iterator[_Glyph]:
    page, box, x, y = letters.raw, raw.FS_RECTF(), c_double(), c_double()
    is_spaced, turns, last = False, 0, (math.inf, math.inf)
    for at in range(letters.count_chars()):
        text = chr(min(raw.FPDFText_GetUnicode(page, at), 0x10FFFF))
        if text.isspace():
            is_spaced = True
            continue
        if text < " " or text == "\ufffe":  # A hyphen that ends a line has a code of its own.
            text = "-" if raw.FPDFText_IsHyphen(page, at) else "\ufffd"
        elif "\uf021" <= text <= "\uf0ff":
            text = private_signs(text, _font(page, at))
        raw.FPDFText_GetLooseCharBox(page, at, box)
        raw.FPDFText_GetCharOrigin(page, at, x, y)
        if y.value != last[1] or turns:
            turns = round(raw.FPDFText_GetCharAngle(page, at) / (math.pi / 2)) % 4
        last = x.value, y.value
        if turns % 2:
            left, right, base, height = -box.top, -box.bottom, x.value, box.right - box.left
        else:
            left, right, base, height = box.left, box.right, y.value, box.top - box.bottom
        if turns > 1:
            left, right, base = -right, -left, -base
        yield _Glyph(text, left, right, base, max(height, 0.1), turns, is_spaced)
        is_spaced = False


def _font(page: Any, at: int) -> str:
    raw.FPDFText_GetFontInfo(page, at, buffer := create_string_buffer(128), 128, None)
    name = buffer.value.decode(errors="replace").rpartition("+")[2]
    known = (each for each in reversed(SYMBOL_FONTS) if name.startswith(each.replace(" ", "")))
    return next(known, name)


def _line(glyphs: list[_Glyph]) -> Line:
    tallest = max(glyphs, key=lambda each: each.height)
    height = sorted(each.height for each in glyphs)[len(glyphs) // 2]
    if is_mixed := bool(_RIGHT_TO_LEFT.search("".join(each.text for each in glyphs))):
        glyphs = _as_seen(glyphs, height)
    groups, edge = [[glyphs[0]]], glyphs[0].right
    for glyph in glyphs[1:]:
        if glyph.left - edge > _GAP * height or glyph.right < edge - 2 * height:
            groups.append([])
            edge = glyph.right
        groups[-1].append(glyph)
        edge = max(edge, glyph.right)
    spell = _spelled_from_right if is_mixed else _spelled
    cells = [Cell(each[0].left, max(g.right for g in each), _whole(spell(each))) for each in groups]
    if len(cells) == 2 and _LIST_MARKER.fullmatch(cells[0].text):
        cells = [Cell(cells[0].left, cells[1].right, f"{cells[0].text} {cells[1].text}")]
    return Line(sorted(cells), tallest.baseline, height, tallest.turns)


def _whole(text: str) -> str:
    """Join the halves of a character beyond 16 bits, which PDFium gives one by one."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def _spelled(glyphs: list[_Glyph]) -> str:
    parts = []
    for script, run in groupby(glyphs, lambda each: each.script):
        text = "".join(" " + each.text if each.is_spaced else each.text for each in run)
        space = " " * text.startswith(" ")
        parts.append(f"{space}<{script}>{text.strip()}</{script}>" if script else text)
    return "".join(parts)


def _as_seen(glyphs: list[_Glyph], height: float) -> list[_Glyph]:
    """Order a line from left to right, with each ligature and each accented letter as one glyph.

    PDFium turns right-to-left text around letter by letter, even inside a ligature.
    """
    joined = []
    for _, run in groupby(glyphs, lambda each: (each.left, each.right)):
        pieces = list(run)
        text = "".join(each.text for each in pieces)
        is_turned = _RIGHT_TO_LEFT.search(text) and not _IN_ORDER.fullmatch(text)
        joined.append(pieces[0]._replace(text=text[::-1] if is_turned else text))
    accents = [each for each in joined if all(map(unicodedata.combining, each.text))]
    seen = [each for each in joined if not all(map(unicodedata.combining, each.text))] or accents
    seen.sort(key=lambda each: each.left + each.right)
    for accent in accents if seen is not accents else ():
        middle = (accent.left + accent.right) / 2
        at = min(range(len(seen)), key=lambda n: max(seen[n].left - middle, middle - seen[n].right))
        seen[at] = seen[at]._replace(text=seen[at].text + accent.text)
    return [
        each._replace(is_spaced=at > 0 and each.left - seen[at - 1].right > _SPACE * height)
        for at, each in enumerate(seen)
    ]


def _spelled_from_right(glyphs: list[_Glyph]) -> str:
    """Writers disagree on which code a mirrored bracket has, so the spaces beside it decide."""
    mirror = str.maketrans("()[]", ")(][")
    return _FACING_AWAY.sub(lambda each: each[0].translate(mirror), _in_reading_order(glyphs))


def _in_reading_order(glyphs: list[_Glyph]) -> str:
    """Turn around the text that runs from right to left, but not the numbers and words in it."""
    units = [text for each in glyphs for text in [" "] * each.is_spaced + [each.text]]
    kinds = "".join(map(_direction, units))

    def turned(start: int, end: int, kept: str) -> list[str]:
        runs = re.compile(f"{kept}|.").finditer(kinds, start, end)
        return ["".join(units[each.start() : each.end()]) for each in runs][::-1]

    number = "[%]?N+(?:[,%]N+)*%?"
    if 2 * kinds.count("R") >= kinds.count("L"):
        return "".join(turned(0, len(units), f"N*L(?:[^R]*[LN])?|{number}"))
    runs = re.finditer("R(?:[^L]*R)?|.", kinds)
    return "".join(text for each in runs for text in turned(*each.span(), number))


def _direction(text: str) -> str:
    """R or L for a letter, N for a digit, "," and "%" for signs in a number, or else a space."""
    kind = unicodedata.bidirectional(text[0])
    signs = {"R": "R", "AL": "R", "L": "L", "EN": "N", "AN": "N", "CS": ",", "ES": ",", "ET": "%"}
    return signs.get(kind, " ")
