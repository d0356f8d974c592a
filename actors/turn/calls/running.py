"""Running and stopping a call that has started, so that it starts at most once."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from swarmlog.actors.agent.attempts import STOP_GRACE, Ended, ended_with
from swarmlog.actors.agent.host import AgentHost, ToolJob
from swarmlog.actors.remote import ActorLost, Remote
from swarmlog.actors.requests import Private
from swarmlog.actors.turn.calls import questions, workflows
from swarmlog.actors.turn.calls.children import Child, ChildSessions
from swarmlog.actors.turn.calls.images import Images, read_images, without_images
from swarmlog.actors.turn.core import timers
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import MAX_STALLS, STALLED, Changes, StateVersionIs, failure
from swarmlog.actors.turn.core.planning import start_call
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.policies import refused_file
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Delegate, WorkflowTool
from swarmlog.definitions.context import Question, ToolContext, UnstoredValueLost
from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.tool import OutcomeUnknown, ServiceTool
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import (
    InvalidRequest,
    Outage,
    RuntimeClosed,
    RuntimeGone,
    StoreError,
    SwarmlogError,
)
from swarmlog.events.values import Attachment, Outcome, UnknownCall
from swarmlog.projections.scope_state import HeldChange
from swarmlog.projections.window import remembered
from swarmlog.tracing import traces

logger = logging.getLogger("swarmlog")

LOCK_GRACE = 5.0
"""Seconds to wait for a lost runner's lock: Ray's workers outlive their driver by a few."""
_STOP_SECONDS = STOP_GRACE * 4


async def start(ctx: StepContext, call: Call) -> Changes:
    """The start of an attempt, on a runner that may first have to be found."""
    if isinstance(plan := start_call(call, ctx.env(call.state)), list):
        return plan
    return call.started((await ctx.host.runners.find(call.agent.name, ctx.session)).id)


async def reconcile_again(ctx: StepContext, call: Call, earlier: UnknownCall) -> Ended | None:
    """What the call's tool can tell by now of an earlier call of it, whose result was unknown."""
    assert earlier.runner and earlier.arguments is not None
    log, runners = ctx.log, ctx.host.runners
    has_stopped = not await log.is_alive(earlier.runner) and await log.has_stopped(earlier.runner)
    job = _job(ctx, call)._replace(call_id=earlier.call_id, arguments=earlier.arguments)
    ended = await _reconciled(ctx, call, job._replace(turn=earlier.turn), has_stopped)
    if runner := runners.ready(call.agent.name, ctx.session):
        runner.tell(AgentHost.forget, earlier.call_id)
    return ended


async def _reconciled(
    ctx: StepContext, call: Call, job: ToolJob, has_stopped: bool
) -> Ended | None:
    """A result is always believed. "It never took effect" is, only once the attempt has stopped."""
    tool = call.tool
    if not (tool and tool.reconcile):
        return None
    try:
        context = ToolContext.within(ctx.context(call.state, call.agent), job.call_id)
        context.check_deps(tool.reconcile.bound(tool.parse(job.arguments), context))
        async with asyncio.timeout(max(_timeout(call), LOCK_GRACE)):
            runner = await ctx.host.runners.find(call.agent.name, ctx.session)
            ended = await runner.call(AgentHost.reconcile, job)
    except Exception:
        logger.warning("Call %s could not be reconciled.", job.call_id, exc_info=True)
        return None
    is_believed = ended.how == "ok" or (ended.how == "never-started" and has_stopped)
    return ended._replace(is_reconciled=True) if is_believed else None


def _timeout(call: Call) -> float:
    return (call.tool and call.tool.timeout) or call.settings.tool_timeout


