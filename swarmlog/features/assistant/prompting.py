"""Helpers for the sections of the system prompt. A section that fails never fails the turn."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from swarmlog.definitions.agent import Flow
from swarmlog.definitions.checks import signature_of
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.events.errors import describe
from swarmlog.events.types import Message
from swarmlog.tools import user_code

logger = logging.getLogger("swarmlog")

_SECONDS = 10


def asked_text(flow: Flow) -> str:
    """The user's messages of this turn."""
    messages = (each for each in flow.state.turn.said if isinstance(each, Message))
    return "\n\n".join(each.text for each in messages if each.role == "user")


def warn(flow: Flow, text: str) -> None:
    about = {"session": flow.context.session, "turn": flow.state.turn.number}
    logger.warning("%s", text, extra=about)


async def contribution(flow: Flow, whose: str, function: Callable[..., Any], *given: Any) -> Any:
    """Call a user's function with as many of `given` as it needs. Return None if it fails."""
    try:
        parameters = signature_of(function).parameters.values()
        wanted = sum(each.default is each.empty for each in parameters)
        async with asyncio.timeout(_SECONDS):
            flow.context.check_deps(bound := partial(function, *given[:wanted]))
            return await user_code.call(bound, _SECONDS)
    except UnstoredValueLost:
        raise
    except Exception as error:
        warn(flow, f"{whose} failed: {describe(error)}")
        return None
