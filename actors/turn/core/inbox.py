"""Notices and merged messages, which the model sees before it is next asked.

Both wait in the session's inbox. The running turn takes them in between its model calls, and what
it leaves goes to the next turn, or starts one.
"""

from swarmlog.actors.turn.core import effects, steps
from swarmlog.actors.turn.core.changes import AppendBans, Changes
from swarmlog.actors.turn.core.env import Env
from swarmlog.events import types as ev
from swarmlog.events.values import TurnOptions
from swarmlog.projections.history import message_from
from swarmlog.projections.state import SessionState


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


def has_turn_to_join(state: SessionState, ask: TurnOptions) -> bool:
    """If not, a message to be merged is queued, and those after it join its turn."""
    return steps.may_join(state.turn, ask) or state.next_message is not None


def plan_merge(state: SessionState, env: Env) -> effects.Plan:
    if state.inbox[0].ask.notice:
        return [merged(state)]
    if env.setups.checks_input or env.bans:
        return effects.CheckMerged(state)
    return [merged(state), AppendBans()]


def merged(state: SessionState) -> ev.Message:
    """The first of the inbox, as a message of the running turn."""
    first = state.inbox[0]
    return message_from(first.text, first.ask, state.turn.agent, first.seq)


def held_if_overtaken(state: SessionState, step: steps.Step, changes: Changes, env: Env) -> Changes:
    """Keep a reply in memory while a later message is checked. It stands if that is refused."""
    if type(step) is steps.CallModel and changes and env.prepared and steps.can_merge(state):
        return [env.prepared._replace(held=(step.request, changes))]
    return changes


def held_reply(step: steps.Step, env: Env) -> Changes | None:
    held = env.prepared.held if env.prepared else None
    return held[1] if held and step == steps.CallModel(held[0]) else None
