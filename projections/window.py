"""The context window: which of a session's events the model sees."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from operator import attrgetter, is_
from typing import NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.values import Digest, Spans
from swarmlog.projections.past import narrowed, narrowed_spans, without, without_calls
from swarmlog.projections.request import in_call_order
from swarmlog.projections.state import UNLIMITED, Horizon, PastTurn, Said, SessionState
from swarmlog.projections.tokens import cuts_to_fit, media_cuts, saved_tokens, total_tokens

_NO_TOOLS = Blob.of([]).digest
_TOKENS, _MESSAGES, _OFFSET, _SAID = map(attrgetter, ("tokens", "messages", "offset", "said"))

Shrink = Callable[[PastTurn, int], PastTurn | None]
"""Gives as much of a turn as fits in some room, or None."""


class Window(NamedTuple):
    turns: Sequence[PastTurn]
    """What the model sees of the earlier turns."""
    is_cut: bool = False
    """Whether any earlier turn was left out or shortened for lack of tokens."""
    cuts: tuple[ev.Cut, ...] = ()
    """The cuts that apply in addition to those in `turns`."""


def remembered(state: SessionState) -> Sequence[PastTurn]:
    """The earlier turns since the last flush."""
    if state.turn.flushed_at:
        return ()
    if not (flushed := state.forgotten.flushed):
        return state.past
    return state.past[bisect_right(state.past, flushed, key=lambda turn: turn.said[0].seq) :]


def seen_by(agent: str, turns: Sequence[PastTurn]) -> list[PastTurn]:
    """The turns under the default filter, which hides other agents' calls."""

    def own(turn: PastTurn) -> PastTurn:
        if agent not in turn.views:
            others = {e.seq for e in turn.said if type(e) is ev.ToolCall and e.agent != agent}
            turn.views[agent] = narrowed(turn, without(turn.said, others))
        return turn.views[agent]

    alone = (), (agent,)
    return [each for turn in turns if (each := turn if turn.callers in alone else own(turn)).said]


def less_hidden(turns: Sequence[PastTurn], hidden: Collection[int]) -> list[PastTurn]:
    return [each for turn in turns if (each := narrowed(turn, without(turn.said, hidden))).said]


def window(turns: Sequence[PastTurn], keep: Horizon) -> Window:
    """The latest turns that fit.

    A turn starts with its user's message and holds the result of each of its calls, so a request
    stays well formed if turns, or calls with their results, are all that is left out.
    """
    if keep.messages != UNLIMITED:
        turns = _latest(turns, keep.messages, _MESSAGES, _in_messages)
    kept = _within_tokens(turns, keep.tokens)
    is_whole = kept is turns or (len(kept) == len(turns) and all(map(is_, kept, turns)))
    return Window(kept, not is_whole)


def window_for(model: str, state: SessionState, turns: Sequence[PastTurn], keep: Horizon) -> Window:
    """The window, made smaller if this model has refused one of the session's requests."""
    own = state.turn.too_long
    if not (own or state.too_long):
        return window(turns, keep)
    refusals = [each for each in (own, *state.too_long) if each and each.model == model]
    # Images may have exceeded a limit on bytes, which says nothing of tokens. So earlier ones are
    # the first to go, and a refusal with any limits the tokens of its own turn at most.
    of_tokens = (e for e in refusals if not e.media or (e is own and e.media == "own"))
    refused = next(of_tokens, None)
    shown = _below(refused, state, turns, keep) if refused else window(turns, keep)
    before = max((each.seq for each in refusals if each.media or each is own), default=0)
    taken = {cut[:2] for turn in shown.turns for cut in turn.cuts}
    media = media_cuts(each for turn in shown.turns for each in turn.said if each.seq < before)
    return shown._replace(cuts=(*(cut for cut in media if cut[:2] not in taken), *shown.cuts))


