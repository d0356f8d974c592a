"""The limits that a caller asks for before it sends a large value."""

from typing import Any, get_args

from swarmlog.actors.requests import Address
from swarmlog.actors.session.host import SessionHost
from swarmlog.definitions.settings import Settings, SizeSetting
from swarmlog.events.values import TurnOptions


async def widest_settings(
    host: SessionHost, address: Address, given: dict[str, Any] | None
) -> Settings:
    """Each limit at the most that any agent, open turn or these settings of a call allow.

    The session holds the value to its exact limit when it comes, since that may change until then.
    """
    state, setups = await host.stored(address), host.setups
    turns = [state.turn, *(each.turn for each in state.background)]
    asks = [TurnOptions(key="", settings=given), *(each.ask for each in turns if each.is_open)]
    layers = [
        setups.settings(agent, ask) for agent in setups.swarm.everyone.values() for ask in asks
    ]
    layers += [] if given else [setups.wide_settings]
    return Settings(**{n: max(getattr(each, n) for each in layers) for n in get_args(SizeSetting)})
