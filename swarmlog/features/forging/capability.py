"""Forging, as a capability of an agent."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from swarmlog.definitions.agent import Flow, Offer, WorkflowTool
from swarmlog.definitions.model import Completion
from swarmlog.definitions.tool import AnyTool, ServiceTool
from swarmlog.events.errors import FORGING_DISABLED
from swarmlog.events.types import ForgedTool, ToolsInherited
from swarmlog.features.forging import lifecycle, request
from swarmlog.features.forging.composing import Composed, checked_input
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.lifecycle import ForgingBase, inventory
from swarmlog.features.forging.source import SourceCache, holds_code, unavailable, without_source
from swarmlog.projections.forged import FORGE, forged_in
from swarmlog.sandbox.checks import MAX_SOURCE

_BY_NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class _ForgeTool(WorkflowTool):
    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # The shape gate checks the arguments, after the gate for sandbox tools.
        return dict(arguments)


class Sandboxed(ServiceTool):
    idempotent = read_only = True  # Sandboxed code can have no effect.

    def __init__(self, forged: ForgedTool, timeout: float) -> None:
        spec = forged.name, forged.description, forged.input_schema
        super().__init__(*spec, ForgingBase.name, SourceCache.run, forged)
        self.forged, self.timeout = forged, timeout

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return checked_input(self.forged, arguments)


class Forging(ForgingBase):
    def __init__(self, config: EmergentConfig) -> None:
        self.config = config
        about, schema = request.forge_description(config), request.forge_schema(config)
        forge = _ForgeTool(FORGE, about, schema, partial(lifecycle.forge, self))
        promote = WorkflowTool("promote_tool", "", _BY_NAME, partial(lifecycle.promote, self))
        evict = WorkflowTool("evict_tool", "", _BY_NAME, partial(lifecycle.evict, self))
        forge.hidden, promote.hidden, evict.hidden = not config.enabled, True, True
        self.tools = forge, promote, evict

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
                await flow.serve_all(self, SourceCache.hold, flow.context.session, code)
        return completion

    async def after(self, flow: Flow) -> None:
        if self.config.enabled:
            await lifecycle.promote_eligible(self, flow)

    def _tool(self, flow: Flow, forged: ForgedTool) -> AnyTool:
        if forged.steps:
            return Composed(forged)
        return Sandboxed(forged, flow.settings.tool_timeout + self.config.sandbox_timeout_ms / 1000)
