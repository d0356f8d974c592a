"""A recording: a session with its children and its blobs, in memory or in a file.

The file is JSON Lines: a heading, each session's events, and then the blobs. What JSON would not
give back bit for bit, such as an attachment, stands as the base64 of its msgpack.
"""

import base64
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from swarmlog.events import types as ev
from swarmlog.events.codec import Blob, decode, named_fields, pack, unpack
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.log import CHILD, Log, read_all, session_stream
from swarmlog.events.references import blobs_named
from swarmlog.events.scratch_log import ScratchLog
from swarmlog.events.tenants import beside, qualified
from swarmlog.events.values import Digest

FORMAT = 2
_MARK = "swarmlog-recording"
_LONGEST_HEADING = 2**24
_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class Recording(NamedTuple):
    sessions: dict[str, list[ev.Event]]
    """The session itself, and then its descendants."""
    blobs: dict[Digest, bytes]

    @property
    def session(self) -> str:
        return next(iter(self.sessions))

    def value(self, digest: Digest) -> Any:
        return unpack(self.blobs[digest])

    def as_log(self) -> Log:
        return cast(Log, ScratchLog(self.sessions, self.blobs))


def children_of(events: Iterable[ev.Event]) -> dict[str, int]:
    """The sessions that its calls may have made, each with the `seq` at which it would begin."""
    return {CHILD + each.call_id: each.seq for each in events if type(each) is ev.ToolStarted}


async def recording_of(log: Log, session: str) -> Recording:
    recording, due = Recording({}, {}), [session]
    for name in due:
        stream = session_stream(name)
        events = recording.sessions[name] = await read_all(log, stream)
        for event in events:
            for digest in blobs_named(event):
                try:
                    recording.blobs[digest] = recording.blobs.get(digest) or await log.blob(digest)
                except StoreError as error:
                    raise StoreError(f"Event {event.seq} of {stream!r}: {error}") from error
        children = {session_stream(id := beside(name, each)): id for each in children_of(events)}
        found = await log.heads(children)
        due += [child for stream, child in children.items() if stream in found and child not in due]
    return recording


def write_recording(recording: Recording, file: BinaryIO) -> None:
    lengths = {name: len(events) for name, events in recording.sessions.items()}
    file.write(_line({_MARK: FORMAT, "sessions": list(lengths.items())}))
    for events in recording.sessions.values():
        for event in events:
            data = pack(named_fields(event))
            fields = _readable(data) or [{"packed": base64.b64encode(data).decode()}]
            file.write(_line({"seq": event.seq, **fields[0], "crc": zlib.crc32(data)}))
    for digest, data in recording.blobs.items():
        value = _readable(data)
        content = {"value": value[0]} if value else {"packed": base64.b64encode(data).decode()}
        file.write(_line({"blob": digest, **content}))


def _line(value: object) -> bytes:
    # `backslashreplace` gives half of a surrogate pair the escape that JSON has for it.
    return (
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace")
        + b"\n"
    )


def _readable(data: bytes) -> list[Any]:
    """Return a list of the one value if JSON holds it exactly, and otherwise an empty list."""
    with suppress(*_UNREADABLE):
        if pack(json.loads(_line(value := unpack(data)))) == data:
            return [value]
    return []


def read_recording(path: str | os.PathLike[str]) -> Recording:
    try:
        with Path(path).expanduser().open("rb") as file:
            lengths = _heading(file.readline(_LONGEST_HEADING), path)
            lines = ((number, line) for number, line in enumerate(file, 2) if line.strip())
            try:
                read = {name: _events(name, length, lines) for name, length in lengths.items()}
                sessions = {qualified(id, vars(e[0])["tenant"]): e for id, e in read.items()}
                return _whole(Recording(sessions, _blobs(lines)))
            except StoreError as error:
                raise StoreError(f"The recording {path} cannot be read. {error}") from error
    except OSError as error:
        raise InvalidRequest(f"The recording {path} cannot be read: {error.strerror}.") from error


def _parsed(line: bytes) -> dict[str, Any]:
    return dict(json.loads(line.decode("utf-8-sig")).items())


def _heading(line: bytes, path: object) -> dict[str, int]:
    with suppress(*_UNREADABLE):
        heading = _parsed(line)
        if heading[_MARK] > FORMAT:
            raise StoreError(
                f"The recording {path} has format {heading[_MARK]}, which is newer than this "
                f"release reads ({FORMAT}). Upgrade swarmlog."
            )
        lengths = {str(name): length for name, length in heading["sessions"]}
        if lengths and all(type(each) is int and each > 0 for each in lengths.values()):
            return lengths
    raise StoreError(
        f"{path} is not a recording in UTF-8, or its first line is damaged. "
        "`agents export SESSION --to PATH` writes one."
    )


def _events(session: str, length: int, lines: Iterator[tuple[int, bytes]]) -> list[ev.Event]:
    stream, events = session_stream(session), []
    for seq in range(1, length + 1):
        number, line = next(lines, (0, b""))
        subject = f"Event {seq} of {stream!r}"
        if not line:
            raise StoreError(f"{subject} is missing: the file ends before it.")
        try:
            fields = _parsed(line)
            if fields.pop("seq", None) != seq:
                raise StoreError(f"{subject} is missing: line {number} holds something else.")
            crc = fields.pop("crc", None)
            data = base64.b64decode(fields["packed"]) if "packed" in fields else pack(fields)
        except _UNREADABLE as error:
            raise StoreError(f"{subject} is damaged, in line {number}: {error}.") from error
        events.append(decode(data, stream, seq))
        if crc not in (None, zlib.crc32(data)):
            raise StoreError(
                f"{subject} is damaged: line {number} does not fit its checksum. "
                'If you changed it on purpose, remove its "crc".'
            )
    if type(events[0]) is not ev.SessionCreated:
        raise StoreError(f"Event 1 of {stream!r} is damaged: it does not create a session.")
    return events


def _blobs(lines: Iterator[tuple[int, bytes]]) -> dict[Digest, bytes]:
    """A damaged blob is left out here, so that the error can name the event which needs it."""
    blobs = {}
    for number, line in lines:
        with suppress(*_UNREADABLE):
            fields = _parsed(line)
            if "seq" in fields:
                raise StoreError(
                    f"Line {number} holds an event that the first line does not count."
                )
            packed = fields.get("packed")
            blob = Blob.of(unpack(base64.b64decode(packed)) if packed else fields["value"])
            blobs[blob.digest] = blob.data
    return blobs


def _whole(recording: Recording) -> Recording:
    for session, events in recording.sessions.items():
        for event in events:
            for digest in set(blobs_named(event)) - recording.blobs.keys():
                raise StoreError(
                    f"Event {event.seq} of {session_stream(session)!r} names blob {digest}, "
                    "which is missing or damaged."
                )
    return recording
