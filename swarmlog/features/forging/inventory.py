"""The forged tools that an agent has in a session, and whether this runtime has their source."""

from typing import Any, NamedTuple

from swarmlog.actors.aggregate import Aggregate, agent_stream
from swarmlog.definitions.agent import (
    Capability,
    Flow,
)
from swarmlog.events.tenants import qualified
from swarmlog.events.types import ForgedTool
from swarmlog.features.forging.source import (
    SourceCache,
)
from swarmlog.projections.forged import (
    AgentState,
    agent_stream_name,
    forged_in,
    is_in_memory,
)


class Inventory(NamedTuple):
    own: dict[str, ForgedTool]
    promoted: dict[str, ForgedTool]
    lacking: list[str]
    """The ids of the tools whose source this runtime does not have."""

    def available(self) -> dict[str, ForgedTool]:
        """Return the usable tools. A session's own tool hides a promoted one of the same name."""
        both = (*self.promoted.values(), *self.own.values())
        return {each.name: each for each in both if each.id not in self.lacking}


def agent_aggregate(flow: Flow) -> Aggregate[AgentState]:
    name = agent_stream_name(flow.context.swarm, qualified(flow.agent.name, flow.state.tenant))
    return flow.stream(name, lambda: agent_stream(flow.log, name))


async def inventory(forging: Capability, flow: Flow) -> Inventory:
    """Return the agent's forged tools, read once a turn and after each change in the session."""
    forged = forged_in(flow.state)
    own = {name: each.tool for name, each in forged.of(flow.agent.name).items()}

    async def load() -> dict[str, Any]:
        promoted = [each.tool for each in (await agent_aggregate(flow).refresh()).tools.values()]
        return {
            "promoted": [each.model_dump(exclude={"verdicts"}) for each in promoted],
            "lacking": await lacking(forging, flow, [*own.values(), *promoted]),
        }

    seen = await flow.remember(f"tools after {forged.changed}", load)
    promoted = {each["name"]: ForgedTool(**each) for each in seen["promoted"]}
    return Inventory(own, promoted, seen["lacking"])


async def lacking(forging: Capability, flow: Flow, tools: list[ForgedTool]) -> list[str]:
    ids = [each.id for each in tools if is_in_memory(each)]
    ids = await flow.serve(forging, SourceCache.lacking, ids) if ids else []
    # A replica that has restarted copies the source from the others.
    if ids and flow.agent.replicas > 1:
        for copies in await flow.serve_all(forging, SourceCache.copies, ids):
            for id in copies.keys() & ids:
                await flow.serve(forging, SourceCache.keep, id, copies[id])
                ids.remove(id)
    return ids
