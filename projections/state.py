"""A session's state. Its size does not grow with the session's length."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from swarmlog.events import types as ev
from swarmlog.events.log import Summary, WaitEntry
from swarmlog.events.tenants import qualified
from swarmlog.events.types.turns import Door
from swarmlog.events.values import (
    NO_USAGE,
    Attachment,
    Ending,
    Spans,
    TurnOptions,
    UnknownCall,
    Usage,
)
from swarmlog.projections.scope_state import ScopeState

Said = Annotated[
    ev.Message
    | ev.ModelReplied
    | ev.ReplyRejected
    | ev.ReplyInterrupted
    | ev.ToolCall
    | ev.ToolResult
    | ev.Briefed
    | ev.Refused,
    Field(discriminator="type"),
]
"""The events that a model's messages are made from. A refusal only marks where some were."""

StepResult = Annotated[
    ev.ToolResult | ev.ModelConsulted | ev.Noted | ev.NodeEntered | ev.Briefed,
    Field(discriminator="type"),
]
"""The recorded result of one step of a workflow."""

_OPEN = "running", "waiting"
_DEBOUNCE_PERIODS = 5
_SUSPECT_STALLS = 2
_MOST_TOKENS = 2**40
"""Whatever a provider reports, the sum over a client's summaries must fit a log's 64 bits."""


def all_said(events: Iterable[ev.Event]) -> list[Said]:
    return [
        as_said(event)
        for event in events
        if isinstance(event, ev.Message | ev.ReplyRejected | ev.ReplyInterrupted | ev.Briefed)
        or type(event) is ev.CallBackgrounded
        or (isinstance(event, ev.ToolCall) and not event.step)
        or (isinstance(event, ev.ToolResult) and not (event.step or event.background))
        or (isinstance(event, ev.ModelReplied) and event.native)
    ]


def as_said(event: Said | ev.CallBackgrounded) -> Said:
    """The event as a model is shown it."""
    if isinstance(event, ev.CallBackgrounded):
        result = ev.ToolResult(call_id=event.call_id, outcome="ok", content=event.content)
        return result.stamped(event.seq, event.time, event.turn, event.commit)
    if type(event) is ev.Message and event.by:  # The model must not take it for its own words.
        text = f"A human operator has told the user: {event.text}"
        return event.model_copy(update={"role": "system", "text": text})
    return event


class Undoable(NamedTuple):
    call: ev.ToolCall
    is_unknown: bool


class Progress(NamedTuple):
    """How far a workflow has come, as far as its undoing depends on that."""

    undoable: tuple[Undoable, ...] = ()
    error: str | None = None
    """Why the workflow has failed, once it has."""
    notes: tuple[str, ...] = ()
    """What came of its undos, for its result."""
    in_doubt: bool = False
    """Whether one of its calls has an unknown outcome that nobody has settled."""


class OpenCall(NamedTuple):
    """A tool call that has no result yet."""

    call: ev.ToolCall
    waiting: ev.CallWaiting | None = None
    approved: bool = False
    started: ev.ToolStarted | None = None
    attempts: int = 0
    approved_by: str | None = None
    asked: ev.ToolCall | None = None
    """The call as it was made, if `call` has a person's corrected arguments."""
    in_background: bool = False
    progress: Progress = Progress()

    @property
    def is_workflow(self) -> bool:
        """Whether a `@workflow` has begun under this call."""
        return self.started is not None and self.started.workflow

    @property
    def needs_answer(self) -> bool:
        return self.waiting is not None and not self.approved


