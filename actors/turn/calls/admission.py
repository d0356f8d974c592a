"""Whether a tool call starts, waits or is turned down."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from swarmlog.actors.turn.calls import running
from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.calls.handoffs import hand_off
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes, Stale
from swarmlog.actors.turn.step_context import Job, Plan, StepContext, performed
from swarmlog.definitions.agent import Delegate
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.signature import Companion, InvalidArguments
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, RuntimeGone, describe, safe_to_store
from swarmlog.events.log import CHILD, session_stream
from swarmlog.events.plain import to_plain, to_text
from swarmlog.events.values import UnknownCall, WaitKind
from swarmlog.projections.loading import load_state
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
    hook = call.ctx.setups.hooks[call.agent.name].validate_tool_call
    if type(tool) is Handoff:  # Code may move the session while the hook runs.
        move: Changes = [lambda state: hand_off(call.ctx, state, call.open, tool)]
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
    verdict = await call.ctx.caller(call.state).decide(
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
    if not tool.read_only and (call.state.unsettled or has_relatives(call)):
        flow = TurnFlow(call.ctx, call.state, call.agent, call.open.call)
        return partial(flow.perform, partial(_unless_a_repeat, call, tool, arguments, flow))
    return _unless_approval_is_needed(call, tool, arguments)


async def _unless_a_repeat(
    call: Call, tool: AnyTool, arguments: dict[str, Any], flow: TurnFlow
) -> Changes:
    unknown = await unknown_calls(call, flow)
    held = repeated(call, tool, unknown)
    settled: Changes = []
    while held and (found := await _reconciled(call, tool, held[0], flow)):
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
        return [*settled, *_wait(call, tool, "approval", reason, held)]
    if missing := await missing_tool(call, unknown):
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
    context = ToolContext.within(call.ctx.context(call.state, call.agent), call.id)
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
        if isinstance(error, RuntimeClosed) and call.ctx.host.closing:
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


def has_relatives(call: Call) -> bool:
    """Whether another session works for the same turn: a parent, or a child that runs."""
    return bool(call.state.parent or _children_of(call.ctx, call.state))


async def unknown_calls(call: Call, flow: TurnFlow) -> list[UnknownCall]:
    """The session's own, then those of its relatives, with turns numbered as the session's are."""

    async def of_relatives() -> list[dict[str, Any]]:
        session, root = call.ctx.session, call.state
        while root.parent:
            session = root.parent
            root = await load_state(call.ctx.host.log, session_stream(session))
        return [
            each.model_dump()
            | {"turn": call.state.turn.number if each.turn == state.turn.number else 0}
            | {"runner": None, "via": None, "denied_in": None}
            async for name, state in _with_descendants(call.ctx, session, root)
            if name != call.ctx.session
            for each in state.unsettled
        ]

    others = await flow.remember("unknown calls", of_relatives) if has_relatives(call) else ()
    return [*call.state.unsettled, *(UnknownCall(**each) for each in others)]


async def _with_descendants(
    ctx: StepContext, session: str, state: SessionState
) -> AsyncIterator[tuple[str, SessionState]]:
    """A session, and the children that have not yet handed their unknown calls up to it."""
    yield session, state
    for child in _children_of(ctx, state):
        child_state = await load_state(ctx.host.log, session_stream(child))
        async for each in _with_descendants(ctx, child, child_state):
            yield each


def _children_of(ctx: StepContext, state: SessionState) -> list[str]:
    agent = ctx.setups.swarm.agent
    return [
        CHILD + each.call.call_id
        for each in state.turn.calls
        if each.started and isinstance(agent(each.call.agent).tools.get(each.call.tool), Delegate)
    ]


def repeated(call: Call, tool: AnyTool, unknown: Sequence[UnknownCall]) -> list[UnknownCall]:
    """Those of the unknown calls that this call might repeat."""
    turn = call.state.turn.number
    if isinstance(tool, Delegate):  # By any other path, the child's own calls are held up instead.
        return [
            each
            for each in unknown
            if each.turn == turn and tool.name == (each.tool if each.runner else each.via)
        ]
    if tool.is_repeatable:
        return []
    is_guarded = tool.approval or tool.reconcile
    return [
        each
        for each in unknown
        if each.tool == tool.name
        and (each.turn == turn or is_guarded or are_equal(tool, each.arguments, call.arguments))
    ]


def are_equal(tool: AnyTool, earlier: Mapping[str, Any] | None, now: Mapping[str, Any]) -> bool:
    """Whether the tool would get the same values. In doubt, it would."""
    try:
        return earlier is None or earlier == now or tool.parse(earlier) == tool.parse(now)
    except Exception:
        return True


async def missing_tool(call: Call, unknown: Sequence[UnknownCall]) -> str | None:
    """A tool of this turn's unknown calls that today's code lacks, and may have renamed."""
    for each in unknown:
        agent = call.ctx.setups.swarm.agent(each.agent)
        if each.turn != call.state.turn.number or each.tool in agent.tools:
            continue
        if each.tool not in await TurnFlow(call.ctx, call.state, agent).tool_names():
            return each.tool
    return None
