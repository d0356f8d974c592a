"""The custom events and timers of one tool call, which wait for the commit of its result."""

from swarmlog.definitions.state_handles import storable
from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.events.feed import BUILT_IN, MAX_NAME_CHARS
from swarmlog.events.sizes import Bounds, measure
from swarmlog.events.types import Custom, Event


def custom_event(name: object, data: object) -> Custom:
    """The data is copied, so what its caller changes later is not stored."""
    if not isinstance(name, str) or len(name) > MAX_NAME_CHARS or not name.strip():
        raise InvalidRequest(f"An event's name must be text of 1 to {MAX_NAME_CHARS} characters.")
    if name in BUILT_IN:
        raise InvalidRequest(
            f"'{name}' is the name of one of swarmlog's own event types. Choose another."
        )
    return Custom(name=name, data=storable(data, f"The data of event '{name}'"))


class Emitted:
    def __init__(self, max_bytes: int) -> None:
        self._events: list[Event] = []
        self._bounds, self._room = Bounds(max_bytes, "max_result_bytes"), max_bytes
        self._is_taken = False

    def add(self, name: object, data: object) -> None:
        title = f"Event {quoted(name)}"
        self._measured(data, title)
        self.keep(custom_event(name, data), title)

    def keep(self, event: Event, title: str) -> None:
        if self._is_taken:
            raise InvalidRequest(
                f"{title} comes after its tool has returned, so it cannot be stored with "
                "the result. Use the session's handle."
            )
        self._room -= self._measured(event, title)
        self._events.append(event)

    def _measured(self, value: object, title: str) -> int:
        if (size := measure(value, self._room).bytes) > self._room:
            raise self._bounds.refusal(f"{title}, with the call's earlier events,")
        return size

    def take(self) -> tuple[Event, ...]:
        self._is_taken = True
        return tuple(self._events)
