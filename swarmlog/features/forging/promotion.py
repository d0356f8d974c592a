"""Moving a tool from a session's tier to its agent's, and out of either."""

from contextlib import suppress
from functools import partial
from typing import Any

from swarmlog.definitions.agent import Flow
from swarmlog.events import types as ev
from swarmlog.events.errors import SwarmlogError, suggestion
from swarmlog.events.log import Conflict
from swarmlog.features.forging.inventory import ForgingBase, agent_aggregate, inventory, lacking
from swarmlog.features.forging.judging import verdict
from swarmlog.features.forging.source_cache import SourceCache, unavailable
from swarmlog.features.forging.validation import ForgeRefused
from swarmlog.projections.forged import is_in_memory, without_test_cases
from swarmlog.projections.loading import is_gone

Refusal = tuple[str, str]
"""The gate that refuses a promotion, and its reason."""

_NOT_IN_FORK = "Do that in a session that is no fork."


async def promote_eligible(forging: ForgingBase, flow: Flow) -> None:
    for each in flow.state.forged.of(flow.agent.name).values():
        with suppress(ForgeRefused):
            _check_eligible(forging, flow, each.tool, asked=False)
            await _promote(forging, flow, each.tool)


async def promote(forging: ForgingBase, flow: Flow, arguments: dict[str, Any]) -> dict[str, Any]:
    tool, is_own = await _named(forging, flow, arguments["name"])
    if is_own:
        review = flow.state.forged.reviews.get(tool.id)
        # A review ran during this call.
        if review and flow.caller and review.seq > flow.caller.seq:
            _check_approved(review)
        _check_eligible(forging, flow, tool, asked=True)
        await _promote(forging, flow, tool)
    return {"name": tool.name, "tier": "agent"}


async def evict(forging: ForgingBase, flow: Flow, arguments: dict[str, Any]) -> dict[str, Any]:
    tool, is_own = await _named(forging, flow, arguments["name"])
    if flow.state.in_fork and not is_own:
        raise SwarmlogError(f"A fork cannot retire '{tool.name}' for all sessions. {_NOT_IN_FORK}")
    removed = ev.ToolRemoved(id=tool.id, cause="evicted" if is_own else "retired")
    forged = flow.state.forged.of(flow.agent.name).get(tool.name)

    async def remove() -> None:
        if not is_own:
            await agent_aggregate(flow).append(lambda _: [removed])
        # A fork shares the source with the session that forged it.
        if is_in_memory(tool) and (not forged or forged.session == flow.context.session):
            await flow.serve_all(forging, SourceCache.drop, tool.id)

    await flow.remember("evict", remove)
    flow.emit(removed)
    return {"name": tool.name, "tier": "session" if is_own else "agent"}


async def _named(forging: ForgingBase, flow: Flow, name: str) -> tuple[ev.ForgedTool, bool]:
    """Wait for any review to end. Return the tool, and whether it is in the session's tier."""
    forging.check_enabled()
    await flow.catch_up()
    held = await inventory(forging, flow)
    if (tool := (held.promoted | held.own).get(name)) is None:
        choices = suggestion(name, held.promoted | held.own)
        raise SwarmlogError(f"There is no forged tool '{name}'. {choices}")
    return tool, name in held.own


def _check_eligible(forging: ForgingBase, flow: Flow, tool: ev.ForgedTool, asked: bool) -> None:
    if flow.state.in_fork:
        raise ForgeRefused(
            "fork", f"A fork cannot give '{tool.name}' to all sessions. {_NOT_IN_FORK}"
        )
    forged, threshold = flow.state.forged, forging.config.promotion_threshold
    (uses, successes), review = forged.tally(tool.id), forged.reviews.get(tool.id)
    if uses < threshold.uses or successes / uses < threshold.confidence:
        raise ForgeRefused(
            "threshold",
            f"'{tool.name}' is not eligible: it has {uses} uses and {successes} successes, and "
            f"needs {threshold.uses} uses at a confidence of {threshold.confidence:g}.",
        )
    if review is None or (due := review.uses + threshold.uses - uses) <= 0:
        return
    if not asked or all(each.answered for each in review.verdicts):
        _check_approved(review, f" The next review is after {due} more uses.")


def _check_approved(review: ev.ToolReviewed, more: str = "") -> None:
    if against := [each for each in review.verdicts if not each.approved]:
        reasons = " ".join(f"The {each.role} reviewer refused: {each.reason}" for each in against)
        raise ForgeRefused("review", reasons + more)


async def _promote(forging: ForgingBase, flow: Flow, tool: ev.ForgedTool) -> None:
    if refusal := await flow.remember("room", partial(_obstacle, forging, flow, tool)):
        raise ForgeRefused(*refusal)
    review = flow.state.forged.reviews.get(tool.id)
    if not (review and all(each.approved for each in review.verdicts)):
        flow.emit(review := await _reviewed(forging, flow, tool))
        _check_approved(review)
    tool = tool.model_copy(update={"verdicts": (*tool.verdicts, *review.verdicts)})
    if refusal := await flow.remember("promote", partial(_add_to_agent, forging, flow, tool)):
        raise ForgeRefused(*refusal)
    flow.emit(ev.ToolRemoved(id=tool.id, cause="promoted"))


async def _reviewed(forging: ForgingBase, flow: Flow, tool: ev.ForgedTool) -> ev.ToolReviewed:
    tally = flow.state.forged.tally(tool.id)
    review = partial(verdict, forging, flow, tool=tool, statistics=tally._asdict())
    verdicts = [await review("safety")]
    if verdicts[0].answered:
        verdicts.append(await review("correctness"))
    return ev.ToolReviewed(id=tool.id, uses=tally.uses, verdicts=tuple(verdicts))


async def _add_to_agent(forging: ForgingBase, flow: Flow, tool: ev.ForgedTool) -> Refusal | None:
    """Promote the tool. The append is conditional, so the quota holds in a race."""
    stream = agent_aggregate(flow)
    tool = without_test_cases(tool)
    promoted = ev.ToolPromoted(swarm=flow.context.swarm, agent=flow.agent.name, tool=tool)
    while True:
        await stream.refresh()
        if (there := stream.state.tools.get(tool.name)) and there.tool.id == tool.id:
            return None
        append = stream.appending([promoted])
        if refusal := await _obstacle(forging, flow, tool):
            return refusal
        with suppress(Conflict):
            await flow.log.append(append)


async def _obstacle(forging: ForgingBase, flow: Flow, tool: ev.ForgedTool) -> Refusal | None:
    promoted = [each.tool for each in (await agent_aggregate(flow).refresh()).tools.values()]
    if any(each.id == tool.id for each in promoted):
        return None
    missing = await lacking(forging, flow, [tool, *promoted])
    if tool.id in missing:
        return "source", unavailable(tool.name)
    # A tool that only another runtime can run still takes up its name and a place.
    names = [it.name for it in promoted if not (it.id in missing and await is_gone(flow.log, it))]
    if tool.name in names:
        return "name", f"The agent already has another tool named '{tool.name}'."
    if len(names) >= (most := forging.config.max_agent_tools):
        return "quota", f"The limit of {most} promoted tools is reached (max_agent_tools)."
    own = flow.state.forged.of(flow.agent.name)
    if first := [each.tool for each in tool.steps if each.tool in own]:
        return "steps", f"It calls '{first[0]}', which only this session has. Promote that first."
    return None
