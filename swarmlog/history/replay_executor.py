"""The executor of a replay check: all that a step can reach outside comes from the recording."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, NoReturn

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.aggregate import Aggregate, ban_stream
from swarmlog.actors.requests import Private
from swarmlog.actors.state.access import Access
from swarmlog.actors.state.migration import migrated
from swarmlog.actors.turn.agent_functions import TITLES
from swarmlog.actors.turn.core import effects
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.effects import Effect
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.step_context import HostContext, StepContext
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import method
from swarmlog.definitions.model import IN_PROCESS, Completion, ProposedCall, ProviderError
from swarmlog.definitions.state import State, Storage, is_persisted
from swarmlog.definitions.state_handles import StateBounds, storable
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.failures import with_code
from swarmlog.events.plain import to_text
from swarmlog.history.differences import UNRECORDED
from swarmlog.history.tape import Tape
from swarmlog.projections.bans import Bans
from swarmlog.projections.forged import AGENT_STREAMS
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import Answered
from swarmlog.tools.hook_calls import HookCaller, HookFailed


class ReplayExecutor(LiveExecutor):
    """Users' hooks, policies and workflows run. Models, tools and children do not."""

    def __init__(self, journal: Journal, tape: Tape, deps: Any) -> None:
        nobody: Any = _Nobody(self)
        super().__init__(nobody)
        self._nobody = nobody
        self.journal, self._tape, self._deps = journal, tape, deps
        self.configured: Collection[str] = ()
        """The hooks that `configure` had set for this turn, and has not in today's swarm."""
        self._may_lack_deps = False
        """Whether this turn is of format 1, where one that crashed went on without its `deps`."""
        self.begin_step()

    def host(self, setups: Setups) -> HostContext:
        self.setups = setups
        return HostContext(_Nobody.id, self.journal.log, setups, self._nobody, _Watched(self))

    def begin_turn(self, start: ev.Event, setups: Setups, configured: Collection[str]) -> None:
        self.setups = setups
        has_crashed = isinstance(start, ev.TurnResumed) and start.after == "crash"
        self._may_lack_deps = has_crashed and self.journal.state.turn.ask.has_deps is None
        self.configured = {*configured} - {*setups.swarm.configured_hooks}

    def begin_step(self) -> None:
        self.is_unsure = self._may_lack_deps and self._deps is not None
        """Whether the step has asked for something that no event of the session holds."""
        self.is_choice_unsure = False
        """Whether today's model and options are unknown, since a function lacked what it needs."""
        self.written: dict[str, Any] = {}

    def ahead(self) -> list[ev.Event]:
        """What the step in hand wrote when it was recorded."""
        return self._tape.step(self.journal.state.seq)

    def refusal(self, cause: str) -> ev.Refused | None:
        return next((e for e in self.ahead() if type(e) is ev.Refused and e.cause == cause), None)

    async def perform(self, ctx: StepContext, effect: Effect) -> Changes:
        if isinstance(effect, effects.RunAttempt):
            return [*self._tape.attempt(self.journal.state.seq)]
        return await super().perform(ctx, effect)

    async def remembered(self, step: str, work: Callable[[], Awaitable[Any]]) -> Any:
        for event in self.ahead():
            if type(event) is ev.Noted and event.step == step:
                return unpack(await self.journal.log.blob(event.value))
        return await work()  # The step is new or had failed. Its work can reach no service.

    async def consulted(self, step: str | None, work: object) -> Answered:
        for event in self.ahead():
            if type(event) is ev.ModelConsulted and event.step == step:
                return Answered(event.model, Completion(event.text, (), event.stop, event.usage))
        # A summary that was refused for its length was asked for again, as another step.
        asked_again = any(type(each) is ev.ModelConsulted for each in self.ahead())
        raise ProviderError(UNRECORDED, too_long=asked_again)

    async def resolved(
        self,
        state: SessionState,
        agent: AgentDefinition,
        work: Callable[[], Awaitable[AgentDefinition]],
    ) -> AgentDefinition:
        """A check must need no key, so the recording answers for a function that cannot."""
        ahead = self._tape.commit(self.journal.state.seq)
        stop = next((each for each in self.ahead() if type(each) is ev.StopRequested), None)
        error = (stop and stop.error) or ""
        if not (error.startswith(TITLES) or state.turn.ask.inherits_from):
            with suppress(HookFailed):
                agent = await work()
                self.is_choice_unsure = self.is_unsure
                return agent
        if stop and error:
            raise with_code(stop.code or "other", HookFailed(error))
        self.is_choice_unsure = True
        setup = next((each for each in ahead if type(each) is ev.SetupChanged), state.setup)
        if setup is None:
            return agent.with_choice(IN_PROCESS, {})
        return agent.with_choice(setup.model, unpack(await self.journal.log.blob(setup.options)))

    def reply(self) -> Answered:
        replied, *rest = self.ahead()
        if type(replied) is not ev.ModelReplied:
            raise ProviderError(UNRECORDED, too_long=type(replied) is ev.RequestTooLong)
        text = replied.written or next((getattr(each, "text", "") or "" for each in rest[:1]), "")
        calls = tuple(
            ProposedCall(each.tool, each.unreadable or to_text(each.arguments), each.provider_id)
            for each in rest
            if type(each) is ev.ToolCall
        )
        completion = Completion(
            text, calls, replied.stop, replied.usage, replied.native, replied.left_out
        )
        return Answered(replied.model, completion)

    def bans(self, ctx: StepContext, state: SessionState) -> Aggregate[Bans]:
        bans = ban_stream(self.journal.log, state.swarm, state.client)
        if refused := self.refusal("ban"):
            bans.state = (ev.Ban(client=str(state.client), policy=refused.policy),)
        return bans

    def private(self, state: SessionState) -> Private:
        output = _OutputClass(self) if state.turn.ask.output else None
        return Private(self._deps, output=output, in_replay=True)

    def access(self, ctx: StepContext, state: SessionState) -> Access:
        return _RecordedAccess(self, ctx, state)

    def caller(self, context: TurnContext, timeout: float) -> HookCaller:
        caller = _Caller(context, timeout)
        caller.replay = self
        return caller


