"""Searching sessions. Results come as they are found: first by name, then by what was said."""

import asyncio
import re
import sqlite3
import threading
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import Log, SessionInfo, session_stream
from swarmlog.events.stores.sqlite.file import SqliteFile
from swarmlog.inspector.sessions import readable_pages

Line = dict[str, Any]

_REPORT_EVERY = 250
_OPENING = 8  # The first message is looked for among this many events.
_BEFORE, _PREVIEW_CHARS = 40, 200
# msgpack stores text as it is, so this finds the types `message` and `message-queued`.
_MESSAGES = "SELECT stream, CAST(data AS BLOB) FROM events WHERE instr(data, x'6d657373616765')"


class Query(NamedTuple):
    text: str = ""
    client: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None
    limit: int = 50


def _messages(events: list[ev.Event]) -> list[ev.Message | ev.MessageQueued]:
    return [e for e in events if type(e) is ev.Message or type(e) is ev.MessageQueued]


class SessionSearch:
    def __init__(self, log: Log, location: str) -> None:
        self._log, self._location = log, location

    async def search(self, query: Query) -> AsyncIterator[Line]:
        """Yield lines with `session`, `damage` or `searched`, and a last line with `more`."""
        found = 0
        async for line in self._matches(query):
            found += "session" in line
            if found > query.limit:
                break
            yield line
        yield {"more": found > query.limit}

    async def _matches(self, query: Query) -> AsyncIterator[Line]:
        sought = folded(query.text)
        listed = await self._log.sessions(
            client=query.client,
            status=query.status,
            since=query.since,
            limit=None if sought or query.until is not None else query.limit + 1,
        )
        if query.until is not None:
            listed = [each for each in listed if each.created <= query.until]
        named: list[SessionInfo] = []
        rest: list[SessionInfo] = []
        for each in listed:
            is_named = sought in each.id.casefold() or sought in each.client.casefold()
            (named if is_named else rest).append(each)
        for each in sorted(named, key=lambda each: each.id != query.text.strip()):
            yield await self._with_opening(each)
        if not rest:
            return
        if (candidates := await candidate_streams(self._location, sought)) is not None:
            rest = [each for each in rest if session_stream(each.id) in candidates]
        for place, each in enumerate(rest):
            if place and not place % _REPORT_EVERY:
                yield {"searched": place, "of": len(rest)}
            if line := await self._with_match(each, sought):
                yield line

    async def _with_opening(self, info: SessionInfo) -> Line:
        try:
            said = _messages(await self._log.read(session_stream(info.id), 0, _OPENING))
        except StoreError as error:
            return {"session": info._asdict(), "damaged": str(error)}
        return {"session": info._asdict(), "text": said[0].text[:_PREVIEW_CHARS] if said else ""}

    async def _with_match(self, info: SessionInfo, sought: str) -> Line | None:
        try:
            async for page in readable_pages(self._log, session_stream(info.id)):
                for each in _messages(page):
                    if sought in folded(each.text):
                        found = {"session": info._asdict(), "at": each.seq}
                        return found | _around(each.text, sought)
        except StoreError as error:
            return {"damage": str(error)}
        return None


def _around(text: str, sought: str) -> Line:
    text = " ".join(text.split())
    if not (found := re.search(re.escape(sought), text, re.IGNORECASE)):
        return {"text": text[:_PREVIEW_CHARS]}  # Only folding made them equal, as with ß and ss.
    start, end = found.span()
    before = "…" * (start > _BEFORE) + text[max(start - _BEFORE, 0) : start]
    return {"before": before, "match": found[0], "text": text[end : end + _PREVIEW_CHARS]}


def folded(text: str) -> str:
    """The text without case or line breaks, so that a pasted phrase matches."""
    return " ".join(text.casefold().split())


async def candidate_streams(location: str, sought: str) -> set[str] | None:
    """The streams that may hold the phrase, or None if the store is damaged or is not SQLite.

    One pass over the file is twenty times as fast as reading 100,000 streams one by one. It may
    name too many streams, so the search reads each again through the log.
    """
    if "://" in location:
        return None
    unwanted = threading.Event()
    try:
        return await asyncio.to_thread(_scan, Path(location), sought, unwanted)
    except (sqlite3.Error, StoreError):
        return None
    finally:
        unwanted.set()


def _scan(path: Path, sought: str, unwanted: threading.Event) -> set[str]:
    with closing(SqliteFile(path, create=False)) as file:
        db = file.reader
        db.set_progress_handler(unwanted.is_set, 100_000)
        messages = db.execute(_MESSAGES)
        ids = {id for id, data in messages if sought in folded(data.decode(errors="replace"))}
        streams = db.execute("SELECT id, CAST(name AS BLOB) FROM streams")
        return {name.decode(errors="surrogatepass") for id, name in streams if id in ids}
