"""Commands, which are data, and the changes that callers' commands come to.

Each function raises its refusal, or gives what the state calls for.
"""

import re
from typing import Any, Literal, NamedTuple, assert_never

from swarmlog.actors.requests import Address, Answer, NewSignal, Private, Rating, SendRequest
from swarmlog.actors.state.backends import StateWrite
from swarmlog.actors.turn.core import answers, background, inbox, navigation, timers, workflows
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.env import Env
from swarmlog.actors.turn.core.planning import resume_turn, start_turn
from swarmlog.actors.turn.core.steps import Step
from swarmlog.definitions.choice import check_reachable
from swarmlog.definitions.model import IN_PROCESS
from swarmlog.definitions.options import check_options, without_secrets
from swarmlog.definitions.providers import split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, Overloaded, SessionBusy
from swarmlog.events.plain import to_text
from swarmlog.events.values import TurnOptions
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState

_MARKER = re.compile(r"\s*\[(info|debug)\]\s*(?=\S)")


class Send(NamedTuple):
    address: Address
    message: SendRequest


class Cancel(NamedTuple):
    turn: int


class CancelCall(NamedTuple):
    call_id: str


class Retry(NamedTuple):
    pass


Request = Rating | Answer | NewSignal | Cancel | CancelCall | Retry | None


class ToExisting(NamedTuple):
    """A caller's request to a session that must exist. It may bring the turn's `deps` or key."""

    address: Address
    request: Request
    private: Private | None = None


class Navigate(NamedTuple):
    way: Literal["to", "back", "default"]
    agent: str


class AddMessage(NamedTuple):
    role: Literal["system", "assistant"]
    text: str


class Say(NamedTuple):
    """A person's message to the client, which may come at any point of a turn."""

    text: str
    by: str


class Store(NamedTuple):
    """Changes that belong to no step, such as a flush or the work after a turn."""

    changes: Changes


SessionChange = Navigate | AddMessage | Say | Store | StateWrite | ev.TimerSet | ev.TimerCancelled


class SessionCommand(NamedTuple):
    """A change that code makes with no model call. Its key keeps it from being made twice."""

    address: Address
    change: SessionChange
    key: str = ""


class Open(NamedTuple):
    """A command, with the first events of its session in case that is still new."""

    first: Changes
    then: "Command"


class EffectDone(NamedTuple):
    """With no changes, the step is planned afresh, as it would be after a crash."""

    step: Step
    changes: Changes


class EffectFailed(NamedTuple):
    step: Step
    error: Exception


class Tick(NamedTuple):
    """Nothing is asked, but time has passed, the log has moved, or the owner has died."""


class Suspect(NamedTuple):
    """Note whether a death of this process is to count against the turn or a background call."""

    call_id: str | None
    suspected: bool


Command = (
    Send | ToExisting | SessionCommand | Store | Open | EffectDone | EffectFailed | Tick | Suspect
)


def suspect(state: SessionState, command: Suspect, env: Env) -> Changes:
    call_id, suspected = command
    turn = state.around(call_id or "").turn
    is_ours = turn.is_open and turn.owner == env.owner and turn.is_background == bool(call_id)
    if not (is_ours and turn.is_suspect) or turn.is_marked == suspected:
        return []
    return [ev.TurnSuspected(suspected=suspected, call_id=call_id)]


def check_address(address: Address, swarm: str, recorded: SessionState | ev.SessionCreated) -> None:
    if not recorded.seq:
        return
    if recorded.swarm != swarm:
        raise InvalidRequest(
            f"Session '{address.session}' belongs to swarm '{recorded.swarm}', not '{swarm}'. "
            "Use another session id."
        )
    if address.client is not None and str(address.client) != str(recorded.client):
        raise InvalidRequest(f"Session '{address.session}' belongs to another client.")


def check_writer(address: Address, state: SessionState) -> None:
    """A client can take any free id, so whoever adds to its session must say whose it is."""
    if state.door == "client" and address.client is None and not state.in_fork:
        raise InvalidRequest(
            f"A client opened session '{address.session}' over HTTP, and can read it. Name the "
            "client that you mean: client= in code, ?client= over HTTP, or --client."
        )


