"""The effects of a call's admission: finding its tool, and asking users' code and relatives."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, assert_never

from swarmlog.actors.turn.calls import running
from swarmlog.actors.turn.core import effects, planning
from swarmlog.actors.turn.core.call import Call, are_equal, running_children
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.effects import AdmissionEffect
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Delegate
from swarmlog.definitions.approval import Approval
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.signature import Companion
from swarmlog.definitions.tool import AnyTool
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, RuntimeGone, describe, safe_to_store
from swarmlog.events.log import session_stream
from swarmlog.events.plain import to_plain, to_text
from swarmlog.events.values import UnknownCall
from swarmlog.projections.loading import load_state
from swarmlog.projections.request import ModelCall
from swarmlog.projections.state import SessionState
from swarmlog.tools import user_code
from swarmlog.tools.hook_calls import objection


async def finish(ctx: StepContext, plan: Changes | AdmissionEffect) -> Changes:
    """Perform this effect of an admission, and any that follow it."""
    match plan:
        case list():
            return plan
        case effects.FindTool(call):
            call = await with_offers(ctx, call)
            return await finish(ctx, planning.admit(call, ctx.env(call.state)))
        case effects.ValidateCall():
            return await _validate(ctx, *plan)
        case effects.CheckRepeats(call, arguments):
            flow = TurnFlow(ctx, call.state, call.agent, call.open.call)
            return await flow.perform(partial(_unless_a_repeat, ctx, call, arguments, flow))
        case effects.AskIfApprovalNeeded():
            return await _ask_if_needed(ctx, *plan)
        case effects.FindRunner(call):
            return await running.start(ctx, call)
    assert_never(plan)


async def with_offers(ctx: StepContext, call: Call) -> Call:
    offers = await TurnFlow(ctx, call.state, call.agent).offers()
    return Call.of(call.state, call.id, call.setups, offers)


async def _validate(ctx: StepContext, call: Call, arguments: dict[str, Any]) -> Changes:
    tool, hook = call.tool, call.setups.hooks[call.agent.name].validate_tool_call
    assert tool and hook
    shown = ModelCall(call.id, tool.name, to_plain(call.arguments))
    who = {"client": call.state.client, "agent": call.agent.name}
    title = "The hook validate_tool_call"
    verdict = await ctx.caller(call.state).decide(
        title, hook, call=shown, **who, tool=tool.name, arguments=shown.arguments
    )
    if (reason := objection(title, verdict)) is not None:
        return call.invalid(f"The call did not run. {reason or 'It is not allowed as it stands.'}")
    return await finish(ctx, planning.admit_valid(call, arguments, ctx.env(call.state)))


async def _unless_a_repeat(
    ctx: StepContext, call: Call, arguments: dict[str, Any], flow: TurnFlow
) -> Changes:
    tool = call.tool
    assert tool
    unknown = await unknown_calls(ctx, call, flow)
    held = repeated(call, tool, unknown)
    settled: Changes = []
    while held and (found := await _reconciled(ctx, call, tool, held[0], flow)):
        earlier, took_effect = held.pop(0), found["how"] == "ok"
        settled.append(ev.CallReconciled(call_id=earlier.call_id, took_effect=took_effect))
        if took_effect:  # The model made this call without knowing that.
            is_same = are_equal(tool, earlier.arguments, call.arguments)
            content = (
                f"This call did not run, because the earlier call with {to_text(earlier.arguments)}"
                f" turns out to have taken effect. Its result: {found['content']}"
            )
            return [*settled, *call.result("ok" if is_same else "error", content)]
    if held:
        reason = "An earlier call of this tool may or may not have taken effect."
        return [*settled, *call.waiting("approval", reason, ambient.now(), held)]
    if missing := await missing_tool(ctx, call, unknown):
        reason = f"A call of '{missing}', a tool that is gone, may or may not have taken effect."
        return [*settled, *call.waiting("approval", reason, ambient.now())]
    return [*settled, *await finish(ctx, planning.admit_new(call, arguments, ctx.env(call.state)))]


async def _reconciled(
    ctx: StepContext, call: Call, tool: AnyTool, earlier: UnknownCall, flow: TurnFlow
) -> dict[str, str] | None:
    """What `reconcile` says by now of an earlier call, which may since have ended."""

    async def ask() -> dict[str, str] | None:
        ended = await running.reconcile_again(ctx, call, earlier)
        return ended and {"how": ended.how, "content": ended.content}

    is_own = earlier.runner and earlier.arguments is not None
    is_own = is_own and ctx.setups.swarm.current_name(earlier.agent) == call.agent.name
    return await flow.remember("reconcile", ask) if tool.reconcile and is_own else None


async def _ask_if_needed(ctx: StepContext, call: Call, arguments: dict[str, Any]) -> Changes:
    assert call.tool and isinstance(call.tool.approval, Companion)
    context = ToolContext.within(ctx.context(call.state, call.agent), call.id)
    context.check_deps(needs_approval := call.tool.approval.bound(arguments, context))
    try:
        async with asyncio.timeout(seconds := call.settings.tool_timeout) as limit:
            answer = await user_code.call(needs_approval, seconds)
        if answer:
            if not isinstance(answer, Approval):
                answer = Approval(answer if isinstance(answer, str) else None)
            reason, now = safe_to_store(answer.reason or planning.NEEDS_APPROVAL), ambient.now()
            return call.waiting("approval", reason, now, deadline=answer.deadline(now))
    except (RuntimeGone, Outage):
        raise
    except Exception as error:
        if isinstance(error, RuntimeClosed) and ctx.host.closing:
            raise
        cause = f"took over {seconds:g} s." if limit.expired() else f"raised {describe(error)}"
        return call.waiting("approval", f"The approval check {cause}", ambient.now())
    return await running.start(ctx, call)


# Which calls might repeat one whose outcome is unknown, in a session or in its relatives.


async def unknown_calls(ctx: StepContext, call: Call, flow: TurnFlow) -> list[UnknownCall]:
    """The session's own, then those of its relatives, with turns numbered as the session's are."""

    async def of_relatives() -> list[dict[str, Any]]:
        session, root = ctx.session, call.state
        while root.parent:
            session = root.parent
            root = await load_state(ctx.log, session_stream(session))
        return [
            each.model_dump()
            | {"turn": call.state.turn.number if each.turn == state.turn.number else 0}
            | {"runner": None, "via": None, "denied_in": None}
            async for name, state in _with_descendants(ctx, session, root)
            if name != ctx.session
            for each in state.unsettled
        ]

    others = await flow.remember("unknown calls", of_relatives) if call.has_relatives() else ()
    return [*call.state.unsettled, *(UnknownCall(**each) for each in others)]


async def _with_descendants(
    ctx: StepContext, session: str, state: SessionState
) -> AsyncIterator[tuple[str, SessionState]]:
    """A session, and the children that have not yet handed their unknown calls up to it."""
    yield session, state
    for child in running_children(ctx.setups, state):
        child_state = await load_state(ctx.log, session_stream(child))
        async for each in _with_descendants(ctx, child, child_state):
            yield each


def repeated(call: Call, tool: AnyTool, unknown: Sequence[UnknownCall]) -> list[UnknownCall]:
    """Those of the unknown calls that this call might repeat."""
    turn = call.state.turn.number
    if isinstance(tool, Delegate):  # By any other path, the child's own calls are held up instead.
        return [
            each
            for each in unknown
            if each.turn == turn and (each.tool if each.runner else each.via) in tool.names
        ]
    if tool.is_repeatable:
        return []
    is_guarded = tool.approval or tool.reconcile

    def is_same(earlier: UnknownCall) -> bool:
        versions = [earlier.arguments, *([] if earlier.asked is None else [earlier.asked])]
        return any(are_equal(tool, each, call.arguments) for each in versions)

    return [
        each
        for each in unknown
        if each.tool in tool.names and (each.turn == turn or is_guarded or is_same(each))
    ]


async def missing_tool(ctx: StepContext, call: Call, unknown: Sequence[UnknownCall]) -> str | None:
    """A tool of this turn's unknown calls that today's code lacks, and may have renamed."""
    for each in unknown:
        agent = ctx.setups.swarm.agent(each.agent)
        if each.turn != call.state.turn.number or agent.tool(each.tool):
            continue
        if each.tool not in await TurnFlow(ctx, call.state, agent).tool_names():
            return each.tool
    return None
