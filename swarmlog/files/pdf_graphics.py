"""Marks for what a PDF page draws, and its letters do not say: pictures, charts and formulas."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from ctypes import c_int, c_uint
from typing import Any, NamedTuple

from pypdfium2 import raw  # type: ignore[import-untyped]

from swarmlog.files.marks import mark
from swarmlog.files.pdf_lines import Cell, Line

_SHAPES = 5  # Fewer are a frame or a logo.
_ICON = 24  # Points. A smaller picture is a bullet or a rule.
_THIN, _NEAR = 3, 9  # Points: a rule's width, and the most between a fraction's bar and its parts.
_BARS, _COLOURS = 3, 5
"""So many lengths of empty boxes, or colours of any, make a chart and not a shaded table."""
_LARGE_SIGNS = re.compile(r"(?i)cmex|mathex|[tp]xex|mt.?extra")
_STACKING = re.compile("[∑∏∫-∳√\u22c0-\u22c3\u239b-\u23b3]")
_FORMULA = mark("Formula", "its signs are read line by line, and may be out of order")


class _Box(NamedTuple):
    bottom: float
    left: float
    right: float
    top: float

    def marked(self, text: str) -> Line:
        return Line([Cell(self.left, self.right, text)], self.top, self.top - self.bottom)


def graphics(page: Any, letters: Any) -> list[Line]:
    found, paths = [], []
    for each in page.get_objects():
        if each.type == raw.FPDF_PAGEOBJ_PATH:
            paths.append((each, _box(each)))
        elif each.type == raw.FPDF_PAGEOBJ_IMAGE and _is_picture(box := _box(each), page):
            found.append(box.marked(mark("Image")))
        elif each.type == raw.FPDF_PAGEOBJ_TEXT and _LARGE_SIGNS.search(_font(each)):
            found.append(_box(each).marked(_FORMULA))
    for sign in _STACKING.finditer(letters.get_text_range()):
        at = raw.FPDFText_GetCharIndexFromTextIndex(letters, sign.start())
        left, bottom, right, top = letters.get_charbox(max(at, 0))
        found.append(_Box(bottom, left, right, top).marked(_FORMULA))
    if drawing := _drawing([each for each in paths if _is_wide(each[1], 1)], letters):
        found.append(drawing.marked(mark("Drawing")))
    return [*found, *_fractions([box for _, box in paths if box.top - box.bottom < _THIN], letters)]


def _box(drawn: Any) -> _Box:
    """The place on the page. PDFium gives one within the form that holds the object."""
    bounds = drawn.get_bounds()
    while drawn := drawn.container:
        bounds = drawn.get_matrix().on_rect(*bounds)
    left, bottom, right, top = bounds
    return _Box(bottom, left, right, top)


def _font(text: Any) -> str:
    return str(text.get_font().get_base_name(errors="replace"))


def _is_wide(box: _Box, least: float = _THIN) -> bool:
    return min(box.right - box.left, box.top - box.bottom) > least


def _is_picture(box: _Box, page: Any) -> bool:
    area = (box.right - box.left) * (box.top - box.bottom)
    return _is_wide(box, _ICON) and area < 0.8 * page.get_width() * page.get_height()


def _text_in(box: _Box, letters: Any) -> str:
    return " ".join(letters.get_text_bounded(box.left, box.bottom, box.right, box.top).split())


def _drawing(paths: list[tuple[Any, _Box]], letters: Any) -> _Box | None:
    """A part of the page's drawing, if its paths are more than the rules and shading of tables."""
    shapes, colours, bars = 0, set(), dict[tuple[str, int], set[int]]()
    for path, box in paths:
        if (segments := raw.FPDFPath_CountSegments(path)) not in (4, 5):
            shapes += segments > 5 or _is_wide(box)
        elif _is_wide(box) and (colour := _fill(path)):
            colours.add(colour)
            if not _text_in(box, letters):
                width, height = round(box.right - box.left), round(box.top - box.bottom)
                (heights := bars.setdefault(("up", round(box.bottom)), set())).add(height)
                (widths := bars.setdefault(("across", round(box.left)), set())).add(width)
                if max(len(heights), len(widths)) >= _BARS:
                    return box
        if shapes >= _SHAPES or len(colours) >= _COLOURS:
            return box
    return None


def _fill(path: Any) -> tuple[int, ...] | None:
    """The colour that a path is filled with, unless it is white."""
    parts = [c_uint() for _ in "rgba"]
    raw.FPDFPath_GetDrawMode(path, mode := c_int(), c_int())
    raw.FPDFPageObj_GetFillColor(path, *parts)
    colour = tuple(each.value for each in parts[:3])
    return colour if mode.value and min(colour) < 255 else None


def _fractions(rules: list[_Box], letters: Any) -> Iterator[Line]:
    """A fraction's bar has centred text on both sides, and is as long as the wider of the two."""
    rects = map(letters.get_rect, range(letters.count_rects() if rules else 0))
    runs = sorted(_Box(bottom, left, right, top) for left, bottom, right, top in rects)
    for bar in rules:
        level = (bar.bottom + bar.top) / 2
        near = runs[bisect_left(runs, (level - 3 * _NEAR,)) : bisect_left(runs, (level + _NEAR,))]
        near = [each for each in near if each.left < bar.right + 6 and bar.left - 6 < each.right]
        beside = {each for each in near if each.left > bar.right - 1 or each.right < bar.left + 1}
        near = [each for each in near if each not in beside]
        above = [each for each in near if each.bottom > level]
        below = [each for each in near if level - _NEAR < each.top < level]
        if not (above and below):
            continue
        first, last = min(above), max(below, key=lambda each: each.top)
        parts = [
            _around([each for each in above if each.bottom < first.top]),
            _around([each for each in below if each.top > last.bottom]),
        ]
        if any(abs(a.bottom - b.bottom) < 3 > abs(a.top - b.top) for a in parts for b in beside):
            continue  # It is a word in a line, with a rule under or over it.
        margins = [(each.left - bar.left, bar.right - each.right) for each in parts]
        if all(abs(a - b) < 2.5 and a > -1 for a, b in margins) and min(map(sum, margins)) < 4:
            over, under = (_text_in(each, letters) for each in parts)
            if over and under:
                text = mark("Fraction", f"{over} over {under}")
                yield bar._replace(top=parts[1].bottom, bottom=parts[1].bottom).marked(text)


def _around(boxes: list[_Box]) -> _Box:
    bottoms, lefts, rights, tops = zip(*boxes, strict=True)
    return _Box(min(bottoms), min(lefts), max(rights), max(tops))