def check_exists(state: SessionState, address: Address, env: Env) -> None:
    if not state.seq:
        raise InvalidRequest(f"There is no session '{address.session}'.")
    check_address(address, env.latest.swarm.name, state)


def checked_message(
    state: SessionState, address: Address, message: SendRequest, env: Env
) -> tuple[TurnOptions, Private | None]:
    """What is stored of a message beside its text, and what is only held in memory."""
    check_address(address, env.latest.swarm.name, state)
    env.latest.check_adapters(state.tenant)
    if state.parent != address.parent:  # No ban or policy stands before a child.
        raise InvalidRequest(
            f"Session '{address.session}' serves a tool call, and takes no message."
        )
    check_writer(address, state)
    agent, private, setups = env.agent(state), message.private, env.latest
    options = check_options(IN_PROCESS, message.options) if message.options else {}
    stored = without_secrets(options)
    secrets = {name: options[name] for name in sorted(options.keys() - stored.keys())}
    ask = TurnOptions(
        key=message.key,
        options=stored or None,
        settings=message.settings or None,
        output=message.schema.digest if message.schema else None,
        model=message.model and "/".join(split_model(message.model)),
        errand=message.errand,
        secrets=tuple(secrets),
        **{
            "has_deps": bool(private and private.deps is not None),
            **(message.extra or {}),
        },
    )
    settings = setups.settings(agent, ask)
    check_text(to_text(ask.errand.arguments) if ask.errand else message.text, settings)
    if options:
        settings.bounds("max_message_bytes").check(options, "The options")
    if ask.metadata and not state.parent:
        settings.bounds("max_message_bytes").check(ask.metadata, "The metadata")
    if ask.settings and not state.parent:
        setups.settings(agent, TurnOptions(key="")).check_layer(ask.settings)
    if not (ask.errand or ask.inherits_from):
        check_reachable(agent, settings, ask.model, options)
    if secrets:
        private = (private or Private())._replace(secrets=secrets)
    return ask, private


def send(
    state: SessionState, address: Address, message: SendRequest, ask: TurnOptions, env: Env
) -> Changes:
    settings = env.latest.settings(env.agent(state), ask)
    changes: Changes = [*message.blobs, message.schema] if message.schema else [*message.blobs]
    if not ask.notice and not ask.errand:
        changes += timers.cancelled_by_message(state)
    marked = None if ask.notice else _MARKER.match(message.text)
    if marked and _takes_markers(settings, address):
        ask = ask.model_copy(update={"marker": marked[1]})
        message = message._replace(text=message.text[marked.end() :])
    if state.is_idle and not (state.turn.calls or ask.debounce or ask.notice):
        return changes + start_turn(state, message.text, ask, env)
    if message.on_busy == "reject" and not state.is_idle:
        raise SessionBusy(f"Session '{address.session}' has a turn that is not finished.")
    if message.on_busy == "interrupt":
        changes += (stop := _cancel(state, state.turn.number))
        state = fold(state, stop)
    # Notices are counted apart, or timers that fire during a wait could lock the client out.
    notices = sum(each.ask.notice for each in state.inbox)
    queued = notices if ask.notice else len(state.queue) + len(state.inbox) - notices
    if queued >= settings.max_queued and not state.is_idle:
        raise Overloaded(f"Session '{address.session}' has {queued} messages queued (max_queued).")
    if inbox.takes(state, ask, message.on_busy):
        return changes + inbox.receive(state, message.text, ask, env)
    left_waiting = state.turn.status == "waiting" and message.on_busy != "interrupt"
    owner = None if left_waiting else env.owner
    turn = state.last_accepted + 1
    return [*changes, ev.MessageQueued(text=message.text, ask=ask, owner=owner, turn=turn)]


def _takes_markers(settings: Settings, address: Address) -> bool:
    chosen = settings.debug_markers
    return address.door == "terminal" if chosen is None else chosen


