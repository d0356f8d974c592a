"""What an effect can reach, and the interface of the executors that perform effects."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.aggregate import Aggregate
from swarmlog.actors.fair_queue import COMMITS_AT_ONCE, TenantLimits
from swarmlog.actors.feed.hook_consumers import HookConsumers
from swarmlog.actors.remote import ActorLost, Remote
from swarmlog.actors.requests import Private
from swarmlog.actors.state.access import Access
from swarmlog.actors.suspects import Suspects
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.effects import Effect, Plan
from swarmlog.actors.turn.core.env import Env, TurnConfig
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.live_text import LiveText
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import Choice, for_chat
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import method
from swarmlog.definitions.providers import split_model
from swarmlog.events import ambient
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.failures import with_code
from swarmlog.events.log import Log
from swarmlog.events.types import Message
from swarmlog.events.types.base import new_commit_id
from swarmlog.events.values import TurnOptions, new_id
from swarmlog.projections.bans import Bans
from swarmlog.projections.loading import RenderCache
from swarmlog.projections.state import Horizon, SessionState
from swarmlog.providers.retries import Answered
from swarmlog.tools.hook_calls import HookCaller

P = ParamSpec("P")
T = TypeVar("T")

MAX_ACTOR_LOSSES = 10
_LOSSES_TO_WAIT = 4
"""A call that has lost its actor more often than one tool can cause waits for the suspects."""
_LOSSES_TO_SUSPECT = 7
CLOSED = "The runtime has closed. A turn that it accepted goes on in the next one."


class Unfinished(Exception):
    """An effect has met an error that may pass. Its `args` are that, and the changes to keep."""


class Runners(Protocol):
    """The agent hosts of a runtime. A session keeps to one replica of each agent."""

    @property
    def are_in_process(self) -> bool:
        """Whether they share the process of the sessions."""

    def ready(self, agent: str, session: str) -> Remote[AgentHost] | None:
        """The host, if it is known without asking."""

    async def find(self, agent: str, session: str, runner: str | None = None) -> Remote[AgentHost]:
        """`runner` is the host of a call. It is given if it has only stopped taking new ones."""

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]: ...

    async def locate(self, session: str) -> Remote[Any]: ...


class Executor(Protocol):
    """Performs the effects of one session: for real, or from a recording."""

    async def perform(self, ctx: "StepContext", effect: Effect) -> Changes: ...

    def remembered(self, step: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """The outside's answer to a workflow."""

    def consulted(
        self, step: str | None, work: Callable[[], Awaitable[Answered]]
    ) -> Awaitable[Answered]:
        """A model's answer to a workflow."""

    def resolved(
        self,
        state: SessionState,
        agent: AgentDefinition,
        work: Callable[[], Awaitable[AgentDefinition]],
    ) -> Awaitable[AgentDefinition]:
        """The agent with the model and the options that its functions give."""

    def bans(self, ctx: "StepContext", state: SessionState) -> Aggregate[Bans]:
        """The client's bans, at first taken to be none. A turn's first commit checks that."""

    def access(self, ctx: "StepContext", state: SessionState) -> Access | None:
        """What users' code reads and writes state through."""

    def caller(self, context: TurnContext, timeout: float) -> HookCaller:
        """What calls hooks, checks and adapters."""


@dataclass
class HostContext:
    """What the sessions of one process share."""

    owner: str
    log: Log
    setups: Setups
    """The configuration that new turns start under."""
    runners: Runners
    streams: dict[str, Any] = field(default_factory=dict)
    closing: bool = False
    consumers: HookConsumers | None = None
    """A replay has none, since it tells no hook."""
    suspects: Suspects = field(default_factory=Suspects)
    tenant_commits: TenantLimits = field(default_factory=lambda: TenantLimits(COMMITS_AT_ONCE))
    tenant_tokens: dict[str, tuple[int, float]] = field(default_factory=dict)
    """For each large tenant, the tokens that it has used, and when they are to be summed again."""


