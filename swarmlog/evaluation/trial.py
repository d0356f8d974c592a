"""Running one recorded turn again, on a session host of its own."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, Self

from swarmlog.actors.agent.attempts import Attempts, Ended
from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.remote import Locate, Remote
from swarmlog.actors.requests import Private
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.core.commands import Store
from swarmlog.actors.turn.core.planning import start_turn
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.agent import AgentDefinition, Capability, Flow
from swarmlog.definitions.configuration import Configuration
from swarmlog.definitions.hooks import Hooks
from swarmlog.definitions.providers import CONNECTION
from swarmlog.definitions.swarm import Swarm
from swarmlog.evaluation.executor import EvaluationExecutor, NeedsLiveReads
from swarmlog.evaluation.fingerprints import AppFingerprints
from swarmlog.evaluation.past_log import PastLog, SourceStreams
from swarmlog.evaluation.recorded import RecordedTurn, Side, side_of
from swarmlog.events import types as ev
from swarmlog.events.log import session_stream, stream_name
from swarmlog.events.values import TurnOptions
from swarmlog.projections.state import BackgroundCall, SessionState
from swarmlog.providers.retries import Answered, ModelJob
from swarmlog.read_models.prices import Prices
from swarmlog.tracing.context import TraceContext

Pay = Callable[[AgentHost, ModelJob], Awaitable[Answered]]
"""Gives a model's reply, from the run's store if it has been paid for."""

_HOST = "evaluation"
_CAPACITY = Capacity(idle_timeout=900, max_sessions=100, max_busy=100)
_UNSAMPLED = str(TraceContext(1, 1, sampled=False))
_DECIDING = {
    *("history_filter", "map_output", "transform_output", "validate_output"),
    *("map_tool_calls", "validate_tool_call", "rescue", "load_deps"),
}
"""Only these hooks run. So one that is added later stays off until it is known to be harmless."""


class Trial(NamedTuple):
    session: str
    origin: int
    """The incarnation of the session's stream, from which the ids of its calls are derived."""
    turn: RecordedTurn
    state: SessionState
    """The state just before the turn."""
    source: SourceStreams
    parent: str | None


class AppOnTrial:
    """A swarm with nothing left that tells the outside, and the hosts of its agents."""

    def __init__(self, swarm: Swarm, name: str, live_reads: bool, deps: Any) -> None:
        self.swarm = swarm.with_configuration(Configuration(swarm.settings, _deciding(swarm.hooks)))
        self.swarm.name, self.swarm.built = name, self.swarm.configuration
        self.swarm.replace_agents({name: _quiet(each) for name, each in swarm.everyone.items()})
        self.setups, self.live_reads, self.deps = Setups(self.swarm), live_reads, deps
        self.key = AppFingerprints(self.swarm)
        self.hosts: dict[str, SharedAgentHost] = {}
        self.embeddings: dict[str, Any] = {}

    @asynccontextmanager
    async def started(self) -> AsyncIterator[Self]:
        """Lifespans and services, such as MCP servers, start only for `live_reads`."""
        swarm = copy.copy(self.swarm)
        if not self.live_reads:
            swarm.replace_agents({name: _bare(each) for name, each in swarm.hosted.items()})
        async with AsyncExitStack() as stack:
            for name in swarm.hosted:
                self.hosts[name] = await stack.enter_async_context(agent_host(swarm, name))
            try:
                yield self
            finally:
                for each in self.embeddings.values():
                    await each.close()

    async def run(self, trial: Trial, pay: Pay, prices: Prices) -> Side:
        stream, turn = session_stream(trial.session), trial.turn
        log = PastLog(trial.source, stream, turn, trial.origin)
        # An adapter may have held the ban, so it is the turn that says whether there was one.
        bans = [
            ev.Ban(client=str(trial.state.client), policy=each.policy)
            for each in turn.events
            if type(each) is ev.Refused and each.cause == "ban" and not each.received
        ]
        log.start_with(stream_name("bans", self.swarm.name, trial.state.client), bans)
        host = _TrialHost(self, trial, log, pay)
        await host.start()
        try:
            await host.run_turn(trial)
        finally:
            await host.close(0)
        events = log.events
        start = events[turn.start.seq - 1 :]
        again = RecordedTurn(
            events,
            next(each for each in start if type(each) is ev.TurnStarted),
            next(each for each in start if type(each) is ev.TurnEnded),
            turn.ask,
        )
        return side_of(again, self.swarm, prices, host.executor.new_calls)


def _deciding(hooks: Hooks) -> Hooks:
    return Hooks(**{name: hook for name, hook in hooks.given().items() if name in _DECIDING})


def _quiet(agent: AgentDefinition) -> AgentDefinition:
    agent = copy.copy(agent)
    agent.hooks = _deciding(agent.hooks)
    agent.capabilities = tuple(map(_without_post_turn, agent.capabilities))
    return agent


def _without_post_turn(capability: Capability) -> Capability:
    async def after(flow: Flow) -> None:
        pass

    vars(capability := copy.copy(capability))["after"] = after
    return capability


def _bare(agent: AgentDefinition) -> AgentDefinition:
    agent = copy.copy(agent)
    agent.lifespan, agent.capabilities = None, ()
    return agent


