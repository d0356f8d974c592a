"""All that the performer of a step can reach."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.aggregate import Aggregate, ban_stream
from swarmlog.actors.remote import ActorLost, Remote
from swarmlog.actors.requests import Address, Answer, Private, SendRequest
from swarmlog.actors.state.access import Access
from swarmlog.actors.state.service import StateService
from swarmlog.actors.turn.core.setups import Setup, Setups
from swarmlog.actors.turn.journal import Changes, Journal
from swarmlog.actors.turn.live_text import LiveText
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import Choice, for_chat
from swarmlog.definitions.context import TurnContext, UnstoredValueLost
from swarmlog.definitions.hooks import Hooks
from swarmlog.definitions.providers import split_model
from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import SwarmlogError, safe_to_store
from swarmlog.events.log import Log
from swarmlog.events.types import Message, Noted, StopRequested
from swarmlog.projections.bans import Bans
from swarmlog.projections.loading import RenderCache
from swarmlog.projections.reply import Reply
from swarmlog.projections.state import Horizon, SessionState
from swarmlog.providers.retries import Answered
from swarmlog.tools.hook_calls import HookCaller, HookFailed

T = TypeVar("T")

MAX_ACTOR_LOSSES = 10
"""More than a tool gets, so that a turn outlasts a neighbour whose tool keeps killing the actor."""
CLOSED = "The runtime has closed. A turn that it accepted goes on in the next one."
MAX_STALLS = 3
STALLED = f"The turn was resumed {MAX_STALLS} times without progress, so it was given up."
NOTHING_PRIVATE = Private()
_RETRY = "Go on with retry(deps=…)."
OVERRIDES = "runtime"
"""The `step` under which a turn notes what its runtime has changed in the swarm."""

Job = Callable[[], Awaitable[Changes]]
Plan = Changes | Job
"""A step's events, if they follow from the state alone: they then join the commit in hand.
Otherwise a job, which starts only after that commit. So all that has an effect is in a job."""


def failure(error: str) -> Changes:
    return [StopRequested(status="failed", error=safe_to_store(error))]


async def performed(plan: Plan) -> Changes:
    """For a job that goes on with another plan."""
    return plan if isinstance(plan, list) else await plan()


class Runners(Protocol):
    """The agent hosts of a runtime. A session keeps to one replica of each agent."""

    def ready(self, agent: str, session: str) -> Remote[AgentHost] | None:
        """The host, if it is known without asking."""

    async def find(self, agent: str, session: str) -> Remote[AgentHost]: ...

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]: ...

    async def locate(self, session: str) -> Remote[Any]: ...


class ChildSessions(Protocol):
    """The session host, in which children run beside their parents."""

    state_service: StateService

    async def send(self, address: Address, message: SendRequest) -> Reply: ...

    async def answer(self, address: Address, given: Answer, private: Private | None) -> Reply: ...

    async def retry(self, address: Address, private: Private | None) -> Reply: ...

    async def cancel(self, address: Address, turn: int) -> Reply: ...


@dataclass
class HostContext:
    """What the sessions of one process share."""

    owner: str
    log: Log
    setups: Setups
    runners: Runners
    sessions: ChildSessions
    streams: dict[str, Any] = field(default_factory=dict)
    closing: bool = False


class StepContext:
    def __init__(self, session: str, host: HostContext, journal: Journal) -> None:
        self.session, self.host, self.journal = session, host, journal
        self.setups = host.setups
        """A turn keeps the configuration that it started under."""
        self.unreviewed: dict[int, Answered] = {}
        """A reply, by its request, so that an outage in its review costs no second model call."""
        self.setup: Setup | None = None
        """That of the last request that was prepared."""
        self.rendered = RenderCache()
        self.live = LiveText()
        self.privates: dict[str, Private] = {}
        """By the key of the message that they came with."""
        self.in_post_turn: list[str] = []
        """The keys of the turns that have ended, and whose abilities are still at work."""
        self._loading = asyncio.Lock()
        self.chores: set[asyncio.Task[None]] = set()
        self.arriving, self.post_turn = asyncio.Lock(), asyncio.Lock()
        self._bans: Aggregate[Bans] | None = None
        self._banned = ""

    def agent(self, state: SessionState) -> AgentDefinition:
        swarm = self.setups.swarm
        return swarm.everyone.get(state.answering) or swarm.default

    def settings(self, state: SessionState) -> Settings:
        return self.setups.settings(self.agent(state), state.turn.ask)

    def hooks(self, state: SessionState) -> Hooks:
        return self.setups.hooks[self.agent(state).name]

    def private(self, state: SessionState) -> Private:
        return self.privates.get(state.turn.ask.key, NOTHING_PRIVATE)

    def release_privates(self) -> None:
        """Forget the `deps` and keys of the turns that can have no more use for them."""
        state = self.journal.state
        keys = {*self.in_post_turn, *(each.ask.key for each in state.queue)}
        if state.turn.is_open or state.turn.status == "failed":
            keys.add(state.turn.ask.key)
        self.privates = {key: held for key, held in self.privates.items() if key in keys}

    def can_load_deps(self, state: SessionState) -> bool:
        """A child gets its `deps` from its parent, and so never asks the hook."""
        if state.turn.ask.has_deps is False or state.parent or not self.hooks(state).load_deps:
            return False
        held = self.private(state)
        return held.deps is None and held.unloaded is None

    async def load_deps(self, state: SessionState) -> Changes:
        """A failure is only noted here, since it fails no step that does without `deps`."""
        async with self._loading:
            if self.can_load_deps(state) and (hook := self.hooks(state).load_deps):
                context = replace(self.context(state, self.agent(state)), _deps_lost=None)
                caller = HookCaller(context, self.settings(state).tool_timeout)
                deps, cause = None, "The hook load_deps returned None."
                try:
                    deps = await caller.decide("The hook load_deps", hook, ctx=context)
                except HookFailed as error:
                    cause = str(error)
                if (held := self.private(state)).deps is None:
                    self.privates[state.turn.ask.key] = held._replace(deps=deps, unloaded=cause)
        return []

    def deps_lost(self, state: SessionState) -> str | None:
        if not state.turn.ask.has_deps or (held := self.private(state)).deps is not None:
            return None
        cause = held.unloaded or "Set the hook load_deps to rebuild them."
        return f"The turn's deps are not stored, and this process lacks them. {cause} {_RETRY}"

    def check_secrets(self, state: SessionState) -> None:
        """Without the turn's own key, a request would be paid for with the agent's."""
        held = self.private(state).secrets or ()
        if lost := [name for name in state.turn.ask.secrets if name not in held]:
            raise UnstoredValueLost(
                f"The turn's {' and '.join(lost)} is not stored, and this process lacks it. "
                "Go on with retry(options=…)."
            )

    def options(self, state: SessionState, agent: AgentDefinition) -> dict[str, Any]:
        """The options that came with the turn's message, secrets among them."""
        self.check_secrets(state)
        return (state.turn.ask.options or {}) | (self.secrets(state, agent) or {})

    def secrets(self, state: SessionState, agent: AgentDefinition) -> dict[str, Any] | None:
        """The turn's key follows no hand-off to another provider or address than its own."""
        held, ask = self.private(state).secrets, state.turn.ask
        if not held or "base_url" in (ask.options or ()):
            return held
        names = (each.agent for each in state.turn.said if type(each) is Message)
        first = self.setups.swarm.agent(next(names, agent.name))
        one, other = (
            for_chat(each, self.setups.settings(each, ask), ask.model, {})
            for each in (first, agent)
        )
        is_same = split_model(one.model)[0] == split_model(other.model)[0]
        return (
            held
            if is_same and one.options.get("base_url") == other.options.get("base_url")
            else None
        )

    def choice(self, state: SessionState, agent: AgentDefinition) -> Choice:
        ask, options = state.turn.ask, self.options(state, agent)
        return for_chat(agent, self.setups.settings(agent, ask), ask.model, options)

    def overrides(self) -> Changes:
        blob = self.setups.overrides
        return [blob, Noted(step=OVERRIDES, value=blob.digest)] if blob else []

    def remembered(self, step: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """The outside's answer to a routine. A replay gives the recorded one."""
        return work()

    def consulted(
        self, step: str | None, work: Callable[[], Awaitable[Answered]]
    ) -> Awaitable[Answered]:
        """A model's answer to a routine. A replay gives the recorded one."""
        return work()

    def bans(self, state: SessionState) -> Aggregate[Bans]:
        """At first taken to be empty. Each turn's first commit checks that it has not moved."""
        if self._bans is None or self._banned != state.client:  # A first send may have failed.
            self._bans = ban_stream(self.host.log, state.swarm, state.client)
            self._banned = state.client
        return self._bans

    async def refresh_bans(self, stream: str) -> bool:
        """Whether that stream is the client's bans."""
        if self._bans and self._bans.name == stream:
            await self._bans.refresh()
            return True
        return False

    def context(self, state: SessionState, agent: AgentDefinition) -> TurnContext:
        loop, locate = asyncio.get_running_loop(), self.host.runners.locate
        # Asked for on use: a step may be planned before its session's first commit.
        kept = Access(locate, self.session, state.client, loop, lambda: self.journal.incarnation)
        return TurnContext(
            *(self.session, state.client, agent.name, self.private(state).deps),
            swarm=self.setups.swarm.name,
            turn=state.turn.number,
            _access=kept if state.seq else None,
            _deps_lost=self.deps_lost(state) if state.turn.is_open else None,
        )

    def caller(self, state: SessionState) -> HookCaller:
        return HookCaller(self.context(state, self.agent(state)), self.settings(state).tool_timeout)

    async def seeing(self, state: SessionState, horizon: Horizon) -> SessionState:
        return state if state.serves(horizon) else await self.journal.widened(horizon)

    async def ask_agent(
        self, agent: AgentDefinition, method: Callable[..., Awaitable[T]], *args: Any
    ) -> T:
        """For what is safe to ask again of the next actor."""
        for _ in range(MAX_ACTOR_LOSSES):
            try:
                runner = await self.host.runners.find(agent.name, self.session)
                return await runner.call(method, *args)
            except ActorLost:
                continue
        raise SwarmlogError(f"The actor of agent '{agent.name}' died {MAX_ACTOR_LOSSES} times.")

    def chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work beside the turn, which keeps the session awake and which a drain waits for."""
        task = asyncio.create_task(work, context=Context())
        self.chores.add(task)
        task.add_done_callback(self.chores.discard)
        return task
