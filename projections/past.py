"""A session's earlier turns: each is measured once, and held while a window can still need it."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from swarmlog.events import types as ev
from swarmlog.events.values import Spans
from swarmlog.projections.state import UNLIMITED, PastTurn, Said, SessionState
from swarmlog.projections.tokens import event_tokens

_PASSING = frozenset({ev.ReplyRejected, ev.Briefed, ev.Refused})
_PRUNE_EVERY = 16


def with_turn_ended(state: SessionState, until: int, is_replaced: bool = False) -> SessionState:
    """The state with its last turn among the earlier ones. The next turn starts after `until`.

    Args:
        is_replaced: Whether the next turn is to drop the last, which must then displace no other.
    """
    turn, past, flushed = state.turn, state.past, state.forgotten.flushed
    for said, end in [(turn.said, until)] if turn.number else as_turns(turn.said, until):
        kept = lasting(said, flushed)
        if turn.unchecked and kept and _is_users(kept[0]):  # No policy has passed it.
            kept = kept[1:]
        if turn.rescued_after is not None:  # The model would take its mistakes as examples.
            kept = without(kept, {e.seq for e in kept if type(e) is ev.ToolResult and e.invalid})
        if kept:
            spans = narrowed_spans(((said[0].seq, end),), said, kept)
            past = with_turn(past, kept, spans, turn.status == "done")
    if past is state.past:
        return state
    if is_replaced:
        return state._replace(past=past)
    # A window of tokens may hold thousands of turns, so most turns do not walk it.
    is_due = not turn.number % _PRUNE_EVERY or past[-1].tokens * _PRUNE_EVERY > state.token_horizon
    if state.horizon == UNLIMITED and not is_due:
        return state._replace(past=past)
    past, dropped = pruned(past, state.horizon, state.token_horizon)
    if dropped <= state.forgotten.dropped:
        return state._replace(past=past)
    return state._replace(past=past, forgotten=state.forgotten._replace(dropped=dropped))


def with_turn(
    past: tuple[PastTurn, ...], said: Sequence[Said], spans: Spans, answered: bool
) -> tuple[PastTurn, ...]:
    offset = past[-1].offset if past else 0
    sizes = tuple(map(event_tokens, said))
    return (*past, _measured(tuple(said), sizes, spans, answered, offset, is_new=True))


def narrowed(turn: PastTurn, kept: Sequence[Said]) -> PastTurn:
    """The turn with only some of its events."""
    if len(kept) == len(turn.said):
        return turn
    size_of = {event.seq: size for event, size in zip(turn.said, turn.sizes, strict=True)}
    sizes = tuple([size_of[event.seq] for event in kept])
    spans = narrowed_spans(turn.spans, turn.said, kept)
    return _measured(tuple(kept), sizes, spans, turn.answered, turn.offset)


def without_calls(turn: PastTurn) -> PastTurn:
    """The turn as its question and its answer."""
    if turn.tokens == turn.text_tokens:
        return turn
    if None not in turn.views:
        *_, places = _outline(turn.said, turn.answered)
        turn.views[None] = narrowed(turn, [turn.said[place] for place in places])
    return turn.views[None]


def without(said: Sequence[Said], hidden: Collection[int]) -> Sequence[Said]:
    """Leave out the hidden events. A call and its result go together, and native parts go too."""
    if not any(event.seq in hidden for event in said):
        return said
    paired = ev.ToolCall, ev.ToolResult
    calls = {event.call_id for event in said if event.seq in hidden and isinstance(event, paired)}
    return [
        event
        for event in said
        if event.seq not in hidden
        and not isinstance(event, ev.ModelReplied)
        and not (isinstance(event, paired) and event.call_id in calls)
    ]


def narrowed_spans(spans: Spans, said: Sequence[Said], kept: Sequence[Said]) -> Spans:
    """The spans of `said`, broken wherever one of its events is not kept."""
    if len(kept) == len(said):
        return spans
    chosen = {event.seq for event in kept}
    runs: list[tuple[int, int]] = []
    for first, last in spans:
        is_running = False
        for place, seq in enumerate([each.seq for each in said if first <= each.seq <= last]):
            if seq in chosen:
                runs.append((runs.pop()[0] if is_running else seq if place else first, seq))
            is_running = seq in chosen
        if is_running:
            runs[-1] = runs[-1][0], last
    return tuple(runs)


def _measured(
    said: tuple[Said, ...],
    sizes: tuple[int, ...],
    spans: Spans,
    answered: bool,
    offset: int,
    is_new: bool = False,
) -> PastTurn:
    callers, messages, texts = _outline(said, answered)
    tokens, counts = sum(sizes), answered or bool(callers)
    text_tokens = tokens if len(texts) == len(said) else sum(map(sizes.__getitem__, texts))
    offset += tokens if is_new and counts else 0
    measures = tokens, messages, text_tokens, len(texts), offset
    return PastTurn(said, sizes, spans, callers, answered, counts, *measures)


def _outline(said: Sequence[Said], answered: bool) -> tuple[tuple[str, ...], int, list[int]]:
    """The agents that make calls, the messages that `render` would make, and the texts' places.

    Text that came with a call does not count as a text, unless the turn has no other answer.
    """
    callers: tuple[str, ...] = ()
    texts: list[int] = []
    messages, aside = 0, None
    last: Said | None = None
    for place, event in enumerate(said):
        if type(event) is not ev.ToolCall:
            messages += type(last) is not ev.ModelReplied
            if type(event) is ev.Message or type(event) is ev.ReplyInterrupted:
                texts.append(place)
                aside = None
        else:
            callers += () if event.agent in callers else (event.agent,)
            if type(last) is ev.Message and last.role == "assistant":
                aside = texts.pop()
            elif type(last) is not ev.ToolCall and type(last) is not ev.ModelReplied:
                messages += 1
        last = event
    return callers, messages, [*texts, aside] if answered and aside is not None else texts


def lasting(said: Sequence[Said], flushed: int) -> Sequence[Said]:
    """What later turns may see of a turn."""
    if not said or (said[0].seq > flushed and _PASSING.isdisjoint(map(type, said))):
        return said
    kept: list[Said] = []
    for event in said:
        if type(event) is ev.ReplyRejected:
            if kept and type(kept[-1]) is ev.ModelReplied:
                kept.pop()
        elif event.seq > flushed and (type(event) not in _PASSING or is_lasting_note(event)):
            kept.append(event)
    return kept


def is_lasting_note(event: Said) -> bool:
    return type(event) is ev.Briefed and event.lasting


def _is_users(event: Said) -> bool:
    return type(event) is ev.Message and event.role == "user"


def as_turns(said: tuple[Said, ...], until: int) -> list[tuple[tuple[Said, ...], int]]:
    """Split a history adapter's messages into turns, so that a window can drop them one by one."""
    starts = [place for place, event in enumerate(said) if not place or _is_users(event)]
    return [
        (said[start:end], said[end].seq - 1 if end < len(said) else until)
        for start, end in pairwise([*starts, len(said)])
    ]


