"""Splitting a text into pieces that an embedder reads whole."""

from collections.abc import Callable, Iterator

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_MOST_CHARS_IN_A_TOKEN = 16
"""A text with more is split uncounted, so that the time grows as its length does."""


def most_tokens(text: str) -> int:
    """With no tokenizer, only this is sure: a token is a byte or more, and a few are added."""
    return len(text.encode("utf-8", "surrogatepass")) + 4


def split(text: str, max_tokens: int, count: Callable[[str], int]) -> Iterator[str]:
    """Halve the text, at a paragraph, a sentence or a word if one ends near, until it fits."""
    if len(text) < 2 or (
        len(text) <= max_tokens * _MOST_CHARS_IN_A_TOKEN and count(text) <= max_tokens
    ):
        yield text
        return
    low, high = len(text) // 3, len(text) * 2 // 3
    ends = (at + len(each) for each in _BREAKS if (at := text.rfind(each, low, high)) >= 0)
    middle = next(ends, len(text) // 2)
    for half in (text[:middle], text[middle:]):
        if half.strip():
            yield from split(half, max_tokens, count)
