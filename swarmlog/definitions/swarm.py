"""A swarm: the agents that serve a set of sessions, and what they share."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel

from swarmlog.definitions.agent import AgentDefinition, Delegate
from swarmlog.definitions.checks import check_distinct, check_type, handoff_name, listed
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.hooks import Hooks
from swarmlog.definitions.model import Model
from swarmlog.definitions.policy import Policy
from swarmlog.definitions.projection import Projection
from swarmlog.definitions.purposes import CHAT
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state import State, Storage, check_scopes, check_search_tools
from swarmlog.definitions.state_handles import SCOPES
from swarmlog.definitions.state_type import StateType
from swarmlog.definitions.subscription import Subscriber
from swarmlog.definitions.tool import Handoff
from swarmlog.events.errors import ConfigurationError, suggestion

Named = TypeVar("Named", AgentDefinition, Policy, Projection, State, Storage, Subscriber)

BUILD = "agents build"
"""The swarm of builds. Its sessions are sent a copy of what actors have been told."""
BACK = Handoff(
    "transfer_back", "Hand the conversation back to the agent that you got it from.", None
)


class DeclaredTypes(NamedTuple):
    """What a handle needs of its swarm to give values back as users' types."""

    states: Mapping[str, StateType]
    outputs: Mapping[str, type[BaseModel]]
    """The `output` of each agent that has one."""


