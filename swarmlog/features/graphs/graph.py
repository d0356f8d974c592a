"""A graph as a table of nodes and edges, its options, and running it as a workflow."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from swarmlog.definitions.agent import AgentDefinition, Capability, Flow
from swarmlog.definitions.layers import Layer
from swarmlog.definitions.settings import Limit, Seconds, Text
from swarmlog.definitions.tool import AnyTool
from swarmlog.events.errors import ConfigurationError, suggestion
from swarmlog.events.types import Message, ModelConsulted
from swarmlog.features.graphs.excerpts import AS_DATA, Excerpts
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.proposals import PlanProposal
from swarmlog.projections.loading import file_blobs
from swarmlog.projections.past import without_calls
from swarmlog.projections.request import shortened, with_files
from swarmlog.projections.window import remembered, window

_FLAGS = ("streaming", "retry", "validation", "tools", "memory", "context")
_EARLIER_CHARS = 4000
_EARLIER_TOKENS = 8000
"""A node's prompt needs most of the window for the project's files."""


class GraphOptions(Layer):
    """The options of an actor that configure its graph, and not its provider."""

    noun: ClassVar = "option"

    allow_exec: bool = True
    """If false, each run of code waits for approval."""
    check: Text | None = None
    context_tokens: Annotated[Limit, Field(ge=500)] = 24_000
    run_timeout: Annotated[Seconds, Field(le=86_400)] = 120
    run_memory_mb: Annotated[Limit, Field(le=2**20)] = 1024


class GraphNode(NamedTuple):
    work: Callable[["GraphRun"], Awaitable[None]] | None
    """The work is None in a graph that only describes the ordinary turn loop."""
    gives: tuple[str, ...] = ()
    """The capability flags that the node adds to the graph's descriptor."""
    reads_folder: bool = False


class GraphEdge(NamedTuple):
    source: str
    target: str
    when: Callable[["GraphRun"], bool] | None = None


class Graph(NamedTuple):
    """A run starts at the first node, takes the first open edge, and ends if none is open."""

    name: str
    nodes: Mapping[str, GraphNode]
    edges: tuple[GraphEdge, ...] = ()
    options: tuple[str, ...] = ("allow_exec",)
    tools: Callable[[GraphOptions], list[AnyTool]] | None = None
    """Makes the hidden tools that the nodes call."""
    runs_code: bool = False
    """Whether the graph runs code whatever its options are."""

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
        """Return why the graph needs consent. An option set by a variable counts as on."""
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
        return [] if is_the_loop else [GraphRunner(self, checked)]

    def _kinds(self, edge: GraphEdge) -> list[str]:
        order = list(self.nodes)
        if order.index(edge.target) > order.index(edge.source):
            return ["conditional"] if edge.when else []
        return ["conditional", "retry"] if edge.when else ["loop"]


class GraphRunner(Capability):
    """The capability that runs a graph before the agent's model.

    Args:
        uses_up: For a build, each session's `seq` up to which its plan covers the instructions.
    """

    name = "graph"

    def __init__(
        self, graph: Graph, options: GraphOptions, uses_up: Mapping[str, int] | None = None
    ) -> None:
        self.graph, self.options, self.uses_up = graph, options, uses_up
        self.tools = graph.tools(options) if graph.tools else ()

    async def lead(self, flow: Flow) -> str | None:
        # The options are recorded, so that a turn keeps them when another command resumes it.
        options, uses_up = await flow.remember("terms", self._terms)
        run = GraphRun(flow, self, await _request(flow), GraphOptions.of(options), uses_up)
        graph = self.graph
        node: str | None = next(iter(graph.nodes))
        while node:
            await flow.node(node)
            run.visits[node] += 1
            if work := graph.nodes[node].work:
                await work(run)
            onward = (edge for edge in graph.edges if edge.source == node)
            node = next((edge.target for edge in onward if not edge.when or edge.when(run)), None)
        return run.answer

    async def _terms(self) -> list[Any]:
        return [self.options.model_dump(exclude_defaults=True), self.uses_up]


