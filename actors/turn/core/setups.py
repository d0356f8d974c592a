"""What an agent brings to a turn, as today's code and configuration have it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from swarmlog.definitions.agent import AgentDefinition, Offer
from swarmlog.definitions.choice import Choice, for_chat
from swarmlog.definitions.hooks import adapter_fault, method
from swarmlog.definitions.options import without_secrets
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import BACK, Swarm
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.definitions.workflow import Workflow
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.types import SetupChanged
from swarmlog.events.values import Digest, TurnOptions
from swarmlog.projections.state import UNLIMITED, Horizon, SessionState

FILTERED_REACH = Horizon(messages=4, tokens=2)
"""A history filter chooses from this many times `keep_messages` and `keep_tokens`."""


class Setup(NamedTuple):
    event: SetupChanged
    blobs: list[Blob]
    """The first is that of the system prompt."""
    values: dict[Digest, Any]
    """What each of the event's digests stands for."""
    choice: Choice
    tools: dict[str, AnyTool]

    def is_in_force(self, recorded: SetupChanged | None) -> bool:
        return recorded is not None and _identity(recorded) == _identity(self.event)


def _identity(event: SetupChanged) -> tuple[object, ...]:
    digests = event.system, event.tools, event.options, event.settings, event.output
    return event.agent, event.model, event.varies_from, *digests


