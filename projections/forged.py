"""The folds of forging: an agent's forged tools and changes to itself, per session and overall."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar, assert_never

from swarmlog.events import types as ev
from swarmlog.events.log import stream_name
from swarmlog.projections.state import SessionState, Turn

T = TypeVar("T")

FORGING = "forging"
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
    """One session's forged tools, and the changes that its agents have made to themselves."""

    tools: tuple[ev.ToolForged, ...] = ()
    inherited: dict[str, dict[str, str]] = {}
    """For each agent, the ids of its promoted tools, by name."""
    running: dict[str, str] = {}
    """For each call under way, the id of its tool."""
    tallies: dict[str, Tally] = {}
    reviews: dict[str, ev.ToolReviewed] = {}
    """The last review of each tool, by its id."""
    changed: int = 0
    """The `seq` of the last change to the tools or the traits."""
    traits: dict[str, dict[str, float]] = {}
    moved: dict[str, dict[str, float]] = {}
    """For each agent and trait, its total movement in this session."""
    skills: dict[str, bool] = {}
    """True for a skill that is always in the prompt, and False for one that never is."""
    categories: tuple[str, ...] = ()
    """The categories in which a skill has been enabled."""
    evaluations: tuple[ev.SelfEvaluated, ...] = ()
    adjustments: tuple[ev.SelfAdjusted, ...] = ()

    def of(self, agent: str) -> dict[str, ev.ToolForged]:
        return {each.tool.name: each for each in self.tools if each.agent == agent}

    def tally(self, id: str) -> Tally:
        return self.tallies.get(id, Tally())

    def adjusted(self, agent: str) -> dict[str, float | str]:
        return {each.parameter: each.value for each in self.adjustments if each.agent == agent}


ForgingEvent = (
    ev.ToolStarted
    | ev.ToolResult
    | ev.ToolForged
    | ev.ToolRemoved
    | ev.ToolReviewed
    | ev.ToolsInherited
    | ev.TraitChanged
    | ev.SkillSwitched
    | ev.SelfEvaluated
    | ev.SelfAdjusted
)


def forged_in(state: SessionState) -> Forged:
    return state.features.get(FORGING) or Forged()


def apply_forging(state: SessionState, event: ForgingEvent) -> SessionState:
    if FORGING not in state.features and type(event) in (ev.ToolStarted, ev.ToolResult):
        return state  # Every tool call comes by here twice.
    forged = _changed(forged_in(state), event, state.turn)
    return state._replace(features={**state.features, FORGING: forged})


def _changed(forged: Forged, event: ForgingEvent, turn: Turn) -> Forged:
    match event:
        case ev.ToolStarted():
            return _use_started(forged, event, turn)
        case ev.ToolResult():
            return _use_ended(forged, event)
        case ev.ToolForged():
            replaced = forged.of(event.agent).get(event.tool.name)
            tools = (*[each for each in forged.tools if each is not replaced], event)
            return forged._replace(tools=tools, changed=event.seq)
        case ev.ToolRemoved():
            is_promoted = event.cause == "promoted"
            return forged._replace(
                tools=tuple(each for each in forged.tools if each.tool.id != event.id),
                tallies=forged.tallies if is_promoted else _without(forged.tallies, event.id),
                reviews=_without(forged.reviews, event.id),
                changed=event.seq,
            )
        case ev.ToolReviewed():
            return forged._replace(reviews=forged.reviews | {event.id: event})
        case ev.ToolsInherited():
            return forged._replace(inherited=forged.inherited | {event.agent: event.ids})
        case ev.TraitChanged():
            return _trait_changed(forged, event)
        case ev.SkillSwitched():
            is_new = event.enabled and not event.loaded and event.category not in forged.categories
            return forged._replace(
                skills=forged.skills | {event.skill: event.enabled},
                categories=(*forged.categories, event.category) if is_new else forged.categories,
            )
        case ev.SelfEvaluated():
            return forged._replace(evaluations=(*forged.evaluations, event))
        case ev.SelfAdjusted():
            return forged._replace(adjustments=(*forged.adjustments, event))
        case _:
            assert_never(event)


def _use_started(forged: Forged, event: ev.ToolStarted, turn: Turn) -> Forged:
    if not (started := turn.call(event.call_id)):
        return forged
    call = started.call
    own = forged.of(call.agent).get(call.tool)
    id = own.tool.id if own else forged.inherited.get(call.agent, {}).get(call.tool)
    if id is None or _is_a_test(call, turn):
        return forged
    return forged._replace(running=forged.running | {call.call_id: id})


def _is_a_test(call: ev.ToolCall, turn: Turn) -> bool:
    while call.parent and (parent := turn.call(call.parent)):
        call = parent.call
    is_creating = call.tool == WORKFLOWS and call.arguments.get("action") == "create"
    return call.tool == FORGE or is_creating


def _use_ended(forged: Forged, event: ev.ToolResult) -> Forged:
    if (id := forged.running.get(event.call_id)) is None:
        return forged
    # A cancelled call says nothing about the tool.
    use = Tally(int(event.outcome != "cancelled"), int(event.outcome == "ok"))
    tallies = forged.tallies | {id: forged.tally(id).plus(use)}
    return forged._replace(running=_without(forged.running, event.call_id), tallies=tallies)


def _trait_changed(forged: Forged, event: ev.TraitChanged) -> Forged:
    agent, trait = event.agent, event.trait
    moved = forged.moved.get(agent, {})
    return forged._replace(
        traits=forged.traits | {agent: forged.traits.get(agent, {}) | {trait: event.value}},
        moved=forged.moved | {agent: moved | {trait: moved.get(trait, 0) + abs(event.delta)}},
        changed=event.seq,
    )


def _without(table: dict[str, T], key: str) -> dict[str, T]:
    return {name: value for name, value in table.items() if name != key}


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
            tool = without_test_cases(event.tool)
            tools[tool.name] = event.model_copy(update={"tool": tool})
        elif isinstance(event, ev.ToolRemoved):
            tools = {name: each for name, each in tools.items() if each.tool.id != event.id}
        elif isinstance(event, ev.TraitChanged):
            traits[event.trait] = event
    return AgentState(tools, traits)


def agent_stream_name(swarm: str, agent: str) -> str:
    return stream_name(AGENT_STREAMS, swarm, agent)


def is_in_memory(tool: ev.ForgedTool) -> bool:
    return tool.source is not None and tool.source.code is None
