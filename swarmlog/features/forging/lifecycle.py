"""Forging as a capability, and a forged tool's life: its gates, promotion and removal.

A tool starts in its session's tier, and a promotion moves it to its agent's.
"""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

from swarmlog.definitions.agent import (
    Capability,
    Flow,
    Offer,
    StepFailed,
    WorkflowTool,
)
from swarmlog.definitions.model import Completion, Disclosure
from swarmlog.definitions.tool import AnyTool, OutcomeUnknown, ServiceTool
from swarmlog.events import types as ev
from swarmlog.events.errors import FORGING_DISABLED, SwarmlogError, suggestion
from swarmlog.events.log import ANYWHERE, Append, Conflict, Gone, session_stream
from swarmlog.events.types import ForgedTool, ToolForged, ToolsInherited
from swarmlog.features.forging import request
from swarmlog.features.forging.composing import Composed, checked_input, fault_in_steps
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.inventory import agent_aggregate, inventory, lacking
from swarmlog.features.forging.judges import verdict
from swarmlog.features.forging.source import (
    SourceCache,
    SourceRequest,
    holds_code,
    parse_placeholder,
    unavailable,
    without_source,
)
from swarmlog.features.forging.validation import ForgeRefused, difference, misfit, truncated
from swarmlog.projections.forged import (
    FORGE,
    FORGING,
    forged_in,
    is_in_memory,
    without_test_cases,
)
from swarmlog.projections.loading import is_gone
from swarmlog.projections.request import ModelRequest
from swarmlog.sandbox.checks import MAX_SOURCE

_BY_NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}

ExtraCheck = Callable[[ForgedTool, Mapping[str, AnyTool]], str | None]
"""A static check that the caller adds, which returns the fault or None."""

Refusal = tuple[str, str]
"""The gate that refuses a promotion, and its reason."""

_NOT_IN_FORK = "Do that in a session that is no fork."


class _ForgeTool(WorkflowTool):
    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # The shape gate checks the arguments, after the gate for sandbox tools.
        return dict(arguments)


class Sandboxed(ServiceTool):
    idempotent = read_only = True  # Sandboxed code can have no effect.

    def __init__(self, forged: ForgedTool, timeout: float) -> None:
        spec = forged.name, forged.description, forged.input_schema
        super().__init__(*spec, Forging.name, SourceCache.run, forged)
        self.forged, self.timeout = forged, timeout

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return checked_input(self.forged, arguments)


class Forging(Capability):
    name = "forging"

    def __init__(self, config: EmergentConfig) -> None:
        self.config = config
        about, schema = request.forge_description(config), request.forge_schema(config)
        forging = _ForgeTool(FORGE, about, schema, partial(forge, self))
        promoting = WorkflowTool("promote_tool", "", _BY_NAME, partial(promote, self))
        evicting = WorkflowTool("evict_tool", "", _BY_NAME, partial(evict, self))
        forging.hidden, promoting.hidden, evicting.hidden = not config.enabled, True, True
        self.tools = forging, promoting, evicting

    def check_enabled(self) -> None:
        if not self.config.enabled:
            raise SwarmlogError(FORGING_DISABLED)

    @asynccontextmanager
    async def service(self) -> AsyncIterator[SourceCache]:
        cache = SourceCache(self.config)
        try:
            yield cache
        finally:
            cache.close()

    async def offer(self, flow: Flow) -> Offer:
        held, agent = await inventory(self, flow), flow.agent.name
        names = held.promoted | held.own
        if not self.config.enabled:
            return Offer(withheld=dict.fromkeys([FORGE, *names], FORGING_DISABLED))
        ids = {name: each.id for name, each in held.promoted.items()}
        if ids != forged_in(flow.state).inherited.get(agent, {}):
            flow.note(ToolsInherited(agent=agent, ids=ids))
        available = held.available()
        return Offer(
            tools=[self._tool(flow, each) for each in available.values()],
            withheld={name: unavailable(name) for name in names if name not in available},
        )

    def disclose(self, service: SourceCache, request: ModelRequest) -> Disclosure | None:
        return service.refusals.disclose(request)

    async def receive(self, flow: Flow, completion: Completion) -> Completion:
        config = self.config
        if config.persist_sandbox_source:
            return completion
        is_in_doubt = any(it.tool != FORGE and holds_code(it.arguments) for it in completion.calls)
        tools = await flow.tool_names() if is_in_doubt else ()
        completion, taken = without_source(completion, flow.settings.max_nesting, tools)
        may_run = config.enabled and config.allow_sandbox_tools and completion.stop == "end"
        for code in taken:
            if may_run and len(code) <= MAX_SOURCE:
                await flow.serve_all(self, SourceCache.hold, flow.context._qualified_session, code)
        return completion

    async def after(self, flow: Flow) -> None:
        if self.config.enabled:
            await promote_eligible(self, flow)

    def _tool(self, flow: Flow, forged: ForgedTool) -> AnyTool:
        if forged.steps:
            return Composed(forged)
        return Sandboxed(forged, flow.settings.tool_timeout + self.config.sandbox_timeout_ms / 1000)


