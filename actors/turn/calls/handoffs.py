"""A model's wish to hand the conversation on, and the guard against going round in circles."""

from swarmlog.actors.turn.calls.results import result
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.step_context import StepContext, failure
from swarmlog.definitions.tool import Handoff
from swarmlog.events import types as ev
from swarmlog.projections.state import OpenCall, SessionState


def hand_off(ctx: StepContext, state: SessionState, call: OpenCall, tool: Handoff) -> Changes:
    swarm, settings = ctx.setups.swarm, ctx.settings(state)
    to = tool.target or navigation.behind(swarm, state)
    if tool.target in state.turn.route:
        hands = [
            each.agent for each in state.turn.said if type(each) is ev.ToolCall and each.handoff
        ]
        route = " → ".join([*hands, to])
        error = f"The hand-off to '{to}' was refused, as it is a recursion: {route}."
        refusal = result(call, "error", f"{error} Answer the user yourself.", settings)
        return [*refusal, *failure(error)] if settings.raise_on_recursion else refusal
    if tool.target:
        move = navigation.forward(swarm, state, to, "forward")
    else:
        move = navigation.back(swarm, state, "back")
    return [*result(call, "ok", f"'{to}' has the conversation now, and answers.", settings), *move]
