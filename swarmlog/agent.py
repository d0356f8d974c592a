"""The public `Agent`: the kernel's, with the ways to make one that lie above the kernel."""

import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast

from swarmlog.definitions import agent
from swarmlog.definitions.agent import Capability
from swarmlog.features.assistant.presets import preset
from swarmlog.features.forging.config import EmergentConfig

P = ParamSpec("P")
A = TypeVar("A")


class _Constructor(Protocol[P]):
    def __get__(self, instance: object, owner: type[A], /) -> Callable[P, A]: ...


def _constructor(function: Callable[Concatenate[Any, P], object]) -> _Constructor[P]:
    """`classmethod`, typed as giving an instance of the class that it is called on."""
    return cast(_Constructor[P], classmethod(function))


class Agent(agent.AgentDefinition):
    __doc__ = agent.AgentDefinition.__doc__

    assistant = _constructor(preset)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, name: str | None = None, unsafe: bool = False
    ) -> Self:
        """Load an agent from a YAML file. See `docs/reference/actor-files.md`.

        The environment variables that the file refers to are read during this call.

        Args:
            name: The agent's name. By default, the file's name without its suffix.
            unsafe: Whether the file may give the agent tools that use the shell, write files, reach
                the network or run code.
        """
        from swarmlog.features.actor_files.loading import from_file

        return from_file(cls, path, name, unsafe)

    def _forging(self, emergent: Any) -> list[Capability]:
        if emergent is None:
            return []
        from swarmlog.features.forging.improvement import Improvement
        from swarmlog.features.forging.lifecycle import Forging

        config = EmergentConfig.of(emergent)
        forging, bounds = Forging(config), config.self_improvement
        return [forging, Improvement(forging, bounds)] if bounds and bounds.enabled else [forging]