async def forge(
    forging: Forging,
    flow: Flow,
    arguments: dict[str, Any],
    extra_check: ExtraCheck | None = None,
) -> dict[str, Any]:
    forging.check_enabled()
    assert flow.caller
    id, session = flow.caller.call_id, flow.context._qualified_session
    given = arguments.get("implementation")
    given = given if isinstance(given, dict) else {}
    try:
        if given.get("mode") == "sandbox" and not forging.config.allow_sandbox_tools:
            raise ForgeRefused(
                "allow_sandbox_tools",
                "This agent may not forge sandbox tools. Use mode compose, with tools that it has.",
            )
        candidate = request.read(arguments, id, forging.config.sandbox_runner)
        tool = await _pass_gates(forging, flow, candidate, extra_check)
    except ForgeRefused:
        if source := parse_placeholder(str(given.get("code"))):
            refused = session, source.sha256, id, flow.caller.step is None
            release = partial(flow.serve_all, forging, SourceCache.refuse, *refused)
            await flow.remember("release", release)
        raise
    # Calls run side by side, and another may have taken the name or the last place.
    flow.require(FORGING, changed=forged_in(flow.state).changed)
    flow.emit(ToolForged(agent=flow.agent.name, session=str(session), tool=tool))
    judged = tool.verdicts[0].model_dump(include={"approved", "confidence", "reason"})
    return {"name": tool.name, "tier": "session", "verdict": judged}


async def _pass_gates(
    forging: Forging, flow: Flow, tool: ForgedTool, extra_check: ExtraCheck | None
) -> ForgedTool:
    await _check_name(flow, tool.name)
    await _check_quota(forging, flow)
    claim, tools = SourceRequest(flow.context._qualified_session, tool), await flow.tools()
    if tool.source:
        fault = await flow.remember("check", partial(flow.serve, forging, SourceCache.check, claim))
    else:
        fault = fault_in_steps(tool, tools) or (extra_check and extra_check(tool, tools))
    if fault:
        raise ForgeRefused("static check", fault)
    if not tool.test_cases:
        raise ForgeRefused(
            "test", "Give at least one test case, with its input and what is expected."
        )
    for number, case in enumerate(tool.test_cases, 1):
        if fault := await _failure(forging, flow, claim, case):
            raise ForgeRefused("test", f"Test case {number} failed. {fault}")
    called = {each.tool: tools[each.tool].description for each in tool.steps}
    evidence = {"tools_called": called} if called else {}
    judged = await verdict(forging, forging.config, flow, "judge", tool, **evidence)
    if not judged.approved:
        raise ForgeRefused("judge", judged.reason)
    tool = tool.model_copy(update={"verdicts": (judged,)})
    return await _cache_source(forging, flow, tool) if is_in_memory(tool) else tool