class Swarm:
    """A group of agents that serve the same sessions, with their policies, state and settings.

    Args:
        name: The swarm's name in the store. A session always belongs to the swarm with the name
            under which it was created.
        agents: The swarm's agents. A new session starts with the first, the default agent.
        version: A label for this version of your code. It is recorded on each turn and each model
            call.
    """

    def __init__(
        self,
        name: str,
        agents: Iterable[AgentDefinition],
        *,
        policies: Iterable[Policy] = (),
        states: Iterable[State] = (),
        storages: Iterable[Storage] = (),
        projections: Iterable[Projection] = (),
        subscriptions: Iterable[Subscriber] = (),
        settings: Settings | Mapping[str, Any] | None = None,
        hooks: Hooks | Mapping[str, Any] | None = None,
        version: str | int | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(f"{name!r} cannot name a swarm. Give it some text.")
        self.name = name
        check_type(version, str | int | None, f"The version of swarm '{name}'", "text")
        self.version = None if version is None else str(version)
        """A label for this code, which is recorded on each turn and each model call."""
        self.settings, self.hooks = Settings.of(settings), Hooks.of(hooks)
        self.built = self.configuration
        """The configuration as it was constructed, before any `configure`."""
        self.agents = self._by_name(agents, AgentDefinition, "agents")
        if not self.agents:
            raise ConfigurationError(f"Swarm '{name}' needs a list of one or more Agents.")
        self.policies = self._by_name(policies, Policy, "policies")
        built_in = [
            *(State.built_in(f"memory:{scope}", {}, scope, None) for scope in SCOPES),
            *(state for policy in self.policies.values() for state in policy.states),
        ]
        self.states = self._by_name(states, State, "states")
        self.states |= {each.name: each for each in built_in}
        self.storages = self._by_name(storages, Storage, "storages")
        self.subscriptions = self._by_name(subscriptions, Subscriber, "subscriptions")
        self.projections = self._by_name(projections, Projection, "projections")
        self._check_scopes()
        self.everyone = dict(self.agents)
        """All agents, including those that serve only as tools."""
        for agent in self.agents.values():
            self._add_delegates(agent)
        formerly = [
            (old, each.name) for each in self.everyone.values() for old in each.former_names
        ]
        check_distinct([*self.everyone, *(old for old, _ in formerly)], "agent", f"Swarm '{name}'")
        self._renamed = dict(formerly)
        for agent in self.everyone.values():
            check_search_tools(agent.name, agent.tools.values(), self.storages)
        self.types = DeclaredTypes(
            {name: it.type for name, it in self.states.items() if it.type},
            {
                old: it.output
                for it in self.everyone.values()
                if it.output
                for old in (it.name, *it.former_names)
            },
        )
        self.handoffs = {each.name: self._handoffs(each) for each in self.agents.values()}
        for agent in list(self.everyone.values())[1:]:
            agent.settings.check_narrow(f"on agent '{agent.name}'")
            agent.hooks.check_narrow(f"on agent '{agent.name}'")
        self.replace_agents(
            {name: self._with_provider(each) for name, each in self.everyone.items()}
        )

    def __repr__(self) -> str:
        return f"Swarm({self.name!r}, agents={list(self.agents)})"

    @classmethod
    def of(cls, given: "Swarm | AgentDefinition") -> "Swarm":
        if not isinstance(given, Swarm | AgentDefinition):
            raise ConfigurationError(f"Expected a Swarm or an Agent, not {type(given).__name__}.")
        if isinstance(given, Swarm):
            return given
        # A lone agent's sessions belong to the swarm of its first name.
        return cls((*given.former_names, given.name)[0], [given])

    @property
    def default(self) -> AgentDefinition:
        return next(iter(self.agents.values()))

    @property
    def hosted(self) -> dict[str, AgentDefinition]:
        """The agents that have actors, which are all but the operators."""
        return {name: each for name, each in self.everyone.items() if not each.operator}

    @property
    def configuration(self) -> Configuration:
        return Configuration(self.settings, self.hooks)

    @property
    def configured_hooks(self) -> list[str]:
        return [name for name, hook in self.hooks if hook != getattr(self.built.hooks, name)]

    @property
    def in_force(self) -> Configuration:
        """The swarm-wide configuration. It includes the default agent's, which may be alone."""
        agent = self.default
        return Configuration(self.settings.under(agent.settings), self.hooks.under(agent.hooks))

    def agent(self, name: str) -> AgentDefinition:
        """The agent of that name, or the default: a log may name one that has since gone."""
        return self.everyone.get(name) or self.everyone.get(self.current_name(name)) or self.default

    def current_name(self, agent: str) -> str:
        return self._renamed.get(agent, agent)

    def with_model(self, model: str | Model) -> Self:
        other = copy.copy(self)
        other.replace_agents({name: each.with_model(model) for name, each in self.hosted.items()})
        return other

    def with_configuration(self, configuration: Configuration) -> Self:
        other = copy.copy(self)
        other.settings, other.hooks = configuration
        other._check_scopes()
        return other

    def _check_scopes(self) -> None:
        hooks = self.in_force.hooks
        check_scopes("state", self.states.values(), hooks.state_adapter)
        check_scopes("storage", self.storages.values(), hooks.storage_adapter)

    def _by_name(
        self, given: Iterable[Named], kind: type[Named], argument: str
    ) -> dict[str, Named]:
        noun, owner = kind.__name__.removesuffix("Definition"), f"Swarm '{self.name}'"
        noun = "Subscription" if kind is Subscriber else noun
        items = listed(given, kind, f"In {owner}, {argument}", f"{noun} objects")
        check_distinct((each.name for each in items), noun.lower(), owner)
        return {each.name: each for each in items}

    def _add_delegates(self, agent: AgentDefinition) -> None:
        for child in [each.agent for each in agent.tools.values() if isinstance(each, Delegate)]:
            if self.everyone.setdefault(child.name, child) is not child:
                check_distinct([child.name] * 2, "agent", f"Swarm '{self.name}'")
            self._add_delegates(child)

    def _handoffs(self, agent: AgentDefinition) -> dict[str, Handoff]:
        tools = []
        for name in agent.handoffs:
            if name not in self.agents or name == agent.name:
                others = self.agents.keys() - {agent.name}
                raise ConfigurationError(
                    f"Agent '{agent.name}' hands off to '{name}', which is no other agent of swarm "
                    f"'{self.name}'. {suggestion(name, others)}"
                )
            about = f"Hand the conversation to '{name}'. {self.agents[name].description}".strip()
            tools.append(Handoff(handoff_name(name), about, name))
        names = [*agent.tools, *(each.name for each in tools), BACK.name]
        check_distinct(names, "tool", f"Agent '{agent.name}', with its hand-offs,")
        return {each.name: each for each in tools}

    def _with_provider(self, agent: AgentDefinition) -> AgentDefinition:
        settings = self.settings.under(agent.settings)
        provider = settings.purposes.get(CHAT, settings.active_provider).partition("/")[0]
        if agent.model is None and provider != agent.provider:
            agent = copy.copy(agent)
            agent.provider = provider
        return agent

    def replace_agents(self, agents: dict[str, AgentDefinition]) -> None:
        self.everyone = self.everyone | agents
        self.agents = {name: self.everyone[name] for name in self.agents}
