"""What a step or a command adds to a commit: events and blobs, and the conditions for them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swarmlog.actors.turn.core.env import Prepared
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import safe_to_store
from swarmlog.events.failures import code_of
from swarmlog.events.log import Append
from swarmlog.events.plain import to_text
from swarmlog.events.values import FailureCode, Outcome, UnknownCall
from swarmlog.projections.background import background_of
from swarmlog.projections.session import apply
from swarmlog.projections.state import OpenCall, SessionState, Turn

MAX_STALLS = 3
STALLED = f"The turn was resumed {MAX_STALLS} times without progress, so it was given up."
DENIED = "The call was denied, and did not run."


class Stale(Exception):
    """A precondition has failed, so the work that rested on it must be done again."""


class UnknownCallsAre(NamedTuple):
    """A sibling's outcome may turn out unknown while a call's admission waits for users' code."""

    unknown: tuple[UnknownCall, ...]

    def holds(self, state: SessionState) -> bool:
        return state.unknown == self.unknown


class StateVersionIs(NamedTuple):
    name: str
    version: int

    def holds(self, state: SessionState) -> bool:
        return state.scope_state.version(self.name) == self.version


class FeatureStateIs(NamedTuple):
    """What a workflow has read of its feature's state. One that is absent has never changed."""

    feature: str
    fields: dict[str, object]

    def holds(self, state: SessionState) -> bool:
        held = state.features.get(self.feature)
        return held is None or all(getattr(held, k) == v for k, v in self.fields.items())


Precondition = UnknownCallsAre | StateVersionIs | FeatureStateIs


class HandOver(NamedTuple):
    """A hand-off that has passed its hook. Code may have moved the session in the meantime."""

    call: OpenCall
    tool: Handoff


class Detach(NamedTuple):
    """A call moves to the background with its start or its wait, unless it is there already."""

    call: OpenCall
    tool: AnyTool
    first: ev.ToolStarted | ev.CallWaiting


class Withdraw(NamedTuple):
    """A call of `withdraw_call` that has passed its hook."""

    call: OpenCall


class Merge(NamedTuple):
    """The first of the inbox has passed its checks. A reply may have arrived in the meantime."""


class AppendBans(NamedTuple):
    """The commit holds only if the client's bans are still `Env.bans`, and adds these to them."""

    events: tuple[ev.Event, ...] = ()


class Autoban(NamedTuple):
    policy: str


Stored = ev.Event | Blob | Append
"""An event that is yet to be numbered, a blob that one names, or what another stream gets."""

Changes = list[
    Stored | Precondition | HandOver | Detach | Withdraw | Merge | AppendBans | Autoban | Prepared
]


@dataclass
class UnitOfWork:
    """The contents of one commit, and the state that they lead to."""

    base: SessionState
    time: float = 0.0
    commit: int = 0
    state: SessionState = field(init=False)
    events: list[ev.Event] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)
    others: list[Append] = field(default_factory=list)
    done: list[SessionState] = field(default_factory=list)
    """The state at the end of each turn that is done in it, and of each direct tool call."""

    def __post_init__(self) -> None:
        self.state = self.base

    def add(self, change: Stored) -> None:
        if isinstance(change, ev.Event):
            turn = self.state.turn.number + (type(change) is ev.TurnStarted)
            if self.state.background and (call := background_of(self.state, change)):
                turn = call.turn.number
            event = change.stamped(self.state.seq + 1, self.time, turn, self.commit)
            self.events.append(event)
            self.state = state = apply(self.state, event)
            # A direct call that fails is a use of its tool all the same.
            if type(event) is ev.TurnEnded and (event.status == "done" or state.turn.ask.errand):
                self.done.append(state)
        elif isinstance(change, Blob):
            self.blobs.append(change)
        else:
            events = [each.model_copy(update={"commit": self.commit}) for each in change.events]
            self.others.append(change._replace(events=events) if events else change)


def has_stalled(turn: Turn) -> bool:
    """Whether a turn whose owner has died is to be given up."""
    return turn.stalls >= MAX_STALLS and turn.is_to_blame


def failure(error: str | Exception, code: FailureCode = "other") -> Changes:
    code = code if isinstance(error, str) else code_of(error)
    return [ev.StopRequested(status="failed", error=safe_to_store(str(error)), code=code)]


def result(
    call: OpenCall, outcome: Outcome, content: str, settings: Settings, **fields: Any
) -> Changes:
    blobs: Changes = []
    # A workflow needs all of a result, and no model sees it.
    if not call.call.step and (rest := len(content) - settings.shown_result_chars) > 0:
        blobs.append(whole := Blob.of(content))
        fields["whole"] = whole.digest
        content = f"{content[: settings.shown_result_chars]}\n[{rest:,} more characters not shown]"
    if not call.call.step:
        fields.pop("is_text", None)
    if call.asked:
        fields["corrected"] = call.call.arguments
    if call.asked and not call.call.step:
        was, now = to_text(call.asked.arguments), to_text(call.call.arguments)
        content = f"[A person has changed the call's arguments from {was} to {now}.]\n{content}"
    event = ev.ToolResult(
        call_id=call.call.call_id,
        outcome=outcome,
        content=content,
        waited=call.waiting is not None,
        handoff=call.call.handoff,
        step=call.call.step,
        background=call.in_background,
        **fields,
    )
    return [*blobs, event]