class Turn(NamedTuple):
    number: int
    ask: TurnOptions
    agent: str
    owner: str | None
    status: Literal["running", "waiting"] | Ending = "running"
    said: tuple[Said, ...] = ()
    request: ev.ModelRequested | None = None
    """The model request that has no reply yet."""
    calls: tuple[OpenCall, ...] = ()
    text: str = ""
    answered: bool = False
    truncated: bool = False
    usage: Usage = NO_USAGE
    model_calls: int = 0
    invalid: int = 0
    """How many replies in a row were invalid."""
    last_invalid: bool = False
    stalls: int = 0
    """How many resumes have counted against the turn since it last made progress."""
    stop: ev.StopRequested | None = None
    error: str | None = None
    unchecked: bool = False
    rescued_after: int | None = None
    """How many model calls the turn had made when the rescue strategy applied."""
    flushed_at: int = 0
    """The `seq` of a rescue's flush, which hides the earlier turns from this one alone."""
    too_long: ev.RequestTooLong | None = None
    """The last of the turn's requests that was refused for its length."""
    interrupted: tuple[ev.Message, ...] = ()
    """Earlier messages that this turn must check, since their own turns were cancelled first."""
    follows_refusal: bool = False
    refused_file: ev.Refused | None = None
    route: tuple[str, ...] = ()
    """The agents that the turn has been handed forward to."""
    step_results: tuple[StepResult, ...] = ()
    files: tuple[Attachment, ...] = ()
    must_drop: bool = False
    """Whether the turn is an edit that has yet to drop the turns that it replaces."""
    held_tools: tuple[str, ...] = ()
    """The tools that had effects in dropped turns, and whose calls wait for a person."""
    merged: int = 0
    """How many messages, notices and operators' words have joined the turn."""
    began: tuple[int, float, str] = (0, 0.0, "")
    """The `seq`, time and agent of the turn's start, or of its last retry."""
    is_background: bool = False
    """Whether this is the copy of a turn that a background call keeps."""
    is_marked: bool = False
    """Whether the turn is the one suspect that its owner has let run."""
    output_of: str | None = None
    """Once the turn is done, the agent whose own `output` the answer fits."""

    @property
    def is_suspect(self) -> bool:
        """Whether the turn may be what kills its process, and so must run alone."""
        return self.stalls >= _SUSPECT_STALLS

    @property
    def is_to_blame(self) -> bool:
        """Whether a death of its owner counts against the turn."""
        return self.is_marked or not self.is_suspect

    def resumed_after_crash(self) -> "Turn":
        return self._replace(stalls=self.stalls + self.is_to_blame, is_marked=False)

    @property
    def innermost_calls(self) -> Sequence[OpenCall]:
        """A workflow waits for the call that it has made, and a hand-off for all the others."""
        if len(self.calls) < 2:
            return self.calls
        parents = {each.call.parent for each in self.calls}
        return [e for e in self.calls if e.call.call_id not in parents and not e.call.handoff]

    @property
    def ready_calls(self) -> list[OpenCall]:
        """The calls that a process can work on. A stop ends every wait but an undo's."""
        calls = self.innermost_calls
        return [e for e in calls if not e.needs_answer or (self.stop and not self.is_undoing(e))]

    @property
    def is_open(self) -> bool:
        return self.status in _OPEN

    @property
    def is_suspended(self) -> bool:
        """Whether the turn failed for lack of `deps` or a key, and so may have open calls."""
        return self.status == "failed" and self.stop is not None and self.stop.suspends

    @property
    def may_be_silent(self) -> bool:
        """Whether the turn holds only notices, so that no client waits for an answer."""
        return self.ask.notice and not any(
            type(each) is ev.Message and each.role == "user" for each in self.said
        )

    def is_undoing(self, call: OpenCall | None) -> bool:
        """Whether the call is an undo or a part of one, which no stop of the turn may end."""
        while call and not call.call.undoes:
            call = self.call(call.call.parent) if call.call.parent else None
        return call is not None

    def call(self, call_id: str) -> OpenCall | None:
        for each in self.calls:
            if each.call.call_id == call_id:
                return each
        return None


NO_TURN = Turn(0, TurnOptions(key=""), "", None, "done")


class BackgroundCall(NamedTuple):
    """A call that goes on beside the session's turns, until the model has seen its outcome."""

    call: ev.ToolCall
    turn: Turn
    """The turn that made the call, with only this call's owner, inner calls, steps and files."""
    result: ev.ToolResult | None = None
    is_announced: bool = False
    """Whether the notice of the result is stored."""
    unknown: tuple[str, ...] = ()
    """The ids in `SessionState.unknown` that this call has added or marked."""

    @property
    def is_running_workflow(self) -> bool:
        """Whether the call is a workflow that has neither ended nor stopped to wait."""
        return bool(self.turn.owner) and any(each.is_workflow for each in self.turn.calls[:1])

    @property
    def versions(self) -> list[dict[str, Any]]:
        """The arguments as the model gave them, and as a person has corrected them."""
        latest = self.result.corrected if self.result else self.turn.calls[0].call.arguments
        return [self.call.arguments] if latest is None else [self.call.arguments, latest]


