"""Which calls might repeat one whose outcome is unknown, in a session or in its relatives."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from swarmlog.actors.turn.calls.call import Call
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Delegate
from swarmlog.definitions.tool import AnyTool
from swarmlog.events.log import CHILD, session_stream
from swarmlog.events.values import UnknownCall
from swarmlog.projections.snapshot import load_state
from swarmlog.projections.state import SessionState


def has_relatives(call: Call) -> bool:
    """Whether another session works for the same turn: a parent, or a child that runs."""
    return bool(call.state.parent or _children_of(call.scene, call.state))


async def unknown_calls(call: Call, flow: TurnFlow) -> list[UnknownCall]:
    """The session's own, then those of its relatives, with turns numbered as the session's are."""

    async def of_relatives() -> list[dict[str, Any]]:
        session, root = call.scene.session, call.state
        while root.parent:
            session = root.parent
            root = await load_state(call.scene.home.log, session_stream(session))
        return [
            each.model_dump()
            | {"turn": call.state.turn.number if each.turn == state.turn.number else 0}
            | {"runner": None, "via": None, "denied_in": None}
            async for name, state in _with_descendants(call.scene, session, root)
            if name != call.scene.session
            for each in state.unsettled
        ]

    others = await flow.remember("unknown calls", of_relatives) if has_relatives(call) else ()
    return [*call.state.unsettled, *(UnknownCall(**each) for each in others)]


async def _with_descendants(
    scene: StepContext, session: str, state: SessionState
) -> AsyncIterator[tuple[str, SessionState]]:
    """A session, and the children that have not yet handed their unknown calls up to it."""
    yield session, state
    for child in _children_of(scene, state):
        child_state = await load_state(scene.home.log, session_stream(child))
        async for each in _with_descendants(scene, child, child_state):
            yield each


def _children_of(scene: StepContext, state: SessionState) -> list[str]:
    agent = scene.setups.swarm.agent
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
        agent = call.scene.setups.swarm.agent(each.agent)
        if each.turn != call.state.turn.number or each.tool in agent.tools:
            continue
        if each.tool not in await TurnFlow(call.scene, call.state, agent).tool_names():
            return each.tool
    return None