def _job(ctx: StepContext, call: Call) -> ToolJob:
    deps = ctx.private(call.state).deps
    return ToolJob(
        call.id,
        call.tool.name if call.tool else call.open.call.tool,
        call.arguments,
        ctx.session,
        call.state.client,
        ctx.journal.incarnation,
        call.state.turn.number,
        None if deps is None else Private(deps),
        call.settings.max_result_bytes,
        (call.settings.bounds("max_file_bytes"), call.settings.bounds("max_total_file_bytes")),
        call.tool.via if isinstance(call.tool, ServiceTool) else None,
        timeout=_timeout(call),
        metadata=call.state.turn.ask.metadata,
        trace=traces.of_call(ctx.session, call.state.turn, call.id),
        answers=questions.answers_to(call) if isinstance(call.tool, ServiceTool) else (),
        attachments=_attachments(call),
    )


def _attachments(call: Call) -> tuple[Attachment, ...]:
    turns = (*(each.said for each in remembered(call.state)), call.state.turn.said)
    return tuple(f for said in turns for e in said if type(e) is ev.Message for f in e.files)


async def advance(ctx: StepContext, call: Call, sessions: ChildSessions) -> Changes:
    state, tool = call.state, call.tool
    assert isinstance(tool, WorkflowTool | Delegate)
    if call.open.is_workflow:
        return await workflows.advance(ctx, call)
    flow = TurnFlow(ctx, state, call.agent, call.open.call)
    workflow = Child(ctx, call, tool, sessions).run if isinstance(tool, Delegate) else tool.workflow

    async def to_result() -> Changes:
        try:
            value = await workflow(flow, tool.parse(call.open.call.arguments))
        except (RuntimeClosed, StoreError):
            raise
        except (SwarmlogError, ProviderError, InvalidArguments) as error:
            return call.result(
                "unknown" if isinstance(error, OutcomeUnknown) else "error", str(error)
            )
        ended = ended_with(value, call.settings.max_result_bytes)
        outcome: Outcome = "ok" if ended.how == "ok" else "error"
        return call.result(outcome, without_images(ended), is_text=ended.is_text)

    seconds = _timeout(call) if isinstance(tool, Delegate) else tool.timeout
    try:
        async with asyncio.timeout(seconds) as limit:
            return await flow.perform(to_result)
    except TimeoutError:
        if not limit.expired():
            raise
    cause = f"timed out at {seconds:g} s"
    *changes, result = await StartedCall(ctx, call, sessions).stop(cause, "error")
    if not isinstance(result, ev.ToolResult):
        return []  # An undo waits in the child. The step is planned afresh, and passes that on.
    return [*changes, result.model_copy(update={"code": "timeout"})]


def _state_changes(held: Sequence[HeldChange]) -> Changes:
    unmoved = [StateVersionIs(each.name, each.based_on) for each in held]
    return [*unmoved, *(ev.StateChanged(name=e.name, value=e.value, shape=e.shape) for e in held)]


