"""What code can do to a session between its turns, or beside one, with no model call."""

from typing import Literal, NamedTuple

from swarmlog.actors.requests import Address
from swarmlog.actors.session.commands import check_text
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.journal import Changes
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, SessionBusy, suggestion
from swarmlog.projections.state import SessionState


class Position(NamedTuple):
    agent: str
    stack: list[str]


async def position(host: SessionHost, address: Address) -> Position:
    hooks = host.setups.wide_hooks
    if hooks.default_agent or hooks.default_stack:  # They are asked once, so it must be recorded.
        return _position(host, await host.run_command(address, lambda _: []))
    return _position(host, await host.look(address))


async def go(
    host: SessionHost, address: Address, way: Literal["to", "back", "default"], name: str, key: str
) -> Position:
    swarm = host.setups.swarm
    if way == "to" and name not in swarm.agents:
        raise InvalidRequest(
            f"Swarm '{swarm.name}' has no agent {name!r}. {suggestion(name, swarm.agents)}"
        )

    def move(state: SessionState) -> Changes:
        if way == "back":
            return navigation.back(swarm, state, "code")
        to = name if way == "to" else navigation.default(swarm, state)
        return navigation.forward(swarm, state, to, "code")

    return _position(host, await host.run_command(address, move, key))


async def add_message(
    host: SessionHost, address: Address, role: Literal["system", "assistant"], text: str, key: str
) -> None:
    def add(state: SessionState) -> Changes:
        if not state.is_idle or state.turn.calls:  # It could part a call from its result.
            raise SessionBusy(f"Session '{address.session}' has a turn that is not finished.")
        return [ev.Message(role=role, text=text, agent=navigation.active(host.setups.swarm, state))]

    check_text(text, host.setups.wide_settings)
    await host.run_command(address, add, key)


async def flush(host: SessionHost, address: Address, key: str) -> None:
    await host.run_command(address, lambda _: [ev.HistoryFlushed()], key)


def _position(host: SessionHost, state: SessionState) -> Position:
    return Position(navigation.active(host.setups.swarm, state), list(state.stack))
