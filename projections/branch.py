"""The branch of a conversation that is left once edits have dropped turns from it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from pydantic import TypeAdapter

from swarmlog.events import types as ev
from swarmlog.projections.past import pruned, with_turn
from swarmlog.projections.state import Forgotten, PastTurn, Said, SessionState


def on_branch(events: Iterable[ev.Event]) -> Callable[[ev.Event], bool]:
    """A test that none of the drops among these events covers an event."""
    starts: list[int] = []
    ends: list[int] = []
    for drop in sorted((e for e in events if type(e) is ev.TurnsDropped), key=lambda e: e.seq):
        while starts and starts[-1] >= drop.since:
            del starts[-1], ends[-1]
        starts.append(drop.since)
        ends.append(drop.until)

    def is_kept(event: ev.Event) -> bool:
        place = bisect_right(starts, event.seq)
        return not place or event.seq >= ends[place - 1]

    return is_kept


def turns_dropped(state: SessionState, event: ev.TurnsDropped) -> SessionState:
    past = tuple(each for each in state.past if each.said[0].seq < event.since)
    flushed, dropped, summary = state.forgotten
    summary = summary if summary and summary.through < event.since else None
    forgotten = Forgotten(flushed, min(dropped, event.since - 1) if past else 0, summary)
    turn = state.turn._replace(must_drop=False, held_tools=event.held_tools)
    return state._replace(past=past, forgotten=forgotten, turn=turn)


def window_restored(state: SessionState, event: ev.WindowRestored) -> SessionState:
    past: tuple[PastTurn, ...] = ()
    for each in event.earlier:
        past = with_turn(past, _said().validate_python(each.said), each.spans, each.answered)
    if not past:
        return state
    # A fold with a wider horizon than the writer's may still hold what came before these turns.
    older = [each for each in state.past if each.said[0].seq < past[0].said[0].seq]
    past = (*(each._replace(offset=each.offset - older[-1].offset) for each in older), *past)
    past, dropped = pruned(past, state.horizon, state.token_horizon)
    forgotten = state.forgotten._replace(dropped=max(dropped, event.omitted))
    return state._replace(past=past, forgotten=forgotten)


def as_stored(turn: PastTurn) -> ev.EarlierTurn:
    said = tuple(each.model_dump(exclude_defaults=True) | {"type": each.type} for each in turn.said)
    return ev.EarlierTurn(said=said, spans=turn.spans, answered=turn.answered)


@cache
def _said() -> TypeAdapter[Sequence[Said]]:
    return TypeAdapter(tuple[Said, ...])
