"""Bringing a stored state to the version that today's code declares."""

import asyncio
import copy
from functools import partial
from typing import Any

from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state import State
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.projections.scope_state import Versioned
from swarmlog.tools import user_code


async def migrated(state: State, stored: Versioned, settings: Settings) -> Any:
    """The value in today's shape. Nothing is stored here."""
    if obstacle := state.obstacle(stored.shape):
        raise ConfigurationError(obstacle)
    assert state.migrate
    title = f"The migration of state '{state.name}' from version {stored.shape}"
    try:
        async with asyncio.timeout(settings.tool_timeout):
            value = await user_code.call(
                partial(state.migrate, copy.deepcopy(stored.value), stored.shape),
                settings.tool_timeout,
            )
    except Exception as error:
        raise ConfigurationError(f"{title} raised {describe(error)}") from error
    if value is None and stored.value is not None and state.default is not None:
        raise ConfigurationError(f"{title} returned None. It must return the new value.")
    subject = f"The migrated value of state '{state.name}'"
    settings.value_bounds.check(plain := state.plain(value, subject), subject)
    return plain
