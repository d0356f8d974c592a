"""Policies' verdicts, and bans."""

from typing import Literal

from swarmlog.events.types.base import Event, received_key


class InputPassed(Event):
    """No ban or policy stands against the turn's message."""

    type: Literal["input-passed"] = "input-passed"


class InterruptedChecked(Event):
    """The verdict on an earlier message, whose own turn was cancelled before its check ended."""

    type: Literal["interrupted-checked"] = "interrupted-checked"
    message: int
    """The message's `seq`."""
    policy: str | None = None
    """The policy that refused it, if one did."""


class Refused(Event):
    """A ban or a policy has refused a message, an answer or a file."""

    type: Literal["refused"] = "refused"
    policy: str | None
    cause: Literal["ban", "input", "output"]
    text: str | None = None
    """The refused output."""
    reason: str | None = None
    """What the check gave as its reason. It is for operators, not for the client or a model."""
    file: str | None = None
    """The name of a tool's file that was withheld. Its turn ends once the other calls have."""
    message: str | None = None
    """What the client is told, with `file` or `received`."""
    call_id: str | None = None
    """The background call that made `file`. No turn ends because of it."""
    received: int | None = None
    """The `seq` of a message that was to be merged. The turn goes on without it."""

    def lookup_key(self) -> str | None:
        return received_key(self.received) if self.received else None


class Ban(Event):
    """A client has been banned."""

    type: Literal["ban"] = "ban"
    client: str
    policy: str | None = None
    reason: str | None = None


class Unban(Event):
    """A client's ban has been lifted."""

    type: Literal["unban"] = "unban"
    client: str
    policy: str | None = None
    reason: str | None = None
