"""Turning outside values into plain data, and plain data into text that anything accepts."""

import copy
import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from itertools import chain
from operator import is_
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from swarmlog.events.tenants import Qualified

MAX_NESTING = 250
"""This is above what the setting `max_nesting` allows, and well within Python's stack."""
_SCALARS = frozenset({str, int, float, bool, type(None), bytes})


def labelled(value: Any) -> Any:
    """A table or an SQL row as labelled dictionaries and lists, or None for any other value.

    Their classes are known by name, so that their libraries are not imported.
    """
    for kind in type(value).__mro__:
        match kind.__module__.partition(".")[0], kind.__name__:
            case "sqlite3", "Row":
                return _by_label(value.keys(), value)
            case "sqlalchemy", "Row":
                return _by_label(value._fields, value)
            case "asyncpg", "Record":
                return _by_label(value.keys(), value.values())
            case "pandas", "Series":
                return _by_label(value.index, _cells(value))
            case "pandas", "DataFrame":
                return _rows(value)
            case "polars", "DataFrame":
                return value.to_dicts()
            case "pyarrow", "Table" | "RecordBatch":
                return value.to_pylist()
            case "numpy", "ndarray" | "void" if value.dtype.names:
                return list(value) if value.ndim else _by_label(value.dtype.names, value.tolist())
    return None


def _by_label(labels: Iterable[Any], values: Iterable[Any]) -> Any:
    """The values by label or, if a label is repeated as after a join, a list of pairs."""
    pairs = list(zip(labels, values, strict=True))
    return found if len(found := dict(pairs)) == len(pairs) else pairs


def _cells(table: Any) -> Any:
    cells = table.astype(object).to_numpy(copy=True)
    cells[table.isna()] = None
    return cells.tolist()


def _rows(frame: Any) -> list[Any]:
    index, labels, rows = frame.index, list(frame.columns), _cells(frame)
    if index.names != [None] or index.tolist() != list(range(len(index))):
        labels[:0] = ["index" if name is None else name for name in index.names]
        levels = [_cells(index.get_level_values(at)) for at in range(index.nlevels)]
        rows = [[*keys, *row] for *keys, row in zip(*levels, rows, strict=True)]
    return [_by_label(labels, row) for row in rows]


def _unknown(value: Any) -> Any:
    if (table := labelled(value)) is not None:
        return table
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, KeysView | ValuesView):
        return list(value)
    if hasattr(value, "tolist"):  # numpy's arrays and scalars, without importing numpy
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def to_plain(value: object, room: int = MAX_NESTING) -> Any:
    """The value in JSON's types, or a TypeError or ValueError that says why it has none."""
    match value:
        case None | bool() | int() | str() if type(value).__module__ == "builtins":
            return value
        case float():
            return float(value) if math.isfinite(value) else str(value)
        case _ if room == 0:
            raise ValueError(f"it holds itself, or nests more than {MAX_NESTING} deep")
        case dict():
            plain = {}
            for key, item in value.items():
                name = key if type(key) is str else json_key(to_plain(key, room - 1))
                plain[name] = to_plain(item, room - 1)
            if len(plain) < len(value):
                raise ValueError("two of its keys are the same in JSON")
            return plain
        case list() | tuple():
            return [to_plain(item, room - 1) for item in value]
        case set() | frozenset():  # Its own order differs from one process to the next.
            return sorted((to_plain(item, room - 1) for item in value), key=_rank)
        case Iterator():  # pydantic would drain it, and an open file is one
            raise TypeError(f"a {type(value).__name__} is open, and cannot be written as JSON")
    ordered = with_sorted_sets(value)
    return to_plain(to_jsonable_python(ordered, fallback=_unknown_with_sorted_sets), room)


def _unknown_with_sorted_sets(value: Any) -> Any:
    return with_sorted_sets(_unknown(value))


class _Sorted:
    """Mixed into a set, so that pydantic and a model's own serializers read it in order."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        if isinstance(self, set):
            self.update(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


class _SortedSet(_Sorted, set[Any]):
    pass


class _SortedFrozenSet(_Sorted, frozenset[Any]):
    pass


def with_sorted_sets(value: Any, above: tuple[int, ...] = ()) -> Any:
    """The value or, if it holds sets, a copy that pydantic writes alike in every process."""
    # A serializer may leave a cycle out. If none does, pydantic refuses it.
    if type(value) in _SCALARS or id(value) in above or len(above) > MAX_NESTING:
        return value
    above = (*above, id(value))
    if isinstance(value, set | frozenset):
        items = [with_sorted_sets(item, above) for item in value]
        # An item that has no JSON of its own may still get some from its model's serializer.
        with suppress(TypeError, ValueError):
            items = sorted(items, key=lambda item: _rank(to_plain(item)))
        return (_SortedSet if isinstance(value, set) else _SortedFrozenSet)(items)
    if isinstance(value, list | tuple | deque):
        items = [with_sorted_sets(item, above) for item in value]
        if all(map(is_, items, value)):
            return value
        return getattr(value, "_make", type(value))(items)  # A named tuple has `_make`.
    changed = {
        name: ordered
        for name, item in _members(value)
        if (ordered := with_sorted_sets(item, above)) is not item
    }
    if not changed:
        return value
    if isinstance(value, dict):
        return value | changed
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    value = copy.copy(value)
    for name, item in changed.items():
        object.__setattr__(value, name, item)  # The dataclass may be frozen.
    return value


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    """What pydantic writes of a dictionary, a model or a dataclass."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, BaseModel):
        fields = type(value).__pydantic_fields__
        held = (e for e in vars(value).items() if e[0] in fields and not fields[e[0]].exclude)
        return chain(held, (value.model_extra or {}).items())
    if dataclasses.is_dataclass(type(value)):
        return ((each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value))
    return ()


def canonical(plain: Any) -> Any:
    """One form for values that JSON holds equal: keys in order, and 150 for 150.0."""
    if isinstance(plain, Mapping):
        return {key: canonical(plain[key]) for key in sorted(plain)}
    if isinstance(plain, list):
        return [canonical(each) for each in plain]
    return int(plain) if isinstance(plain, float) and plain.is_integer() else plain


_encode = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would build one each time.


def json_key(plain: object) -> str:
    return plain if isinstance(plain, str) else _encode(plain)


def _rank(plain: object) -> tuple[str, float]:
    return ("", plain) if isinstance(plain, int | float) else (f" {json_key(plain)}", 0)


def to_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return str(value) if type(value) in (str, Qualified) else _encode(to_plain(value))


def _float(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text


def _int(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


_decoder = json.JSONDecoder(parse_float=_float, parse_int=_int, parse_constant=str, strict=False)


def parse_json(text: str, max_nesting: int) -> Any:
    """Read JSON, or raise ValueError. A number that Python cannot hold stays as it was written."""
    try:
        value = _decoder.decode(text)
        if not nests_deeper(value, max_nesting):
            return value
    except RecursionError:
        pass
    raise ValueError(f"it nests more than {max_nesting} deep")


def nests_deeper(value: object, levels: int) -> bool:
    """It goes level by level, so that a million empty lists cost no million calls."""
    found = [value]
    for _ in range(levels + 1):
        if not (holders := [each for each in found if isinstance(each, (dict, list))]):
            return False
        inner = (each.values() if isinstance(each, dict) else each for each in holders if each)
        found = list(chain.from_iterable(inner))
    return True


def well_formed(value: Any) -> Any:
    """Plain data with each half of a surrogate pair replaced, so that it encodes as UTF-8."""
    if isinstance(value, str):
        if value.isascii():
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [well_formed(item) for item in value]
    return value
