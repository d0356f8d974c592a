"""Moves between agents. Going forward pushes the destination, and going back pops."""

from typing import Literal

from swarmlog.actors.turn.journal import Changes
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.projections.state import SessionState

MAX_STACK = 32
"""Past it the oldest entries go, so that a move costs the same however long the session."""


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
