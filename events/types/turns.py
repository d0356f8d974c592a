"""Sessions, turns and messages."""

from typing import Any, ClassVar, Literal

from swarmlog.events.types.base import Event, received_key, send_key
from swarmlog.events.values import Attachment, Ending, FailureCode, TurnOptions

Door = Literal["code", "terminal", "client"]
"""Who calls: the app's code or an operator, the command line, or a client over HTTP."""


class SessionCreated(Event):
    """A session has begun. This is its first event, and it fixes these fields for good."""

    type: Literal["session-created"] = "session-created"
    swarm: str
    client: str
    parent: str | None = None
    """The session whose tool call this one serves."""
    agent: str | None = None
    """The session's default agent, if that is not the swarm's."""
    door: Door | None = None
    """Who opened the session: `code`, the `terminal`, or a `client` over HTTP.

    A store of format 1 does not say.
    """
    imported: str | None = None
    """If the rest of this commit is an imported conversation, the fingerprint of its messages."""
    tenant: str | None = None
    """The tenant whose session it is, if it has one."""


class MessageQueued(Event):
    """A message that came during another turn. It becomes a `message` when its own turn starts."""

    type: Literal["message-queued"] = "message-queued"
    text: str
    ask: TurnOptions
    """The message's key, options, settings and output schema."""
    owner: str | None = None
    """The process that has the `deps` and the caller. While it lives, only it starts the turn."""

    def lookup_key(self) -> str:
        return send_key(self.ask.key)


class MessageReceived(Event):
    """A notice, or a message to be merged. It waits in the inbox until a turn takes it in."""

    type: Literal["message-received"] = "message-received"
    text: str
    ask: TurnOptions
    owner: str | None = None
    """As for a queued message. It counts only if this one has to start a turn."""

    def lookup_key(self) -> str:
        return send_key(self.ask.key)


class TurnStarted(Event):
    """A turn has started."""

    type: Literal["turn-started"] = "turn-started"
    owner: str
    """The actor that runs the turn."""
    agent: str
    ask: TurnOptions | None = None
    """This is None for a queued message, whose `message-queued` event has the options."""
    process: str | None = None
    """The setting `process_id`."""
    app_version: str | None = None
    """The `version` of the swarm that started the turn."""
    unchecked: bool = False
    """Whether policies must pass the turn's message before anything else happens."""
    received: int | None = None
    """The `seq` of the `message-received` event, if the turn's message comes from the inbox."""

    def lookup_key(self) -> str | None:
        if self.received:
            return received_key(self.received)
        return send_key(self.ask.key) if self.ask else None


class TurnWaiting(Event):
    """The turn can go no further without an answer, and has no owner until it gets one."""

    type: Literal["turn-waiting"] = "turn-waiting"


class TurnResumed(Event):
    """A turn goes on after a crash, a wait or a failure."""

    type: Literal["turn-resumed"] = "turn-resumed"
    owner: str
    after: Literal["crash", "wait", "failure"]
    process: str | None = None


class TurnSuspected(Event):
    """Whether a death of its owner is to count against a turn that has been resumed twice."""

    type: Literal["turn-suspected"] = "turn-suspected"
    suspected: bool
    call_id: str | None = None
    """The background call, if it is about one."""


class StopRequested(Event):
    """The turn must end without an answer, once its open calls have results."""

    version: ClassVar[int] = 2

    type: Literal["stop-requested"] = "stop-requested"
    status: Ending
    error: str | None = None
    code: FailureCode | None = None
    """The kind of failure, if the status is `failed`."""
    suspends: bool = False
    """Whether the turn ends at once, and leaves its open calls as they are for a retry."""
    call_id: str | None = None
    """The background call that is to end, in place of the turn."""


class TurnEnded(Event):
    """A turn has ended."""

    version: ClassVar[int] = 2

    type: Literal["turn-ended"] = "turn-ended"
    status: Ending
    error: str | None = None
    code: FailureCode | None = None
    """The kind of failure, if the status is `failed`. See `docs/concepts/log.md#failure-codes`."""
    output_of: str | None = None
    """The agent whose own `output` the answer fits. It is None if the caller gave an `output`."""


class Message(Event):
    """A message has joined the conversation."""

    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system"]
    text: str
    agent: str
    files: tuple[Attachment, ...] = ()
    loaded: bool = False
    """Whether the message came from the history adapter, or from an import."""
    by: str | None = None
    """The person who said this to the client. Such a message is no turn's answer."""
    metadata: dict[str, Any] | None = None
    notice: bool = False
    """Whether the message is a notice, which the agent may answer."""
    received: int | None = None
    """The `seq` of the `message-received` event, if the message has joined a running turn."""

    def lookup_key(self) -> str | None:
        return received_key(self.received) if self.received else None


class CommandAccepted(Event):
    """The app's code made the change that follows. The key keeps it from being made twice."""

    type: Literal["steered"] = "steered"
    key: str

    def lookup_key(self) -> str:
        return f"m{self.key}"
