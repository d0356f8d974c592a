"""The types and helpers with which the stores write their statements."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]
Sql = Callable[..., list[Row]]
"""Runs a statement in a transaction. Each `?` stands for the next value."""


def marks(count: int) -> str:
    return ",".join("?" * count)


def slices(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
