"""Walking a graph, as a routine of the one loop."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.agent import AgentDefinition, Capability, Flow
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.types import Message, ModelConsulted
from swarmlog.features.graphs.excerpts import AS_DATA, Excerpts
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.proposals import Proposal
from swarmlog.projections.loading import file_blobs
from swarmlog.projections.past import without_calls
from swarmlog.projections.request import shortened, with_files
from swarmlog.projections.window import remembered, window

if TYPE_CHECKING:
    from swarmlog.features.graphs.graph import Graph

_EARLIER_CHARS = 4000
_EARLIER_TOKENS = 8000
"""A node's prompt needs most of the window for the project's files."""


class Walker(Capability):
    """
    Args:
        uses_up: For a build, the marks of the instructions that its plan stands for.
    """

    name = "graph"

    def __init__(
        self, graph: "Graph", options: GraphOptions, uses_up: Mapping[str, int] | None = None
    ) -> None:
        self.graph, self.options, self.uses_up = graph, options, uses_up
        self.tools = graph.tools(options) if graph.tools else ()

    async def lead(self, flow: Flow) -> str | None:
        # A step, so that a turn keeps its terms when another command goes on with it.
        options, uses_up = await flow.remember("terms", self._terms)
        walk = Walk(flow, self, await _request(flow), GraphOptions.of(options), uses_up)
        graph = self.graph
        node: str | None = next(iter(graph.nodes))
        while node:
            await flow.node(node)
            walk.visits[node] += 1
            if work := graph.nodes[node].work:
                await work(walk)
            onward = (edge for edge in graph.edges if edge.source == node)
            node = next((edge.target for edge in onward if not edge.when or edge.when(walk)), None)
        return walk.answer

    async def _terms(self) -> list[Any]:
        return [self.options.model_dump(exclude_defaults=True), self.uses_up]


def tune(agent: AgentDefinition, options: Mapping[str, Any]) -> dict[str, Any]:
    """Give the agent's graph its share of a command's options, and return the rest."""
    walker = next((each for each in agent.capabilities if isinstance(each, Walker)), None)
    if not walker or not (names := [each for each in walker.graph.options if each in options]):
        return dict(options)
    if "allow_exec" in names or ("check" in names and not walker.options.check):
        raise ConfigurationError(
            "--option cannot allow code to run. Set allow_exec or check in the actor's file."
        )
    given = walker.options.model_dump() | {name: options[name] for name in names}
    tuned = Walker(walker.graph, GraphOptions.of(given), walker.uses_up)
    agent.capabilities = tuple(tuned if each is walker else each for each in agent.capabilities)
    agent.tools = {**agent.tools, **{each.name: each for each in tuned.tools}}
    return {name: value for name, value in options.items() if name not in names}


@dataclass
class Walk:
    """What the nodes hand on. It is made afresh from the recorded steps each time the walk runs."""

    flow: Flow
    walker: Walker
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
    proposal: Proposal | None = None
    plan: Plan | None = None
    code: str = ""
    output: str = ""
    """What the check or the code printed, set out for the model."""
    answer: str | None = None
    """With none, the agent's model answers."""

    async def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A step: call a blocking function of the folder, in a thread of the agent's actor."""
        return await self.flow.remember(
            function.__name__,
            lambda: self.flow.serve(self.walker, _in_thread, function, *arguments),
        )

    async def find_folder(self) -> None:
        """A step, so that a turn which is resumed from elsewhere keeps to its own."""
        self.folder = await self.read(os.getcwd)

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
    said = [each for each in flow.state.turn.said if isinstance(each, Message)][:1]
    blobs = await file_blobs(flow.log, said)
    return "".join(with_files(each, blobs).text for each in said)


async def _in_thread(_: None, function: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.to_thread(function, *arguments)