class _PastTurnFields(NamedTuple):
    said: tuple[Said, ...]
    sizes: tuple[int, ...]
    """The tokens of each event."""
    spans: Spans
    """The spans cover `said`, and no other event that a message could be made from."""
    callers: tuple[str, ...]
    """The agents that made the turn's calls."""
    answered: bool
    counts: bool
    """Whether the turn has an answer or a call. One without never displaces a tool's result."""
    tokens: int
    messages: int
    text_tokens: int
    """The tokens of the turn's question and answer."""
    text_messages: int
    offset: int
    """The tokens of all the session's turns that count, up to and with this one."""
    cuts: tuple[ev.Cut, ...] = ()
    """How a window has shortened the turn."""


class PastTurn(_PastTurnFields):
    """What later turns may see of a turn, with its sizes in estimated tokens and in messages."""

    @cached_property
    def views(self) -> dict[str | None, "PastTurn"]:
        """The turn as each agent sees it and, under None, without calls. No snapshot holds it."""
        return {}


UNLIMITED = 2**60


class Horizon(NamedTuple):
    """Limits on the earlier turns that a window shows, or that a state holds."""

    messages: int
    tokens: int


class Forgotten(NamedTuple):
    """What has left the model's view. Each number is the `seq` of the last event that left."""

    flushed: int = 0
    dropped: int = 0
    summary: ev.Summarized | None = None


class SessionState(NamedTuple):
    horizon: int
    """The largest `keep_messages` that `past` can serve. A parameter of the fold."""
    token_horizon: int = UNLIMITED
    """The largest `keep_tokens` that `past` can serve."""
    seq: int = 0
    swarm: str = ""
    client: str = ""
    past: tuple[PastTurn, ...] = ()
    """What was said in the latest of the earlier turns."""
    turn: Turn = NO_TURN
    """The current turn, or the last."""
    queue: tuple[ev.MessageQueued, ...] = ()
    setup: ev.SetupChanged | None = None
    replies: int = 0
    tokens: int = 0
    parent: str | None = None
    tenant: str | None = None
    """`client` and `parent` are qualified by it."""
    default_agent: str = ""
    agent: str = ""
    """The active agent. Like the session's default, it is empty where it is the swarm's default."""
    stack: tuple[str, ...] = ()
    forgotten: Forgotten = Forgotten()
    too_long: tuple[ev.RequestTooLong, ...] = ()
    """For each model, the last refusal for length that a smaller request has overcome."""
    scope_state: ScopeState = ScopeState()
    features: Mapping[str, Any] = {}
    """What each feature has folded from the session, by its name. The core never looks inside."""
    in_fork: bool = False
    """Whether the session is a fork, or a child of one."""
    copied_tokens: int = 0
    """The part of `tokens` that another session has spent."""
    unknown: tuple[UnknownCall, ...] = ()
    """The calls, of this session and of its ended children, whose repeat waits for a person."""
    door: Door | None = None
    """Who opened the session, or the one that it was forked from."""
    last_commit: int = 0
    """The `commit` of event `seq`."""
    inbox: tuple[ev.MessageReceived, ...] = ()
    """The notices, and the messages to be merged, that no turn has taken in yet."""
    timers: tuple[ev.TimerSet, ...] = ()
    """The pending timers, earliest first."""
    background: tuple[BackgroundCall, ...] = ()
    signals: tuple[ev.SignalReceived, ...] = ()
    """The signals that no workflow has waited for yet, oldest first."""

    def background_call(self, call_id: str) -> BackgroundCall | None:
        """The background call that has this call open: as itself, or as one of its steps."""
        return next((each for each in self.background if each.turn.call(call_id)), None)

    def around(self, call_id: str) -> "SessionState":
        """The state as a call's steps see it: for a background call, with the turn that made it."""
        found = self.background_call(call_id) if self.background else None
        return self._replace(turn=found.turn) if found else self

    @property
    def open_calls(self) -> tuple[OpenCall, ...]:
        """Those of the turn, and then those in the background."""
        if not self.background:
            return self.turn.calls
        return sum((each.turn.calls for each in self.background), self.turn.calls)

    def serves(self, horizon: Horizon) -> bool:
        return horizon.messages <= self.horizon and horizon.tokens <= self.token_horizon

    @property
    def is_idle(self) -> bool:
        return not self.turn.is_open and not self.next_message

    @property
    def next_message(self) -> ev.MessageQueued | ev.MessageReceived | None:
        """What starts the next turn. A notice does not, if that would end a suspended turn."""
        if self.queue:
            return self.queue[0]
        if not self.inbox or (self.turn.is_suspended and all(e.ask.notice for e in self.inbox)):
            return None
        return self.inbox[0]

    @property
    def unread(self) -> list[ev.MessageQueued | ev.MessageReceived]:
        """The messages and notices that no model has seen yet, oldest first."""
        waiting: list[ev.MessageQueued | ev.MessageReceived] = [*self.queue, *self.inbox]
        return sorted((each for each in waiting if each.text), key=lambda each: each.seq)

    @property
    def unsettled(self) -> list[UnknownCall]:
        """The unknown calls that hold up a repeat in this turn."""
        return [each for each in self.unknown if each.denied_in in (None, self.turn.number)]

    @property
    def answering(self) -> str:
        """The agent of the open turn, or else of the next. Empty for the swarm's default."""
        return self.turn.agent if self.turn.status in _OPEN else self.agent

    @property
    def last_accepted(self) -> int:
        return self.turn.number + len(self.queue)

    @property
    def owner(self) -> str | None:
        """The process that must act next."""
        if self.turn.status in _OPEN:
            return self.turn.owner
        return (first.owner or self.turn.owner) if (first := self.next_message) else None

    @property
    def owners(self) -> list[str]:
        """Every process that has work in the session, the turn's first."""
        return [*filter(None, [self.owner, *(each.turn.owner for each in self.background)])]

    @property
    def waits(self) -> tuple[WaitEntry, ...]:
        """What is listed for people to answer. A child's waits are its parent's."""
        if self.parent or not (self.background or self.turn.status == "waiting"):
            return ()
        calls = self.open_calls[0 if self.turn.status == "waiting" else len(self.turn.calls) :]
        events = [each.waiting for each in calls if each.waiting and each.needs_answer]
        return tuple(WaitEntry(each.time, each.seq, each.call_id, each.kind) for each in events)

    def with_qualified_ids(self) -> "SessionState":
        """Events and snapshots hold plain ids, so their tenant is put back on."""
        if (tenant := self.tenant) is None:
            return self
        client, parent = qualified(self.client, tenant), qualified(self.parent, tenant)
        return self._replace(client=client, parent=parent)

    def summary(self) -> Summary:
        owner = self.owner
        status = "running" if owner else self.turn.status
        if not owner and self.background:
            owner = next(iter(self.owners), None)
        # A child's tokens are counted on its parent, so a child reports 0.
        tokens = 0 if self.parent else min(self.tokens - self.copied_tokens, _MOST_TOKENS)
        fixed = self.parent, self.in_fork, self.door == "terminal"
        return Summary(
            self.swarm, self.client, status, owner, next_due(self), tokens, *fixed, self.waits
        )


