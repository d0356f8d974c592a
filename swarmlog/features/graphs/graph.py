"""A graph is a table of nodes and edges, from which its descriptor is read."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from swarmlog.definitions.agent import Capability
from swarmlog.definitions.tool import AnyTool
from swarmlog.events.errors import ConfigurationError, suggestion
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.walk import Walk, Walker

_FLAGS = ("streaming", "retry", "validation", "tools", "memory", "context")


class Node(NamedTuple):
    work: Callable[[Walk], Awaitable[None]] | None
    """None in a graph that is the loop itself."""
    gives: tuple[str, ...] = ()
    """Its capability flags."""
    reads_folder: bool = False


class Edge(NamedTuple):
    source: str
    target: str
    when: Callable[[Walk], bool] | None = None


class Graph(NamedTuple):
    """A walk starts at the first node, takes the first edge that is open, and ends if none is."""

    name: str
    nodes: Mapping[str, Node]
    edges: tuple[Edge, ...] = ()
    options: tuple[str, ...] = ("allow_exec",)
    tools: Callable[[GraphOptions], list[AnyTool]] | None = None
    """The hidden ones that its nodes call."""
    runs_code: bool = False
    """Whether it does so whatever its options."""

    @property
    def uses_tools(self) -> bool:
        return any("tools" in node.gives for node in self.nodes.values())

    def descriptor(self) -> dict[str, Any]:
        kinds = sorted({kind for edge in self.edges for kind in self._kinds(edge)})
        flags = {"streaming", *kinds, *(each for n in self.nodes.values() for each in n.gives)}
        return {
            "type": self.name,
            "capabilities": [flag for flag in _FLAGS if flag in flags],
            "nodes": list(self.nodes),
            "edges": kinds or (["sequential"] if self.edges else []),
            "requires_context": any(node.reads_folder for node in self.nodes.values()),
        }

    def unsafe_because(self, options: Mapping[str, Any]) -> str | None:
        """The options may be as written, so one that a variable could turn on counts as on."""
        if self.runs_code:
            return f"graph {self.name} runs code"
        if "check" in self.options and options.get("check") is not None:
            return "option check runs a command"
        if str(options.get("allow_exec")).lower() not in ("none", "false"):
            return "option allow_exec allows code to run"
        return None

    def capabilities(self, options: Mapping[str, Any]) -> list[Capability]:
        for name in options.keys() - self.options:
            hint = suggestion(name, self.options)
            raise ConfigurationError(f"{self.name} has no option '{name}'. {hint}")
        checked = GraphOptions.of({k: v for k, v in options.items() if v is not None})
        is_the_loop = not any(node.work for node in self.nodes.values())
        return [] if is_the_loop else [Walker(self, checked)]

    def _kinds(self, edge: Edge) -> list[str]:
        order = list(self.nodes)
        if order.index(edge.target) > order.index(edge.source):
            return ["conditional"] if edge.when else []
        return ["conditional", "retry"] if edge.when else ["loop"]