class _Nobody:
    """A stand-in for the agents' actors, and for the host in which children would run."""

    id = "replay"
    are_in_process = True

    def __init__(self, replay: ReplayExecutor) -> None:
        self.replay = replay

    def ready(self, agent: str, session: str) -> "_Nobody":
        return self

    async def find(self, agent: str, session: str, runner: str | None = None) -> "_Nobody":
        return self

    async def replicas(self, agent: str) -> list["_Nobody"]:
        return []

    async def call(self, method: object, *args: Any, **kwargs: Any) -> Answered:
        return self.replay.reply() if method is AgentHost.complete else await self.send()

    def tell(self, method: object, argument: str) -> None:
        """No runner holds anything that it could be told to let go of."""

    async def send(self, *args: Any) -> NoReturn:
        raise SwarmlogError(UNRECORDED)

    answer = cancel = locate = send


class _Watched(dict[str, Aggregate[Any]]):
    """Workflows' aggregates, which are empty here. Reading an agent's makes a step unsure."""

    def __init__(self, replay: ReplayExecutor) -> None:
        self._replay = replay

    def __getitem__(self, name: str) -> Aggregate[Any]:
        self._replay.is_unsure |= name.startswith(f"{AGENT_STREAMS}/")
        return super().__getitem__(name)


class _Caller(HookCaller):
    """Runs hooks and checks. The recording answers for a ban adapter and the rate limit."""

    replay: ReplayExecutor

    async def decide(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> Any:
        replay = self.replay
        if function == method(replay.setups.wide_hooks.ban_adapter, "get"):
            return bool((refused := replay.refusal("ban")) and refused.policy == ordered["policy"])
        for policy in replay.setups.swarm.policies.values():
            if policy.states and function == policy.check_input:
                earlier = (each for each in replay.ahead() if type(each) is ev.InterruptedChecked)
                verdict = next(earlier, None) or replay.refusal("input")
                return not (verdict and verdict.policy == policy.name)
        return await super().decide(title, function, **ordered)


class _OutputClass:
    """The class that a caller gave as `output` is not recorded, but what it found fault with is."""

    def __init__(self, replay: ReplayExecutor) -> None:
        self._replay = replay

    def model_validate_json(self, text: str) -> None:
        for event in self._replay.ahead():
            self._replay.is_unsure |= type(event) is ev.Rescued  # A rescue records no fault.
            if (
                isinstance(event, ev.ReplyRejected | ev.StopRequested)
                and event.code == "output_schema"
            ):
                raise SwarmlogError(UNRECORDED)


class _RecordedAccess(Access):
    """The session's own state and storage, as they were. Any other is at its default."""

    def __init__(self, replay: ReplayExecutor, ctx: StepContext, state: SessionState) -> None:
        locate, types = ctx.host.runners.locate, ctx.setups.swarm.types.states
        super().__init__(locate, types, ctx.session, state.client, asyncio.get_running_loop())
        self._replay, self._scope = replay, state.scope_state

    async def bounds(self) -> StateBounds:
        return StateBounds.of(self._replay.setups.wide_settings)

    async def get(self, name: str) -> Any:
        replay, held = self._replay, self._scope.states.get(name)
        if name not in replay.written:
            declared = replay.setups.swarm.states.get(name)
            self._note(declared, held == replay.journal.state.scope_state.states.get(name))
            replay.written[name] = held.value if held else declared and declared.default
            if held and declared and held.shape != declared.version:
                replay.written[name] = await migrated(declared, held, replay.setups.wide_settings)
        return copy.deepcopy(replay.written[name])

    async def update(self, name: str, function: Callable[[Any], Any]) -> Any:
        new = function(await self.get(name))
        new = storable(await new if inspect.isawaitable(new) else new, f"The value of '{name}'")
        self._replay.written[name] = new
        return copy.deepcopy(new)

    async def items(self, name: str, id: str | int | None) -> list[dict[str, Any]]:
        replay, held = self._replay, self._scope.items(name)
        is_still = held == replay.journal.state.scope_state.items(name)
        self._note(replay.setups.swarm.storages.get(name), is_still)
        chosen = held.values() if id is None else [held.get(id)]
        return copy.deepcopy([each.fields for each in chosen if each])

    async def upsert(self, name: str, items: object) -> None:
        """The change is in the recording."""

    async def remove(self, name: str, ids: object) -> None:
        """The change is in the recording."""

    async def search(self, name: str, *query: object) -> list[tuple[dict[str, Any], float]]:
        self._replay.is_unsure = True  # A search would need an embedder.
        return []

    def _note(self, of: State | Storage | None, is_still: bool) -> None:
        """Note a read that may differ. `is_still` says that the step saw no change of the value."""
        settings = self._replay.setups.wide_settings
        if not (of and of.scope == "session" and is_still and is_persisted(of, settings)):
            self._replay.is_unsure = True
