"""Model calls: their cost, invalid replies, and what leaves the model's view."""

from swarmlog.events import types as ev
from swarmlog.events.types.models import LAST_TEXT
from swarmlog.events.values import NO_USAGE
from swarmlog.projections.state import Forgotten, SessionState, Turn, on_session, on_turn


@on_session
def _setup_changed(state: SessionState, event: ev.SetupChanged) -> SessionState:
    return state._replace(setup=event)


@on_turn
def _requested(turn: Turn, event: ev.ModelRequested) -> Turn:
    return turn._replace(request=event, text="")


@on_turn
def _too_long(turn: Turn, event: ev.RequestTooLong) -> Turn:
    return turn._replace(request=None, too_long=event, stalls=0)


@on_session
def _reply_counted(state: SessionState, event: ev.ModelReplied) -> SessionState:
    # Only a reply shows that the messages were the cause, and not the instructions or the tools.
    if refusal := state.turn.too_long:
        others = (
            each
            for each in state.too_long
            if (each.model, each.media) != (refusal.model, refusal.media)
        )
        state = state._replace(too_long=(refusal, *others))
    return state._replace(replies=state.replies + 1, tokens=state.tokens + event.usage.total)


@on_turn
def _replied(turn: Turn, event: ev.ModelReplied) -> Turn:
    return turn._replace(
        said=(*turn.said, event) if event.native else turn.said,
        request=None,
        truncated=event.stop == "length",
        usage=event.usage if turn.usage is NO_USAGE else turn.usage + event.usage,
        model_calls=turn.model_calls + 1,
        invalid=turn.invalid if turn.last_invalid else 0,
        last_invalid=False,
        stalls=0,
    )


def marked_invalid(turn: Turn) -> Turn:
    return turn._replace(invalid=turn.invalid + (not turn.last_invalid), last_invalid=True)


@on_turn
def _rejected(turn: Turn, event: ev.ReplyRejected) -> Turn:
    return marked_invalid(turn._replace(said=(*turn.said, event)))


@on_turn
def _rescued(turn: Turn, event: ev.Rescued) -> Turn:
    if event.strategy == LAST_TEXT:
        texts = [each.text for each in turn.said if type(each) is ev.Message]
        return turn._replace(text=texts[-1], answered=True)
    flushed_at = event.seq + 1 if event.strategy == "flush" else turn.flushed_at
    return turn._replace(rescued_after=turn.model_calls, flushed_at=flushed_at)


@on_turn
def _said(turn: Turn, event: ev.Briefed | ev.ReplyInterrupted) -> Turn:
    return turn._replace(said=(*turn.said, event))


@on_session
def _flushed(state: SessionState, event: ev.HistoryFlushed) -> SessionState:
    turn = state.turn
    if event.seq == turn.flushed_at:
        return state
    through = turn.said[0].seq - 1 if turn.is_open and turn.said else event.seq
    return state._replace(forgotten=Forgotten(flushed=through), too_long=())


@on_session
def _summarized(state: SessionState, event: ev.Summarized) -> SessionState:
    if event.through <= state.forgotten.flushed:  # A flush came while it was being written.
        return state
    return state._replace(forgotten=state.forgotten._replace(summary=event))
