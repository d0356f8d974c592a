"""Notices and merged messages, which the model sees before it is next asked.

Both wait in the session's inbox. The running turn takes them in between its model calls, and what
it leaves goes to the next turn, or starts one.
"""

from swarmlog.actors.requests import OnBusy
from swarmlog.actors.turn.core import effects, steps
from swarmlog.actors.turn.core.changes import AppendBans, Changes, Merge
from swarmlog.actors.turn.core.env import Env
from swarmlog.events import types as ev
from swarmlog.events.values import TurnOptions, Usage
from swarmlog.projections.history import message_from
from swarmlog.projections.request import within
from swarmlog.projections.state import SessionState
from swarmlog.projections.tokens import text_tokens, total_tokens
from swarmlog.projections.window import known

_OF_A_TURN = "client_tools", "has_deps", "model", "options", "output", "secrets", "settings"
"""A turn takes these options from its first message alone."""


def notice(state: SessionState, text: str, key: str, env: Env) -> Changes:
    """Tell the agent something, in whatever state its session is. The key must be a new one."""
    return receive(state, text, TurnOptions(key=key, notice=True), env)


def receive(state: SessionState, text: str, ask: TurnOptions, env: Env) -> Changes:
    turn = state.turn
    # With no owner here, whoever owns the open turn at its end starts the next one.
    has_caller = turn.status == "running" and (ask.has_deps or ask.secrets)
    owner = env.owner if has_caller or not turn.is_open else None
    number = turn.number + (not steps.may_join(turn, ask))
    return [ev.MessageReceived(text=text, ask=ask, owner=owner, turn=number)]


def takes(state: SessionState, ask: TurnOptions, on_busy: OnBusy) -> bool:
    """Whether a message goes to the inbox. If not, it is queued for a turn of its own."""
    if on_busy == "merge":
        return steps.may_join(state.turn, ask) or state.next_message is not None
    is_next = on_busy == "interrupt" or not (state.turn.is_open or ask.notice or ask.errand)
    if is_next and not (state.queue or ask.replaces):
        # In a turn of its own, it would be read before the messages that it may be correcting.
        first = next((each.ask for each in state.inbox if not each.ask.notice), None)
        return first is not None and all(getattr(first, e) == getattr(ask, e) for e in _OF_A_TURN)
    return ask.notice


def plan_merge(state: SessionState, env: Env) -> effects.Plan:
    if state.inbox[0].ask.notice:
        return [Merge()]
    if env.setups.checks_input or env.bans:
        return effects.CheckMerged(state)
    return [Merge(), AppendBans()]


def merged(state: SessionState) -> ev.Message:
    """The first of the inbox, as a message of the running turn."""
    first = state.inbox[0]
    return message_from(first.text, first.ask, state.turn.agent, first.seq)


def merge(state: SessionState, env: Env) -> Changes:
    """A model call that the message overtakes is paid for, and so counts toward the budgets."""
    request, setup = state.turn.request, state.setup
    if not (request and setup):
        return [merged(state)]
    held = held_reply(steps.CallModel(request.seq), env) or ()
    if replied := next((each for each in held if type(each) is ev.ModelReplied), None):
        model, usage = replied.model, replied.usage
    else:
        model, usage = setup.model, _estimated_usage(state, request, env)
    dropped = ev.ReplyDropped(
        agent=setup.agent,
        model=model,
        usage=usage,
        estimated=not replied,
        app_version=env.setups.swarm.version,
    )
    return [dropped, merged(state)]


def _estimated_usage(state: SessionState, request: ev.ModelRequested, env: Env) -> Usage:
    asked = total_tokens(within(known(state), request.context), request.cuts)
    if setup := env.prepared and env.prepared.setup:
        asked += sum(
            text_tokens(str(setup.values[e])) for e in (setup.event.system, setup.event.tools)
        )
    seq, shown = env.shown
    return Usage(input_tokens=asked, output_tokens=text_tokens(shown) if seq == request.seq else 0)


def held_if_overtaken(state: SessionState, step: steps.Step, changes: Changes, env: Env) -> Changes:
    """Keep a reply in memory while a later message is checked. It stands if that is refused."""
    if type(step) is steps.CallModel and changes and env.prepared and steps.can_merge(state):
        return [env.prepared._replace(held=(step.request, changes))]
    return changes


def held_reply(step: steps.Step, env: Env) -> Changes | None:
    held = env.prepared.held if env.prepared else None
    return held[1] if held and step == steps.CallModel(held[0]) else None