def check_text(text: str, settings: Settings, subject: str = "The message") -> None:
    if len(text) > settings.max_message_bytes // 4:  # No character takes more than four bytes.
        settings.bounds("max_message_bytes").check(text, subject)


def serve(state: SessionState, request: Request, env: Env) -> Changes:
    match request:
        case Answer():
            return answers.answer(state, request, env)
        case Rating():
            return _rate(state, request, env)
        case Cancel(turn):
            return [*_cancel(state, turn)]
        case CancelCall(call_id):
            return background.cancel(state, call_id)
        case Retry():
            return [*workflows.lift_halts(state, env), *retry(state, env)]
        case NewSignal():
            return workflows.receive(state, request, env)
        case None:
            return []
    assert_never(request)


def _cancel(state: SessionState, turn: int) -> list[ev.StopRequested]:
    if state.turn.number == turn and state.turn.is_open and not state.turn.stop:
        return [ev.StopRequested(status="cancelled")]
    return []


def _rate(state: SessionState, given: Rating, env: Env) -> Changes:
    if given.turn > (last := state.turn.number):
        known = f"Its last is {last}." if last else "It has none."
        raise InvalidRequest(f"Session '{env.session}' has no turn {given.turn} to rate. {known}")
    check_text(given.comment or "", env.settings(state), "The comment")
    fields: dict[str, Any] = given._asdict() | {"by": given.by or str(state.client)}
    return [ev.Rated(**fields, session=str(env.session))]


def retry(state: SessionState, env: Env) -> Changes:
    if state.turn.status != "failed" or state.next_message:
        return []
    return resume_turn("failure", env)


def supplied(state: SessionState, given: Private, env: Env) -> Private:
    """What the process holds for the turn once a caller has given its `deps` or key again."""
    ask, held = state.turn.ask, env.private(state)
    options = check_options(IN_PROCESS, given.secrets or {})
    stored = without_secrets(options)
    if changed := [name for name in stored if stored[name] != (ask.options or {}).get(name)]:
        raise InvalidRequest(
            f"A retry cannot change the turn's option '{changed[0]}'. Send a new message."
        )
    if added := sorted(options.keys() - stored.keys() - {*ask.secrets}):
        raise InvalidRequest(f"The turn was sent without '{added[0]}'. Send a new message.")
    secrets = (held.secrets or {}) | {
        name: options[name] for name in ask.secrets if name in options
    }
    deps = held.deps if given.deps is None else given.deps
    return held._replace(deps=deps, secrets=secrets or None, unloaded=None)


def change_session(state: SessionState, command: SessionCommand, env: Env) -> Changes:
    address, change, key = command
    swarm = env.latest.swarm
    if type(change) is StateWrite and any(
        each != env.incarnation for _, each in change.ref.requesters
    ):
        raise change.ref.erased()
    check_address(address, swarm.name, state)
    changes: Changes
    match change:
        case Navigate("back"):
            changes = navigation.back(swarm, state, "code")
        case Navigate():
            to = change.agent if change.way == "to" else navigation.default(swarm, state)
            changes = navigation.forward(swarm, state, to, "code")
        case AddMessage(role, text):
            if not state.is_idle or state.turn.calls:  # It could part a call from its result.
                raise SessionBusy(f"Session '{address.session}' has a turn that is not finished.")
            changes = [ev.Message(role=role, text=text, agent=navigation.active(swarm, state))]
        case Say(text, by):
            if state.parent:
                raise InvalidRequest(f"Session '{address.session}' serves a call, and no client.")
            agent = navigation.active(swarm, state)
            changes = [ev.Message(role="assistant", text=text, agent=agent, by=by)]
        case Store():
            changes = change.changes
        case ev.TimerSet():
            timers.check_room(state, [change], env.settings(state))
            changes = [change]
        case ev.TimerCancelled():
            changes = [change] if any(each.key == change.key for each in state.timers) else []
        case StateWrite():
            changes = [*change.blobs, *change.events(state.scope_state)]
        case _:
            assert_never(change)
    if changes:
        check_writer(address, state)
    return [ev.CommandAccepted(key=key), *changes] if key and changes else changes