def pruned(
    past: tuple[PastTurn, ...], messages: int, tokens: int
) -> tuple[tuple[PastTurn, ...], int]:
    """The turns that a window within these limits can need, and the last `seq` that is dropped.

    Only questions and answers count, since no default filter hides them, and the longest turn does
    not, since a window may shorten it. A turn with no answer or call displaces only such turns.
    """
    kept: list[PastTurn] = []
    dropped = longest = idle_messages = idle_tokens = 0
    calls_from = past[-1].offset - 2 * tokens
    for turn in reversed(past):
        if kept and (messages <= 0 or tokens + longest < 0):
            dropped = dropped or turn.said[-1].seq
            break
        if turn.counts:
            messages, tokens = messages - turn.text_messages, tokens - turn.text_tokens
            if turn.offset < calls_from and (texts := without_calls(turn)) is not turn:
                dropped, turn = dropped or turn.said[-1].seq, texts
        elif kept and (messages <= idle_messages or tokens + longest < idle_tokens):
            dropped = dropped or turn.said[-1].seq
            continue
        else:
            idle_messages, idle_tokens = idle_messages + turn.messages, idle_tokens + turn.tokens
        if turn.said:
            longest = max(longest, turn.text_tokens)
            kept.append(turn)
    return tuple(kept[::-1]), dropped
