"""A user's own `Model`, behind the checks that keep its faults out of the log."""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from swarmlog.definitions.checks import problems
from swarmlog.definitions.model import Completion, Model, ProposedCall, ProviderError
from swarmlog.events.errors import describe
from swarmlog.events.plain import to_text
from swarmlog.events.values import StopReason, Usage
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.failures import without_keys


class CustomModel(NamedTuple):
    model: Model

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        loop, thread, is_open = asyncio.get_running_loop(), threading.get_ident(), True

        def show(text: str) -> None:
            if is_open:  # An attempt that has timed out must not write into the next one.
                on_text(text)

        def take(text: str) -> None:
            """A blocking SDK calls it from a thread."""
            if not isinstance(text, str):
                raise TypeError(f"on_text takes text, not {type(text).__name__}")
            if threading.get_ident() == thread:
                show(text)
            elif is_open:
                loop.call_soon_threadsafe(partial(show, text))

        try:
            if not inspect.isawaitable(reply := self.model.complete(request, take)):
                raise ProviderError("A Model's complete must be an async method.")
            return _checked(await reply)
        except TimeoutError as error:
            raise _failure(ProviderError(describe(error), transient=True), request) from None
        except ProviderError as error:
            raise _failure(error, request) from None
        except Exception as error:
            raise _failure(ProviderError(describe(error)), request) from None
        finally:
            is_open = False


def _failure(error: ProviderError, request: ModelRequest) -> ProviderError:
    """The error's text is stored, and may quote the key that the model was given."""
    key, headers = request.options.get("api_key"), request.options.get("extra_headers") or {}
    failure = error.reworded(without_keys(str(error), key, headers))
    failure.retry_after = _seconds(error.retry_after)
    return failure


def _seconds(given: Any) -> float | None:
    """A `Retry-After` header is text, and may be a date."""
    try:
        return seconds if 0 <= (seconds := float(given)) < math.inf else None
    except (TypeError, ValueError):
        return None


def _checked(reply: object) -> Completion:
    if not isinstance(reply, Completion):
        raise ProviderError(f"A Model must return a Completion, not {type(reply).__name__}.")
    given: Any = reply  # Nothing has checked its fields.
    if not isinstance(text := given.text or "", str):
        raise ProviderError(f"A Completion's text must be text, not {type(text).__name__}.")
    if given.stop not in (stops := get_args(StopReason)):
        raise ProviderError(f"A Completion's stop is one of {stops}, not {given.stop!r}.")
    try:
        usage = Usage.model_validate(given.usage or {})
    except ValidationError as error:
        faults = problems(error, "count", Usage.model_fields)
        raise ProviderError(f"A Completion's usage must be a Usage. {faults}") from None
    if min(vars(usage).values()) < 0:
        raise ProviderError("A Completion's usage has a count below 0.")
    return reply._replace(
        text=text, calls=tuple(map(_checked_call, given.calls or ())), usage=usage
    )


def _checked_call(call: Any) -> ProposedCall:
    is_call = isinstance(call, ProposedCall) and isinstance(call.tool, str)
    if not (is_call and isinstance(call.arguments, str | Mapping | None)):
        raise ProviderError(
            "Each of a Completion's calls must be a ProposedCall(tool, arguments), whose "
            "arguments are a JSON object as text."
        )
    provider_id = None if call.provider_id is None else str(call.provider_id)
    return ProposedCall(call.tool, to_text(call.arguments or ""), provider_id)
