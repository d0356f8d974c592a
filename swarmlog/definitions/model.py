"""The interface of a model: one request in, and a `Completion` or a `ProviderError` out."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeGuard, runtime_checkable

from swarmlog.events.values import NO_USAGE, LeftOut, Native, StopReason, Usage
from swarmlog.projections.request import ModelRequest

IN_PROCESS = "mock/scripted"
"""The name under which a model that is given as an object is recorded."""

TRANSCRIPTION = "transcription"
"""The purpose of a request whose one file is a recording, and whose answer is what it says."""

NO_ROOM = (
    "The model reached its output limit before it wrote an answer. Thinking counts toward that "
    "limit, so raise the option max_tokens, or have the model think less."
)


class ProposedCall(NamedTuple):
    tool: str
    arguments: str
    """The arguments as the model wrote them: usually a JSON object, but possibly anything."""
    provider_id: str | None = None


class Completion(NamedTuple):
    text: str = ""
    calls: tuple[ProposedCall, ...] = ()
    stop: StopReason = "end"
    usage: Usage = NO_USAGE
    native: Native | None = None
    left_out: LeftOut | None = None


class ProviderError(Exception):
    """A model gave no reply.

    `transient` says that the same request may yet get one, and `too_long` that a shorter one may.
    """

    def __init__(
        self,
        message: str,
        transient: bool = False,
        retry_after: float | None = None,
        *,
        too_long: bool = False,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after
        self.too_long = too_long

    def reworded(self, message: str) -> "ProviderError":
        return ProviderError(message, self.transient, self.retry_after, too_long=self.too_long)


@runtime_checkable
class Model(Protocol):
    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        """Make one attempt, passing on text as it comes. Raises `ProviderError`."""


def is_model(given: object) -> TypeGuard[Model]:
    return hasattr(given, "complete") and not isinstance(given, type)


class ModelObject(NamedTuple):
    """A `Model` that a function gave, on its way to the agent's actor."""

    model: Model


class Disclosure(NamedTuple):
    """A request that holds what is not stored, and the function that takes it out of a text."""

    request: ModelRequest
    redact: Callable[[str], str]
