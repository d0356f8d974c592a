"""Running a `@workflow`: it stays in memory between steps, and is held to its recorded ones."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from swarmlog.actors.turn.core import workflows
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.pausing import Body, discard, until_pause
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.state_handles import storable
from swarmlog.definitions.workflow import Workflow
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, describe, safe_to_store
from swarmlog.events.plain import canonical, to_text
from swarmlog.projections.loading import last_of_call
from swarmlog.projections.request import shortened
from swarmlog.projections.state import SessionState, StepResult
from swarmlog.tools import user_code

logger = logging.getLogger("swarmlog")

_SHOWN_ARGUMENTS = 300


class _Diverged(BaseException):
    """Ends a body that has left its record. It is no `Exception`, lest the body handle it."""


async def advance(ctx: StepContext, call: Call) -> Changes:
    """The events of the workflow's next step or of its end, or else of its halt."""
    flow: WorkflowFlow | None = ctx.workflows.pop(call.id, None)
    for ended in [id for id in ctx.workflows if not call.state.around(id).turn.call(id)]:
        ctx.workflows.pop(ended).close()
    if flow and not flow.can_go_on_in(call.state):
        flow.close()
        flow = None
    flow = flow or WorkflowFlow(ctx, call)
    changes = await flow.advance(ctx, call)
    if flow.divergence:
        logger.error("%s", flow.divergence, extra={"session": str(ctx.session)})
        return workflows.halt(call, flow.divergence)
    if flow.is_paused:
        ctx.workflows[call.id] = flow
    return changes


