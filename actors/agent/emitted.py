"""The custom events and timers of one tool call, which wait for the commit of its result."""

from swarmlog.definitions.state_handles import storable
from swarmlog.events.codec import pack
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.feed import BUILT_IN
from swarmlog.events.types import Custom, Event

MAX_NAME_CHARS = 200


def custom_event(name: object, data: object) -> Custom:
    """The data is copied, so what its caller changes later is not stored."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_CHARS:
        raise InvalidRequest(f"An event's name must be text of 1 to {MAX_NAME_CHARS} characters.")
    if name in BUILT_IN:
        raise InvalidRequest(
            f"'{name}' is the name of one of swarmlog's own event types. Choose another."
        )
    return Custom(name=name, data=storable(data, f"The data of event '{name}'"))


class Emitted:
    def __init__(self, max_bytes: int) -> None:
        self._events: list[Event] = []
        self._max_bytes, self._bytes = max_bytes, 0
        self._is_taken = False

    def add(self, name: object, data: object) -> None:
        self.keep(custom_event(name, data), f"Event '{name}'")

    def keep(self, event: Event, title: str) -> None:
        if self._is_taken:
            raise InvalidRequest(
                f"{title} comes after its tool has returned, so it cannot be stored with "
                "the result. Use the session's handle."
            )
        if (total := self._bytes + len(pack(event))) > self._max_bytes:
            raise InvalidRequest(
                f"{title} takes the call's events over {self._max_bytes:,} bytes "
                "(max_result_bytes)."
            )
        self._bytes = total
        self._events.append(event)

    def take(self) -> tuple[Event, ...]:
        self._is_taken = True
        return tuple(self._events)
