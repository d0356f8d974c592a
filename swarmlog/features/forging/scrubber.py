"""Finding quotations of forged source in a text, and replacing them."""

import builtins
import keyword
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

QUOTE = "[source]"

_TOKEN = re.compile(r"\\+[nrt]?|(\w+|[^\w\s])")
"""An escape is no token, so that source is also found inside JSON or a repr."""
_OPERATORS = frozenset("()[]=+*/<>#%|&^@")
_RUN, _LONG_RUN, _WORD, _LONG_WORD = 4, 12, 5, 16
_EVERYDAY = "count error index items length number output result string total value values"
_COMMON_WORDS = frozenset(
    [*keyword.kwlist, *dir(builtins), *dir(str), *dir(list), *dir(dict), *_EVERYDAY.split()]
)


class Scrubber:
    """Replaces quotations. A sentence may share words and short phrases with a comment.

    Args:
        public: What is stored anyway, such as the description and the test cases.
    """

    def __init__(self, source: str, public: str) -> None:
        self._source, self._public = source, public

    @cached_property
    def _secret(self) -> tuple[set[str], set[tuple[str, ...]]]:
        tokens, public = _tokens(self._source), _tokens(self._public)
        own = {each for each in set(tokens) - _COMMON_WORDS - set(public) if len(each) >= _WORD}
        return own, set(_runs(tokens)) - set(_runs(public))

    def __call__(self, text: str) -> str:
        tokens, found = _tokens(text), [each for each in _TOKEN.finditer(text) if each[1]]
        hidden = {*self._passages(tokens), *self._words(tokens)}
        parts, end = [], 0
        for at in sorted(hidden):
            if at - 1 not in hidden:
                parts += [text[end : found[at].start()], QUOTE]
            end = found[at].end()
        return "".join([*parts, text[end:]])

    def _passages(self, tokens: list[str]) -> Iterator[int]:
        """Yield the positions of quoted runs that are code, or are too long to be chance."""
        runs = self._secret[1]
        for is_shared, group in groupby(enumerate(_runs(tokens)), lambda each: each[1] in runs):
            starts = [at for at, _ in group]
            places = range(starts[0], starts[-1] + _RUN)
            is_code = any(tokens[at] in _OPERATORS for at in places)
            if is_shared and (is_code or len(places) >= _LONG_RUN):
                yield from places

    def _words(self, tokens: list[str]) -> Iterator[int]:
        """Yield the positions of the source's own words, except plain ones within a sentence."""
        for at, token in enumerate(tokens):
            if token in self._secret[0]:
                beside = tokens[max(0, at - 1) : at] + tokens[at + 1 : at + 2]
                is_in_prose = any(each == "," or each.isalnum() for each in beside)
                if not (is_in_prose and _is_plain(token)):
                    yield at


def _is_plain(word: str) -> bool:
    return word.isalpha() and word[1:] == word[1:].lower() and len(word) < _LONG_WORD


def _tokens(text: str) -> list[str]:
    """Split text into tokens, treating single and double quotation marks alike."""
    return [each for each in _TOKEN.findall(text.replace("'", '"')) if each]


def _runs(tokens: list[str]) -> list[tuple[str, ...]]:
    return [tuple(tokens[at : at + _RUN]) for at in range(len(tokens) - _RUN + 1)]
