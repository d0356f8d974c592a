"""The tools that agents have forged, in their two tiers, and what they made of themselves."""

from collections.abc import Iterable
from typing import NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.log import stream_name

FORGE = "forge_tool"
WORKFLOWS = "create_workflow"
AGENT_STREAMS = "agent"

# ruff: noqa: RUF012  (no fold changes a dictionary in place)


class Tally(NamedTuple):
    uses: int = 0
    successes: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.uses + other.uses, self.successes + other.successes)


class Forged(NamedTuple):
    """What one session holds."""

    tools: tuple[ev.ToolForged, ...] = ()
    inherited: dict[str, dict[str, str]] = {}
    """For each agent, the ids of its promoted tools, by name."""
    running: dict[str, str] = {}
    """For each call under way, the id of its tool."""
    tallies: dict[str, Tally] = {}
    reviews: dict[str, ev.ToolReviewed] = {}
    """The last of each tool."""
    changed: int = 0
    """The `seq` of the last change to the tools or the traits."""
    traits: dict[str, dict[str, float]] = {}
    moved: dict[str, dict[str, float]] = {}
    """For each agent and trait, its total movement in this session."""
    skills: dict[str, bool] = {}
    """True for a skill that is always in the prompt, and False for one that never is."""
    categories: tuple[str, ...] = ()
    """Those in which a skill has been enabled."""
    evaluations: tuple[ev.SelfEvaluated, ...] = ()
    adjustments: tuple[ev.SelfAdjusted, ...] = ()

    def of(self, agent: str) -> dict[str, ev.ToolForged]:
        return {each.tool.name: each for each in self.tools if each.agent == agent}

    def tally(self, id: str) -> Tally:
        return self.tallies.get(id, Tally())

    def adjusted(self, agent: str) -> dict[str, float | str]:
        return {each.parameter: each.value for each in self.adjustments if each.agent == agent}


class AgentState(NamedTuple):
    """What an agent has in all its sessions."""

    tools: dict[str, ev.ToolPromoted] = {}
    traits: dict[str, ev.TraitChanged] = {}


def without_test_cases(tool: ev.ForgedTool) -> ev.ForgedTool:
    """Test cases come from one client's conversation, so they never leave its session."""
    return tool.model_copy(update={"test_cases": ()})


def fold_agent_state(lasting: AgentState, events: Iterable[ev.Event]) -> AgentState:
    tools, traits = dict(lasting.tools), dict(lasting.traits)
    for event in events:
        if isinstance(event, ev.ToolPromoted):
            tools[event.tool.name] = event.model_copy(
                update={"tool": without_test_cases(event.tool)}
            )
        elif isinstance(event, ev.ToolRemoved):
            tools = {name: each for name, each in tools.items() if each.tool.id != event.id}
        elif isinstance(event, ev.TraitChanged):
            traits[event.trait] = event
    return AgentState(tools, traits)


def agent_stream_name(swarm: str, agent: str) -> str:
    return stream_name(AGENT_STREAMS, swarm, agent)


def is_in_memory(tool: ev.ForgedTool) -> bool:
    return tool.source is not None and tool.source.code is None
