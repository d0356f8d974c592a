"""Model calls, and what changes the model's view."""

from typing import ClassVar, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import NO_USAGE, Digest, LeftOut, Native, Spans, StopReason, Usage

Cut = tuple[int, int, int, int]
"""A shortened part of an event: its `seq`, the part, and the estimated tokens kept and in all.

Part 0 is the event's own text, and each later part is one of its files.
"""


class SetupChanged(Event):
    """All that a model request holds beside its messages, from here until the next change.

    The fields from `system` to `output` name blobs.
    """

    type: Literal["setup-changed"] = "setup-changed"
    agent: str
    model: str
    system: Digest
    tools: Digest
    options: Digest
    settings: Digest
    output: Digest | None = None
    varies_from: int | None = None
    """How many characters at the start of the system prompt are cached apart from the rest.

    Format 1 does not say.
    """


class ModelRequested(Event):
    """A model is about to be asked."""

    type: Literal["model-requested"] = "model-requested"
    context: Spans
    """The ranges of `seq` that the request's messages were made from."""
    marked: bool = False
    """Whether the messages start with a note that earlier ones are left out."""
    cuts: tuple[Cut, ...] = ()
    """The texts and files that were shortened."""
    ordered: bool = False
    """Whether results are in the order of their calls, and not in that of the log."""


class RequestTooLong(Event):
    """The model has refused a request for its length. The next one is made smaller."""

    type: Literal["request-too-long"] = "request-too-long"
    model: str
    tokens: int
    """The estimated size of the refused request's messages."""
    media: Literal["earlier", "own"] | None = None
    """Whether the request held images or scans from earlier turns, or only from its own turn."""


class ModelReplied(Event):
    """A model has replied. Its text and calls follow in the same commit, as events of their own."""

    type: Literal["model-replied"] = "model-replied"
    agent: str
    model: str
    stop: StopReason = "end"
    usage: Usage = NO_USAGE
    native: Native | None = None
    """The provider's own parts, such as signed thinking."""
    basis: Digest | None = None
    """For bound native parts, a fingerprint of the request that they answer."""
    written: str | None = None
    """The model's own text, where the client is given another."""
    left_out: LeftOut | None = None
    """What the request was sent again without, after the provider had refused it."""
    app_version: str | None = None
    """The `version` of the swarm that made the call."""


class ReplyDropped(Event):
    """A merged message has overtaken a model call, which the provider bills all the same."""

    type: Literal["reply-dropped"] = "reply-dropped"
    agent: str
    model: str
    usage: Usage
    estimated: bool = False
    """Whether the call was stopped before the provider reported its tokens."""
    app_version: str | None = None


class ReplyRejected(Event):
    """Text that the client is not given. The model sees it, and the reason, in this turn only."""

    version: ClassVar[int] = 2

    type: Literal["reply-rejected"] = "reply-rejected"
    agent: str
    text: str
    reason: str
    code: Literal["empty", "output_schema"] | None = None


class ReplyInterrupted(Event):
    """The start of a reply, which a client was shown before its turn was cancelled."""

    type: Literal["reply-interrupted"] = "reply-interrupted"
    agent: str
    text: str


LAST_TEXT = "last-text"
"""The strategy under which the text that came with the last calls is the answer."""


class Rescued(Event):
    """The model has used up its `retries`, and the rescue strategy applies."""

    type: Literal["rescued"] = "rescued"
    strategy: str
    """With `last-text`, the text that came with the model's last calls is the answer."""


class Briefed(Event):
    """Text that the model sees in this turn only, and that is no part of the conversation."""

    type: Literal["briefed"] = "briefed"
    text: str
    step: str | None = None
    lasting: bool = False
    """Whether later turns see it too. It is then shown ahead of its turn's message."""


class HistoryFlushed(Event):
    """Earlier turns leave the model's view: after `rescued`, for that turn only."""

    type: Literal["history-flushed"] = "history-flushed"


class Summarized(Event):
    """Earlier turns have been folded into the running summary."""

    type: Literal["summarized"] = "summarized"
    text: str
    through: int
    """The `seq` of the last event that the summary covers."""
