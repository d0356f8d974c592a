"""A fold's state as a snapshot, which is used only by the same code as made it."""

import re
import sys
import zlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from swarmlog.events.codec import encode, pack, unpack
from swarmlog.events.log import Snapshot
from swarmlog.events.types import Change, Custom, Event
from swarmlog.projections import session
from swarmlog.projections.state import UNLIMITED, Horizon, SessionState

T = TypeVar("T")
Fold = Callable[[T, Iterable[Event]], T]

SNAPSHOT_EVERY = 200
SNAPSHOT_BYTES = 4 * 2**20
_MAX_BYTES = 400_000_000
"""A store would refuse a commit with a much larger snapshot."""
_VALUES = Change, Custom
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*|.*)|import ([\w.]+))", re.MULTILINE)


class Unsaved:
    """Counts the bytes of users' values that a stream has gained since its snapshot."""

    def __init__(self) -> None:
        self._bytes, self._saved = 0, 0

    def add(self, events: Iterable[Event]) -> None:
        for each in events:
            if isinstance(each, _VALUES):
                self._bytes += len(encode(each))

    @property
    def is_much(self) -> bool:
        """Whether they outweigh the snapshot, so that writing one costs a flat share of them."""
        return self._bytes > max(SNAPSHOT_BYTES, 2 * self._saved)

    def saved(self, snapshot: Snapshot) -> Snapshot | None:
        """Count anew from a snapshot, and give it if it can be stored."""
        self._bytes, self._saved = 0, len(snapshot.data)
        return snapshot if self._saved <= _MAX_BYTES else None


def to_snapshot(state: SessionState) -> Snapshot:
    return encode_state(session.fold, SessionState, state, state.seq)


def from_snapshot(
    snapshot: Snapshot | None, messages: int, tokens: int = UNLIMITED
) -> SessionState:
    """The snapshot's state, or the empty state if it is unusable or holds too few earlier turns."""
    state = decode_state(session.fold, SessionState, snapshot) if snapshot else None
    if state and state.serves(Horizon(messages, tokens)):
        shapes, held = session.FEATURE_STATES, state.features
        features = {name: _adapter(shapes[name]).validate_python(held[name]) for name in held}
        return state._replace(features=features).with_qualified_ids()
    return SessionState(messages, tokens)


def encode_state(fold: Fold[T], shape: type[T], state: T, seq: int) -> Snapshot:
    body = pack(_adapter(shape).dump_python(state))  # type: ignore[arg-type]
    return Snapshot(seq, pack([_checksum(fold, body), body]))


def decode_state(fold: Fold[T], shape: type[T], snapshot: Snapshot) -> T | None:
    """The state, or None if the snapshot is damaged or another version of the fold made it."""
    try:
        checksum, body = unpack(snapshot.data)
        if checksum == _checksum(fold, body):
            state: T = _adapter(shape).validate_python(unpack(body))  # type: ignore[arg-type]
            return state
    except (ValueError, TypeError):
        pass
    return None


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _checksum(fold: Fold[T], body: bytes) -> bytes:
    return zlib.crc32(body, _fold_version(fold.__module__)).to_bytes(4)


@cache
def _fold_version(module: str) -> int:
    """A hash of the source of the fold and of the codec, whose upcasts change what a fold sees."""
    sources = _sources(module) | _sources(pack.__module__)
    return zlib.crc32(b"".join(sources[name] for name in sorted(sources)))


def _sources(module: str) -> dict[str, bytes]:
    """The source of a module, and of all that it imports from its package, however indirectly.

    Following the imports finds each part of a fold wherever it lives. Lint keeps them absolute.
    """
    package = module.partition(".")[0]
    root = Path(sys.modules[package].__path__[0])
    sources: dict[str, bytes] = {}
    waiting = {module}
    while waiting:
        name = waiting.pop()
        path = root.joinpath(*name.split(".")[1:])
        files = (each for each in (path / "__init__.py", path.with_suffix(".py")) if each.is_file())
        if name in sources or not (file := next(files, None)):
            continue
        sources[name] = file.read_bytes()
        for parent, members, plain in _IMPORT.findall(sources[name].decode()):
            if (imported := parent or plain).partition(".")[0] == package:
                waiting.add(imported)
                waiting.update(f"{imported}.{each}" for each in re.findall(r"\b[a-z_]\w*", members))
    return sources
