"""Whether a tool call starts, waits or is turned down."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from swarmlog.actors.definitions.context import ToolContext
from swarmlog.actors.definitions.signature import Companion, InvalidArguments
from swarmlog.actors.definitions.tool_kinds import AnyTool, Handoff
from swarmlog.actors.tools import user_code
from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.calls.handoffs import hand_off
from swarmlog.actors.turn.journal import Facts
from swarmlog.actors.turn.scene import Plan, performed
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, RuntimeGone, describe
from swarmlog.events.plain import to_plain
from swarmlog.events.values import WaitKind
from swarmlog.projections.request import ModelCall


def admit(call: Call) -> Plan:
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
        move: Facts = [lambda state: hand_off(call.scene, state, call.open, tool)]
        return partial(_validated, call, tool, hook, lambda: move) if hook else move
    try:
        arguments = tool.parse(asked.arguments)
    except InvalidArguments as error:
        return call.invalid(f"The call did not run. {error}")
    if hook and not tool.hidden:
        return partial(_validated, call, tool, hook, partial(_gate, call, tool, arguments))
    return _gate(call, tool, arguments)


async def _validated(call: Call, tool: AnyTool, hook: Any, then: Callable[[], Plan]) -> Facts:
    shown = ModelCall(call.id, tool.name, to_plain(call.open.call.arguments))
    who = {"client": call.state.client, "agent": call.agent.name}
    verdict = await call.scene.caller(call.state).decide(
        "The hook validate_tool_call",
        hook,
        call=shown,
        **who,
        tool=tool.name,
        arguments=shown.arguments,
    )
    if isinstance(verdict, str) or not verdict:
        return call.invalid(f"The call did not run. {verdict or 'It is not allowed as it stands.'}")
    return await performed(then())


def _gate(call: Call, tool: AnyTool, arguments: dict[str, Any]) -> Plan:
    if tool.external:
        return _wait(call, tool, "external", "The tool is run by the caller.")
    if call.open.waiting and call.open.waiting.signature != tool.fingerprint:
        return _wait(call, tool, "approval", "The tool has changed since it was approved.")
    if call.open.approved:
        return call.start(tool)
    if tool.name in call.state.turn.doubtful:
        reason = "An earlier call of this tool may or may not have taken effect."
        return _wait(call, tool, "approval", reason)
    if call.state.in_fork and not tool.idempotent:
        return _wait(call, tool, "approval", "This is a fork, and the call would have its effect.")
    if isinstance(tool.approval, Companion):
        return partial(_ask_if_needed, call, tool, tool.approval, arguments)
    return _wait(call, tool, "approval", _NEEDED) if tool.approval else call.start(tool)


_NEEDED = "The call needs approval."


async def _ask_if_needed(
    call: Call, tool: AnyTool, approval: Companion, arguments: dict[str, Any]
) -> Facts:
    context = ToolContext.within(call.scene.context(call.state, call.agent), call.id)
    try:
        if await user_code.call(approval.bound(arguments, context)):
            return _wait(call, tool, "approval", _NEEDED)
    except (RuntimeGone, Outage):
        raise
    except Exception as error:
        if isinstance(error, RuntimeClosed) and call.scene.home.closing:
            raise
        return _wait(call, tool, "approval", f"The approval check raised {describe(error)}")
    return await performed(call.start(tool))


def _wait(call: Call, tool: AnyTool, kind: WaitKind, reason: str) -> Facts:
    limit = (tool.timeout if tool.external else None) or call.settings.wait_timeout
    event = ev.CallWaiting(
        call_id=call.id,
        kind=kind,
        reason=reason,
        signature=tool.fingerprint,
        deadline=limit and time.time() + limit,
        for_client=tool.external == "client",
    )
    return [event]
