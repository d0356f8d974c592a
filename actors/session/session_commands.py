"""What code can do to a session between its turns, or beside one, with no model call."""

from typing import Literal, NamedTuple

from swarmlog.actors.requests import Address
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.core.commands import AddMessage, Navigate, Store, check_text
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.projections.state import SessionState


class Position(NamedTuple):
    agent: str
    stack: list[str]


async def position(host: SessionHost, address: Address) -> Position:
    hooks = host.setups.wide_hooks
    if hooks.default_agent or hooks.default_stack:  # Their answers must be stored.
        return _position(host, await host.run_command(address, Store([])))
    return _position(host, await host.look(address))


async def go(
    host: SessionHost, address: Address, way: Literal["to", "back", "default"], name: str, key: str
) -> Position:
    swarm = host.setups.swarm
    if way == "to" and name not in swarm.agents:
        raise InvalidRequest(
            f"Swarm '{swarm.name}' has no agent {name!r}. {suggestion(name, swarm.agents)}"
        )

    return _position(host, await host.run_command(address, Navigate(way, name), key))


async def add_message(
    host: SessionHost, address: Address, role: Literal["system", "assistant"], text: str, key: str
) -> None:
    check_text(text, host.setups.wide_settings)
    await host.run_command(address, AddMessage(role, text), key)


async def flush(host: SessionHost, address: Address, key: str) -> None:
    await host.run_command(address, Store([ev.HistoryFlushed()]), key)


def _position(host: SessionHost, state: SessionState) -> Position:
    return Position(navigation.active(host.setups.swarm, state), list(state.stack))
