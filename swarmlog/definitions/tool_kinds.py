"""What all tools share, and the kinds that have a JSON Schema in place of a signature."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Literal

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.schemas import misfit
from swarmlog.definitions.signature import Companion, InvalidArguments
from swarmlog.events.codec import Blob
from swarmlog.events.errors import SwarmlogError

NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}}


class OutcomeUnknown(SwarmlogError):
    """Raised by a tool that cannot tell whether its call took effect."""


class AnyTool:
    name: str
    description: str
    schema: dict[str, Any]
    idempotent = False
    read_only = False
    takes_context = False
    """Whether users' code gets the call's `ToolContext`, and with it `deps` and `call_id`."""
    approval: bool | Companion = False
    timeout: float | None = None
    reconcile: Companion | None = None
    rollup: Callable[..., Any] | None = None
    external: bool | Literal["client"] = False
    hidden = False
    """Only routines can call it: the model is not shown it."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def is_repeatable(self) -> bool:
        """Whether a second call, under a new id, does no harm.

        A tool that can see its `call_id` may be idempotent only by passing that id on.
        """
        return self.read_only or (self.idempotent and not self.takes_context)

    @cached_property
    def fingerprint(self) -> str:
        return Blob.of([self.name, self.schema]).digest

    def spec(self) -> dict[str, Any]:
        """What a model is told of it."""
        return {"name": self.name, "description": self.description, "parameters": self.schema}

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `InvalidArguments`."""
        if fault := misfit(arguments, self.schema):
            raise InvalidArguments(fault)
        return dict(arguments)


class ExternalTool(AnyTool):
    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        external: Literal[True, "client"] = True,
    ) -> None:
        self.name, self.description, self.schema = name, description, schema
        self.external = external


class ServedTool(AnyTool):
    """Runs in the agent's actor as `method(service, payload, arguments, context)`.

    Args:
        ability: The name of the ability whose service that is.
        payload: Plain data that tells the method which tool is meant.
    """

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        capability: str,
        method: Callable[[Any, Any, dict[str, Any], ToolContext], Awaitable[Any]],
        payload: Any = None,
    ) -> None:
        self.name, self.description, self.schema = name, description, schema
        self.via = capability, method, payload


class Handoff(AnyTool):
    """`target` is None for the way back."""

    schema = NO_ARGUMENTS

    def __init__(self, name: str, description: str, target: str | None) -> None:
        self.name, self.description, self.target = name, description, target

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {}  # Models like to give a reason, which does no harm.
