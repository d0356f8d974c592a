"""The interface of a model: one request in, and a `Completion` or a `ProviderError` out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeGuard, runtime_checkable

from swarmlog.definitions.providers import CUSTOM
from swarmlog.events.values import NO_USAGE, LeftOut, Native, StopReason, Usage
from swarmlog.projections.request import ModelRequest

IN_PROCESS = "mock/scripted"
"""The name under which a `ScriptedModel` is recorded."""

TRANSCRIPTION = "transcription"
"""The purpose of a request whose one file is a recording, and whose answer is what it says."""

NO_ROOM = (
    "The model reached its output limit before it wrote an answer. Thinking counts toward that "
    "limit, so raise the option max_tokens, or have the model think less."
)


class ProposedCall(NamedTuple):
    """A tool call that a model asks for, in a `Completion`."""

    tool: str
    """The tool's name."""
    arguments: str
    """A JSON object, as the model wrote it. If it is anything else, the model is asked again."""
    provider_id: str | None = None
    """The provider's own id for the call. Later requests carry it beside swarmlog's `call_id`."""


class Completion(NamedTuple):
    """One whole reply of a `Model`: text, tool calls, or both. Each field is optional."""

    text: str = ""
    """All of the reply's text, including what was passed to `on_text`."""
    calls: Sequence[ProposedCall] = ()
    """The tools that the model wants called."""
    stop: StopReason = "end"
    """`length` if the output limit cut the reply off, and `refusal` if the model declined."""
    usage: Usage = NO_USAGE
    """The tokens of this call, for budgets and costs."""
    native: Native | None = None
    left_out: LeftOut | None = None


class ProviderError(Exception):
    """A model gave no reply. Raise this in your own `Model` to say whether a retry may help.

    With `transient=True`, swarmlog sends the request again after a pause, which lasts at least
    `retry_after` seconds if you pass that. With `too_long=True`, swarmlog shortens the conversation
    and sends it again.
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
    """The protocol for a model of your own, such as a client for your company's gateway.

    Any object with a `complete` method is a `Model`. Its replies are recorded and priced as
    `custom/<name>`, with its attribute `name` or, if it has none, the name of its class.
    See `docs/reference/providers.md#your-own-model`.
    """

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        """Make one attempt at a reply. swarmlog handles time limits, retries and fallbacks.

        Args:
            on_text: Call this with each piece of the text as it arrives, so that it can be
                streamed.
        """


def is_model(given: object) -> TypeGuard[Model]:
    return hasattr(given, "complete") and not isinstance(given, type)


def name_of(model: Model) -> str:
    if getattr(model, "_is_scripted", False):
        return IN_PROCESS
    name = getattr(model, "name", None)
    return f"{CUSTOM}/{(isinstance(name, str) and name.strip()) or type(model).__name__}"


class ModelObject(NamedTuple):
    """A `Model` that a function gave, on its way to the agent's actor."""

    model: Model


class Disclosure(NamedTuple):
    """A request that holds what is not stored, and the function that takes it out of a text."""

    request: ModelRequest
    redact: Callable[[str], str]
