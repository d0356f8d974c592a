"""The executor of live turns: it performs each effect of the core, and gives its changes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, assert_never

from swarmlog.actors.aggregate import Aggregate, ban_stream
from swarmlog.actors.state.access import Access
from swarmlog.actors.turn import dropping, policies
from swarmlog.actors.turn.calls import admission, running
from swarmlog.actors.turn.calls.children import ChildSessions
from swarmlog.actors.turn.core import effects, planning
from swarmlog.actors.turn.core.changes import Changes, UnknownCallsAre
from swarmlog.actors.turn.core.effects import Effect
from swarmlog.actors.turn.model import calling, preparing
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.context import TurnContext
from swarmlog.projections.bans import Bans
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import Answered
from swarmlog.tools.hook_calls import HookCaller, HookFailed


class LiveExecutor:
    """Serves one session. Only the effects of calls are given the means to run children."""

    def __init__(self, sessions: ChildSessions) -> None:
        self._sessions = sessions
        self._loading = asyncio.Lock()
        self._bans: Aggregate[Bans] | None = None
        self._client = ""

    async def perform(self, ctx: StepContext, effect: Effect) -> Changes:
        match effect:
            case effects.AskModel():
                return await calling.call_model(ctx, *effect)
            case effects.RunAttempt(call):
                return await running.StartedCall(ctx, call, self._sessions).run()
            case effects.StopAttempt(call):
                return await running.StartedCall(ctx, call, self._sessions).stop()
            case effects.AdvanceWorkflow(call):
                return await running.advance(ctx, call, self._sessions)
            case effects.FindStartedTool(call):
                return await ctx.perform(planning.run(await admission.with_offers(ctx, call)))
            case (
                effects.FindTool(call)
                | effects.ValidateCall(call)
                | effects.CheckRepeats(call)
                | effects.AskIfApprovalNeeded(call)
                | effects.FindRunner(call)
            ):
                return [UnknownCallsAre(call.state.unknown), *await admission.finish(ctx, effect)]
            case effects.BuildRequest(state):
                return await preparing.build_request(ctx, state)
            case effects.DeliverRollup():
                return await preparing.deliver_rollup(ctx, *effect)
            case effects.AnswerWithLastText():
                return await preparing.answer_with_last_text(ctx, *effect)
            case effects.AskRescueHook(state):
                return await preparing.ask_rescue_hook(ctx, state)
            case effects.AskInputPolicies(state):
                return await policies.check_input(ctx, state)
            case effects.CheckMerged(state):
                return await policies.check_merged(ctx, state)
            case effects.ReadDroppedTurns(state):
                return await dropping.drop_turns(ctx, state)
            case effects.LoadDeps(state):
                async with self._loading:  # Calls that go side by side ask the hook once.
                    await load_deps(ctx, state)
                return []
        assert_never(effect)

    def remembered(self, step: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return work()

    def consulted(
        self, step: str | None, work: Callable[[], Awaitable[Answered]]
    ) -> Awaitable[Answered]:
        return work()

    def resolved(
        self,
        state: SessionState,
        agent: AgentDefinition,
        work: Callable[[], Awaitable[AgentDefinition]],
    ) -> Awaitable[AgentDefinition]:
        return work()

    def bans(self, ctx: StepContext, state: SessionState) -> Aggregate[Bans]:
        # A session has no client until its first commit, and a first send may have failed.
        if self._bans is None or (state.seq and self._client != state.client):
            self._bans = ban_stream(ctx.log, state.swarm, state.client)
            self._client = state.client
        return self._bans

    def access(self, ctx: StepContext, state: SessionState) -> Access | None:
        if not state.seq:
            return None
        loop, locate, journal = asyncio.get_running_loop(), ctx.host.runners.locate, ctx.journal
        types = ctx.setups.swarm.types.states
        # The incarnation is asked for on use: a step may be planned before the first commit.
        return Access(locate, types, ctx.session, state.client, loop, lambda: journal.incarnation)

    def caller(self, context: TurnContext, timeout: float) -> HookCaller:
        return HookCaller(context, timeout)


async def load_deps(ctx: StepContext, state: SessionState) -> None:
    """A failure is only noted here, since it fails no step that does without `deps`."""
    if not (ctx.can_load_deps(state) and (hook := ctx.hooks(state).load_deps)):
        return
    context = replace(ctx.context(state, ctx.agent(state)), _deps_lost=None)
    caller = HookCaller(context, ctx.settings(state).tool_timeout)
    deps, cause = None, "The hook load_deps returned None."
    try:
        deps = await caller.decide("The hook load_deps", hook, ctx=context)
    except HookFailed as error:
        cause = str(error)
    if (held := ctx.private(state)).deps is None:
        ctx.privates[state.turn.ask.key] = held._replace(deps=deps, unloaded=cause)
