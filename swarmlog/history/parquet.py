"""Sessions as one Arrow table: a row for each event, and a column for each field of any type."""

import json
import os
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import IO, Any, Literal, Union, get_args, get_origin

from swarmlog.events import types as ev
from swarmlog.events.codec import TYPES
from swarmlog.events.errors import ConfigurationError, InvalidRequest, StoreError
from swarmlog.events.log import Log, read_pages, session_of, session_stream
from swarmlog.events.plain import well_formed
from swarmlog.events.tenants import tenant_of_stream, tenant_prefix, unqualified
from swarmlog.events.values import Usage, Value
from swarmlog.projections.loading import in_full

BATCH_ROWS = 20_000
BATCH_CHARACTERS = 8_000_000
_RENAMED = {"session": "event_session"}
"""The column `session` says whose event it is. An event's field of that name may name another."""


async def write_parquet(
    log: Log,
    sessions: Iterable[str] | None,
    file: str | os.PathLike[str] | IO[bytes],
    tenant: str | None = None,
) -> int:
    """Write these sessions, or else the tenant's or all, oldest first, and give the number of rows.

    Raises:
        StoreError: It names each damaged session. The file is whole, and has all the others.
    """
    streams = await _streams(log, sessions, tenant)
    table, damaged = _Table(file), []
    with table.writer:
        for stream in streams:
            session = well_formed(unqualified(session_of(stream)))
            who = session, well_formed(tenant_of_stream(stream))
            try:
                async for page in read_pages(log, stream):
                    for event in page:
                        is_cut = type(event) is ev.ToolResult and event.whole
                        table.add(*who, await in_full(log, event) if is_cut else event)
            except StoreError as error:
                damaged.append(f"Session {session!r} cannot be exported in full. {error}")
        table.flush()
    if damaged:
        raise StoreError("\n".join(damaged))
    return table.written


async def _streams(log: Log, sessions: Iterable[str] | None, tenant: str | None) -> list[str]:
    if sessions is None:
        return [each for each in await log.streams(tenant_prefix(tenant)) if session_of(each)]
    streams = [session_stream(each) for each in dict.fromkeys(sessions)]
    if missing := set(streams) - set(await log.heads(streams)):
        raise InvalidRequest(f"There is no session '{session_of(min(missing))}'.")
    return streams


class _Table:
    def __init__(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        try:
            import pyarrow  # type: ignore[import-untyped]
            from pyarrow import parquet
        except ImportError:
            raise ConfigurationError(
                'Parquet needs pyarrow. In a clone of swarmlog, run: pip install ".[parquet]"'
            ) from None
        self._arrow = pyarrow
        self._schema, self._cells = _layout(pyarrow)
        self.writer = parquet.ParquetWriter(file, self._schema, compression="zstd")
        self.written = 0
        self._begin()

    def add(self, session: str, tenant: str | None, event: ev.Event) -> None:
        row, columns, cells = self._rows, self._columns, self._cells[type(event)]
        columns["session"][row], columns["tenant"][row] = session, tenant
        for name, value in vars(event).items():
            if value is not None:
                name = _RENAMED.get(name, name)
                columns[name][row] = value = convert(value) if (convert := cells[name]) else value
                if type(value) is str:
                    self._characters += len(value)
        self._rows += 1
        if self._rows == BATCH_ROWS or self._characters > BATCH_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        if rows := self._rows:
            columns = {name: cells[:rows] for name, cells in self._columns.items()}
            self.writer.write_table(self._arrow.table(columns, self._schema))
            self.written += rows
            self._begin()

    def _begin(self) -> None:
        self._columns: dict[str, list[Any]] = {
            name: [None] * BATCH_ROWS for name in self._schema.names
        }
        self._rows = self._characters = 0


Cells = dict[str, Callable[[Any], Any] | None]
"""For each field of a type, the function that makes its value a cell, or None if it needs none."""


def _layout(arrow: Any) -> tuple[Any, dict[type, Cells]]:
    """A field that has no Arrow type, or whose name has several, is JSON unless it is text."""
    tokens = arrow.struct([(name, arrow.int64()) for name in Usage.model_fields])
    typed: dict[Any, tuple[Any, Any]] = {
        str: (arrow.string(), well_formed),
        int: (arrow.int64(), None),
        float: (arrow.float64(), None),
        bool: (arrow.bool_(), None),
        Usage: (tokens, vars),
        list[str]: (arrow.list_(arrow.string()), well_formed),
        dict: (arrow.string(), _json),
    }
    shapes: dict[str, dict[type, Any]] = {}
    for kind in TYPES.values():
        for name, field in kind.model_fields.items():
            shape = _shape(field.annotation)
            shapes.setdefault(_RENAMED.get(name, name), {})[kind] = (
                shape if shape in typed else dict
            )
    columns = {"session": arrow.string()}
    cells: dict[type, Cells] = {kind: {} for kind in TYPES.values()}
    for name, by_kind in shapes.items():
        is_mixed = len(set(by_kind.values())) > 1
        for kind, shape in by_kind.items():
            columns[name], cells[kind][name] = typed[
                dict if is_mixed and shape is not str else shape
            ]
    columns["time"] = arrow.timestamp("us", "UTC")
    for each in cells.values():
        each["time"] = lambda time: round(time * 1e6)
    return arrow.schema(columns), cells


def _shape(annotation: Any) -> Any:
    """The type without `None`."""
    if get_origin(annotation) is Literal:
        return str
    if get_origin(annotation) in (Union, UnionType):
        first, *others = {_shape(each) for each in get_args(annotation) if each is not NoneType}
        return Any if others else first
    return annotation


_encoder = json.JSONEncoder(ensure_ascii=False, default=Value.model_dump)


def _json(value: Any) -> Any:
    return well_formed(_encoder.encode(value))
