"""The index of the inspector's search: a signature for each run of a session's events."""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import FeedPage
from swarmlog.events.log import Log, session_of
from swarmlog.events.stores.projection_tables import Insert, ProjectionTables, TextSignature
from swarmlog.projections.loading import in_full
from swarmlog.read_models import reports
from swarmlog.read_models.text_search import Sieve, folded, signature

Runs = dict[str, list[tuple[int, int]]]
"""For each session, runs of `seq` with both ends included."""

_SEARCHED = {
    "message": ("text", "metadata"),
    "message-queued": ("text",),
    "message-received": ("text",),
    "tool-call": ("arguments", "unreadable"),
    "tool-result": ("content",),
    "turn-ended": ("error",),
    "reply-rejected": ("text", "reason"),
    "reply-interrupted": ("text",),
    "refused": ("text", "reason"),
    "call-approved": ("arguments",),
    "timer-set": ("text",),
    "feedback": ("comment",),
    "custom": ("name", "data"),
}
"""The fields that are searched, for each type of event."""
_ROWS_AT_ONCE = 5000
_CHARS_AT_ONCE = 2_000_000


async def texts_of(log: Log, event: ev.Event) -> list[str]:
    """A long tool result counts whole, or else as far as the model saw it."""
    if not (fields := _SEARCHED.get(event.type)):
        return []
    try:
        event = await in_full(log, event)
    except Outage:
        raise
    except StoreError:
        pass
    texts = [text for name in fields if (text := _text_in(getattr(event, name)))]
    if isinstance(event, ev.ToolResult) and "\\" in event.content:
        with suppress(ValueError, RecursionError):  # JSON escapes line breaks and quotes.
            texts.insert(0, _text_in(json.loads(event.content)))
    return texts


def _text_in(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_text_in, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


async def _rows(log: Log, page: FeedPage) -> list[Insert]:
    rows: list[TextSignature] = []
    texts, size = defaultdict[str, dict[int, list[str]]](dict), 0
    for item in page.items:
        if (session := session_of(item.stream)) and (found := await texts_of(log, item.event)):
            texts[session][item.event.seq] = found
            size += sum(map(len, found))
        if size > _CHARS_AT_ONCE or item is page.items[-1]:
            rows += await asyncio.to_thread(_signatures, texts)  # Turns may share this loop.
            texts, size = defaultdict(dict), 0
    return [ProjectionTables(log).add_signatures(rows)]


def _signatures(texts: dict[str, dict[int, list[str]]]) -> list[TextSignature]:
    return [
        TextSignature(session, min(by_seq), max(by_seq), signature(chain(*by_seq.values())))
        for session, by_seq in texts.items()
    ]


REPORT = reports.Report("search", frozenset(_SEARCHED), _rows)


async def candidates(log: Log, phrases: list[str]) -> Runs:
    """Where an event may hold all of the phrases. No other event does."""
    tables, end = ProjectionTables(log), await reports.catch_up(log, REPORT)
    after = (await tables.checkpoint(REPORT.name)).position
    runs: Runs = defaultdict(list)
    sieve, rows = Sieve(phrases), [(0, 0, 0, b"")]
    while tables.exist and (rows := await tables.signatures(rows[-1], _ROWS_AT_ONCE)):
        for each in await tables.named([row for row in rows if sieve.passes(row[-1])]):
            runs[each.session].append((each.first, each.last))
    async for page in reports.pages(log, REPORT, after, end):
        for item in page.items:
            session = session_of(item.stream)
            if session and matching(await texts_of(log, item.event), phrases):
                runs[session].append((item.event.seq, item.event.seq))
        for damage in page.damage:  # The search then meets it, and reports it.
            runs[damage.session or ""].append((damage.seq, damage.seq))
    return runs


def matching(texts: list[str], phrases: list[str]) -> str | None:
    for text in texts:
        if all(map(folded(text).__contains__, phrases)):
            return text
    return None