class StartedCall:
    def __init__(self, ctx: StepContext, call: Call, sessions: ChildSessions) -> None:
        assert call.open.started
        self._call, self._tool, self._started = call, call.tool, call.open.started
        self._ctx, self._host, self._sessions = ctx, ctx.host, sessions
        self._images = Images()

    async def run(self) -> Changes:
        """Have the recorded runner make the attempt, or hand over what came of it."""
        call, tool, runner = self._call, self._tool, await self._runner()
        if tool and runner.id == self._started.runner:
            limit = _timeout(call)
            try:
                async with self._aside(), asyncio.timeout(limit):
                    lacks = call.lacks_deps(self._ctx) and not await runner.call(
                        AgentHost.knows, call.id
                    )
                    # A client may have brought the deps while the runner was being asked.
                    if lacks and (why := self._ctx.deps_lost(call.state)):
                        raise UnstoredValueLost(why)
                    ended = await runner.call(AgentHost.run_tool, _job(self._ctx, call))
                if isinstance(ended, Question):
                    return await questions.put(self._ctx, call, ended)
                return await self._settle(ended, "error", "was cut off")
            except TimeoutError:
                return await self._settle(await self._halt(), "error", f"timed out at {limit:g} s")
            except ActorLost:
                pass
        if not (tool and tool.idempotent and self._started.idempotent):
            return await self._settle(await self._lost(), "error", "lost its process")
        if self._call.open.attempts > MAX_STALLS:
            return call.failed(STALLED, "stalled")
        if call.open.attempts > 1:  # It may be what kills the actor.
            async with self._host.suspects.aside():  # The call ahead may have to start from here.
                await self._ctx.queue_at(call.agent.name, AgentHost.admit_suspect, call.id)
        return await start(self._ctx, call)

    async def stop(self, cause: str = "", harmless: Outcome = "cancelled") -> Changes:
        call = self._call
        is_alone = call.state.turn.is_background
        cause = cause or ("was cancelled" if is_alone else "was stopped with its turn")
        if isinstance(self._tool, Delegate):
            ending = await Child(self._ctx, call, self._tool, self._sessions).stop()
            if ending and type(ending[-1]) is ev.CallWaiting:
                return [*ending]
            return [*ending, *await self._settle(Ended("still-running"), harmless, cause)]
        return await self._settle(await self._halt(), harmless, cause)

    @property
    def _acts_outside(self) -> bool:
        """Whether the tool's rules say that it does more than change state."""
        tool = self._tool
        if tool is None or tool.read_only:
            return False
        return bool(tool.approval or tool.reconcile or tool.idempotent)

    def _aside(self) -> AbstractAsyncContextManager[None]:
        """A tool that runs in another process cannot be what kills this one."""
        return nullcontext() if self._host.runners.are_in_process else self._host.suspects.aside()

    async def _runner(self) -> Remote[AgentHost]:
        agent, started_on = self._call.agent.name, self._started.runner
        return await self._host.runners.find(agent, self._ctx.session, started_on)

    async def _halt(self) -> Ended:
        try:
            async with asyncio.timeout(_STOP_SECONDS):  # A tool may be blocking its actor.
                if (runner := await self._runner()).id == self._started.runner:
                    return await runner.call(AgentHost.stop_tool, self._call.id)
        except Exception:
            logger.info("Call %s could not be stopped.", self._call.id, exc_info=True)
        return await self._lost()

    async def _lost(self) -> Ended:
        """What is known of an attempt whose runner is out of reach. Only `reconcile` cares."""
        if self._tool and self._tool.reconcile:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOCK_GRACE):
                    while await self._host.log.is_alive(self._started.runner):
                        await asyncio.sleep(0.05)
                if await self._host.log.has_stopped(self._started.runner):
                    return Ended("stopped")
        return Ended("still-running")

    async def _settle(self, ended: Ended, harmless: Outcome, cause: str) -> Changes:
        """The call's result. `harmless` is its outcome if it gave none, and that does no harm."""
        call = self._call
        if ended.how in ("stopped", "still-running", "unknown"):
            ended = (
                await _reconciled(self._ctx, call, _job(self._ctx, call), ended.how == "stopped")
                or ended
            )
        if ended.how == "ok" or ended.how == "error":
            outcome: Outcome = "unknown" if ended.is_stale and self._acts_outside else ended.how
            if ended.files:
                ended = await self._with_images_read(outcome, ended)
            verdicts, ended = await self._with_files_checked(self._with_timers_checked(ended))
            changes = await self._on_current_state(outcome, ended)
            return changes and [*verdicts, *ended.events, *changes]
        if ended.how == "never-started" and call.open.attempts == 1:
            content = f"The call {cause}. It never took effect."
            return call.result(harmless, content, reconciled=ended.is_reconciled)
        if ended.how == "unknown":
            cause = f"broke off ({ended.content.rstrip('.')})"
        return call.without_result(harmless, cause)

    def _with_timers_checked(self, ended: Ended) -> Ended:
        try:
            if ended.events:
                timers.check_room(self._ctx.journal.state, ended.events, self._call.settings)
        except InvalidRequest as error:
            rest = tuple(each for each in ended.events if type(each) is not ev.TimerSet)
            content = f"[The tool ran, but no timer was set. {error}]\n{ended.content}"
            return ended._replace(content=content, rollup=None, events=rest)
        return ended

    async def _with_images_read(self, outcome: Outcome, ended: Ended) -> Ended:
        """Return the attempt with only the client's files. An error can hold no image."""
        call = self._call
        if call.open.call.step or not any(each.for_model for each in ended.files):
            self._images, ended = Images(), ended._replace(content=without_images(ended))
        elif outcome != "ok" or call.state.turn.stop or call.state.turn.is_background:
            self._images = Images(notes=("[You are not shown this call's images.]",))
        else:
            self._images = await read_images(ended.files, call.settings)
        content = "\n".join([*self._images.notes, ended.content])
        return ended._replace(content=content, files=tuple(e for e in ended.files if e.for_client))

    async def _with_files_checked(self, ended: Ended) -> tuple[Changes, Ended]:
        """The tool has run, so it keeps its result whatever the policies make of its files."""
        ctx, state = self._ctx, self._call.state
        if not (ended.files and ctx.setups.checks_output):
            return [], ended
        verdicts: Changes = []
        if not state.turn.stop:  # A stop does not wait for checks.
            try:
                for file in ended.files:
                    if refused := await refused_file(ctx, state, file):
                        about = {"call_id": self._call.id} if state.turn.is_background else {}
                        verdicts.append(refused.model_copy(update=about))
                        break
                else:
                    return [], ended
            except (RuntimeClosed, Outage):
                raise
            except SwarmlogError as error:
                verdicts = [] if state.turn.is_background else failure(error)
        note = "[Its files have not passed the output policies, so the user does not get them.]"
        return verdicts, ended._replace(content=f"{note}\n{ended.content}", rollup=None, files=())

    async def _on_current_state(self, outcome: Outcome, ended: Ended) -> Changes:
        call, scope = self._call, self._ctx.journal.state.scope_state
        names = [each.name for each in ended.changes if scope.version(each.name) > each.based_on]
        if not names:
            return self._with_changes(outcome, ended)
        moved = {name: scope.states[name] for name in names}
        is_stopping = call.state.turn.stop is not None
        limit = _STOP_SECONDS if is_stopping else _timeout(call)
        try:
            async with asyncio.timeout(limit):
                runner = await self._runner()
                changes = await runner.call(AgentHost.reapply, call.id, moved, limit)
        except TimeoutError:
            changes = f"it took over {limit:g} s."
        except RuntimeClosed as error:
            if self._host.closing or (isinstance(error, RuntimeGone) and not is_stopping):
                raise  # It may be about this runtime, and then the next one settles the call.
            changes = str(error)
        except ActorLost:
            changes = None
        if changes is None:
            return []  # The step is planned afresh, and finds that its runner is lost.
        if isinstance(changes, str):
            return self._unstored(outcome, ended, f"its change of state failed: {changes}")
        return self._with_changes(outcome, ended._replace(changes=changes))

    def _with_changes(self, outcome: Outcome, ended: Ended) -> Changes:
        bounds = self._host.setups.wide_settings.value_bounds
        try:
            for each in ended.changes:
                bounds.check(each.value, f"its state '{each.name}'")
        except InvalidRequest as error:
            return self._unstored(outcome, ended, str(error))
        changes: Changes = []
        for name, media_type, data, *_ in ended.files:
            blob = Blob.of(data)
            file = Attachment(name=name, media_type=media_type, size=len(data), data=blob.digest)
            changes += blob, ev.FileCreated(call_id=self._call.id, file=file)
        changes += self._images.blobs
        changes += self._call.result(
            outcome,
            ended.content,
            rollup=ended.rollup,
            files=self._images.files,
            reconciled=ended.is_reconciled,
            is_text=ended.is_text,
        )
        return [*_state_changes(ended.changes), *changes]

    def _unstored(self, outcome: Outcome, ended: Ended, cause: str) -> Changes:
        """An `error` would invite the model to repeat whatever else the tool has done."""
        is_harmless = outcome == "error" or (self._tool and self._tool.is_repeatable)
        content = f"The tool ran, but {cause} It gave: {ended.content}"
        return self._call.result("error" if is_harmless else "unknown", content)
