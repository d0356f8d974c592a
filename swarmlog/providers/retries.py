"""Retries with back-off and fallback models, for all calls to models and embedders."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar

from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import Choice
from swarmlog.definitions.model import Completion, Model, ProviderError, is_model, name_of
from swarmlog.definitions.options import carry_options
from swarmlog.definitions.settings import Settings
from swarmlog.events import ambient
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.connections import Connections
from swarmlog.providers.custom import CustomModel
from swarmlog.providers.thinking import ThinkingFilter, may_omit_opener, without_thinking

logger = logging.getLogger("swarmlog")

T = TypeVar("T")

FIRST_PAUSE = 0.5
LONGEST_PATIENT_PAUSE = 10.0
"""Without `provider_retries`, the end of an outage is noticed within this many seconds."""
LONGEST_PAUSE = 60.0
"""With `provider_retries`, a provider that asks for a longer wait is given up on."""
_ROUNDS_BEFORE_WARNING = 4

OnText = Callable[[str | None], None]
"""Takes the next piece of text, or None when all the text so far is thrown away."""


class RetryPolicy(NamedTuple):
    retries: int | None
    patience: float
    timeout: float

    @classmethod
    def of(cls, settings: Settings) -> "RetryPolicy":
        return cls(settings.provider_retries, settings.provider_patience, settings.model_timeout)


class ModelJob(NamedTuple):
    request: ModelRequest
    choice: Choice
    """It has the options that are kept out of the recorded request."""
    tries: RetryPolicy
    trace: str | None = None
    """The span under which an instrumented client's own spans go."""
    tenant: str | None = None

    @classmethod
    def of(
        cls,
        request: ModelRequest,
        choice: Choice,
        settings: Settings,
        trace: str | None = None,
        tenant: str | None = None,
    ) -> "ModelJob":
        return cls(request, choice, RetryPolicy.of(settings), trace, tenant)


class Answered(NamedTuple):
    model: str
    completion: Completion


async def complete_with_retries(
    agent: AgentDefinition,
    connections: Connections,
    job: ModelJob,
    on_text: OnText,
    slot: AbstractAsyncContextManager[Any],
) -> Answered:
    """Get one completion. Only an attempt holds the `slot`, and the pauses do not.

    Raises a `ProviderError` that gives each model's cause.
    """
    first, choice, is_retry = job.request.model, job.choice, False
    options = {**job.request.options, **choice.options}
    given = choice.given.model if choice.given else agent.model

    async def attempt(name: str) -> Answered:
        nonlocal is_retry
        own = options if name == first else carry_options(options, first, name)
        if is_model(given) and name == name_of(given):
            model: Model = CustomModel(given)
        else:
            model = connections.model(name, own, name != first, choice.has_own_key)
        async with slot:
            if is_retry:
                # Retracting the text only now leaves readers no blank during the pause.
                on_text(None)
            is_retry = True
            request = job.request._replace(model=name, options=own)
            server = name, own.get("base_url")
            is_open = server in connections.omit_think_opener
            shown = ThinkingFilter(on_text, is_open)
            completion = await _once(model, request, job.tries.timeout, shown.add)
        completion, is_open = without_thinking(completion, is_open)
        if is_open and may_omit_opener(name):
            connections.omit_think_opener.add(server)
        else:
            connections.omit_think_opener.discard(server)
        return Answered(name, completion)

    try:
        return await call_with_retries((first, *choice.fallback), attempt, job.tries)
    except ProviderError:
        on_text(None)
        raise


async def call_with_retries(
    models: Sequence[str], attempt: Callable[[str], Awaitable[T]], tries: RetryPolicy
) -> T:
    """Return the first success of `attempt`, which is given one of `models` at a time.

    With a number of retries, each model uses its own up before the next one is asked. Otherwise
    each round tries every model that has not asked for a longer wait, while the patience lasts.
    """
    due = dict.fromkeys(models, 0.0)
    """The models that are still to be tried, each with the time that it has asked to wait for."""
    errors: dict[str, ProviderError] = {}
    deadline, rounds = math.inf, 0
    while due:
        waiting = list(due) if tries.retries is None else list(due)[:1]
        starts = 0.0
        if rounds:
            starts = min(ambient.monotonic() + _backoff(rounds, tries), deadline)
            starts = max(starts, min(due[name] for name in waiting))
            await asyncio.sleep(max(0, starts - ambient.monotonic()))
        for name in [each for each in waiting if due[each] <= starts]:
            try:
                return await attempt(name)
            except ProviderError as error:
                errors[name] = error
            except ConfigurationError as error:
                errors[name] = ProviderError(str(error))
            now, asked = ambient.monotonic(), errors[name].retry_after or 0
            if tries.retries is None:
                # Patience counts from the first failure, so that a slow attempt is repeated too.
                deadline = min(deadline, now + tries.patience)
                goes_on = now + asked < deadline and starts < deadline
            else:
                goes_on = rounds < tries.retries and asked <= LONGEST_PAUSE
            if errors[name].transient and goes_on:
                due[name] = min(now + asked * ambient.random().uniform(1, 1.1), deadline)
            else:
                del due[name]
        rounds = rounds + 1 if due.keys() & waiting else 0
        if tries.retries is None and errors[models[0]].too_long:
            break  # A shorter request gets an answer sooner than waiting for a fallback would.
        if tries.retries is None and rounds == _ROUNDS_BEFORE_WARNING:
            left = deadline - ambient.monotonic()
            logger.warning("No model answers. Trying for another %.0f s. %s", left, _causes(errors))
    raise ProviderError(_causes(errors), too_long=any(each.too_long for each in errors.values()))


def _backoff(rounds: int, tries: RetryPolicy) -> float:
    """Jitter keeps the turns that failed together from coming back together."""
    longest = LONGEST_PATIENT_PAUSE if tries.retries is None else LONGEST_PAUSE
    return min(FIRST_PAUSE * 2.0 ** min(rounds - 1, 30), longest) * ambient.random().uniform(0.5, 1)


def _causes(errors: Mapping[str, ProviderError]) -> str:
    return " Then ".join(f"{name}: {error}" for name, error in errors.items())


async def _once(
    model: Model, request: ModelRequest, timeout: float, on_text: Callable[[str], None]
) -> Completion:
    try:
        async with asyncio.timeout(timeout):
            return await model.complete(request, on_text)
    except TimeoutError:
        raise ProviderError(f"No reply came within {timeout:g} s.", transient=True) from None
    except ProviderError:
        raise
    except Exception as error:
        raise ProviderError(describe(error)) from error
