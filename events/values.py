"""The values inside events."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from swarmlog.events import ambient

Outcome = Literal["ok", "error", "denied", "cancelled", "unknown"]
Ending = Literal["done", "cancelled", "refused", "failed"]
FailureCode = Literal[
    "stalled",  # The turn was resumed too often without progress.
    "values_lost",  # The process lacks the turn's `deps` or key.
    "timeout",  # A hook, a check or an adapter took too long.
    "actor_lost",
    "adapter",
    "mapper",  # The hook `map_output` or `map_tool_calls` failed.
    "budget",  # The turn's or the session's token budget is used up.
    "client_budget",
    "tenant_budget",
    "output_schema",
    "other",
]
WaitKind = Literal["approval", "external", "operator", "signal", "sleep", "code"]
"""With `code`, a workflow has halted, since today's code does not fit what it has recorded."""
StopReason = Literal["end", "length", "refusal", "invalid"]
"""With `invalid`, the provider refused its own model's reply, and the text says why."""
LeftOut = Literal["media", "files"]
"""`media` is earlier turns' images, scans and search results, and perhaps the images from this
turn's tools. `files` adds earlier files' texts."""

Digest = str
"""A blob's name: the SHA-256 of its bytes, in hex."""

Spans = tuple[tuple[int, int], ...]
"""Runs of sequence numbers, with both ends included."""


class Value(BaseModel):
    """Frozen data. Defaults are not stored, so they are part of the format: never change one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Usage(Value):
    """The tokens of one or more model calls."""

    input_tokens: int = 0
    """All the tokens that the model read, including cached ones."""
    output_tokens: int = 0
    """All the tokens that the model wrote, including its thinking."""
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    cache_write_tokens: int = 0
    """The part of the input that the provider wrote to its cache."""
    reasoning_tokens: int = 0
    """The part of the output that was thinking, where the provider reports it."""

    @property
    def total(self) -> int:
        """The input and the output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage()


class Native(Value):
    """Parts of a reply that only its provider can read, such as signed thinking."""

    provider: str
    parts: tuple[Any, ...]
    bound: bool = False
    """Whether the provider accepts the parts only if all that preceded them is unchanged."""


class DirectToolCall(Value):
    """A tool call from code, which is the whole of its turn."""

    tool: str
    arguments: dict[str, Any]
    hidden: bool = False
    """Whether the call may name a tool that the model is not shown."""


class UnknownCall(Value):
    """A tool call whose effect the model cannot know, so that a repeat must wait for a person."""

    call_id: str
    tool: str
    agent: str
    arguments: dict[str, Any] | None
    """None stands for any arguments."""
    asked: dict[str, Any] | None = None
    """The model's own arguments, if a person corrected them. It may repeat either version."""
    turn: int = 0
    runner: str | None = None
    """The process in which the call ran, if it ran in this session."""
    via: str | None = None
    """If a child session made the call, the tool through which this session asked the child."""
    denied_in: int | None = None
    """The turn in which a person denied a repeat. The call holds up no later turn."""
    took_effect: bool = False
    """Whether `reconcile` found that the call took effect. It then holds up only open calls."""


class Attachment(Value):
    """A file that came with a message, or that a tool made."""

    name: str
    media_type: str
    size: int
    data: Digest
    text: Digest | None = None
    """The blob that a model is given in place of the file. With None, it gets the file itself."""
    tokens: int | None = None
    """An estimate of the tokens that the file takes up in a request."""


class TurnOptions(Value):
    """The options that a caller sent with a message, except those that must never be stored."""

    key: str
    options: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    output: Digest | None = None
    """The JSON Schema that the answer must fit."""
    model: str | None = None
    errand: DirectToolCall | None = None
    files: tuple[Attachment, ...] = ()
    surface: str | None = None
    sources: tuple[str, ...] | None = None
    vendors: tuple[str, ...] | None = None
    marker: Literal["info", "debug"] | None = None
    has_deps: bool | None = None
    """Whether the caller passed `deps`. Format 1 does not say."""
    secrets: tuple[str, ...] = ()
    """The names of the options that the caller passed, and that are not stored."""
    trace: str | None = None
    """The caller's place in a trace, if its process has tracing on."""
    metadata: dict[str, Any] | None = None
    """The caller's own data on the message. No model sees it."""
    replaces: int | None = None
    """For an edit, the first of the turns that it drops."""
    agent: str | None = None
    """For an edit, the agent that is to have the message once the hand-offs are taken back."""
    held_tools: tuple[str, ...] = ()
    """For a child, the tools whose calls wait for a person because its parent's turn is an edit."""
    inherits_from: str | None = None
    """For a child, the parent's agent, if functions choose that agent's model or options."""
    notice: bool = False
    """Whether the text comes from the app, and not from the client."""
    debounce: float | None = None
    client_tools: Digest | None = None
    """The tools that the client's front end has brought, and runs itself."""
    refused_history: tuple[str, str] | None = None
    """The policy and its reason, if it has refused an earlier message that came with this one."""


def new_id() -> str:
    """96 random bits, in characters that every provider, shell and file system takes."""
    return ambient.random().randbytes(12).hex()
