"""The executor of an evaluated turn: the model is live, and each call gets its recorded result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from swarmlog.actors.turn.calls.children import ChildSessions
from swarmlog.actors.turn.core import effects
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.effects import Effect
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.tool import AnyTool
from swarmlog.evaluation.past_log import PastLog
from swarmlog.evaluation.recorded import (
    RecordedTurn,
    admitted_calls,
    is_same_call,
    own_calls,
    tool_of,
)
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.values import TurnOptions
from swarmlog.projections.background import outcome_key
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller

_STOP = ev.StopRequested(status="cancelled")
_CHANGES_OF_A_CALL = (
    *(ev.Change, ev.ToolForged, ev.ToolRemoved),
    *(ev.TraitChanged, ev.SkillSwitched, ev.SelfAdjusted),
)


class NeedsLiveReads(SwarmlogError):
    """A step has asked a capability's service, such as an MCP server, for what the log lacks."""


class EvaluationExecutor(LiveExecutor):
    def __init__(
        self,
        sessions: ChildSessions,
        swarm: Swarm,
        turn: RecordedTurn,
        log: PastLog,
        live_reads: bool,
    ) -> None:
        super().__init__(sessions)
        self._swarm, self._turn, self._log, self._live_reads = swarm, turn, log, live_reads
        self._made = own_calls(turn.events)
        self._admitted = admitted_calls(turn, swarm)
        self._unused = list(self._admitted)
        self._arrivals = turn.arrivals()
        self._replayed: set[int] = set()
        self.new_calls: list[str] = []
        """The ids of the calls that have ended the turn, since the log has no result for them."""

    async def perform(self, ctx: StepContext, effect: Effect) -> Changes:
        subject = effect[0]
        state = subject.state if isinstance(subject, Call) else subject
        if state.turn.is_background or state.turn.number != self._turn.start.turn:
            await asyncio.Event().wait()  # It is no part of the turn, and ends with the host.
        match effect:
            case effects.AskModel():
                return await self._ask_model(ctx, effect)
            case effects.RunAttempt(call) | effects.AdvanceWorkflow(call):
                if (recorded := await self._recorded(call)) is not None:
                    return recorded
                if self._runs_live(call.tool) and isinstance(effect, effects.RunAttempt):
                    return await super().perform(ctx, effect)
                return self._diverge(call)
            case effects.StopAttempt(call):
                return call.result("cancelled", "The turn was stopped.")
        return await super().perform(ctx, effect)

    async def answer(self, ctx: StepContext, state: SessionState) -> Changes:
        """What came of the first call that waits for a person, in place of that person."""
        waiting = next(each for each in state.turn.calls if each.needs_answer)
        call = Call.of(state, waiting.call.call_id, ctx.setups)
        return await self._recorded(call) or self._diverge(call)

    async def remembered(self, step: str, work: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await work()
        except NeedsLiveReads:
            name = step.partition("/")[2]  # A step's name starts with the count of hand-offs.
            for event in (*self._turn.events, *reversed(self._turn.session)):
                if type(event) is ev.Noted and event.step.partition("/")[2] == name:
                    return unpack(await self._log.blob(event.value))
            raise

    def caller(self, context: TurnContext, timeout: float) -> HookCaller:
        caller = _RateAsRecorded(context, timeout)
        caller.swarm, caller.turn = self._swarm, self._turn
        return caller

    async def _ask_model(self, ctx: StepContext, effect: effects.AskModel) -> Changes:
        state, tools = effect.state, effect.prepared.setup.tools
        if due := self._arrive(ctx, state.turn.model_calls):
            return due
        changes = await super().perform(ctx, effect)
        calls = [each for each in changes if type(each) is ev.ToolCall]
        for call in calls:
            tool = tools.get(call.tool)
            is_known = any(is_same_call(each, call, tool) for each in self._made)
            if not (is_known or self._runs_live(tool)):
                self.new_calls.append(call.call_id)
        if self.new_calls:
            return [*changes, _STOP]
        replied, *rest = changes
        is_answer = [*map(type, rest)] == [ev.Message]
        if self._arrivals and is_answer and type(replied) is ev.ModelReplied:
            # The recorded answer knew of these messages, so this one must too.
            dropped = replied.model_copy(update={"native": None, "basis": None})
            return [dropped, *self._arrive(ctx, self._arrivals[-1][0])]
        return changes

    def _arrive(self, ctx: StepContext, replies: int) -> Changes:
        """The messages that joined the recorded turn by then. Resuming it drops its request."""
        changes: Changes = []
        while self._arrivals and self._arrivals[0][0] <= replies:
            _, said = self._arrivals.pop(0)
            if said.role != "user" and not said.notice:
                changes.append(said)
                continue
            ask = TurnOptions(
                key=f"joined-{said.seq}",
                files=said.files,
                metadata=said.metadata,
                notice=said.notice,
            )
            changes += self._ended_in_background(ctx.journal.state, said)
            changes.append(ev.MessageReceived(text=said.text, ask=ask))
        return changes and [ev.TurnResumed(owner=ctx.host.owner, after="wait"), *changes]

    def _ended_in_background(self, state: SessionState, notice: ev.Message) -> Iterator[ev.Event]:
        """If the notice gives a background call's outcome, that call is no longer pending."""
        session = self._turn.session
        if not (notice.received and state.background):
            return
        key = vars(session[notice.received - 1])["ask"].key
        ended = {e.call_id for e in session if type(e) is ev.ToolResult and outcome_key(e) == key}
        for call in (e for e in session if type(e) is ev.ToolCall and e.call_id in ended):
            for each in state.background:
                if not each.result and is_same_call(call, each.call, tool_of(self._swarm, call)):
                    done: dict[str, Any] = {"background": True, "withdrawn": True, "content": ""}
                    yield ev.ToolResult(call_id=each.call.call_id, outcome="ok", **done)

    def _runs_live(self, tool: AnyTool | None) -> bool:
        return self._live_reads and tool is not None and tool.read_only

    def _diverge(self, call: Call) -> Changes:
        self.new_calls.append(call.id)
        return [*call.result("cancelled", "The log has no result for this call."), _STOP]

    async def _recorded(self, call: Call) -> Changes | None:
        """The result of an equal call, and the changes to state that came with it."""
        today, tool = call.open.call, call.tool
        if same := next((e for e in self._unused if is_same_call(e, today, tool)), None):
            self._unused.remove(same)
        elif tool and tool.read_only:  # A repeat of any other call would have its effect twice.
            same = next((e for e in self._admitted[::-1] if is_same_call(e, today, tool)), None)
        if same is None:
            return None
        later = self._turn.session[same.seq :]
        results = (e for e in later if type(e) is ev.ToolResult and e.call_id == same.call_id)
        if (ended := next(results, None)) is None:
            return call.result("unknown", "The call has not ended yet.")
        fields: dict[str, Any] = {"call_id": call.id, "step": today.step, "handoff": False}
        fields |= {"background": False, "withdrawn": False}
        fields |= {"rollup": ended.rollup if tool and tool.rollup else None}
        result = ended.model_copy(update=fields)
        if ended.background or ended.seq in self._replayed:
            return [result]
        await self._log.replay_call(same, ended)
        return [*self._changes_between(same, ended), result]

    def _changes_between(self, call: ev.Event, ended: ev.Event) -> Iterator[ev.Event]:
        session = self._turn.session
        self._replayed.add(ended.seq)
        for event in session[call.seq : ended.seq - 1]:
            move = session[event.seq - 2] if type(event) is ev.StackChanged else event
            is_moved_by_code = type(move) is ev.AgentChanged and move.by == "code"
            is_change = isinstance(event, _CHANGES_OF_A_CALL) and not vars(event).get("loaded")
            if (is_change or is_moved_by_code) and event.seq not in self._replayed:
                self._replayed.add(event.seq)
                yield event


class _RateAsRecorded(HookCaller):
    """A rate limit reads the clock, so the log says what it made of the turn."""

    swarm: Swarm
    turn: RecordedTurn

    async def decide(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> Any:
        for policy in self.swarm.policies.values():
            if policy.states and function == policy.check_input:
                return not any(
                    type(each) is ev.Refused and each.policy == policy.name and not each.received
                    for each in self.turn.events
                )
        return await super().decide(title, function, **ordered)