class Setups:
    """Most turns ask for nothing special, and those share their agent's one setup."""

    def __init__(self, swarm: Swarm) -> None:
        self.swarm = swarm
        agents = swarm.everyone.items()
        self._settings = {
            name: each.defaults.under(swarm.settings).under(each.settings) for name, each in agents
        }
        self.hooks = {name: swarm.hooks.under(each.hooks) for name, each in agents}
        self._usual: dict[tuple[str, bool, bool], Setup] = {}
        reaches = [self.reach(each, self._settings[name]) for name, each in agents]
        self.horizon = Horizon(*map(max, zip(*reaches, strict=True)))
        self.wide_settings, self.wide_hooks = swarm.in_force
        self.has_hooks = any(each.model_fields_set for each in self.hooks.values())
        self.transforms_input = any(each.transform_input for each in self.hooks.values())
        policies = swarm.policies.values()
        self.checks_output = any(each.check_output for each in policies)
        self.checks_input = any(each.check_input for each in policies) or bool(
            method(self.wide_hooks.ban_adapter, "get")
        )

    @cached_property
    def overrides(self) -> Blob | None:
        """What `configure` and `model=` have changed, lest a replay blame it on today's code."""
        swarm = self.swarm
        built, now = (
            each.model_dump(mode="json", exclude_unset=True, exclude={"process_id"})
            for each in (swarm.built.settings, swarm.settings)
        )
        settings = {name: value for name, value in now.items() if built.get(name, ...) != value}
        model = next((each.model_name for each in swarm.hosted.values() if each.is_replaced), None)
        hooks = swarm.configured_hooks
        if not (settings or hooks or model):
            return None
        return Blob.of({"settings": settings, "hooks": hooks, "model": model})

    @cached_property
    def code_fingerprint(self) -> str:
        """A workflow that has halted is tried again by any code with another fingerprint."""
        parts = [
            [tool.names, tool.fingerprint, isinstance(tool, Workflow) and tool.code_fingerprint()]
            for agent in self.swarm.everyone.values()
            for tool in agent.tools.values()
        ]
        return Blob.of([self.swarm.version, parts]).digest

    def reach(self, agent: AgentDefinition, settings: Settings) -> Horizon:
        """How much of the past a state must hold for this agent."""
        keep = settings.window
        if self.hooks[agent.name].history_filter is None:
            return keep
        return Horizon(*(min(a * b, UNLIMITED) for a, b in zip(keep, FILTERED_REACH, strict=True)))

    def check_adapters(self, tenant: str | None) -> None:
        """Refuse a tenant before anything is stored, if an adapter cannot tell it from others."""
        if tenant is not None and self._adapter_fault:
            raise ConfigurationError(self._adapter_fault)

    @cached_property
    def _adapter_fault(self) -> str | None:
        return next(filter(None, map(adapter_fault, [self.wide_hooks, *self.hooks.values()])), None)

    def settings(self, agent: AgentDefinition, ask: TurnOptions) -> Settings:
        settings = self._settings[agent.name]
        return settings.under(Settings(**ask.settings)) if ask.settings else settings

    def handoffs(self, agent: AgentDefinition, state: SessionState) -> dict[str, Handoff]:
        if state.parent:  # A child answers the call that it was made for.
            return {}
        forward = self.swarm.handoffs.get(agent.name, {})
        return forward | {BACK.name: BACK} if state.stack else forward

    def usual(self, agent: AgentDefinition, state: SessionState) -> Setup:
        key = agent.name, bool(state.stack), bool(state.parent)
        if key not in self._usual:
            fixed = agent.instructions if isinstance(agent.instructions, str) else ""
            self._usual[key] = self._built(agent, state, fixed, (), None, None)
        return self._usual[key]

    def plain(self, agent: AgentDefinition, state: SessionState) -> Setup:
        """The setup that follows from the agent's definition and the turn's stored options."""
        ask = state.turn.ask
        if ask.options or ask.settings or ask.model:
            assert isinstance(agent.instructions, str)
            return self._built(agent, state, agent.instructions, (), None, None)
        return self.usual(agent, state)

    def special(
        self,
        agent: AgentDefinition,
        state: SessionState,
        instructions: str,
        offers: Sequence[Offer],
        secrets: dict[str, Any] | None,
        output: Any,
    ) -> Setup:
        ask = state.turn.ask
        is_asked_for = secrets or ask.options or ask.settings or ask.output or ask.model
        if offers or is_asked_for or agent.is_resolved:  # No other session may get its key.
            return self._built(agent, state, instructions, offers, secrets, output)
        # Only the instructions can differ from the usual setup, whose other parts are costly.
        usual, settings = self.usual(agent, state), self._settings[agent.name]
        system, _ = _system([instructions, "\n".join(settings.system_prompt)], ())
        blob = Blob.of(system)
        event = usual.event.model_copy(update={"system": blob.digest})
        values = usual.values | {blob.digest: system}
        return Setup(event, [blob, *usual.blobs[1:]], values, usual.choice, usual.tools)

    def _built(
        self,
        agent: AgentDefinition,
        state: SessionState,
        instructions: str,
        offers: Sequence[Offer],
        secrets: dict[str, Any] | None,
        output: Any,
    ) -> Setup:
        ask = state.turn.ask
        settings = self.settings(agent, ask)
        options = {name: value for offer in offers for name, value in offer.options.items()}
        choice = for_chat(
            agent, settings, ask.model, options | (ask.options or {}) | (secrets or {})
        )
        system, varies_from = _system([instructions, "\n".join(settings.system_prompt)], offers)
        tools = visible(all_tools(agent, offers)) | self.handoffs(agent, state)
        parts = {
            "system": system,
            "tools": [tool.spec() for tool in tools.values()],
            "options": without_secrets(choice.options),
            "settings": settings.model_dump(mode="json", exclude={"process_id"}),
        }
        if agent.output_schema and not ask.output:
            parts["output"] = agent.output_schema
        blobs = {name: Blob.of(value) for name, value in parts.items()}
        digests: dict[str, Any] = {name: blob.digest for name, blob in blobs.items()}
        values = {digests[name]: value for name, value in parts.items()}
        if ask.output:
            values[ask.output], digests["output"] = output, ask.output
        event = SetupChanged(
            agent=agent.name,
            model=choice.model,
            varies_from=varies_from,
            **digests,
        )
        return Setup(event, list(blobs.values()), values, choice, tools)


def _system(own: Sequence[str], offers: Sequence[Offer]) -> tuple[str, int | None]:
    """The system prompt, and its length up to the first section that varies, if it has one."""
    sections, varies_from = [each for each in own if each], None
    for offer in offers:
        if offer.varies and varies_from is None and any(offer.prompt):
            varies_from = len("\n\n".join(sections))
        sections += filter(None, offer.prompt)
    return "\n\n".join(sections), varies_from


def all_tools(agent: AgentDefinition, offers: Sequence[Offer]) -> dict[str, AnyTool]:
    """What comes first keeps its name: no offer can shadow one of the agent's own tools."""
    tools = dict(agent.tools)
    for offer in offers:
        for tool in offer.tools:
            tools.setdefault(tool.name, tool)
    return tools


def visible(tools: dict[str, AnyTool]) -> dict[str, AnyTool]:
    return {name: tool for name, tool in tools.items() if not tool.hidden}