@dataclass(slots=True, kw_only=True)
class StepContext(TurnConfig):
    """One session in one process. A copy with other `setups` shares all the rest."""

    host: HostContext
    journal: Journal
    executor: Executor
    privates: dict[str, Private] = field(default_factory=dict)
    rendered: RenderCache = field(default_factory=RenderCache)
    live: LiveText = field(default_factory=LiveText)
    workflows: dict[str, Any] = field(default_factory=dict)
    """The flow of each workflow that is paused between two steps, by the id of its call."""
    chores: set[asyncio.Task[None]] = field(default_factory=set)
    in_post_turn: list[str] = field(default_factory=list)
    """The keys of the turns that have ended, and whose capabilities are still at work."""
    post_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    arriving: asyncio.Lock = field(default_factory=asyncio.Lock)
    passed_tools: list[str] = field(default_factory=list)
    """The digest, if any, of the front end's tools that last passed the input policies."""

    @property
    def log(self) -> Log:
        """Effects use this and not the host's log, since it reaches no other tenant's streams."""
        return self.journal.log

    async def perform(self, plan: Plan) -> Changes:
        return plan if isinstance(plan, list) else await self.executor.perform(self, plan)

    def env(self, state: SessionState, **known: Any) -> Env:
        """What the core may know at this moment. `known` gives what only a driver does."""
        host, live, turn = self.host, self.live, state.turn
        runners = {}
        if turn.is_open or turn.calls:
            for name in {turn.agent, *(each.call.agent for each in turn.calls)}:
                if runner := self.ready_runner(agent := self.setups.swarm.agent(name)):
                    runners[agent.name] = runner.id
        return Env(
            session=self.session,
            setups=self.setups,
            privates=self.privates,
            now=ambient.now(),
            commit=new_commit_id(),
            owner=host.owner,
            incarnation=self.journal.incarnation,
            latest=host.setups,
            runners=runners,
            bans=self.bans(state).state,
            closing=host.closing,
            shown=(live.request, live.text[: live.shown]),
            **known,
        )

    def ready_runner(self, agent: AgentDefinition) -> Remote[AgentHost] | None:
        return None if agent.operator else self.host.runners.ready(agent.name, self.session)

    def release_privates(self) -> None:
        """Forget the `deps` and keys of the turns that can have no more use for them."""
        state = self.journal.state
        keys = {*self.in_post_turn, *(each.ask.key for each in state.queue)}
        keys.update(each.ask.key for each in state.inbox)
        keys.update(each.turn.ask.key for each in state.background)
        if state.turn.is_open or state.turn.status == "failed":
            keys.add(state.turn.ask.key)
        for key in self.privates.keys() - keys:
            del self.privates[key]

    def options(self, state: SessionState, agent: AgentDefinition) -> dict[str, Any]:
        """The options that came with the turn's message, secrets among them."""
        self.check_secrets(state)
        return (state.turn.ask.options or {}) | (self.secrets(state, agent) or {})

    def secrets(self, state: SessionState, agent: AgentDefinition) -> dict[str, Any] | None:
        """The turn's key follows no hand-off to another provider or address than its own."""
        held, ask = self.private(state).secrets, state.turn.ask
        if not held or (ask.options or {}).get("base_url"):  # The address follows every hand-off.
            return held
        names = (each.agent for each in state.turn.said if type(each) is Message)
        first = self.setups.swarm.agent(next(names, agent.name))
        return held if first is agent or self.key_fits(state, first, agent, ask) else None

    def key_fits(
        self, state: SessionState, holder: AgentDefinition, other: AgentDefinition, ask: TurnOptions
    ) -> bool:
        """Whether `other`, under `ask`, has the provider and the address that `holder` has."""
        turn, places = state.turn.ask, set()
        if holder.chooses_model or other.chooses_model:  # Only equal functions are known to agree.
            sources = [(e.model, e.model_function, e.options_function) for e in (holder, other)]
            urls = {each.options.get("base_url") for each in (holder, other)}
            return sources[0] == sources[1] and len(urls) == 1 and turn.model == ask.model
        for agent, its in (holder, turn), (other, ask):
            model, options, *_ = for_chat(agent, self.setups.settings(agent, its), its.model, {})
            places.add((split_model(model)[0], (options | (turn.options or {})).get("base_url")))
        return len(places) == 1

    def choice(self, state: SessionState, agent: AgentDefinition) -> Choice:
        """`agent` has been asked for its model and options, if functions give them."""
        ask = state.turn.ask
        options = self.options(state, self.setups.swarm.agent(agent.name))
        return for_chat(agent, self.setups.settings(agent, ask), ask.model, options)

    def bans(self, state: SessionState) -> Aggregate[Bans]:
        return self.executor.bans(self, state)

    def context(self, state: SessionState, agent: AgentDefinition) -> TurnContext:
        return TurnContext(
            *(self.session, state.client, agent.name, self.private(state).deps),
            swarm=self.setups.swarm.name,
            turn=state.turn.number,
            metadata=deepcopy(metadata) if (metadata := state.turn.ask.metadata) else {},
            _access=self.executor.access(self, state),
            _deps_lost=self.deps_lost(state) if state.turn.is_open else None,
        )

    def caller(self, state: SessionState) -> HookCaller:
        context = self.context(state, self.agent(state))
        return self.executor.caller(context, self.settings(state).tool_timeout)

    async def wait_for_adapter(self, adapter: str, client: str) -> None:
        """Wait until the adapter's `set` has heard of the client's changes, before a `get`."""
        given = getattr(self.setups.wide_hooks, adapter)
        if self.host.consumers and method(given, "get") and method(given, "set"):
            seconds = self.setups.wide_settings.tool_timeout
            async with self.host.suspects.aside():
                await self.host.consumers.wait_for_changes(adapter, client, seconds)

    async def seeing(self, state: SessionState, horizon: Horizon) -> SessionState:
        return state if state.serves(horizon) else await self.journal.widened(horizon)

    async def ask_agent(
        self, agent: AgentDefinition, method: Callable[..., Awaitable[T]], *args: Any
    ) -> T:
        """Call the agent's actor, again if it dies. The call must be safe to repeat."""
        for losses in range(MAX_ACTOR_LOSSES):
            try:
                return await self.call_agent(losses, agent.name, method, *args)
            except ActorLost:
                continue
        lost = SwarmlogError(f"The actor of agent '{agent.name}' died {MAX_ACTOR_LOSSES} times.")
        raise with_code("actor_lost", lost)

    async def call_agent(
        self,
        losses: int,
        agent: str,
        method: Callable[Concatenate[AgentHost, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call the agent's actor once. It has died under this call `losses` times."""
        async with self.host.suspects.aside():
            if losses < _LOSSES_TO_WAIT:
                runner = await self.host.runners.find(agent, self.session)
            elif losses < _LOSSES_TO_SUSPECT:
                runner = await self.queue_at(agent, AgentHost.wait_for_suspects)
            else:
                runner = await self.queue_at(agent, AgentHost.admit_suspect, key := new_id())
                try:
                    return await runner.call(method, *args, **kwargs)
                finally:
                    self.chore(_release(runner, key))
            return await runner.call(method, *args, **kwargs)

    async def queue_at(
        self, agent: str, wait: Callable[..., Awaitable[None]], *args: Any
    ) -> Remote[AgentHost]:
        """Wait in the agent's actor. Should it die meanwhile, that is the fault of another."""
        while True:
            runner = await self.host.runners.find(agent, self.session)
            with suppress(ActorLost):
                await runner.call(wait, *args)
                return runner

    def chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start background work, which keeps the session in memory and which a drain waits for."""
        task = asyncio.create_task(work, context=Context())
        self.chores.add(task)
        task.add_done_callback(self.chores.discard)
        return task


async def _release(runner: Remote[AgentHost], key: str) -> None:
    with suppress(ActorLost, SwarmlogError):
        await runner.call(AgentHost.release_suspect, key)
