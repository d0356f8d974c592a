"""How the search compares texts, and the signatures that spare it from reading most of them.

A signature is a Bloom filter of a text's runs of three characters. It takes about half a byte for
each distinct run, and holds no text. It may match a text that lacks the phrase, so matches are read
from the log.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

_SAME = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4`\u2039\u203a"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb"), '"'),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff")),
}
_ACCENTS = re.compile("[\u0300-\u036f]+")
_BITS_PER_RUN, _LEAST_BITS = 3, 64
_WINDOW = 4000
_CHUNK = 1_000_000
"""Longer texts are hashed in parts, which bounds the memory that it takes."""


def folded(text: str) -> str:
    """The text without case, accents, typographic quotes or line breaks."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.translate(_SAME).casefold()))
    return " ".join(text.replace("`", "'").casefold().split())


def phrases_in(query: str) -> list[str]:
    """What a text must all hold: each phrase in quotes, and each run of words beside them."""
    whole = folded(query)
    return [part.strip() for part in whole.split('"') if part.strip()] or [whole] * bool(whole)


def span_of(phrase: str, text: str) -> tuple[int, int]:
    """Where the text has the folded phrase, which it must have."""
    offset, reach = 0, _WINDOW + _WINDOW // 2 + 4 * len(phrase)
    while offset < len(text) and phrase not in folded(text[offset : offset + reach]):
        offset += _WINDOW
    if offset < len(text):  # The search below folds its text many times, so that must be short.
        text = text[offset : offset + reach]
    else:
        offset = 0
    start = folded(text).index(phrase)
    places = range(len(text) + 1)

    def length(end: int) -> int:
        return len(folded(text[:end]))

    first = bisect_right(places, start, key=length) - 1
    last = bisect_left(places, start + len(phrase), key=length)
    while last < len(text) and unicodedata.combining(text[last]):
        last += 1
    return offset + first, offset + last


def signature(texts: Iterable[str]) -> bytes:
    import numpy as np  # It is slow to import.

    whole = "\n".join(map(folded, texts))
    hashes = np.empty(0, np.uint32)
    for start in range(0, len(whole), _CHUNK):
        part = whole[start : start + _CHUNK + 2].encode("utf-32-le", "surrogatepass")
        codes = np.frombuffer(part, np.uint32)
        # `union1d` does the same more slowly, and imports `numpy.ma` beside running turns.
        hashes = np.sort(np.append(hashes, _hashed(codes[:-2], codes[1:-1], codes[2:])))
        hashes = np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])
    bits = np.zeros(max(len(hashes) * _BITS_PER_RUN // 8 * 8, _LEAST_BITS), bool)
    bits[hashes % len(bits)] = True
    return np.packbits(bits, bitorder="little").tobytes()


class Sieve:
    """Tells the signatures whose texts may hold all of the phrases."""

    def __init__(self, phrases: Iterable[str]) -> None:
        hashes = {each for phrase in phrases for each in _runs(phrase)}
        self._places = cache(lambda bits: [divmod(each % bits, 8) for each in hashes])

    def passes(self, data: bytes) -> bool:
        """An empty signature stands for texts that are not known."""
        return not data or all(data[at] >> bit & 1 for at, bit in self._places(len(data) * 8))


def _runs(phrase: str) -> Iterator[int]:
    codes = [*map(ord, phrase)]
    return map(_hashed, codes, codes[1:], codes[2:])


def _hashed(a: Any, b: Any, c: Any) -> Any:
    """It is part of the stored format, and gives the same for integers as for arrays of them."""
    mixed = (a * 0x9E3779B1 + b * 0x85EBCA77 + c * 0xC2B2AE3D) & 0xFFFFFFFF
    return mixed ^ mixed >> 15
