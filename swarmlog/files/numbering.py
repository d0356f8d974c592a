"""The numbers of clauses and list items, which documents compute and do not store."""

import re
from typing import Any, NamedTuple

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_ALPHABETS = {
    "lowerLetter": "abcdefghijklmnopqrstuvwxyz",
    "upperLetter": "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
}
_EAST_ASIAN = ("chineseCounting", "japaneseCounting", "taiwaneseCounting")


def numeral(number: int, style: str) -> str:
    """Write a number in one of Word's styles. Any other style gets digits, of the same value."""
    if not 0 < number < 4000:
        return str(number)
    if letters := _ALPHABETS.get(style):
        rounds, place = divmod(number - 1, len(letters))
        return letters[place] * (rounds + 1)
    if style.endswith("Roman"):
        text = ""
        for sign, worth in _ROMAN.items():
            count, number = divmod(number, worth)
            text += sign * count
        return text.upper() if style == "upperRoman" else text
    if style.startswith(_EAST_ASIAN) and number < 100:
        digits, (tens, ones) = ["", *"一二三四五六七八九"], divmod(number, 10)
        return digits[tens] * (tens > 1) + "十" * (tens > 0) + digits[ones]
    return f"{number:02}" if style == "decimalZero" else str(number)


def attribute(element: Any, name: str) -> str:
    """An attribute in any namespace, since strict and transitional files use different ones."""
    return next((str(v) for k, v in element.items() if k.rpartition("}")[2] == name), "")


def value(element: Any, path: str) -> str:
    """The `val` of the element at a path of local names, or "" if there is none."""
    found = None if element is None else element.find("{*}" + path.replace("/", "/{*}"))
    return "" if found is None else attribute(found, "val")


class Styles:
    """A Word document's styles, each of which inherits from the one that it is based on."""

    def __init__(self, root: Any) -> None:
        found = () if root is None else root.iter("{*}style")
        self._styles = {attribute(each, "styleId"): each for each in found}
        self._chains: dict[str, list[Any]] = {}
        self._looks: dict[str, dict[str, Any]] = {}

    def chain(self, name: str) -> list[Any]:
        if (chain := self._chains.get(name)) is None:
            chain = self._chains[name] = []
            while (style := self._styles.get(name)) is not None and style not in chain:
                chain.append(style)
                name = value(style, "basedOn")
        return chain

    def looks(self, name: str) -> dict[str, Any]:
        """The properties that a style gives to runs, by their local names."""
        if name not in self._looks:
            found = (each for s in reversed(self.chain(name)) for each in s.iterfind("{*}rPr/*"))
            self._looks[name] = {each.tag.rpartition("}")[2]: each for each in found}
        return self._looks[name]


class _Level(NamedTuple):
    style: str
    pattern: str
    start: int
    restart_after: int
    """The deepest level, counted from 1, whose items make this one start again."""
    is_legal: bool
    paragraph_style: str


class Numbering:
    """Counts a Word document's numbered paragraphs, which must be given in order."""

    def __init__(self, root: Any, styles: Styles) -> None:
        self._styles = styles
        self._lists: dict[str, tuple[str, dict[int, _Level]]] = {}
        self._restarts: dict[tuple[str, int], int] = {}
        self._counts: dict[str, dict[int, int]] = {}
        if root is None:
            return
        shared = {
            attribute(each, "abstractNumId"): each for each in root.iterfind("{*}abstractNum")
        }
        linked = {value(each, "styleLink"): key for key, each in shared.items()}
        for each in root.iterfind("{*}num"):
            name, key = attribute(each, "numId"), value(each, "abstractNumId")
            if link := value(shared.get(key), "numStyleLink"):
                key = linked.get(link, key)
            defined = [*(shared[key].iter("{*}lvl") if key in shared else ()), *each.iter("{*}lvl")]
            self._lists[name] = key, dict(map(_level, defined))
            for override in each.iterfind("{*}lvlOverride"):
                if start := value(override, "startOverride"):
                    self._restarts[name, int(attribute(override, "ilvl") or 0)] = int(start)

    def label(self, paragraph: Any) -> str | None:
        """Count the paragraph and return its label, or None if it has none or has a bullet."""
        sources = [paragraph, *self._styles.chain(value(paragraph, "pPr/pStyle"))]
        name = next(filter(None, (value(each, "pPr/numPr/numId") for each in sources)), "")
        if name not in self._lists:
            return None
        key, levels = self._lists[name]
        tied = {
            each.paragraph_style: str(at) for at, each in levels.items() if each.paragraph_style
        }
        depths = (tied.get(attribute(s, "styleId")) or value(s, "pPr/numPr/ilvl") for s in sources)
        depth = int(next(filter(None, depths), 0))
        if not (level := levels.get(depth)):
            return None
        # Lists that share a definition share its count, unless one of them says where it starts.
        counts = self._counts.setdefault(key, {})
        for at, other in levels.items():
            if at < depth:
                counts.setdefault(at, self._restarts.pop((name, at), other.start))
            elif at > depth and depth < other.restart_after:
                counts.pop(at, None)
        counts[depth] = self._restarts.pop((name, depth), counts.get(depth, level.start - 1) + 1)
        if level.style == "bullet":
            return None

        def number(found: re.Match[str]) -> str:
            other = levels.get(at := int(found[1]) - 1)
            if not other or other.style == "none":
                return ""
            return numeral(
                counts.get(at, other.start), "decimal" if level.is_legal else other.style
            )

        return re.sub(r"%(\d)", number, level.pattern)


def _level(element: Any) -> tuple[int, _Level]:
    depth = int(attribute(element, "ilvl") or 0)
    style = element.find(".//{*}Fallback")
    return depth, _Level(
        value(element, "numFmt") or value(style, "numFmt"),
        value(element, "lvlText"),
        int(value(element, "start") or 0),
        int(value(element, "lvlRestart") or depth),
        element.find("{*}isLgl") is not None,
        value(element, "pStyle"),
    )
