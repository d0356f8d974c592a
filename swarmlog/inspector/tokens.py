"""The tokens that a session has spent. Every figure on the page is a sum of these records."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import CHILD, Log, session_stream
from swarmlog.events.values import NO_USAGE, Usage
from swarmlog.projections.loading import load_state
from swarmlog.projections.state import SessionState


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


async def of_open_children(log: Log, state: SessionState) -> dict[str, Spent]:
    """What each child has spent, by its id. The parent's stream says so only when a child ends."""
    calls = {CHILD + each.call.call_id: each.call for each in state.open_calls if each.started}
    heads = await log.heads([*map(session_stream, calls)]) if calls else {}
    found = {}
    for id, call in calls.items():
        if session_stream(id) in heads:
            usage = NO_USAGE
            with suppress(StoreError):  # A damaged child must not hide its parent.
                child = await load_state(log, session_stream(id))
                below = await of_open_children(log, child)
                usage = sum((each.usage for each in below.values()), child.turn.usage)
            found[id] = Spent(call.seq, call.turn, None, usage)
    return found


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
