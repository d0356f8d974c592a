"""An operator's taking over of a session whose turn waits for somebody else."""

from swarmlog.actors.turn.core import background, navigation
from swarmlog.actors.turn.core.changes import Changes, result
from swarmlog.actors.turn.core.env import Env
from swarmlog.events import types as ev
from swarmlog.projections.state import SessionState


def is_due(state: SessionState, env: Env) -> bool:
    """Whether the active agent is an operator, and not the one that the open calls wait for."""
    active = env.setups.swarm.agent(state.agent)
    if not active.operator or state.turn.stop:  # A stopped turn may still wait, for an undo.
        return False
    return all(env.setups.swarm.agent(each.call.agent) is not active for each in state.turn.calls)


def take_over(state: SessionState, env: Env) -> Changes:
    """The model's calls go on waiting in the background, so that no request of a client is lost."""
    turn, to = state.turn, navigation.active(env.setups.swarm, state)
    outermost = [each for each in turn.calls if not each.call.parent]
    if any(each.call.step and not each.call.question for each in outermost):
        # Code leads the turn, and waits for a call's result. The operator gets the next message.
        return [ev.StopRequested(status="cancelled")]
    changes: Changes = []
    for call in outermost:
        if call.call.step or call.call.handoff:
            content = f"'{to}' has taken the conversation over."
            changes += result(call, "cancelled", content, env.settings(state))
        else:
            changes.append(background.moved(call))
    moves = [] if turn.agent == to else [ev.AgentChanged(agent=to, previous=turn.agent)]
    return [*changes, *moves]
