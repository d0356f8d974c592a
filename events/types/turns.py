"""Sessions, turns and messages."""

from typing import Any, ClassVar, Literal

from swarmlog.events.types.base import Event, received_key, send_key
from swarmlog.events.values import Attachment, Ending, FailureCode, TurnOptions

Door = Literal["code", "terminal", "client"]
"""Who calls: the app's code or an operator, the command line, or a client over HTTP."""


class SessionCreated(Event):
    """A session has been created. This is its first event, and these fields never change."""

    type: Literal["session-created"] = "session-created"
    swarm: str
    client: str
    parent: str | None = None
    """For a child session, the id of the session that called this agent as a tool."""
    agent: str | None = None
    """The session's default agent, if that is not the swarm's."""
    door: Door | None = None
    """Who opened the session: your code or an operator, the command line, or a client over HTTP.

    It is None in events from release 0.1.0.
    """
    imported: str | None = None
    """If the session begins with an imported conversation, a hash of its messages."""
    tenant: str | None = None
    """The tenant whose session it is, if it has one."""


class MessageQueued(Event):
    """A message has arrived during another turn, and waits for a turn of its own.

    When that turn starts, a `message` event follows.
    """

    type: Literal["message-queued"] = "message-queued"
    text: str
    ask: TurnOptions
    """The message's key, options, settings and output schema."""
    owner: str | None = None
    """The process that holds the message's `deps` and its waiting caller.

    As long as that process lives, no other one starts the turn.
    """

    def lookup_key(self) -> str:
        return send_key(self.ask.key)


class MessageReceived(Event):
    """A notice, or a message that is to be merged, has arrived.

    It waits until a turn takes it in, and a `message` event then follows.
    """

    type: Literal["message-received"] = "message-received"
    text: str
    ask: TurnOptions
    """The message's key and options, and whether it is a notice."""
    owner: str | None = None
    """As in `message-queued`. It matters only if this message starts a turn."""

    def lookup_key(self) -> str:
        return send_key(self.ask.key)


class TurnStarted(Event):
    """A turn has started."""

    type: Literal["turn-started"] = "turn-started"
    owner: str
    """The actor that runs the turn."""
    agent: str
    ask: TurnOptions | None = None
    """The key, options, settings and output schema that were sent with the message.

    It is None if the message was queued, since its `message-queued` event has them.
    """
    process: str | None = None
    """The value of the setting `process_id` in the runtime that started the turn."""
    app_version: str | None = None
    """The `version` of the swarm that started the turn."""
    unchecked: bool = False
    """Whether the turn's message has yet to pass the bans and input checks."""
    received: int | None = None
    """If a notice or a merged message starts the turn, the `seq` of its `message-received`."""

    def lookup_key(self) -> str | None:
        if self.received:
            return received_key(self.received)
        return send_key(self.ask.key) if self.ask else None


class TurnWaiting(Event):
    """The turn has paused, because it can do nothing more until a waiting call is answered.

    No process holds the turn meanwhile.
    """

    type: Literal["turn-waiting"] = "turn-waiting"


class TurnResumed(Event):
    """A turn goes on after a crash, a wait, or a failure that is being retried."""

    type: Literal["turn-resumed"] = "turn-resumed"
    owner: str
    """The actor that runs the turn from now on."""
    after: Literal["crash", "wait", "failure"]
    process: str | None = None
    """The value of the setting `process_id` in the runtime that resumed the turn."""


class TurnSuspected(Event):
    """A turn may be what keeps killing its process, which has died twice under it.

    Such turns are run one at a time, so that a further death is blamed on the right one.
    """

    type: Literal["turn-suspected"] = "turn-suspected"
    suspected: bool
    """Whether a death of the process would now count against this turn."""
    call_id: str | None = None
    """If the suspect is a background call and not a turn, its id."""


class StopRequested(Event):
    """The turn is to end without an answer, for example because it was cancelled.

    `turn-ended` follows once its unfinished tool calls have results.
    """

    version: ClassVar[int] = 2

    type: Literal["stop-requested"] = "stop-requested"
    status: Ending
    """The status with which the turn will end."""
    error: str | None = None
    code: FailureCode | None = None
    """The kind of failure, if the status is `failed`."""
    suspends: bool = False
    """Whether the turn ends at once, and leaves its unfinished calls for a retry to continue."""
    call_id: str | None = None
    """If a background call is to be stopped and not the turn, its id."""


class TurnEnded(Event):
    """A turn has ended."""

    version: ClassVar[int] = 2

    type: Literal["turn-ended"] = "turn-ended"
    status: Ending
    error: str | None = None
    """Why the turn failed or was refused."""
    code: FailureCode | None = None
    """The kind of failure, if the status is `failed`. See `docs/concepts/log.md#failure-codes`."""
    output_of: str | None = None
    """If the answer fits the `output` type of an agent, that agent's name.

    It is None if the caller passed an `output` with the message.
    """


class Message(Event):
    """A message has joined the conversation.

    To get only those that are meant for the client, ask the feed for the type `reply`.
    """

    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system"]
    """`user` is the client, `assistant` is an agent or an operator, and `system` is your app."""
    text: str
    agent: str
    files: tuple[Attachment, ...] = ()
    loaded: bool = False
    """Whether the message came from the history adapter, or from an import."""
    by: str | None = None
    """The operator's name, if the message came from `session.say`."""
    metadata: dict[str, Any] | None = None
    """The data that was sent with the message as `metadata`. No model sees it."""
    notice: bool = False
    """Whether the message is a notice from your app, which the agent may answer."""
    received: int | None = None
    """The `seq` of the `message-received` event, if the message has joined a running turn."""

    def lookup_key(self) -> str | None:
        return received_key(self.received) if self.received else None


class CommandAccepted(Event):
    """Your code has changed the session from outside a turn, as with `go_to` or `add_message`.

    The change itself follows in the same commit.
    """

    type: Literal["steered"] = "steered"
    key: str
    """An id that keeps the change from being made twice."""

    def lookup_key(self) -> str:
        return f"m{self.key}"