def debounced_until(state: SessionState) -> float | None:
    """When the next turn may start, if its message asked to wait for the client to be quiet."""
    if state.turn.is_open or not (first := state.next_message) or not first.ask.debounce:
        return None
    last = next((each for each in reversed(state.inbox) if not each.ask.notice), first)
    quiet = last.time + (last.ask.debounce or first.ask.debounce)
    return min(quiet, first.time + _DEBOUNCE_PERIODS * first.ask.debounce)


def next_due(state: SessionState) -> float | None:
    """When the session must next be woken, though nobody asks. Every kind of deadline is here."""
    deadlines = []
    for each in state.open_calls[0 if state.turn.is_open else len(state.turn.calls) :]:
        if each.waiting and each.waiting.deadline and each.needs_answer:
            deadlines.append(each.waiting.deadline)
    if state.timers:
        deadlines.append(state.timers[0].due)
    if (start := debounced_until(state)) is not None:
        deadlines.append(start)
    return min(deadlines) if deadlines else None


def _speed_up_replace(kind: Any) -> None:
    """Speed up `_replace`, which visits every field and so takes half of a fold's time."""
    places, new = {name: place for place, name in enumerate(kind._fields)}, tuple.__new__

    def replace(self: Any, /, **changes: Any) -> Any:
        fields = [*self]
        for name in changes:
            fields[places[name]] = changes[name]
        return new(kind, fields)

    kind._replace = replace


for _kind in (OpenCall, Turn, SessionState):
    _speed_up_replace(_kind)
