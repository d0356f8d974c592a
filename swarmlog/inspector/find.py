"""Finding text in one session, as the search of all sessions compares it."""

import asyncio
from itertools import chain
from typing import Any

from swarmlog.events.log import Log
from swarmlog.inspector import outline
from swarmlog.inspector.search import around
from swarmlog.inspector.sessions import LoadedSession
from swarmlog.read_models.search_index import matching, texts_of
from swarmlog.read_models.text_search import phrases_in, span_of

_EVENTS_AT_ONCE = 500


async def find(
    log: Log, session: LoadedSession, query: str, start: int, backwards: bool
) -> dict[str, Any]:
    """The first match from event `start` on, going round at the end, or an empty dictionary.

    With `whole`, the parts make up the row's own text. Otherwise they are an excerpt.
    """
    phrases, last = phrases_in(query), len(session.events)
    if backwards:
        places = chain(range(min(start, last), 0, -1), range(last, start, -1))
    else:
        places = chain(range(max(start, 1), last + 1), range(1, min(start, last + 1)))
    for seq in places if phrases else ():
        if not seq % _EVENTS_AT_ONCE:
            await asyncio.sleep(0)  # Other requests get their turn.
        event, phrase = session.event(seq), max(phrases, key=len)
        row = outline.row(session, event)
        if text := matching([row.get("text", "")], phrases):
            first, end = span_of(phrase, text)
            parts = {"before": text[:first], "match": text[first:end], "text": text[end:]}
            return {"at": seq, "whole": True} | parts
        labels = [row.get(name, "") for name in ("title", "status", "call")] + row.get("files", [])
        if text := matching([*await texts_of(log, event), *labels], phrases):
            return {"at": seq} | around(text, phrase)
    return {}
