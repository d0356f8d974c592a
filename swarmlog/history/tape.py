"""Who wrote each event of a session: a step of its turn, or somebody outside it."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, takewhile

from swarmlog.actors.turn.core.decide import LACKS_DEPS
from swarmlog.actors.turn.core.steps import CallModel, MergeMessage, Step
from swarmlog.events import types as ev
from swarmlog.events.log import CHILD
from swarmlog.projections.background import background_of
from swarmlog.projections.state import SessionState

NOTES = (ev.Noted, ev.ToolsInherited, ev.FileCreated, ev.ReplyInterrupted, ev.ReplyDropped)
"""What a step has learnt from outside. They are taken from the recording, and never compared."""
_POST_TURN = (ev.ToolReviewed, ev.ToolRemoved)
_OPENERS = (
    *(ev.TurnStarted, ev.SetupChanged, ev.ModelRequested, ev.ToolStarted),
    *(ev.CallWaiting, ev.TurnWaiting, ev.TurnEnded),
)
_ACCIDENTS = ("timeout", "actor_lost", "adapter", "client_budget", "tenant_budget")


class Tape:
    """A session's recorded events. Methods take the `seq` of the last one that was played."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.events = events

    def next(self, seq: int) -> ev.Event | None:
        return self.events[seq] if seq < len(self.events) else None

    def commit(self, seq: int) -> Iterator[ev.Event]:
        """The rest of the commit that the next event is in."""
        rest = (self.events[place] for place in range(seq, len(self.events)))
        return takewhile(lambda each: each.commit == self.events[seq].commit, rest)

    def step(self, seq: int) -> list[ev.Event]:
        """The next event, with those that no further step can have written."""
        taken: list[ev.Event] = []
        for event in self.commit(seq):
            is_move = type(event) is ev.ToolResult and event.handoff and event.outcome == "ok"
            if taken and (is_move or opens_step(event)) and type(taken[-1]) is not ev.SetupChanged:
                break
            taken.append(event)
        return taken

    def attempt(self, seq: int) -> list[ev.Event]:
        """The recorded events that came of running or stopping a tool."""
        taken = []
        for event in self.commit(seq):
            taken.append(event)
            if isinstance(
                event, ev.ToolResult | ev.ToolStarted | ev.CallWaiting | ev.StopRequested
            ):
                break
        return taken

    def from_outside(self, state: SessionState) -> list[ev.Event]:
        """The next events, if a caller, a clock or another process is behind them."""
        event = next(commit := self.commit(state.seq))
        match event:
            case ev.TurnStarted() | ev.TurnResumed():
                return [event, *takewhile(_comes_with_a_start, commit)]
            case ev.CommandAccepted():
                change = list(islice(commit, 2))
                return [event, *change[:1], *(e for e in change[1:] if type(e) is ev.StackChanged)]
            case ev.SessionCreated() if event.imported:
                return [event, *commit]
            case ev.SessionCreated() if (self.source(0) or "").startswith(CHILD):
                # The copied events followed a child's rules, which do not hold for its fork.
                return list(takewhile(lambda each: type(each) is not ev.Forked, self.events))
            case ev.TurnsDropped():  # It was read from the children's streams too.
                return [event, *takewhile(_comes_with_a_drop, commit)]
            case ev.Rated():
                is_outside = True
            case ev.Ban():
                is_outside = type(self.next(event.seq)) is ev.Forked  # A fork cut off its cause.
            case ev.Forked():
                return [event, *commit]
            case ev.StopRequested():
                is_outside = (
                    event.status == "cancelled" or event.suspends or event.code == "stalled"
                )
            case ev.ToolResult():
                call = state.around(event.call_id).turn.call(event.call_id)
                is_awaited = bool(call and call.needs_answer and not event.withdrawn)
                is_outside = is_awaited or event.code in ("stalled", "values_lost", *_ACCIDENTS)
                if is_awaited and state.turn.status == "running" and event.outcome == "cancelled":
                    is_outside = state.turn.stop is not None  # Or an operator is taking over.
            case ev.CallResumed() | ev.TurnSuspected() | ev.ReplyDropped():
                is_outside = True
            case ev.MessageReceived() | ev.TimerSet() | ev.TimerCancelled() | ev.TimerFired():
                is_outside = True
            case ev.SignalReceived() | ev.SignalTaken():
                is_outside = True
            case ev.ChildEnded() | ev.FileCreated():  # A clock may have stopped the child.
                stop = self.attempt(state.seq)
                return stop if vars(stop[-1]).get("code") == "timeout" else []
            case ev.WorkflowRaised():
                is_outside = event.code is not None
            case ev.ToolCall() if "/halt " in (event.step or ""):  # Other code was at fault.
                return [event, *islice(commit, 1)]
            case ev.CallWaiting():
                is_outside = event.reason == LACKS_DEPS
            case ev.ModelConsulted():
                is_outside = event.step is None
            case ev.ToolReviewed() | ev.ToolRemoved():
                is_outside = all(isinstance(each, _POST_TURN) for each in commit)
            case _:
                is_outside = isinstance(event, ev.MessageQueued | ev.CallApproved | ev.Change)
        return [event] if is_outside else []

    def possible_authors(self, state: SessionState, under_way: Collection[Step]) -> list[Step]:
        """The steps of the background call that the next event belongs to, or else of the turn."""
        event = self.events[state.seq]
        call = None if vars(event).get("withdrawn") else background_of(state, event)
        return [e for e in under_way if state.background_call(getattr(e, "call_id", "")) is call]

    def author(self, seq: int, under_way: Collection[Step]) -> Step | None:
        """Calls run side by side, and the recording says which of them went on first."""
        if len(under_way) == 1:
            return next(iter(under_way))
        if merge := next((each for each in under_way if type(each) is MergeMessage), None):
            is_verdict = type(first := self.events[seq]) is ev.Ban or vars(first).get("received")
            return merge if is_verdict else next(e for e in under_way if type(e) is CallModel)
        by_call = {getattr(each, "call_id", None): each for each in under_way}
        for event in self.commit(seq):
            if type(event) is ev.StopRequested:
                break
            workflow = (getattr(event, "step", None) or "").partition("/")[0]
            if step := by_call.get(getattr(event, "call_id", "")) or by_call.get(workflow):
                return step
        return None

    def source(self, seq: int) -> str | None:
        """In a fork, the session that the next events are copied from."""
        return next((each.source for each in self.events[seq:] if type(each) is ev.Forked), None)


def opens_step(event: ev.Event) -> bool:
    return isinstance(event, _OPENERS)


def is_accident(event: ev.Event, state: SessionState) -> bool:
    """Whether a clock, a lost process, an adapter or other sessions' spending failed the turn."""
    code = event.code if type(event) is ev.StopRequested else None
    return code in _ACCIDENTS or (code == "budget" and state.parent is not None)


def _comes_with_a_start(event: ev.Event) -> bool:
    if type(event) is ev.Noted:
        return event.step == ev.OVERRIDES
    return type(event) is ev.Message and event.role != "assistant" and not event.received


def _comes_with_a_drop(event: ev.Event) -> bool:
    kinds = ev.WindowRestored, ev.Summarized, ev.AgentChanged, ev.StackChanged
    return isinstance(event, kinds) or (type(event) is ev.Briefed and event.lasting)
