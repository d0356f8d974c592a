"""Events and blobs as bytes: msgpack of plain values. Reading imports and runs nothing."""

import hashlib
import re
import struct
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import msgpack
from pydantic import ValidationError

from swarmlog.events.errors import StoreError
from swarmlog.events.types import AnyEvent, Event
from swarmlog.events.values import Digest, FailureCode, Value

Fields = dict[str, Any]


TYPES: dict[str, type[Event]] = {
    kind.model_fields["type"].default: kind for kind in get_args(AnyEvent)
}

_OLD_WORDING: dict[FailureCode, str] = {
    "stalled": r"^The turn was resumed \d+ times without progress",
    "values_lost": r"^The turn's .* not stored, and this process lacks",
    "timeout": r" took over \S+ s\.$",
    "actor_lost": r" died \d+ times\.$",
    "client_budget": r"\(client_token_budget\)\.$",
    "adapter": r"^The \w+ adapter's",
    "budget": r"_token_budget\)\.$",
    "mapper": r"^The hook map_(output|tool_calls) ",
    "output_schema": r"^The answer does not fit the output schema\. ",
}


def _with_code(fields: Fields) -> Fields:
    """Version 1 gave a cause only in words. Nothing else reads them, so errors can be reworded."""
    if fields.get("status") == "failed":
        error = fields.get("error") or ""
        codes = (code for code, wording in _OLD_WORDING.items() if re.search(wording, error))
        return fields | {"code": next(codes, "other")}
    reason = fields.get("reason", "")
    if reason == "Your reply was empty. Answer the last message.":
        return fields | {"code": "empty"}
    if re.match(r"Your answer does not fit the schema\. ", reason):
        return fields | {"code": "output_schema"}
    return fields


UPCASTS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    (name, 1): _with_code for name in ("stop-requested", "turn-ended", "reply-rejected")
}
"""For a type and an old version, what turns its fields into those of the next version."""

_STAMP = "@"
_COUNTS = "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"
_counts = attrgetter(*_COUNTS)
_LARGE = 2**20
_BIG_INT = 1  # JSON's integers have no limit, and msgpack's end at 64 bits.


@cache
def _defaults(kind: type[Value]) -> dict[str, Any]:
    fields = kind.model_fields.items()
    return {
        name: each.default for name, each in fields if name != "type" and not each.is_required()
    }


def _fields(value: Value) -> Fields:
    """What `model_dump(exclude_defaults=True)` gives, in a third of its time."""
    fields = value.__dict__.copy()
    for name, default in _defaults(type(value)).items():
        if (each := fields[name]) is default or each == default:
            del fields[name]
    return fields


def _plain(value: object) -> msgpack.ExtType | Fields:
    if isinstance(value, Value):
        return _fields(value)
    if not isinstance(value, int):
        raise TypeError(f"{type(value).__name__} is not plain data")
    return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _unpack_big_int(code: int, data: bytes) -> int:
    if code != _BIG_INT:
        raise ValueError(f"unknown msgpack extension {code}")
    return int.from_bytes(data, signed=True)


class _Packers(threading.local):
    def __init__(self) -> None:
        # JSON can carry half of a surrogate pair, which strict UTF-8 cannot.
        self.packer = msgpack.Packer(default=_plain, unicode_errors="surrogatepass")


_packers = _Packers()


def pack(value: object) -> bytes:
    data: bytes = _packers.packer.pack(value)
    if len(data) > _LARGE:  # A packer's buffer never shrinks.
        _packers.__init__()  # type: ignore[misc]
    return data


def unpack(data: bytes) -> Any:
    # Whatever `pack` takes must come back, or one odd key would make its whole stream unreadable.
    return msgpack.unpackb(
        data, ext_hook=_unpack_big_int, unicode_errors="surrogatepass", strict_map_key=False
    )


class Blob(NamedTuple):
    """A large or repeated value, which is stored once however many events name it."""

    digest: Digest
    data: bytes

    @classmethod
    def of(cls, value: object) -> "Blob":
        data = pack(value)
        return cls(hashlib.sha256(data).hexdigest(), data)


def encode(event: Event) -> bytes:
    """The bytes that a store holds. The commonest fields are lists there, without their names."""
    fields = named_fields(event)
    if "commit" in fields:  # An event of format 1 has none, and keeps its bytes.
        fields[_STAMP] = [fields.pop("time", 0.0), fields.pop("turn", 0), fields.pop("commit")]
        if "agent" in fields:
            fields[_STAMP].append(fields.pop("agent"))
        if "usage" in fields:
            fields["usage"] = _counts(fields["usage"])
    return pack(fields)


def named_fields(event: Event) -> Fields:
    """What `decode` needs. That leaves out `seq`, which is the event's place in the log."""
    fields = _fields(event)
    fields.pop("seq", None)
    if fields.get("commit", 0) < 0:  # `decode` derives it again, so the event keeps its bytes.
        del fields["commit"]
    if event.version > 1:
        fields["v"] = event.version
    return fields


def decode(data: bytes, stream: str, seq: int) -> Event:
    try:
        fields = unpack(data)
        name, version = fields["type"], fields.pop("v", 1)
        kind = TYPES.get(name)
        if kind is None or version > kind.version:
            raise _too_new(stream, seq, f"type {name!r}, version {version}")
        if _STAMP in fields:
            fields["time"], fields["turn"], fields["commit"], *agent = fields.pop(_STAMP)
            if agent:
                (fields["agent"],) = agent
            if "usage" in fields:
                fields["usage"] = dict(zip(_COUNTS, fields["usage"], strict=True))
        for old in range(version, kind.version):
            fields = UPCASTS[name, old](fields)
        fields["seq"] = seq
        if "commit" not in fields:
            fields["commit"] = _commit_at(fields.get("time", 0.0))
        return kind.model_validate(fields)
    except (ValueError, TypeError, KeyError, struct.error) as error:
        if isinstance(error, ValidationError) and (additions := _additions(error)):
            raise _too_new(stream, seq, additions) from error
        raise StoreError(f"Event {seq} of {stream!r} is damaged: {error}") from error


def iso_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds")


def event_json(event: Event) -> Fields:
    return event.model_dump() | {"time": iso_time(event.time)}


def _commit_at(time: float) -> int:
    """Format 1 stored no commit ids, but gave the events of one commit the same time."""
    return -(int.from_bytes(struct.pack(">d", time)) % 2**52)


def _additions(error: ValidationError) -> str | None:
    """Name what a later release may have added, unless something else is wrong too."""
    additions = []
    for each in error.errors():
        field = ".".join(map(str, each["loc"]))
        if each["type"] == "extra_forbidden":
            additions.append(f"the field {field!r}")
        elif each["type"] == "literal_error" and isinstance(each["input"], str):
            additions.append(f"the {field} {each['input']!r}")
        else:
            return None
    return " and ".join(additions)


def _too_new(stream: str, seq: int, what: str) -> StoreError:
    return StoreError(
        f"Event {seq} of {stream!r} has {what}, which this release does not know. "
        "Upgrade swarmlog to read it."
    )
