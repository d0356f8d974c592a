"""Whether a tool call starts, waits or is turned down."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from swarmlog.actors.turn.calls import repeats, running
from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.calls.handoffs import hand_off
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes, Stale
from swarmlog.actors.turn.step_context import Job, Plan, performed
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.signature import Companion, InvalidArguments
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, RuntimeGone, describe, safe_to_store
from swarmlog.events.plain import to_plain, to_text
from swarmlog.events.values import UnknownCall, WaitKind
from swarmlog.projections.request import ModelCall
from swarmlog.projections.state import SessionState
from swarmlog.tools import user_code
from swarmlog.tools.hook_calls import objection


def admission(call: Call) -> Plan:
    plan = call.plan(_admit)
    return plan if isinstance(plan, list) else partial(_unless_stale, call, plan)


async def _unless_stale(call: Call, job: Job) -> Changes:
    """A sibling's outcome may turn out unknown while the job waits for users' code."""

    def check(state: SessionState) -> Changes:
        if state.unknown != call.state.unknown:
            raise Stale
        return []

    return [check, *await job()]


def _admit(call: Call) -> Plan:
    tool, asked = call.tool, call.open.call
    if asked.question:
        return call.result("ok", "It was approved.", by=call.open.approved_by)
    if tool is None and call.withheld:
        return call.result("error", call.withheld)
    if tool is None:
        names = ", ".join(call.choices) or "none"
        return call.invalid(f"There is no tool '{asked.tool}'. Your tools are: {names}.")
    hook = call.scene.setups.hooks[call.agent.name].validate_tool_call
    if type(tool) is Handoff:  # Code may move the session while the hook runs.
        move: Changes = [lambda state: hand_off(call.scene, state, call.open, tool)]
        return partial(_validated, call, tool, hook, lambda: move) if hook else move
    try:
        arguments = tool.parse(asked.arguments)
    except InvalidArguments as error:
        return call.invalid(f"The call did not run. {error}")
    if hook and not tool.hidden:
        return partial(_validated, call, tool, hook, partial(_gate, call, tool, arguments))
    return _gate(call, tool, arguments)


async def _validated(call: Call, tool: AnyTool, hook: Any, then: Callable[[], Plan]) -> Changes:
    shown = ModelCall(call.id, tool.name, to_plain(call.open.call.arguments))
    who = {"client": call.state.client, "agent": call.agent.name}
    title = "The hook validate_tool_call"
    verdict = await call.scene.caller(call.state).decide(
        title,
        hook,
        call=shown,
        **who,
        tool=tool.name,
        arguments=shown.arguments,
    )
    if (reason := objection(title, verdict)) is not None:
        return call.invalid(f"The call did not run. {reason or 'It is not allowed as it stands.'}")
    return await performed(then())


def _gate(call: Call, tool: AnyTool, arguments: dict[str, Any]) -> Plan:
    if tool.external:
        return _wait(call, tool, "external", "The tool is run by the caller.")
    if call.open.waiting and call.open.waiting.signature != tool.fingerprint:
        return _wait(call, tool, "approval", "The tool has changed since it was approved.")
    if call.open.approved:
        return call.start(tool)
    if not tool.read_only and (call.state.unsettled or repeats.has_relatives(call)):
        flow = TurnFlow(call.scene, call.state, call.agent, call.open.call)
        return partial(flow.perform, partial(_unless_a_repeat, call, tool, arguments, flow))
    return _unless_approval_is_needed(call, tool, arguments)


async def _unless_a_repeat(
    call: Call, tool: AnyTool, arguments: dict[str, Any], flow: TurnFlow
) -> Changes:
    unknown = await repeats.unknown_calls(call, flow)
    held = repeats.repeated(call, tool, unknown)
    settled: Changes = []
    while held and (found := await _reconciled(call, tool, held[0], flow)):
        earlier, took_effect = held.pop(0), found["how"] == "ok"
        settled.append(ev.CallReconciled(call_id=earlier.call_id, took_effect=took_effect))
        if took_effect:  # The model made this call without knowing that.
            is_same = repeats.are_equal(tool, earlier.arguments, call.arguments)
            content = (
                f"This call did not run, because the earlier call with {to_text(earlier.arguments)}"
                f" turns out to have taken effect. Its result: {found['content']}"
            )
            return [*settled, *call.result("ok" if is_same else "error", content)]
    if held:
        reason = "An earlier call of this tool may or may not have taken effect."
        return [*settled, *_wait(call, tool, "approval", reason, held)]
    if missing := await repeats.missing_tool(call, unknown):
        reason = f"A call of '{missing}', a tool that is gone, may or may not have taken effect."
        return [*settled, *_wait(call, tool, "approval", reason)]
    return [*settled, *await performed(_unless_approval_is_needed(call, tool, arguments))]


async def _reconciled(
    call: Call, tool: AnyTool, earlier: UnknownCall, flow: TurnFlow
) -> dict[str, str] | None:
    """What `reconcile` says by now of an earlier call, which may since have ended."""

    async def ask() -> dict[str, str] | None:
        ended = await running.reconcile_again(call, earlier)
        return ended and {"how": ended.how, "content": ended.content}

    is_own = earlier.runner and earlier.agent == call.agent.name and earlier.arguments is not None
    return await flow.remember("reconcile", ask) if tool.reconcile and is_own else None


def _unless_approval_is_needed(call: Call, tool: AnyTool, arguments: dict[str, Any]) -> Plan:
    if call.state.in_fork and not tool.is_repeatable:
        return _wait(call, tool, "approval", "This is a fork, and the call would have its effect.")
    if isinstance(tool.approval, Companion):
        return partial(_ask_if_needed, call, tool, tool.approval, arguments)
    return _wait(call, tool, "approval", _NEEDED) if tool.approval else call.start(tool)


_NEEDED = "The call needs approval."


async def _ask_if_needed(
    call: Call, tool: AnyTool, approval: Companion, arguments: dict[str, Any]
) -> Changes:
    context = ToolContext.within(call.scene.context(call.state, call.agent), call.id)
    context.check_deps(needs_approval := approval.bound(arguments, context))
    try:
        async with asyncio.timeout(seconds := call.settings.tool_timeout) as limit:
            answer = await user_code.call(needs_approval)
        if answer:
            reason = safe_to_store(answer) if isinstance(answer, str) else _NEEDED
            return _wait(call, tool, "approval", reason)
    except (RuntimeGone, Outage):
        raise
    except Exception as error:
        if isinstance(error, RuntimeClosed) and call.scene.home.closing:
            raise
        cause = f"took over {seconds:g} s." if limit.expired() else f"raised {describe(error)}"
        return _wait(call, tool, "approval", f"The approval check {cause}")
    return await performed(call.start(tool))


def _wait(
    call: Call, tool: AnyTool, kind: WaitKind, reason: str, held: Sequence[UnknownCall] = ()
) -> Changes:
    limit = (tool.timeout if tool.external else None) or call.settings.wait_timeout
    event = ev.CallWaiting(
        call_id=call.id,
        kind=kind,
        reason=reason,
        signature=tool.fingerprint,
        deadline=limit and ambient.now() + limit,
        for_client=tool.external == "client",
        repeats=tuple(each.call_id for each in held),
    )
    return [event]
