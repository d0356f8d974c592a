"""What an approval rule can return to say why a call waits, and for how long."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from swarmlog.definitions.checks import check_seconds, check_type
from swarmlog.events.errors import ConfigurationError


@dataclass(frozen=True)
class Approval:
    """Return this from a tool's `approval` function to make a call wait for a person.

    Args:
        reason: Why the call needs approval. The person who decides sees it as `Pending.reason`.
        expires: When the call is denied if nobody has decided: a number of seconds, a `timedelta`,
            or a `datetime` with a time zone. By default the setting `wait_timeout` applies.
    """

    reason: str | None = None
    expires: float | timedelta | datetime | None = None

    def __post_init__(self) -> None:
        check_type(self.reason, str | None, "The reason of an Approval", "text")
        expires = self.expires
        if isinstance(expires, datetime):
            if expires.utcoffset() is None:
                raise ConfigurationError("The time at which an Approval expires needs a time zone.")
        elif expires is not None:
            seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
            check_seconds(seconds, "The time after which an Approval expires")

    def deadline(self, now: float) -> float | None:
        expires = self.expires
        if isinstance(expires, datetime):
            return expires.timestamp()
        if isinstance(expires, timedelta):
            return now + expires.total_seconds()
        return expires and now + expires
