"""Moves between agents. Going forward pushes the destination, and going back pops."""

from typing import Literal

from swarmlog.actors.turn.core.changes import Changes, failure, result
from swarmlog.actors.turn.core.env import TurnConfig
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.tool import Handoff
from swarmlog.events import types as ev
from swarmlog.projections.state import OpenCall, SessionState

MAX_STACK = 32
"""A longer stack loses its oldest entries, so that a move costs the same in any session."""


def active(swarm: Swarm, state: SessionState) -> str:
    return swarm.agent(state.agent).name


def default(swarm: Swarm, state: SessionState) -> str:
    return swarm.agent(state.default_agent).name


def forward(swarm: Swarm, state: SessionState, to: str, by: Literal["forward", "code"]) -> Changes:
    if to == active(swarm, state):
        return [] if by == "code" else follow(swarm, state, by)
    return [
        ev.AgentChanged(agent=to, previous=active(swarm, state), by=by),
        ev.StackChanged(stack=[*state.stack, to][-MAX_STACK:]),
    ]


def follow(swarm: Swarm, state: SessionState, by: Literal["forward", "back"]) -> Changes:
    """Take the turn to where code has moved its session meanwhile."""
    to = active(swarm, state)
    return [ev.AgentChanged(agent=to, previous=state.turn.agent, by=by)]


def back(swarm: Swarm, state: SessionState, by: Literal["back", "code"]) -> Changes:
    to = behind(swarm, state)
    if not state.stack and to == active(swarm, state):
        return [] if by == "code" else follow(swarm, state, by)
    return [
        ev.AgentChanged(agent=to, previous=active(swarm, state), by=by),
        ev.StackChanged(stack=list(state.stack[:-1])),
    ]


def behind(swarm: Swarm, state: SessionState) -> str:
    return swarm.agent(state.stack[-2]).name if len(state.stack) > 1 else default(swarm, state)


def hand_off(state: SessionState, call: OpenCall, tool: Handoff, config: TurnConfig) -> Changes:
    """The move that a model has asked for, unless the turn would go round in circles."""
    swarm, settings = config.setups.swarm, config.settings(state)
    to = tool.target or behind(swarm, state)
    if tool.target in state.turn.route:
        hands = [
            each.agent for each in state.turn.said if type(each) is ev.ToolCall and each.handoff
        ]
        route = " → ".join([*hands, to])
        error = f"The hand-off to '{to}' was refused, as it is a recursion: {route}."
        refusal = result(call, "error", f"{error} Answer the user yourself.", settings)
        return [*refusal, *failure(error)] if settings.raise_on_recursion else refusal
    move = forward(swarm, state, to, "forward") if tool.target else back(swarm, state, "back")
    return [*result(call, "ok", f"'{to}' has the conversation now, and answers.", settings), *move]
