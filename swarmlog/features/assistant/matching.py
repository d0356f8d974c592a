"""Whether a message is about a skill's topic, judged by its words alone."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Han, where a pair of characters stands in for a word."""
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|e|y|(?<!s)s)$")
_ENDS = 5000
"""Of a longer message, this many characters count at each end, where requests stand."""
_SHORT = 8
"""Up to this many telling words in a description, one of them is enough."""
_COMMON = """
a about after all also an and answer any anything apply are as ask assistant at be been before but
by can could create customer did do does each for from get give go guide had handle has have he
help her here his how i if in instruction into is it its just know let like make may me mention
message more my need new no not now of on one only or other our out please question reply request
s say she should show skill so some someone something such t tell than thank that the their them
then there these they thing this those to up us use used user using want was way we were what when
whenever where which who why will with work would write you your
"""


@lru_cache(maxsize=16)
def _terms(text: str) -> tuple[str, ...]:
    terms: list[str] = []
    for found in _TERM.finditer(unicodedata.normalize("NFKC", text).casefold()):
        if run := found[1]:
            terms += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        else:
            terms.append(_ENDING.sub("", found[0]))
    return tuple(terms)


class Topic:
    """Its name or a keyword calls for it. With no keywords, so do words of the description."""

    def __init__(self, name: str, description: str, keywords: Sequence[str]) -> None:
        self._phrases = [set(terms) for each in (name, *keywords) if (terms := _terms(each))]
        described = () if keywords else _terms(f"{name} {description}")
        self._telling = set(described) - set(_terms(_COMMON))

    def __call__(self, text: str) -> bool:
        said = set(_terms(text if len(text) < 2 * _ENDS else f"{text[:_ENDS]} {text[-_ENDS:]}"))
        needed = 1 if len(self._telling) <= _SHORT else 2
        return len(said & self._telling) >= needed or any(each <= said for each in self._phrases)