class WorkflowFlow(TurnFlow):
    """A step is known by its position, so that any other step in its place is noticed.

    Its name is `CALL/#POSITION/WHAT/DIGEST`, where the digest stands for its arguments.
    """

    def __init__(self, ctx: StepContext, call: Call) -> None:
        super().__init__(ctx, call.state, call.agent, call.open.call)
        self._body: Body | None = None
        self._task: asyncio.Task[Any] | None = None
        self._seen: Sequence[StepResult] = ()
        self._unvisited: dict[str, ev.Event] = {}
        """The recorded steps that the body has yet to ask for, by position."""
        self._differing: tuple[ev.Event, str] | None = None
        self._asked = ""
        self.divergence: str | None = None
        for each in call.state.turn.calls:  # Only a check runs a body whose steps are still open.
            self._expect(each.call)

    @property
    def is_paused(self) -> bool:
        return self._body is not None

    def can_go_on_in(self, state: SessionState) -> bool:
        """Whether the log holds all that the body has been given, and what it waits for."""
        results, count = state.turn.step_results, len(self._seen)
        if results[count - 1 : count] != self._seen[-1:] and count:
            return False
        return self._awaited <= {each.step for each in results[count:]}

    def close(self) -> None:
        if self._body:
            discard(self._body)
        self._body = None

    async def advance(self, ctx: StepContext, call: Call) -> Changes:
        try:
            await self._take_in(ctx, call.state)
            ending = await self._run(call)
        except BaseException:
            self.close()
            raise
        if not (self._differing or self.divergence) and self._unvisited:
            self._differing = next(iter(self._unvisited.values())), self._asked
        if self._differing:
            self.divergence = await self._describe(call, *self._differing)
        changes = [*self._notes, *(self._paused_for if ending is None else ending)]
        waits = any(type(each) is ev.CallWaiting for each in changes)
        if ending is not None or waits or self.divergence:
            self.close()
        return changes

    async def _take_in(self, ctx: StepContext, state: SessionState) -> None:
        self._ctx, self.state, results = ctx, state, state.turn.step_results
        for each in results[len(self._seen) :]:
            self._step_results[each.step] = each
            if each.step in self._awaited or each.step in self._noted or not self._expect(each):
                continue
            if type(each) is ev.Noted:  # The body could mistake an outage for its own failure.
                self._noted[each.step] = Blob(each.value, await self.log.blob(each.value))
        self._seen = results
        for held in self._notes, self._paused_for, self._awaited:
            held.clear()

    def _expect(self, event: ev.ToolCall | StepResult) -> bool:
        if is_own := (step := event.step or "").startswith(f"{self._scope}/#"):
            self._unvisited[step.split("/")[1]] = event
        return is_own

    async def _run(self, call: Call) -> Changes | None:
        """The changes that end the body, or None if it has paused."""
        tool, seconds = call.tool, call.settings.tool_timeout
        assert isinstance(tool, Workflow)
        try:
            self._body = self._body or _result_of(tool, self, tool.parse(call.arguments))
        except InvalidArguments as error:
            self.divergence = f"Workflow '{tool.name}' no longer takes its arguments. {error}"
            return []
        try:
            async with asyncio.timeout(seconds):
                end, raised = await user_code.run(self._until_pause, timeout=seconds)
        except TimeoutError:
            cause = f"it took over {seconds:g} s between two steps (tool_timeout)"
            end, raised = None, TimeoutError(f"{cause}. Do slow work in a tool.")
        if raised is None and end is None:
            return None
        if raised is None:
            text, limit = to_text(end.value), call.settings.max_result_bytes
            if len(text.encode("utf-8", "surrogatepass")) <= limit:
                self._asked = "to end"
                return call.result("ok", text, is_text=type(end.value) is str)
            raised = InvalidRequest(f"Its result is over {limit:,} bytes (max_result_bytes).")
        logger.info("A workflow raised an error.", exc_info=raised)
        self._asked = f"to end with {describe(raised).removesuffix('.')}"
        return [ev.WorkflowRaised(call_id=call.id, error=safe_to_store(describe(raised)))]

    async def _until_pause(self) -> StopIteration | None:
        assert self._body
        self._task = asyncio.current_task()
        try:
            return await until_pause(self._body)
        finally:
            self._task = None

    def _step(self, name: str, given: Any = None, former: Sequence[str] = ()) -> str:
        if self._task is None:  # A body that is being dropped has reached a `finally`.
            raise GeneratorExit
        if self._task is not asyncio.current_task():
            raise InvalidRequest(
                "A workflow's step cannot run in a task of its own. Use flow.gather in place of "
                "asyncio.gather, and the step's timeout in place of asyncio.wait_for."
            )
        if self._differing:
            raise _Diverged
        position = f"#{self._branch.next_position()}"
        # A dictionary that is built from a set has another order in each process.
        digest = Blob.of(canonical(given)).digest[:12]
        names = [f"{self._scope}/{position}/{each}/{digest}" for each in (name, *former)]
        self._asked = _described(name, given)
        if (recorded := self._unvisited.pop(position, None)) is None:
            return names[0]
        if (step := vars(recorded)["step"]) in names:
            return str(step)
        self._differing = recorded, self._asked
        raise _Diverged

    def _call_id(self, step: str, tool: str, arguments: dict[str, Any]) -> str:
        return workflows.id_of(step)

    async def _describe(self, call: Call, recorded: ev.Event, asked: str) -> str:
        _, position, rest = vars(recorded)["step"].split("/", 2)
        made: ev.Event | None = recorded
        if type(recorded) is ev.ToolResult:
            stream, kinds = self._ctx.journal.stream, (ev.ToolCall,)
            made = await last_of_call(self.log, stream, recorded.call_id, kinds, recorded.seq)
        given = made.arguments if type(made) is ev.ToolCall and not made.question else None
        return (
            f"Workflow '{call.open.call.tool}' has recorded "
            f"{_described(rest.rpartition('/')[0], given)} as step {position[1:]}, and today's "
            f"code asks {'' if asked.startswith('to ') else 'for '}{asked}. Its code has changed, "
            "or reads something that no step has recorded, such as a clock, a random number or a "
            "field's default_factory."
        )


async def _result_of(tool: Workflow, flow: TurnFlow, arguments: dict[str, Any]) -> Any:
    result, subject = await tool.workflow(flow, arguments), f"The result of workflow '{tool.name}'"
    flow.settings.bounds("max_result_bytes").check(result, subject)
    return storable(result, subject)


def _described(name: str, given: Any) -> str:
    return f"`{name} {shortened(to_text(given), _SHOWN_ARGUMENTS)}`" if given else f"`{name}`"
