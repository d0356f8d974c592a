"""Model calls, and what changes the model's view."""

from typing import ClassVar, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import NO_USAGE, Digest, LeftOut, Native, Spans, StopReason, Usage

Cut = tuple[int, int, int, int]
"""A shortened part of an event: its `seq`, the part, and the estimated tokens kept and in all.

Part 0 is the event's own text, and each later part is one of its files.
"""


class SetupChanged(Event):
    """The model, the system prompt, the tools or the options of model requests have changed.

    This setup holds for all requests until the next such event. The fields `system`, `tools`,
    `options`, `settings` and `output` name blobs.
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

    It is None in events from release 0.1.0.
    """


class ModelRequested(Event):
    """A request is about to be sent to a model.

    The event holds no text. A replay builds the request from it and the last `setup-changed`.
    """

    type: Literal["model-requested"] = "model-requested"
    context: Spans
    """The ranges of `seq` of the events from which the request's messages were made."""
    marked: bool = False
    """Whether the messages start with a note that earlier ones are left out."""
    cuts: tuple[Cut, ...] = ()
    """The texts and files that were shortened to fit.

    Each entry has the event's `seq`, the part, the estimated tokens that were kept, and those of
    the whole part. Part 0 is the event's own text, and the later parts are its files.
    """
    ordered: bool = False
    """Whether tools' results are sent in the order of the calls, and not as they were stored."""


class RequestTooLong(Event):
    """The model has refused a request for its length. The next one is made smaller."""

    type: Literal["request-too-long"] = "request-too-long"
    model: str
    tokens: int
    """The estimated size of the refused request's messages."""
    media: Literal["earlier", "own"] | None = None
    """Whether the request held images or scanned pages.

    `earlier` means that some were from earlier turns, and `own` that all were from this turn.
    """


class ModelReplied(Event):
    """A model has replied.

    Its text and its tool calls follow as `message` and `tool-call` events, in the same commit.
    """

    type: Literal["model-replied"] = "model-replied"
    agent: str
    model: str
    stop: StopReason = "end"
    """Why the model stopped. With `invalid`, the provider itself rejected the model's reply."""
    usage: Usage = NO_USAGE
    native: Native | None = None
    """Parts of the reply that only its provider can read, such as signed thinking."""
    basis: Digest | None = None
    """A hash of the request, if the provider takes `native` back only after that same request."""
    written: str | None = None
    """The text as the model wrote it, if a hook or a check has changed or replaced it."""
    left_out: LeftOut | None = None
    """What swarmlog left out of a second attempt, after the provider had refused the first."""
    app_version: str | None = None
    """The `version` of the swarm that made the call."""


class ReplyDropped(Event):
    """A model's reply was thrown away, because a merged message arrived while it was written.

    The provider bills the call all the same, so its tokens count toward usage and budgets.
    """

    type: Literal["reply-dropped"] = "reply-dropped"
    agent: str
    model: str
    usage: Usage
    estimated: bool = False
    """Whether `usage` is an estimate, since the provider had not yet reported the tokens."""
    app_version: str | None = None
    """The `version` of the swarm that made the call."""


class ReplyRejected(Event):
    """A model's reply was invalid, so the client is not given it.

    The model is shown the text and the reason, in this turn only.
    """

    version: ClassVar[int] = 2

    type: Literal["reply-rejected"] = "reply-rejected"
    agent: str
    text: str
    reason: str
    code: Literal["empty", "output_schema"] | None = None
    """It is set if the reply was empty, or did not fit the output schema."""


class ReplyInterrupted(Event):
    """A turn was cancelled while its reply was being streamed.

    `text` is the part that the client had been shown.
    """

    type: Literal["reply-interrupted"] = "reply-interrupted"
    agent: str
    text: str


LAST_TEXT = "last-text"
"""The strategy under which the text that came with the last calls is the answer."""


class Rescued(Event):
    """The model has given invalid replies until its `retries` ran out, so a rescue begins.

    See `docs/guides/combining-agents.md#rescue`.
    """

    type: Literal["rescued"] = "rescued"
    strategy: str
    """The name of the rescue strategy.

    With `last-text`, the text that came with the model's last tool calls becomes the answer.
    """


class Briefed(Event):
    """swarmlog or a graph has given the model a note that the client does not see.

    An example is the list of what an edit's dropped turns have already done.
    """

    type: Literal["briefed"] = "briefed"
    text: str
    step: str | None = None
    """The name of the step that gave the note, if one did."""
    lasting: bool = False
    """Whether the model sees the note in later turns too, and not only in this one.

    Such a note is shown before its turn's message.
    """


class HistoryFlushed(Event):
    """The model no longer sees the earlier turns, as after `session.flush()`.

    If the event follows a `rescued` event, that holds for this turn only.
    """

    type: Literal["history-flushed"] = "history-flushed"


class Summarized(Event):
    """Earlier turns have been summarized, and the model now sees the summary in their place."""

    type: Literal["summarized"] = "summarized"
    text: str
    through: int
    """The `seq` of the last event that the summary covers."""
