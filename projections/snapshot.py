"""A fold's state as a snapshot, which only the code that made it will take back."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from swarmlog.events import types
from swarmlog.events.codec import pack, unpack
from swarmlog.events.log import Snapshot
from swarmlog.projections.state import UNLIMITED, Horizon, SessionState

T = TypeVar("T")

SNAPSHOT_EVERY = 200


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


@cache
def _fold_version() -> int:
    """Taken from the source, so that no change to a fold can meet an older fold's snapshot."""
    folders = Path(__file__).parent, Path(types.__file__).parent
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body, _fold_version()).to_bytes(4)


def seal(shape: type[T], state: T, seq: int) -> Snapshot:
    body = pack(_adapter(shape).dump_python(state))  # type: ignore[arg-type]
    return Snapshot(seq, pack([_checksum(body), body]))


def unseal(shape: type[T], snapshot: Snapshot) -> T | None:
    """None if it is damaged or outdated."""
    try:
        checksum, body = unpack(snapshot.data)
        if checksum == _checksum(body):
            state: T = _adapter(shape).validate_python(unpack(body))  # type: ignore[arg-type]
            return state
    except (ValueError, TypeError):
        pass
    return None


def to_snapshot(state: SessionState) -> Snapshot:
    return seal(SessionState, state, state.seq)


def from_snapshot(
    snapshot: Snapshot | None, messages: int, tokens: int = UNLIMITED
) -> SessionState:
    """The snapshot's state, or the empty one if it is damaged, outdated or too short-sighted."""
    state = unseal(SessionState, snapshot) if snapshot else None
    if state and state.serves(Horizon(messages, tokens)):
        return state
    return SessionState(messages, tokens)
