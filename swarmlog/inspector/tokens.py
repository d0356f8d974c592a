"""The tokens that a session has spent. Every figure on the page is a sum of these records."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import Log, child_of, read_pages, session_stream
from swarmlog.events.values import NO_USAGE, Usage


class Spent(NamedTuple):
    seq: int
    turn: int
    model: str | None
    """This is None for a child session, which may have used several."""
    usage: Usage


def spent_by(event: ev.Event) -> Spent | None:
    if isinstance(event, ev.ModelReplied | ev.ModelConsulted | ev.ReplyDropped):
        return Spent(event.seq, event.turn, event.model, event.usage)
    return Spent(event.seq, event.turn, None, event.usage) if type(event) is ev.ChildEnded else None


class ChildTokens:
    """What children have spent, by their own streams, since one may go on after its call ends."""

    def __init__(self) -> None:
        self._read: dict[str, int] = {}
        self._below = defaultdict[str, set[str]](set)
        self._usage: dict[str, Usage] = {}

    async def of(self, log: Log, children: Iterable[str]) -> dict[str, Usage]:
        """The tokens of each child that exists, with those of its own children."""
        streams = {session_stream(each): each for each in children}
        heads = await log.heads(streams) if streams else {}
        for stream, head in heads.items():
            with suppress(StoreError):  # A damaged child must not hide its parent.
                if head > (after := self._read.get(id := streams[stream], 0)):
                    async for page in read_pages(log, stream, after):
                        self._add(id, page)
        found = [streams[each] for each in heads]
        deeper = {each for id in found for each in self._below[id]}
        below = await self.of(log, deeper) if deeper else {}
        return {
            id: sum(
                (below.get(each, NO_USAGE) for each in self._below[id]),
                self._usage.get(id, NO_USAGE),
            )
            for id in found
        }

    def _add(self, id: str, events: Iterable[ev.Event]) -> None:
        for event in (each for each in events if each.seq > self._read.get(id, 0)):
            self._read[id] = event.seq
            if type(event) is ev.ToolStarted:
                self._below[id].add(child_of(id, event.call_id))
            elif (spent := spent_by(event)) and spent.model is not None:
                self._usage[id] = self._usage.get(id, NO_USAGE) + spent.usage


def beyond(whole: Usage, part: Usage) -> Usage:
    return Usage(**{name: max(count - getattr(part, name), 0) for name, count in whole})


def totals(spent: Iterable[Spent], copied: int) -> dict[str, int]:
    """The session's own tokens, and those of the events up to `copied`, which it did not spend."""
    sums = {"own": 0, "copied": 0}
    for each in spent:
        sums["copied" if each.seq <= copied else "own"] += each.usage.total
    return sums


def table(spent: Iterable[Spent], copied: int) -> list[dict[str, Any]]:
    sums: dict[tuple[str | None, bool], Usage] = {}
    for each in spent:
        key = each.model, each.seq <= copied
        sums[key] = sums.get(key, NO_USAGE) + each.usage
    return [
        {"model": model, "copied": is_copied, "total": used.total} | used.model_dump()
        for (model, is_copied), used in sums.items()
    ]
