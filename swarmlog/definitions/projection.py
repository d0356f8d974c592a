"""A user's projection: a value that is folded from the log."""

import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

from swarmlog.definitions.checks import check_line, signature_of
from swarmlog.events.errors import ConfigurationError, check_choice
from swarmlog.events.feed import FeedItem, TypeFilter
from swarmlog.events.plain import MAX_NESTING

ProjectionScope = Literal["session", "client", "shared", "global"]
_SCALARS = {type(None), bool, int, float, str}


class Projection:
    """A value that swarmlog computes from events and keeps up to date, such as a total.

    Each event counts exactly once. See `docs/guides/defining-projections.md`.

    Args:
        initial: The value before any event, as plain data.
        apply: A function that takes the value and a `FeedItem`, and returns the next value. It must
            have no side effects.
        types: Which events `apply` is called for: event types, names of custom events, and "reply".
            By default, all of them.
        scope: Whether there is one value for each `session`, for each `client`, for each tenant
            (`shared`), or for all tenants together (`global`).
        version: Change this whenever you change `apply` or `initial`. swarmlog then computes the
            values again from the log.
    """

    def __init__(
        self,
        name: str,
        initial: Any,
        apply: Callable[[Any, FeedItem], Any],
        types: Iterable[str] | str | None = None,
        scope: ProjectionScope = "session",
        version: int | str = 1,
    ) -> None:
        self.name = check_line(name, "a projection")
        subject = f"Projection '{name}'"
        if cause := impurity(initial):
            raise ConfigurationError(f"{subject} has an initial value that is not plain: {cause}.")
        if not _is_a_fold(apply):
            raise ConfigurationError(
                f"{subject} needs as apply a function of a value and an item, that is not async."
            )
        check_choice(scope, get_args(ProjectionScope), "scope", ConfigurationError)
        if type(version) not in (int, str):
            raise ConfigurationError(f"{subject} needs a whole number or text as its version.")
        self.initial, self.apply = copy.deepcopy(initial), apply
        self.types, self.scope, self.version = TypeFilter(types, ConfigurationError), scope, version

    def __repr__(self) -> str:
        return f"Projection({self.name!r}, scope={self.scope!r})"


def _is_a_fold(apply: Any) -> bool:
    try:
        signature_of(apply).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # A built-in function may not tell its signature.
        pass
    return not inspect.iscoroutinefunction(apply)


def impurity(value: Any, room: int = MAX_NESTING) -> str | None:
    """Why the value would not come back from the store just as it is, if it would not.

    Nothing is converted, since `apply` would then get another type after each checkpoint.
    """
    kind = type(value)
    if kind in _SCALARS:
        return None
    if kind not in (list, dict):
        return f"it holds a {kind.__name__}. Use only None, bool, int, float, str, list and dict"
    if room == 0:
        return f"it holds itself, or nests more than {MAX_NESTING} deep"
    for each in (*value, *value.values()) if kind is dict else value:
        if type(each) not in _SCALARS and (cause := impurity(each, room - 1)):
            return cause
    return None
