"""The forged tools that an agent has in a session, from both tiers."""

from typing import Any, NamedTuple

from swarmlog.actors.aggregate import Aggregate, agent_stream
from swarmlog.definitions.agent import Capability, Flow
from swarmlog.events.types import ForgedTool
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.source_cache import SourceCache
from swarmlog.projections.forged import AgentState, agent_stream_name, is_in_memory


class Workshop(Capability):
    """The ability whose service is the vault."""

    name = "forging"
    config: EmergentConfig


class Inventory(NamedTuple):
    own: dict[str, ForgedTool]
    promoted: dict[str, ForgedTool]
    lacking: list[str]
    """The ids of those whose source this runtime does not have."""

    def available(self) -> dict[str, ForgedTool]:
        """The session's own tool keeps its name, should another be promoted under it."""
        both = (*self.promoted.values(), *self.own.values())
        return {each.name: each for each in both if each.id not in self.lacking}


def lasting(flow: Flow) -> Aggregate[AgentState]:
    name = agent_stream_name(flow.context.swarm, flow.agent.name)
    return flow.stream(name, lambda: agent_stream(flow.log, name))


async def inventory(shop: Workshop, flow: Flow) -> Inventory:
    """Taken once a turn, and again after each change in the session."""
    forged = flow.state.forged
    own = {name: each.tool for name, each in forged.of(flow.agent.name).items()}

    async def look() -> dict[str, Any]:
        promoted = [each.tool for each in (await lasting(flow).refresh()).tools.values()]
        return {
            "promoted": [each.model_dump(exclude={"verdicts"}) for each in promoted],
            "lacking": await lacking(shop, flow, [*own.values(), *promoted]),
        }

    seen = await flow.remember(f"tools after {forged.changed}", look)
    promoted = {each["name"]: ForgedTool(**each) for each in seen["promoted"]}
    return Inventory(own, promoted, seen["lacking"])


async def lacking(shop: Workshop, flow: Flow, tools: list[ForgedTool]) -> list[str]:
    ids = [each.id for each in tools if is_in_memory(each)]
    ids = await flow.serve(shop, SourceCache.lacking, ids) if ids else []
    if ids and flow.agent.replicas > 1:  # One that has restarted gets them from the others.
        for copies in await flow.serve_all(shop, SourceCache.copies, ids):
            for id in copies.keys() & ids:
                await flow.serve(shop, SourceCache.keep, id, copies[id])
                ids.remove(id)
    return ids