def tune(agent: AgentDefinition, options: Mapping[str, Any]) -> dict[str, Any]:
    """Give the agent's graph its share of a command's options, and return the rest."""
    runner = next((each for each in agent.capabilities if isinstance(each, GraphRunner)), None)
    if not runner or not (names := [each for each in runner.graph.options if each in options]):
        return dict(options)
    if "allow_exec" in names or ("check" in names and not runner.options.check):
        raise ConfigurationError(
            "--option cannot allow code to run. Set allow_exec or check in the actor's file."
        )
    given = runner.options.model_dump() | {name: options[name] for name in names}
    tuned = GraphRunner(runner.graph, GraphOptions.of(given), runner.uses_up)
    agent.capabilities = tuple(tuned if each is runner else each for each in agent.capabilities)
    agent.tools = {**agent.tools, **{each.name: each for each in tuned.tools}}
    return {name: value for name, value in options.items() if name not in names}


@dataclass
class GraphRun:
    """The state that the nodes share. It is rebuilt from the recorded steps on each run."""

    flow: Flow
    runner: GraphRunner
    request: str
    options: GraphOptions
    uses_up: Mapping[str, int] | None
    visits: Counter[str] = field(default_factory=Counter)
    folder: str = ""
    paths: list[str] = field(default_factory=list)
    imports: dict[str, list[str]] = field(default_factory=dict)
    ranked: list[str] = field(default_factory=list)
    shown: Excerpts = field(default_factory=lambda: Excerpts(text="", files=[], whole={}))
    reply: ModelConsulted | None = None
    faults: list[str] = field(default_factory=list)
    wanted: list[str] = field(default_factory=list)
    """Files that the model must see before it tries again."""
    asked: list[tuple[str, str]] = field(default_factory=list)
    """Every path that was wanted, the latest first, with any lines or name that followed it."""
    reads: int = 0
    """The replies that only asked for files, and so were no attempt."""
    proposal: PlanProposal | None = None
    plan: Plan | None = None
    code: str = ""
    output: str = ""
    """What the check or the code printed, set out for the model."""
    answer: str | None = None
    """If the answer is None, the agent's model answers."""

    @property
    def attempts(self) -> int:
        return self.visits["validate"] - self.reads

    async def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A step: call a blocking function of the folder, in a thread of the agent's actor."""
        return await self.flow.remember(
            function.__name__,
            lambda: self.flow.serve(self.runner, _in_thread, function, *arguments),
        )

    async def ask(self, task: str, sections: list[str], schema: Mapping[str, Any]) -> None:
        """A step: have the agent's model do a task, under the agent's own instructions too."""
        own, settings = self.flow.agent.instructions, self.flow.settings
        system = [own if isinstance(own, str) else "", *settings.system_prompt, task, AS_DATA]
        prompt = [self._earlier(), *sections, f"The request:\n{self.request}"]
        if self.reply and self.faults:
            prompt += [f"Your last reply:\n{self.reply.text}", "It was turned down:", *self.faults]
            prompt.append("Nothing of it was kept. Give the whole reply again, corrected.")
        texts = ("\n\n".join(filter(None, each)) for each in (system, prompt))
        self.reply = await self.flow.consult("chat", *texts, schema=schema)

    def _earlier(self) -> str:
        keep = self.flow.settings.window
        turns = [without_calls(each) for each in remembered(self.flow.state)]
        keep = keep._replace(tokens=min(keep.tokens, _EARLIER_TOKENS))
        shown = window([each for each in turns if each.said], keep)
        said = [each for turn in shown.turns for each in turn.said if isinstance(each, Message)]
        lines = [f"{each.role}: {shortened(each.text, _EARLIER_CHARS)}" for each in said]
        lines = ["[Some earlier messages are left out.]", *lines] if shown.is_cut else lines
        return "\n".join(["Earlier in the conversation:", *lines]) if lines else ""


async def _request(flow: Flow) -> str:
    said = [
        each for each in flow.state.turn.said if type(each) is Message and each.role != "assistant"
    ]
    blobs = await file_blobs(flow.log, said)
    return "\n\n".join(with_files(each, blobs).text for each in said)


async def _in_thread(_: None, function: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.to_thread(function, *arguments)
