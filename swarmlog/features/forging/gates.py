"""From a request to a tool: the gates, cheapest first."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from swarmlog.definitions.agent import Flow
from swarmlog.definitions.tool import AnyTool, OutcomeUnknown
from swarmlog.events.types import ForgedTool, ToolForged
from swarmlog.features.forging import request
from swarmlog.features.forging.composing import Composed, StepFailed, fault_in_steps
from swarmlog.features.forging.inventory import ForgingBase, inventory
from swarmlog.features.forging.judging import verdict
from swarmlog.features.forging.redaction import parse_placeholder
from swarmlog.features.forging.source_cache import SourceCache, SourceRequest, unavailable
from swarmlog.features.forging.validation import ForgeRefused, difference, misfit, truncated
from swarmlog.projections.forged import is_in_memory

ExtraCheck = Callable[[ForgedTool, Mapping[str, AnyTool]], str | None]
"""A static check that the caller adds, which returns the fault or None."""


async def forge(
    forging: ForgingBase,
    flow: Flow,
    arguments: dict[str, Any],
    extra_check: ExtraCheck | None = None,
) -> dict[str, Any]:
    forging.check_enabled()
    assert flow.caller
    id, session = flow.caller.call_id, flow.context.session
    given = arguments.get("implementation")
    given = given if isinstance(given, dict) else {}
    try:
        if given.get("mode") == "sandbox" and not forging.config.allow_sandbox_tools:
            raise ForgeRefused(
                "allow_sandbox_tools",
                "This agent may not forge sandbox tools. Use mode compose, with tools that it has.",
            )
        tool = await _pass_gates(forging, flow, request.read(arguments, id), extra_check)
    except ForgeRefused:
        if source := parse_placeholder(str(given.get("code"))):
            release = partial(
                flow.serve_all, forging, SourceCache.refuse, session, source.sha256, id
            )
            await flow.remember("release", release)
        raise
    # Calls run side by side, and another may have taken the name or the last place.
    changed = flow.state.forged.changed
    flow.require(lambda state: state.forged.changed == changed)
    flow.emit(ToolForged(agent=flow.agent.name, session=session, tool=tool))
    judged = tool.verdicts[0].model_dump(include={"approved", "confidence", "reason"})
    return {"name": tool.name, "tier": "session", "verdict": judged}


async def _pass_gates(
    forging: ForgingBase, flow: Flow, tool: ForgedTool, extra_check: ExtraCheck | None
) -> ForgedTool:
    await _check_name(flow, tool.name)
    await _check_quota(forging, flow)
    claim, tools = SourceRequest(flow.context.session, tool), await flow.tools()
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
    judged = await verdict(forging, flow, "judge", tool, **evidence)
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


async def _check_quota(forging: ForgingBase, flow: Flow) -> None:
    held, most = await inventory(forging, flow), forging.config.max_session_tools
    if sum(each.id not in held.lacking for each in held.own.values()) >= most:
        raise ForgeRefused(
            "quota",
            f"The limit of {most} forged tools in a session is reached (max_session_tools). "
            "Use the tools that there are, until one is evicted or promoted.",
        )


async def _failure(
    forging: ForgingBase, flow: Flow, claim: SourceRequest, case: dict[str, Any]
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


async def _cache_source(forging: ForgingBase, flow: Flow, tool: ForgedTool) -> ForgedTool:
    async def keep() -> list[str]:
        claim = SourceRequest(flow.context.session, tool)
        accepted = await flow.serve_all(forging, SourceCache.accept, claim)
        return await flow.replicas() if any(accepted) else []

    assert tool.source
    if not (holders := await flow.remember("keep", keep)):
        raise ForgeRefused("judge", unavailable(tool.name))
    source = tool.source.model_copy(update={"holders": tuple(holders)})
    return tool.model_copy(update={"source": source})
