"""An open call, with the tool that today's code has for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from swarmlog.actors.turn.calls.results import result
from swarmlog.actors.turn.core.setups import all_tools, visible
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.step_context import Plan, StepContext, performed
from swarmlog.definitions.agent import Delegate, Offer, WorkflowTool
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.tool import AnyTool
from swarmlog.events import types as ev
from swarmlog.events.values import Outcome
from swarmlog.projections.state import SessionState


class Call:
    def __init__(self, ctx: StepContext, state: SessionState, call_id: str) -> None:
        found = state.turn.call(call_id)
        assert found
        self.ctx, self.state, self.open, self.id = ctx, state, found, call_id
        self.agent = ctx.setups.swarm.agent(found.call.agent)
        self.settings = ctx.setups.settings(self.agent, state.turn.ask)
        self._offers: Sequence[Offer] = ()
        self.tool = self._look_up(self.agent.tools)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.open.call.arguments

    @property
    def needs_lost_deps(self) -> bool:
        return bool(self.tool and self.tool.takes_context and self.ctx.deps_lost(self.state))

    @property
    def choices(self) -> list[str]:
        tools = visible(all_tools(self.agent, self._offers))
        return [*tools, *self.ctx.setups.handoffs(self.agent, self.state)]

    @property
    def withheld(self) -> str | None:
        name = self.open.call.tool
        return next((each.withheld[name] for each in self._offers if name in each.withheld), None)

    def plan(self, step: Callable[["Call"], Plan]) -> Plan:
        """The step's plan, once the tool is known: an ability may have to be asked for it."""
        if (
            self.tool
            or not self.agent.capabilities
            or self.open.call.question
            or self.state.turn.stop
        ):
            return step(self)
        return partial(self._look_up_then, step)

    def start(self, tool: AnyTool) -> Plan:
        host = self.ctx.host
        if self.needs_lost_deps:
            raise UnstoredValueLost(self.ctx.deps_lost(self.state))
        if isinstance(tool, WorkflowTool | Delegate):
            return [ev.ToolStarted(call_id=self.id, runner=host.owner)]
        runner = host.runners.ready(self.agent.name, self.ctx.session)
        return self._started(tool, runner.id) if runner else partial(self._find_and_start, tool)

    def result(self, outcome: Outcome, content: str, **fields: Any) -> Changes:
        return result(self.open, outcome, content, self.settings, **fields)

    def invalid(self, content: str) -> Changes:
        return self.result("error", content, invalid=not self.open.call.step)

    def _look_up(self, tools: dict[str, AnyTool]) -> AnyTool | None:
        call = self.open.call
        if call.handoff:
            return self.ctx.setups.handoffs(self.agent, self.state).get(call.tool)
        tool = tools.get(call.tool)
        return tool if tool and (call.step or not tool.hidden) else None

    async def _look_up_then(self, step: Callable[["Call"], Plan]) -> Changes:
        self._offers = await TurnFlow(self.ctx, self.state, self.agent).offers()
        self.tool = self._look_up(all_tools(self.agent, self._offers))
        return await performed(step(self))

    async def _find_and_start(self, tool: AnyTool) -> Changes:
        runner = await self.ctx.host.runners.find(self.agent.name, self.ctx.session)
        return self._started(tool, runner.id)

    def _started(self, tool: AnyTool, runner: str) -> Changes:
        return [ev.ToolStarted(call_id=self.id, runner=runner, idempotent=tool.idempotent)]