class SharedAgentHost(AgentHost):
    """Turns of one session run side by side here, and may make calls with the same id."""

    def serving(self, locate: Locate) -> Self:
        """A host with calls of its own, which shares the connections, services and resources."""
        other = copy.copy(self)
        other._locate, other._attempts, other._held = locate, Attempts(), {}
        return other


class _NoLocks:
    async def hold(self, owner: str) -> Self:
        return self

    def release(self) -> None:
        """No other process can take an evaluated turn over."""


@asynccontextmanager
async def agent_host(swarm: Swarm, name: str) -> AsyncIterator[SharedAgentHost]:
    nowhere: Any = _NoLocks()
    host = SharedAgentHost(swarm, name, _HOST, nowhere)
    await host.start(nowhere)
    try:
        yield host
    finally:
        await host.close()


class _GuardedRunner:
    """All that a turn asks of an agent passes here, and only what is known to be harmless does."""

    id = _HOST

    def __init__(self, host: AgentHost, pay: Pay, live_reads: bool) -> None:
        self._host, self._pay, self._live_reads = host, pay, live_reads

    async def call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        if method in (AgentHost.complete, AgentHost.consult):
            return await self._pay(self._host, args[0])
        if method is AgentHost.reconcile:
            return Ended("unknown")
        if not self._live_reads:
            raise NeedsLiveReads(
                "The turn needs to read from an MCP server, a command or the workspace, and the "
                "log does not hold the answer. Allow that with live_reads."
            )
        return await method(self._host, *args, **kwargs)

    def tell(self, method: object, argument: str) -> None:
        """What a host holds of a call goes with the turn."""


class _TrialRunners:
    """The `Runners` of one turn, and the `Remote` by which users' code reaches its state."""

    are_in_process = True

    id = _HOST
    sessions: SessionHost

    def __init__(self, app: AppOnTrial, pay: Pay) -> None:
        self._live_reads = app.live_reads
        self._runners = {
            name: _GuardedRunner(host.serving(self.locate), pay, app.live_reads)
            for name, host in app.hosts.items()
        }

    def ready(self, agent: str, session: str) -> Remote[AgentHost]:
        return self._runners[agent]

    async def find(self, agent: str, session: str, runner: str | None = None) -> Remote[AgentHost]:
        return self._runners[agent]

    async def replicas(self, agent: str) -> list[Remote[AgentHost]]:
        return [self._runners[agent]] if self._live_reads else []

    async def locate(self, session: str) -> Remote[Any]:
        return self

    async def call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        return await method(self.sessions, *args, **kwargs)

    def tell(self, method: Any, argument: str) -> None:
        method(self.sessions, argument)


class _TrialHost(SessionHost):
    def __init__(self, app: AppOnTrial, trial: Trial, log: Any, pay: Pay) -> None:
        runners, self._deps = _TrialRunners(app, pay), app.deps
        executor = partial(
            EvaluationExecutor, swarm=app.swarm, turn=trial.turn, log=log, live_reads=app.live_reads
        )
        super().__init__(app.swarm, log, _HOST, runners, _CAPACITY, executor)
        runners.sessions, self._context.setups = self, app.setups
        self.state_service.embeddings = app.embeddings

    async def close(self, drain: float) -> None:
        self.state_service.embeddings = {}  # Other turns go on using them.
        await super().close(drain)

    async def run_turn(self, trial: Trial) -> None:
        turn, message = trial.turn, trial.turn.message
        assert message
        with self._cache.using(trial.session) as driver:
            ctx, journal, ask = driver.ctx, driver.journal, _asked_again(turn.ask, message)
            assert isinstance(ctx.executor, EvaluationExecutor)
            self.executor = ctx.executor
            journal.state = state = _at_rest(trial.state)
            journal.awake, journal.incarnation = True, trial.origin
            ctx.privates[ask.key] = Private(self._deps)
            await ctx.bans(state).refresh()
            # An adapter's starting value is stored when it is first read, which may be in the turn.
            loaded = [e for e in turn.events if isinstance(e, ev.Change) and e.loaded]
            started = start_turn(state, message.text, ask, ctx.env(state))
            await driver.record(Store([*started, *loaded]))
            while (now := driver.state.turn).is_open and now.number == turn.start.turn:
                if now.status == "waiting":
                    await driver.record(Store(await self.executor.answer(ctx, driver.state)))
                else:
                    await driver.settled.wait()


def _asked_again(ask: TurnOptions, message: ev.Message) -> TurnOptions:
    """The caller's own key is not stored, and the agent's must not go to the caller's address."""
    options = {name: each for name, each in (ask.options or {}).items() if name not in CONNECTION}
    return ask.model_copy(
        update={
            "options": options or None,
            "secrets": (),
            "has_deps": None if ask.has_deps else ask.has_deps,  # No call needs them to start.
            "files": message.files,
            "debounce": None,
            "trace": _UNSAMPLED,
        }
    )


def _at_rest(state: SessionState) -> SessionState:
    """The state without what would start other turns, or what today's clock would set off."""
    background = tuple(map(_without_deadlines, state.background))
    return state._replace(queue=(), inbox=(), timers=(), background=background)


def _without_deadlines(call: BackgroundCall) -> BackgroundCall:
    calls = tuple(
        each._replace(waiting=each.waiting and each.waiting.model_copy(update={"deadline": None}))
        for each in call.turn.calls
    )
    return call._replace(turn=call.turn._replace(calls=calls))