def _below(
    refused: ev.RequestTooLong, state: SessionState, turns: Sequence[PastTurn], keep: Horizon
) -> Window:
    said, limit = state.turn.said, refused.tokens // 2
    size, cuts = total_tokens(said), tuple[ev.Cut, ...]()
    # What might still fit is tried whole, unless it has been refused in this very turn.
    if size > limit and (refused is state.turn.too_long or size >= refused.tokens):
        cuts = cuts_to_fit(said, limit * 3 // 4)
    room = max(limit - size + saved_tokens(cuts), 0)
    if room > (quarter := limit // 4) > 0:  # Rounding keeps the room the same across messages.
        room -= room % quarter
    return window(turns, keep._replace(tokens=min(keep.tokens, room)))._replace(cuts=cuts)


def too_long(
    model: str, state: SessionState, said: Sequence[Said], asked: ev.ModelRequested
) -> ev.RequestTooLong | None:
    """The record of a request's refusal for length, or None if the request has no smaller form."""
    own, tokens = state.turn.said, total_tokens(said, asked.cuts)
    start = own[0].seq if own else asked.seq
    has_earlier = bool(said) and said[0].seq < start
    if not has_earlier and total_tokens(own, cuts_to_fit(own, tokens * 3 // 8)) >= tokens * 0.9:
        return None
    left_out = {cut[:2] for cut in asked.cuts}
    first = next((cut[0] for cut in media_cuts(said) if cut[:2] not in left_out), None)
    if first is None:
        return ev.RequestTooLong(model=model, tokens=tokens)
    return ev.RequestTooLong(
        model=model, tokens=tokens, media="earlier" if first < start else "own"
    )


def lost_through(turns: Sequence[PastTurn], shown: Window) -> int:
    """The last `seq` of those turns that the window does not hold whole."""
    whole = set(map(id, shown.turns))
    return next((turn.said[-1].seq for turn in reversed(turns) if id(turn) not in whole), 0)


def _latest(
    turns: Sequence[PastTurn], room: int, size: Callable[[PastTurn], int], shrink: Shrink
) -> list[PastTurn]:
    kept, left, has_idle = [], room, False
    for turn in reversed(turns):
        if not turn.counts:
            has_idle = True
        elif fitted := shrink(turn, left):
            turn, left = fitted, left - size(fitted)
        else:
            break
        kept.append(turn)
    kept.reverse()
    return _results_first(kept, room, size, shrink) if has_idle else kept


def _results_first(
    turns: list[PastTurn], room: int, size: Callable[[PastTurn], int], shrink: Shrink
) -> list[PastTurn]:
    """Unanswered messages take the place of older text, but never that of a tool's result."""
    if sum(map(size, turns)) <= room:
        return turns
    room -= sum(size(turn) for turn in turns if turn.callers)
    kept, is_full = [], False
    for turn in reversed(turns):
        if turn.callers:
            kept.append(turn)
        elif not is_full and (fitted := shrink(turn, room)):
            kept.append(fitted)
            room -= size(fitted)
        else:
            is_full = True
    return kept[::-1]


def _in_messages(turn: PastTurn, room: int) -> PastTurn | None:
    if turn.messages <= room:
        return turn
    if turn.text_messages > room:
        return None
    turn = without_calls(turn) if turn.answered else _last_calls(turn, room, _MESSAGES)
    return turn if turn.said else None


def _last_calls(turn: PastTurn, room: int, size: Callable[[PastTurn], int]) -> PastTurn:
    """A turn with no answer has only its results to tell what was done, so the last ones stay."""
    calls = [each.seq for each in turn.said if type(each) is ev.ToolCall]

    def less(count: int) -> PastTurn:
        return narrowed(turn, without(turn.said, set(calls[:count])))

    count = bisect_left(range(len(calls)), True, key=lambda count: size(less(count)) <= room)
    return less(count) if count < len(calls) else without_calls(turn)


def _within_tokens(turns: Sequence[PastTurn], keep: int) -> Sequence[PastTurn]:
    """The cut moves only when the conversation has grown by a third of `keep`.

    Until then each request starts as the last one did, and a provider's prompt cache hits. The
    turn in which the last such step ended is the anchor, and the turns after it are all kept.
    """
    calls_reach = keep * 3 // 2
    is_near = not turns or turns[-1].offset - turns[0].offset <= calls_reach
    if is_near and sum(map(_TOKENS, turns)) <= keep:
        return turns
    reserve, step = keep // 10, max(keep // 3, 1)

    def shrink(turn: PastTurn, room: int) -> PastTurn | None:
        """Calls and long texts leave a reserve for the questions and answers before them."""
        spare = room - reserve
        if turn.tokens <= spare:
            return turn
        if turn.answered or not turn.callers:
            turn = without_calls(turn)
        if turn.tokens > spare > reserve and (turn.callers or turn.tokens > keep // 4):
            turn = _shortened(turn, spare)
        if turn.tokens > room and turn.callers:
            turn = _last_calls(turn, room, _TOKENS)
        return turn if turn.said and turn.tokens <= room else None

    kept = list(turns)
    if not is_near or sum([turn.tokens for turn in turns if turn.counts]) > keep:
        place = bisect_left(turns, turns[-1].offset // step * step, key=_OFFSET)
        anchor, later, room = turns[place], kept[place + 1 :], keep - step
        if anchor.tokens + reserve + turns[-1].offset - anchor.offset <= keep:
            room = max(room, anchor.tokens + reserve)
        near = bisect_left(turns, anchor.offset - calls_reach, key=_OFFSET)
        far = [each for turn in turns[:near] if (each := without_calls(turn)).said]
        kept = _latest([*far, *turns[near : place + 1]], room, _TOKENS, shrink) + later
    return _results_first(kept, keep, _TOKENS, shrink)


def _shortened(turn: PastTurn, room: int) -> PastTurn:
    cuts = cuts_to_fit(turn.said, room)
    tokens = sum(turn.sizes) - saved_tokens(cuts)
    text_tokens = tokens if sum(turn.sizes) == turn.text_tokens else turn.text_tokens
    return turn._replace(cuts=cuts, tokens=tokens, text_tokens=text_tokens) if cuts else turn


def requested(state: SessionState, setup: ev.SetupChanged, shown: Window) -> ev.ModelRequested:
    """The record of a request with this window and the running turn."""
    turns, own = shown.turns, state.turn.said
    spans = [turn.spans for turn in turns]
    spans.append(((own[0].seq, own[-1].seq),) if own else ())
    cuts = shown.cuts
    if shown.is_cut:
        cuts = (*[cut for turn in turns for cut in turn.cuts], *cuts)
    asked = ev.ModelRequested(context=_joined(spans), marked=shown.is_cut, cuts=cuts, ordered=True)
    groups = [*map(_SAID, turns), own]
    if ev.ModelReplied not in map(type, chain(*groups)):
        return asked
    # Signed thinking is left out once it no longer comes after what it was signed with.
    fingerprint = _Fingerprint(setup, asked, list(chain(*groups)))
    for place, said in enumerate(groups):
        kept = [event for event in in_call_order(said) if fingerprint.admits(event)]
        spans[place] = narrowed_spans(spans[place], said, kept)
    return asked.model_copy(update={"context": _joined(spans)})


def _joined(groups: Sequence[Spans]) -> Spans:
    spans: list[tuple[int, int]] = []
    start = end = -1
    for first, last in chain(*groups):
        if first != end + 1:
            spans.append((start, end))
            start = first
        end = last
    return (*spans, (start, end))[1:]


def known(state: SessionState) -> list[Said]:
    return list(chain(*map(_SAID, state.past), state.turn.said))


def basis(setup: ev.SetupChanged, asked: ev.ModelRequested, said: Sequence[Said]) -> Digest:
    """A fingerprint of all that a model had before it when it wrote a reply."""
    fingerprint = _Fingerprint(setup, asked, said)
    for event in in_call_order(said):
        fingerprint.add(event)
    return fingerprint.digest()


class _Fingerprint:
    """A hash of a request. Stored events hold its digests, so what it hashes must not change."""

    def __init__(self, setup: ev.SetupChanged, asked: ev.ModelRequested, said: Sequence[Said]):
        tools: object = setup.tools
        if tools == _NO_TOOLS:  # Such a request has to define whichever tools its messages call.
            tools = sorted({each.tool for each in said if type(each) is ev.ToolCall}) or tools
        start = repr((setup.model, setup.system, tools, setup.output, [])).removesuffix("])")
        self._hash = hashlib.sha256(f"{start}{'marked' * asked.marked}".encode())
        self._separator = ""
        self._cuts: dict[int, str] = {}
        for cut in asked.cuts:
            self._cuts[cut[0]] = f"{self._cuts.get(cut[0], '')}{cut}"

    def add(self, event: Said) -> None:
        self._hash.update(f"{self._separator}{event.seq}{self._cuts.get(event.seq, '')}".encode())
        self._separator = ", "

    def admits(self, event: Said) -> bool:
        """Add the event, unless it is native parts that were signed after something else."""
        if type(event) is ev.ModelReplied and event.basis and event.basis != self.digest():
            return False
        self.add(event)
        return True

    def digest(self) -> Digest:
        closed = self._hash.copy()
        closed.update(b"])")
        return closed.hexdigest()[:16]
