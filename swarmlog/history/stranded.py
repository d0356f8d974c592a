"""Finding the sessions that new code could not go on with. It only reads, and runs no tool."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from swarmlog.actors.aggregate import Aggregate
from swarmlog.actors.state.backends import shared_stream
from swarmlog.actors.turn.calls.workflows import WorkflowFlow
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.step_context import HostContext, StepContext
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.state import State
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.tool import AnyTool
from swarmlog.definitions.workflow import Workflow
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.log import Log, session_stream, stream_name
from swarmlog.events.tenants import tenant_of
from swarmlog.projections.loading import load_state
from swarmlog.projections.scope_state import ScopeState, Versioned, fold_scope_state
from swarmlog.projections.state import SessionState

Kind = Literal["tool", "agent", "schema", "workflow", "state"]
Cause = tuple[Kind, str]


class Stranded(NamedTuple):
    session: str
    kind: Kind
    reason: str
    tenant: str | None = None


async def stranded(log: Log, swarm: Swarm, tenant: str | None = None) -> AsyncIterator[Stranded]:
    """A session at rest is listed only for a state, which would fail each of its later turns."""
    setups, scopes = Setups(swarm), _Scopes(log, swarm)
    for head in await log.session_heads(swarm.name):
        if tenant not in (None, tenant_of(head.id)):
            continue
        is_unfinished = head.is_waiting or head.summary.owner or head.summary.deadline
        if not (is_unfinished or swarm.states or head.summary.status in ("waiting", "failed")):
            continue
        state = await load_state(log, session_stream(head.id))
        causes = await scopes.obstacles(state) if not state.parent or state.open_calls else []
        if state.open_calls or state.timers or not state.is_idle:
            causes += _in_session(state, swarm)
            for each in state.open_calls:
                causes += _in_call(call := Call.of(state, each.call.call_id, setups))
                causes += await _in_workflow(log, head.id, call)
        for cause in dict.fromkeys(causes):
            yield Stranded(str(head.id), *cause, state.tenant)


def _in_session(state: SessionState, swarm: Swarm) -> Iterator[Cause]:
    for name in state.agent, state.answering, *(each.call.agent for each in state.open_calls):
        if name and swarm.current_name(name) not in swarm.everyone:
            yield "agent", f"There is no agent '{name}'. If it is renamed, give former_names."
    asks = [each.ask for each in state.queue]
    if state.turn.is_open and not (state.turn.calls or state.turn.step_results):
        asks.append(state.turn.ask)
    for direct in filter(None, (each.errand for each in asks)):
        yield from _in_tool(swarm.agent(state.agent), direct.tool, direct.arguments)
    for each in state.unsettled:
        if each.runner:
            yield from _in_tool(swarm.agent(each.agent), each.tool, None)


def _in_call(call: Call) -> Iterator[Cause]:
    asked, wait, tool = call.open.call, call.open.waiting, call.tool
    if asked.question or asked.handoff:
        return
    if not tool and (not call.may_be_offered or call.is_in_workflow or call.open.is_workflow):
        yield _missing(asked.tool)
    elif tool and (misfit := [*_misfit(tool, asked.arguments)]):
        yield from misfit
    elif tool and wait and not call.open.started and not tool.has_fingerprint(wait.signature):
        yield "schema", f"The schema of '{asked.tool}' has changed since its call began to wait."
    undoable = [each.call for each in call.open.progress.undoable]
    for done in (*undoable, asked):
        if done.undo:
            undo = call.agent.tool(done.undo)
            yield from _misfit(undo, done.arguments) if undo else [_missing(done.undo)]


def _in_tool(agent: AgentDefinition, name: str, given: Mapping[str, Any] | None) -> Iterator[Cause]:
    """Only a running capability knows its tools, so those are not checked."""
    if not (tool := agent.tool(name)):
        yield from [] if agent.capabilities else [_missing(name)]
    elif given is not None:
        yield from _misfit(tool, given)


def _missing(tool: str) -> Cause:
    return "tool", f"There is no tool '{tool}'. If it is renamed, give former_names."


def _misfit(tool: AnyTool, arguments: Mapping[str, Any]) -> Iterator[Cause]:
    try:
        tool.parse(arguments)
    except InvalidArguments as error:
        yield "schema", f"The schema of '{tool.name}' no longer fits a stored call. {error}"


async def _in_workflow(log: Log, session: str, call: Call) -> list[Cause]:
    """Run the body over its recorded steps. One that is being undone needs no body."""
    if not (call.open.is_workflow and call.tool) or call.open.progress.error:
        return []
    if not isinstance(call.tool, Workflow):
        return [("workflow", f"'{call.tool.name}' is no longer a workflow.")]
    if call.state.turn.stop and not call.state.turn.stop.suspends and not call.fails_alone:
        return []
    nobody: Any = None
    ctx = StepContext(
        session=session,
        setups=call.setups,
        host=HostContext("check", log, call.setups, nobody),
        journal=Journal(log, session, call.setups.horizon),
        executor=LiveExecutor(nobody),
    )
    flow = WorkflowFlow(ctx, call)
    await flow.advance(ctx, call)
    flow.close()
    return [("workflow", flow.divergence)] if flow.divergence else []


def _in_value(declared: State, stored: Versioned | None) -> list[Cause]:
    """No migration is run, so only a value of today's version is held to today's type."""
    if stored and (obstacle := declared.obstacle(stored.shape)):
        return [("state", obstacle)]
    if stored and declared.type and stored.shape == declared.version:
        try:
            declared.type.typed(stored.value)
        except ConfigurationError as error:
            return [("state", str(error))]
        except Exception as error:  # A validator is the user's code, and meets an old shape here.
            return [("state", f"The type of state '{declared.name}' raised {describe(error)}")]
    return []


class _Scopes:
    """The stored states that a session reads. Each client's and shared stream is read once."""

    def __init__(self, log: Log, swarm: Swarm) -> None:
        self._log, self._swarm = log, swarm
        self._causes: dict[str, dict[str, list[Cause]]] = {}

    async def obstacles(self, state: SessionState) -> list[Cause]:
        causes: list[Cause] = []
        own = state.scope_state.states
        for name, declared in self._swarm.states.items():
            if name in own or declared.scope == "session":
                causes += _in_value(declared, own.get(name))
                continue
            swarm, scope = self._swarm.name, declared.scope
            found = await self._in(
                stream_name("client", swarm, state.client)
                if scope == "client"
                else shared_stream("state", swarm, name, scope, state.tenant)
            )
            causes += found.get(name, [])
        return causes

    async def _in(self, stream: str) -> dict[str, list[Cause]]:
        if stream not in self._causes:
            scope = Aggregate(self._log, stream, ScopeState(), fold_scope_state, ScopeState)
            stored, declared = (await scope.refresh()).states, self._swarm.states
            self._causes[stream] = {
                name: _in_value(declared[name], stored[name]) for name in stored.keys() & declared
            }
        return self._causes[stream]
