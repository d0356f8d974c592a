"""Callers' wishes as events. Each function refuses, or gives what the state calls for."""

import re

from swarmlog.actors.requests import Address, Answer, Private, SendRequest
from swarmlog.actors.session.driver import begin_turn, resumed
from swarmlog.actors.turn.calls.results import DENIED, result
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.choice import check_reachable
from swarmlog.definitions.model import IN_PROCESS
from swarmlog.definitions.options import check_options, without_secrets
from swarmlog.definitions.providers import split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.codec import pack
from swarmlog.events.errors import InvalidRequest, Overloaded, SessionBusy
from swarmlog.events.plain import to_text
from swarmlog.events.values import TurnOptions
from swarmlog.projections.state import OpenCall, SessionState

_MARKER = re.compile(r"\s*\[(info|debug)\]\s*(?=\S)")


def check_address(address: Address, swarm: str, recorded: SessionState | ev.SessionCreated) -> None:
    if not recorded.seq:
        return
    if recorded.swarm != swarm:
        raise InvalidRequest(
            f"Session '{address.session}' belongs to swarm '{recorded.swarm}', not '{swarm}'. "
            "Use another session id."
        )
    if address.client not in (None, recorded.client):
        raise InvalidRequest(f"Session '{address.session}' belongs to another client.")


def check_writer(address: Address, state: SessionState) -> None:
    """A client can take any free id, so whoever adds to its session must say whose it is."""
    if state.door == "client" and address.client is None and not state.in_fork:
        raise InvalidRequest(
            f"A client opened session '{address.session}' over HTTP, and can read it. Name the "
            "client that you mean: client= in code, ?client= over HTTP, or --client."
        )


def send(ctx: StepContext, address: Address, message: SendRequest, state: SessionState) -> Changes:
    if state.parent != address.parent:  # No ban or policy stands before a child.
        raise InvalidRequest(
            f"Session '{address.session}' serves a tool call, and takes no message."
        )
    check_writer(address, state)
    ask = _checked(ctx, message, state)
    changes: Changes = [*message.blobs, message.schema] if message.schema else [*message.blobs]
    marked = _MARKER.match(message.text)
    if marked and _takes_markers(ctx.host.setups.settings(ctx.agent(state), ask), address):
        ask = ask.model_copy(update={"marker": marked[1]})
        message = message._replace(text=message.text[marked.end() :])
    if state.is_idle and not state.turn.calls:
        return changes + begin_turn(ctx, state, message.text, ask)
    if message.on_busy == "reject" and not state.is_idle:
        raise SessionBusy(f"Session '{address.session}' has a turn that is not finished.")
    if message.on_busy == "interrupt":
        changes += cancel(state.turn.number, state)
    most = ctx.host.setups.settings(ctx.agent(state), ask).max_queued
    if len(state.queue) >= most and not state.is_idle:
        raise Overloaded(
            f"Session '{address.session}' has {len(state.queue)} messages queued (max_queued)."
        )
    left_waiting = state.turn.status == "waiting" and message.on_busy == "queue"
    owner = None if left_waiting else ctx.host.owner
    turn = state.last_accepted + 1
    return [*changes, ev.MessageQueued(text=message.text, ask=ask, owner=owner, turn=turn)]


def _takes_markers(settings: Settings, address: Address) -> bool:
    chosen = settings.debug_markers
    return address.door == "terminal" if chosen is None else chosen


def _checked(ctx: StepContext, message: SendRequest, state: SessionState) -> TurnOptions:
    """What is stored of the message beside its text. The rest is put where the turn finds it."""
    agent, private, setups = ctx.agent(state), message.private, ctx.host.setups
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
        **{"has_deps": bool(private and private.deps is not None), **(message.wishes or {})},
    )
    settings = setups.settings(agent, ask)
    check_text(to_text(ask.errand.arguments) if ask.errand else message.text, settings)
    if options and len(pack(options)) > settings.max_message_bytes:
        raise InvalidRequest(
            f"The options are over {settings.max_message_bytes:,} bytes (max_message_bytes)."
        )
    if not ask.errand:
        check_reachable(agent, settings, ask.model, options)
    if secrets:
        private = (private or Private())._replace(secrets=secrets)
    if private:
        ctx.privates[message.key] = private
    return ask


def check_text(text: str, settings: Settings) -> None:
    if (size := len(text.encode("utf-8", "surrogatepass"))) > (limit := settings.max_message_bytes):
        raise InvalidRequest(
            f"The message has {size:,} bytes, and the limit is {limit:,} (max_message_bytes)."
        )


def cancel(turn: int, state: SessionState) -> Changes:
    if state.turn.number == turn and state.turn.is_open and not state.turn.stop:
        return [ev.StopRequested(status="cancelled")]
    return []


def retry(ctx: StepContext, state: SessionState) -> Changes:
    if state.turn.status != "failed" or state.queue:
        return []
    return [resumed(ctx, "failure")]


def supply(ctx: StepContext, given: Private, state: SessionState) -> Changes:
    """Take a turn's `deps` or key again. A turn that has failed for want of them goes on."""
    ask, held = state.turn.ask, ctx.private(state)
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
    ctx.privates[ask.key] = held._replace(deps=deps, secrets=secrets or None, unloaded=None)
    return retry(ctx, state) if state.turn.is_suspended else []


def answer(ctx: StepContext, given: Answer, state: SessionState) -> Changes:
    """Nothing for a call that has had its answer: the first one stands."""
    call = state.turn.call(given.call_id)
    if call is None or not call.needs_answer or state.turn.stop:
        return []
    _check_kind(call, given)
    settings = ctx.settings(state)
    if given.verdict == "approve":
        return [ev.CallApproved(call_id=given.call_id, by=given.by)]
    if given.verdict == "deny":
        content = f"{DENIED} {given.content}".strip()
        return result(call, "denied", content, settings, by=given.by)
    if call.waiting and call.waiting.kind == "operator" and not given.content.strip():
        raise InvalidRequest("An operator's answer cannot be empty.")
    if len(given.content.encode("utf-8", "surrogatepass")) > settings.max_result_bytes:
        raise InvalidRequest(
            f"The result is over {settings.max_result_bytes:,} bytes (max_result_bytes)."
        )
    return result(call, "ok", given.content, settings, by=given.by)


def _check_kind(call: OpenCall, given: Answer) -> None:
    assert call.waiting
    fitting = "approve" if call.waiting.kind == "approval" else "answer"
    if given.verdict not in (fitting, "deny"):
        raise InvalidRequest(
            f"Call {given.call_id} of '{call.call.tool}' waits for `{fitting}` or `deny`, "
            f"not for `{given.verdict}`."
        )
