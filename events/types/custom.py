"""Events that the app's own code adds to a session."""

from typing import Any, Literal

from swarmlog.events.types.base import Event


class Custom(Event):
    """The app's code has added an event with `emit`. It changes no state, and no model sees it."""

    type: Literal["custom"] = "custom"
    name: str
    """The name that was given to `emit`. The feed's `types` can pick events by it."""
    data: Any = None
