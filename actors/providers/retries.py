"""Getting one reply out of models that sometimes fail: back-off, then the fallbacks."""

import asyncio
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from swarmlog.actors.definitions.agent import Agent
from swarmlog.actors.definitions.model import IN_PROCESS, Completion, Model, ProviderError
from swarmlog.actors.definitions.options import carry_options
from swarmlog.actors.providers.connections import Connections
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.projections.request import ModelRequest

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
"""A provider that asks for a longer wait is given up on, since a client is waiting too."""

OnText = Callable[[str | None], None]
"""Takes the next piece of text, or None when all the text so far is thrown away."""


class ModelJob(NamedTuple):
    request: ModelRequest
    secrets: Mapping[str, Any]
    """The options that are kept out of the recorded request."""
    retries: int
    timeout: float
    fallback: tuple[str, ...] = ()


class Answered(NamedTuple):
    model: str
    completion: Completion


async def ask(agent: Agent, connections: Connections, job: ModelJob, on_text: OnText) -> Answered:
    """Raises a `ProviderError` that gives each model's cause."""
    first, causes, too_long = job.request.model, [], False
    options = {**job.request.options, **job.secrets}
    for name in (first, *job.fallback):
        own = options if name == first else carry_options(options, first, name)
        try:
            model = agent.model
            if isinstance(model, str | None) or name != IN_PROCESS:
                model = connections.model(name, own, is_fallback=name != first)
            request = job.request._replace(model=name, options=own)
            return Answered(name, await _with_retries(model, request, job, on_text))
        except (ProviderError, ConfigurationError) as error:
            causes.append(f"{name}: {error}")
            too_long |= isinstance(error, ProviderError) and error.too_long
    raise ProviderError(" Then ".join(causes), too_long=too_long)


def pause_after(error: ProviderError, attempt: int, retries: int) -> float | None:
    """The seconds until the next attempt, or None if there is to be none. The first is 0."""
    pause = error.retry_after
    if pause is None:
        pause = min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE) * random.uniform(0.5, 1)
    return pause if error.transient and attempt < retries and pause <= LONGEST_PAUSE else None


async def _with_retries(
    model: Model, request: ModelRequest, job: ModelJob, on_text: OnText
) -> Completion:
    attempt = 0
    while True:
        try:
            return await _once(model, request, job.timeout, on_text)
        except ProviderError as error:
            if (pause := pause_after(error, attempt, job.retries)) is None:
                on_text(None)
                raise
        attempt += 1
        await asyncio.sleep(pause)
        on_text(None)  # Only now, so that a reader is not left with a blank for the pause.


async def _once(model: Model, request: ModelRequest, timeout: float, on_text: OnText) -> Completion:
    try:
        async with asyncio.timeout(timeout):
            return await model.complete(request, on_text)
    except TimeoutError:
        raise ProviderError(f"No reply came within {timeout:g} s.", transient=True) from None
    except ProviderError:
        raise
    except Exception as error:
        raise ProviderError(describe(error)) from error