async def _check_name(flow: Flow, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        rule = "Use up to 64 letters, digits, '_' and '-', starting with a letter."
        raise ForgeRefused("name", f"{truncated(name, 80)!r} cannot name a tool. {rule}")
    if name in await flow.tool_names():
        raise ForgeRefused(
            "name", f"A tool named '{name}' already exists. Use it, or another name."
        )


async def _check_quota(forging: Forging, flow: Flow) -> None:
    held, most = await inventory(forging, flow), forging.config.max_session_tools
    if sum(each.id not in held.lacking for each in held.own.values()) >= most:
        raise ForgeRefused(
            "quota",
            f"The limit of {most} forged tools in a session is reached (max_session_tools). "
            "Use the tools that there are, until one is evicted or promoted.",
        )


async def _failure(
    forging: Forging, flow: Flow, claim: SourceRequest, case: dict[str, Any]
) -> str | None:
    if fault := misfit(case["input"], claim.tool.input_schema):
        return f"Its input does not fit input_schema. {fault}"
    if claim.tool.source:
        test = partial(flow.serve, forging, SourceCache.test, claim, case)
        return cast(str | None, await flow.remember("test", test))
    try:
        output = await Composed(claim.tool).run(flow, case["input"], case)
    except (StepFailed, OutcomeUnknown) as error:
        return str(error)
    return difference(output, case["expected"])


async def _cache_source(forging: Forging, flow: Flow, tool: ForgedTool) -> ForgedTool:
    async def keep() -> list[str]:
        claim = SourceRequest(flow.context._qualified_session, tool)
        accepted = await flow.serve_all(forging, SourceCache.accept, claim)
        return await flow.replicas() if any(accepted) else []

    assert tool.source
    if not (holders := await flow.remember("keep", keep)):
        raise ForgeRefused("judge", unavailable(tool.name))
    source = tool.source.model_copy(update={"holders": tuple(holders)})
    return tool.model_copy(update={"source": source})


async def promote_eligible(forging: Forging, flow: Flow) -> None:
    for each in forged_in(flow.state).of(flow.agent.name).values():
        with suppress(ForgeRefused):
            _check_eligible(forging, flow, each.tool, asked=False)
            await _promote(forging, flow, each.tool)


async def promote(forging: Forging, flow: Flow, arguments: dict[str, Any]) -> dict[str, Any]:
    tool, is_own = await _named(forging, flow, arguments["name"])
    if is_own:
        review = forged_in(flow.state).reviews.get(tool.id)
        # A review ran during this call.
        if review and flow.caller and review.seq > flow.caller.seq:
            _check_approved(review)
        _check_eligible(forging, flow, tool, asked=True)
        await _promote(forging, flow, tool)
    return {"name": tool.name, "tier": "agent"}


async def evict(forging: Forging, flow: Flow, arguments: dict[str, Any]) -> dict[str, Any]:
    tool, is_own = await _named(forging, flow, arguments["name"])
    if flow.state.in_fork and not is_own:
        raise SwarmlogError(f"A fork cannot retire '{tool.name}' for all sessions. {_NOT_IN_FORK}")
    removed = ev.ToolRemoved(id=tool.id, cause="evicted" if is_own else "retired")
    forged = forged_in(flow.state).of(flow.agent.name).get(tool.name)

    async def remove() -> None:
        if not is_own:
            # An erased tenant's stream is empty, and must stay so.
            await agent_aggregate(flow).append(lambda state: [removed] if state.tools else [])
        # A fork shares the source with the session that forged it.
        if is_in_memory(tool) and (not forged or forged.session == flow.context.session):
            await flow.serve_all(forging, SourceCache.drop, tool.id)

    await flow.remember("evict", remove)
    flow.emit(removed)
    return {"name": tool.name, "tier": "session" if is_own else "agent"}


async def _named(forging: Forging, flow: Flow, name: str) -> tuple[ev.ForgedTool, bool]:
    """Wait for any review to end. Return the tool, and whether it is in the session's tier."""
    forging.check_enabled()
    await flow.catch_up()
    held = await inventory(forging, flow)
    if (tool := (held.promoted | held.own).get(name)) is None:
        choices = suggestion(name, held.promoted | held.own)
        raise SwarmlogError(f"There is no forged tool '{name}'. {choices}")
    return tool, name in held.own


def _check_eligible(forging: Forging, flow: Flow, tool: ev.ForgedTool, asked: bool) -> None:
    if flow.state.in_fork:
        raise ForgeRefused(
            "fork", f"A fork cannot give '{tool.name}' to all sessions. {_NOT_IN_FORK}"
        )
    forged, threshold = forged_in(flow.state), forging.config.promotion_threshold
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


async def _promote(forging: Forging, flow: Flow, tool: ev.ForgedTool) -> None:
    if refusal := await flow.remember("room", partial(_obstacle, forging, flow, tool)):
        raise ForgeRefused(*refusal)
    review = forged_in(flow.state).reviews.get(tool.id)
    if not (review and all(each.approved for each in review.verdicts)):
        flow.emit(review := await _reviewed(forging, flow, tool))
        _check_approved(review)
    tool = tool.model_copy(update={"verdicts": (*tool.verdicts, *review.verdicts)})
    if refusal := await flow.remember("promote", partial(_add_to_agent, forging, flow, tool)):
        raise ForgeRefused(*refusal)
    flow.emit(ev.ToolRemoved(id=tool.id, cause="promoted"))


async def _reviewed(forging: Forging, flow: Flow, tool: ev.ForgedTool) -> ev.ToolReviewed:
    tally = forged_in(flow.state).tally(tool.id)
    review = partial(verdict, forging, forging.config, flow, tool=tool, statistics=tally._asdict())
    verdicts = [await review("safety")]
    if verdicts[0].answered:
        verdicts.append(await review("correctness"))
    return ev.ToolReviewed(id=tool.id, uses=tally.uses, verdicts=tuple(verdicts))


async def _add_to_agent(forging: Forging, flow: Flow, tool: ev.ForgedTool) -> Refusal | None:
    """Promote the tool. The append is conditional, so the quota holds in a race.

    It also fails if the session has been erased, or it would bring an erased tenant back.
    """
    stream, own = agent_aggregate(flow), session_stream(flow.context._qualified_session)
    incarnation = (await flow.log.incarnations([own])).get(own)
    tool = without_test_cases(tool)
    promoted = ev.ToolPromoted(swarm=flow.context.swarm, agent=flow.agent.name, tool=tool)
    while incarnation is not None:
        await stream.refresh()
        if (there := stream.state.tools.get(tool.name)) and there.tool.id == tool.id:
            return None
        append = stream.appending([promoted])
        if refusal := await _obstacle(forging, flow, tool):
            return refusal
        try:
            await flow.log.append(append, Append(own, ANYWHERE, incarnation=incarnation))
        except Conflict:
            continue
        except Gone:
            break
    return "source", "The session has been erased."


async def _obstacle(forging: Forging, flow: Flow, tool: ev.ForgedTool) -> Refusal | None:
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
    own = forged_in(flow.state).of(flow.agent.name)
    if first := [each.tool for each in tool.steps if each.tool in own]:
        return "steps", f"It calls '{first[0]}', which only this session has. Promote that first."
    return None
