"""Events that the app's own code adds to a session."""

from typing import Any, Literal

from swarmlog.events.types.base import Event


class Custom(Event):
    """What `emit` appends. It changes no state, and no model sees it."""

    type: Literal["custom"] = "custom"
    name: str
    data: Any = None
