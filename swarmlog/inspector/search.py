"""Searching sessions. Results come as they are found: first by name, then by what they hold."""

import math
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import Log, SessionInfo, feed_pages, session_of, session_stream
from swarmlog.events.tenants import sought
from swarmlog.history.feedback import rated_below
from swarmlog.inspector.sessions import readable_pages
from swarmlog.read_models.search_index import candidates, matching, texts_of
from swarmlog.read_models.text_search import folded, phrases_in, span_of

Line = dict[str, Any]
Versions = dict[str | None, list[str | None]]
"""The version of the app at each turn of each session."""

_REPORT_EVERY = 250
_OPENING = 8  # The first message is looked for among this many events.
_BEFORE, _AFTER, _PREVIEW_CHARS = 40, 80, 200


class Query(NamedTuple):
    text: str = ""
    client: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None
    limit: int = 50
    feedback_below: float | None = None
    app_version: str = ""
    with_versions: bool = False
    tenant: str | None = None


async def search(log: Log, query: Query) -> AsyncIterator[Line]:
    """Yield lines with `session`, `damage` or `searched`, and a last line with `more`."""
    found, needs_versions = 0, query.app_version or query.with_versions
    versions = await _versions(log) if needs_versions else {}
    async for line in _matches(log, query, versions):
        if query.with_versions and "session" in line:
            line["version"] = versions.get(line["session"]["id"], [None])[-1]
        found += "session" in line
        if found > query.limit:
            break
        yield line
    yield {"more": found > query.limit}


async def _matches(log: Log, query: Query, versions: Versions) -> AsyncIterator[Line]:
    phrases = phrases_in(query.text)
    named: list[SessionInfo] = []
    rest: list[SessionInfo] = []
    listed = await _listed(log, query)
    if query.feedback_below is not None:
        rated = await rated_below(log, query.feedback_below)
        listed = [each for each in listed if each.id in rated]
    if query.app_version:
        listed = [e for e in listed if query.app_version.strip() in versions.get(e.id, ())]
    for each in listed:
        (named if matching([each.id, each.client], phrases) is not None else rest).append(each)
    for each in sorted(named, key=lambda each: str(each.id) != query.text.strip()):
        if await _was_active(log, each, query):
            yield await _with_opening(log, each)
    if not rest:
        return
    runs = await candidates(log, phrases)
    rest = [each for each in rest if each.id in runs]
    for place, each in enumerate(rest):
        if place and not place % _REPORT_EVERY:
            yield {"searched": place, "of": len(rest)}
        line = await _with_match(log, each, sorted(runs[each.id]), phrases)
        if line and await _was_active(log, each, query):
            yield line


async def _versions(log: Log) -> Versions:
    versions: Versions = {}
    pages = feed_pages(log, 0, await log.last_position(), types=frozenset({"turn-started"}))
    async for page in pages:
        for item in page.items:
            version = vars(item.event).get("app_version")
            versions.setdefault(session_of(item.stream), []).append(version)
    return versions


async def _listed(log: Log, query: Query) -> list[SessionInfo]:
    """A client's id counts as it is typed or, if no client has that one, as the search compares."""
    client, tenant = sought(query.client, query.tenant), query.tenant
    status, since = query.status, query.since
    if client is not None and not await log.sessions(client=client, limit=1):
        everyone = await log.sessions(tenant=tenant, status=status, since=since)
        return [each for each in everyone if folded(each.client) == folded(client)]
    is_narrowed = query.text.strip() or query.until is not None or query.feedback_below is not None
    limit = None if is_narrowed or query.app_version else query.limit + 1
    return await log.sessions(tenant=tenant, client=client, status=status, since=since, limit=limit)


async def _was_active(log: Log, info: SessionInfo, query: Query) -> bool:
    """Whether the session has an event in the span. Only one that spans all of it is read."""
    since = -math.inf if query.since is None else query.since
    until = math.inf if query.until is None else query.until
    if since <= info.created <= until or since <= info.updated <= until:
        return True
    if info.created > until:
        return False
    try:
        async for page in readable_pages(log, session_stream(info.id)):
            if any(since <= each.time <= until for each in page):
                return True
    except StoreError:  # Damage must not hide a session.
        return True
    return False


async def _with_opening(log: Log, info: SessionInfo) -> Line:
    try:
        events = await log.read(session_stream(info.id), 0, _OPENING)
    except StoreError as error:
        return {"session": info._asdict(), "damaged": str(error)}
    kinds = ev.Message, ev.MessageQueued, ev.MessageReceived, ev.TimerSet
    said = [each for each in events if isinstance(each, kinds)]
    return {"session": info._asdict(), "text": said[0].text[:_PREVIEW_CHARS] if said else ""}


async def _with_match(
    log: Log, info: SessionInfo, runs: list[tuple[int, int]], phrases: list[str]
) -> Line | None:
    try:
        for first, last in runs:
            async for page in readable_pages(log, session_stream(info.id), first - 1, end=last):
                for event in page:
                    if text := matching(await texts_of(log, event), phrases):
                        found = {"session": info._asdict(), "at": event.seq}
                        return found | around(text, max(phrases, key=len))
    except StoreError as error:
        return {"damage": str(error)}
    return None


def around(text: str, phrase: str) -> Line:
    text = " ".join(text.split())
    start, end = span_of(phrase, text)
    before = "…" * (start > _BEFORE) + text[max(start - _BEFORE, 0) : start]
    after = text[end : end + _AFTER] + "…" * (len(text) > end + _AFTER)
    return {"before": before, "match": text[start:end], "text": after}
