"""Policies' verdicts, and bans."""

from typing import Literal

from swarmlog.events.types.base import Event, received_key


class InputPassed(Event):
    """The turn's message has passed the bans and all input checks."""

    type: Literal["input-passed"] = "input-passed"


class InterruptedChecked(Event):
    """An earlier message has been checked against the policies.

    Its own turn had been interrupted before the check ended.
    """

    type: Literal["interrupted-checked"] = "interrupted-checked"
    message: int
    """The message's `seq`."""
    policy: str | None = None
    """The policy that refused it, if one did."""


class Refused(Event):
    """A ban or a policy has refused a message, an answer or a file."""

    type: Literal["refused"] = "refused"
    policy: str | None
    """The policy's name. It is None for a ban that names no policy."""
    cause: Literal["ban", "input", "output"]
    text: str | None = None
    """If `cause` is `output`, the text that was refused."""
    reason: str | None = None
    """What the check gave as its reason. It is for operators, not for the client or a model."""
    file: str | None = None
    """The name of a tool's file, if that was refused. The turn ends once its calls have."""
    message: str | None = None
    """What the client is told, if a file or a merged message was refused."""
    call_id: str | None = None
    """The call that made `file`, if that is a background call. No turn then ends."""
    received: int | None = None
    """If a merged message was refused, the `seq` of its `message-received` event.

    The turn goes on without that message.
    """

    def lookup_key(self) -> str | None:
        return received_key(self.received) if self.received else None


class Ban(Event):
    """A client has been banned."""

    type: Literal["ban"] = "ban"
    client: str
    policy: str | None = None
    """The policy under which the client is banned, if the ban names one."""
    reason: str | None = None


class Unban(Event):
    """A client's ban has been lifted."""

    type: Literal["unban"] = "unban"
    client: str
    policy: str | None = None
    """The policy of the ban that was lifted, if that ban named one."""
    reason: str | None = None
