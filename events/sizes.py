"""The one measure of a value's size. Its work is bounded by the limit, and it encodes nothing."""

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from itertools import chain, filterfalse, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import MAX_NESTING

T = TypeVar("T")

ENTRY_BYTES, CONTAINER_BYTES = 8, 16
"""What an entry and a list or dictionary count, beside their text. Millions of tiny values take
far more time and memory than their JSON suggests, so the JSON's length would bound neither."""
SMALL_BYTES = 4 * 2**20
"""Copying and sending this much costs about as little as asking an actor for its limit."""

_SEQUENCES = (list, tuple, Set, deque, range, ValuesView)
_PIECE = 2**20
_MIN_ROWS = 100
"""Each column costs a turn of Python's loop, so a tree of small lists must not count as tables."""


class Size(NamedTuple):
    bytes: int
    nesting: int


def measure(value: object, most: int = sys.maxsize, binary: bool = True) -> Size:
    """The value's size, or some size above `most`. Without `binary`, bytes count nothing.

    Values of one type and level are counted together, so the loops over them run in C.
    """
    size, nesting = 0, 0
    groups: list[tuple[list[Any], int]] = [([value], 0)]
    while groups and size <= most:
        values, level = groups.pop()
        if len(kinds := set(map(type, values))) != 1:
            kinds -= {float, type(None)}
            groups += [([each for each in values if type(each) is kind], level) for kind in kinds]
            continue
        (kind,) = kinds
        if kind is float or values[0] is None:
            continue
        if issubclass(kind, str):
            size += _text_bytes(values, most - size)
        elif issubclass(kind, int):
            size += sum(map(int.bit_length, values)) // 8
        elif issubclass(kind, bytes | bytearray | memoryview):
            size += sum(map(len, values)) if binary else 0
        elif issubclass(kind, (Mapping, *_SEQUENCES)):
            entries = sum(map(len, values))
            size += CONTAINER_BYTES * len(values) + ENTRY_BYTES * entries
            nesting = max(nesting, level + 1)
            if size > most or level >= MAX_NESTING or not entries:
                continue
            if kind in (dict, list, tuple) and (columns := _columns(values, entries)):
                size += _text_bytes([*values[0]], most) * len(values) if kind is dict else 0
                groups += [(each, level + 1) for each in columns]
            else:
                groups.append((list(chain.from_iterable(values)), level + 1))
                if issubclass(kind, Mapping):
                    groups.append((list(chain.from_iterable(map(kind.values, values))), level + 1))
        elif issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
            names = _field_names(kind)
            size += (CONTAINER_BYTES + sum(ENTRY_BYTES + len(e) for e in names)) * len(values)
            if size <= most and level < MAX_NESTING:
                groups += [([getattr(e, name, None) for e in values], level + 1) for name in names]
        elif is_array(kind):
            size += sum(_array_bytes(each.shape) for each in values)
    return Size(size, nesting)


def _columns(rows: list[Any], entries: int) -> list[list[Any]] | None:
    """A table's values by key. Its keys are then counted once, and a column mostly has one type."""
    first = rows[0]
    if len(rows) < _MIN_ROWS or entries != len(first) * len(rows):
        return None
    if type(first) is not dict or set(map(type, first)) == {str}:
        keys = first if type(first) is dict else range(len(first))
        with suppress(LookupError):
            return [list(map(itemgetter(key), rows)) for key in keys]
    return None


def is_small(value: object) -> bool:
    if type(value) is str:
        return len(value) <= SMALL_BYTES
    return value is None or measure(value, SMALL_BYTES).bytes <= SMALL_BYTES


def is_array(kind: type) -> bool:
    """Arrays and tables are known by name, so that their libraries are not imported."""
    library = kind.__module__.partition(".")[0]
    return library in ("numpy", "pandas", "polars", "pyarrow") and hasattr(kind, "shape")


def structure_bytes(json: bytes, most: int) -> int:
    """About what `measure` would count for the lists and dictionaries in JSON that is unparsed."""
    size, is_in_text = 0, False
    json = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    for start in range(0, len(json), _PIECE):
        parts = json[start : start + _PIECE].split(b'"')
        outside = b"".join(parts[is_in_text::2])
        is_in_text ^= len(parts) % 2 == 0
        size += CONTAINER_BYTES * (outside.count(b"[") + outside.count(b"{"))
        if (size := size + ENTRY_BYTES * outside.count(b",")) > most:
            break
    return size


class Bounds(NamedTuple):
    """A limit, with the setting that holds it."""

    size: int
    setting: str
    nesting: int | None = None

    def check(self, value: object, subject: str) -> int:
        """Give the value's size, or refuse it."""
        size, nesting = measure(value, self.size)
        if self.nesting is not None and nesting > self.nesting:
            raise InvalidRequest(f"{subject} nests more than {self.nesting} deep (max_nesting).")
        if size > self.size:
            raise self.refusal(subject)
        return size

    def taken(self, items: Iterable[T], subject: str) -> Iterable[T]:
        """Check several values together. An iterator is read only until it passes the limit."""
        if not isinstance(items, Iterator):
            self.check(items, subject)
            return items
        taken: list[T] = []
        room = self.size
        while more := list(islice(items, min(len(taken) // 8 + 1, 4096))):
            if (room := room - measure(more, room).bytes) < 0:
                raise self.refusal(subject)
            taken += more
        return taken

    def refusal(self, subject: str) -> InvalidRequest:
        verb = "are" if subject.endswith("s") else "is"
        return InvalidRequest(
            f"{subject} {verb} oversized: the limit is {self.size:,} bytes ({self.setting})."
        )


def _text_bytes(texts: list[str], most: int) -> int:
    if (size := sum(map(len, texts))) > most:
        return size
    wide = "".join(filterfalse(str.isascii, texts))
    return size + len(wide.encode("utf-8", "surrogatepass")) - len(wide)


def _field_names(kind: Any) -> list[str]:
    if issubclass(kind, BaseModel):
        return [name for name, each in kind.model_fields.items() if not each.exclude]
    return [each.name for each in dataclasses.fields(kind) if each.repr]


def _array_bytes(shape: tuple[int, ...]) -> int:
    rows = shape[0] if len(shape) > 1 else 0
    return ENTRY_BYTES * math.prod(shape) + (CONTAINER_BYTES + ENTRY_BYTES) * rows
