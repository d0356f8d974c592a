"""One agent's model client, resources and running tools."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from swarmlog.actors.agent.attached import Attached
from swarmlog.actors.agent.attempts import Attempts, Ended, Work, ended_with
from swarmlog.actors.agent.emitted import Emitted
from swarmlog.actors.agent.pacing import Pace, TextBuffer
from swarmlog.actors.agent.questions import Questions
from swarmlog.actors.fair_queue import FairQueue
from swarmlog.actors.remote import Locate, on_loop
from swarmlog.actors.requests import Private
from swarmlog.actors.state.access import ToolAccess
from swarmlog.actors.suspects import SuspectLock
from swarmlog.definitions.context import Question, ToolContext
from swarmlog.definitions.model import Disclosure, ProviderError
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.tool import Tool
from swarmlog.events.codec import unpack
from swarmlog.events.errors import ConfigurationError, Outage, RuntimeClosed, describe
from swarmlog.events.log import Lock, Log
from swarmlog.events.sizes import Bounds
from swarmlog.events.types import ToolResult
from swarmlog.events.values import Attachment
from swarmlog.projections.scope_state import HeldChange, Versioned
from swarmlog.providers.connections import Connections
from swarmlog.providers.retries import Answered, ModelJob, OnText, complete_with_retries
from swarmlog.tools import user_code
from swarmlog.tracing import traces

T = TypeVar("T")


class ToolJob(NamedTuple):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    session: str
    client: str
    incarnation: int | None
    turn: int
    private: Private | None
    max_bytes: int
    file_bounds: tuple[Bounds, Bounds]
    """The limits of each file that the call attaches, and of their sum."""
    via: tuple[str, Callable[..., Any], Any] | None
    """For a tool that a service runs: the capability's name, the method, and the payload."""
    timeout: float = math.inf
    metadata: dict[str, Any] | None = None
    trace: str | None = None
    """The call's span, under which the tool's own spans go."""
    answers: tuple[ToolResult, ...] = ()
    """The answers to the questions that this attempt has asked."""
    attachments: tuple[Attachment, ...] = ()


class AgentHost:
    def __init__(self, swarm: Swarm, agent: str, runner: str, locate: Locate) -> None:
        self.id = runner
        self._swarm, self._agent, self._locate = swarm.name, swarm.hosted[agent], locate
        self._types = swarm.types.states
        self._connections = Connections()
        self._attempts, self._suspects = Attempts(), SuspectLock()
        self._held: dict[str, tuple[ToolAccess, Attached, Emitted]] = {}
        """Each call's state changes, files and events, which are stored with its result."""
        self._services: dict[str, Any] = {}
        self._model_calls = FairQueue(self._agent.max_concurrency)
        self._resources: Any = None
        self._closing = asyncio.Event()

    @property
    def runs_tools(self) -> bool:
        return self._attempts.are_running

    async def start(self, log: Log) -> None:
        self._log, self._loop = log, asyncio.get_running_loop()
        lock = await log.hold(self.id)
        entered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lifespan = asyncio.create_task(self._run_lifespan(lock, entered))
        try:
            await entered
        except asyncio.CancelledError:
            self._lifespan.cancel()
            await asyncio.wait([self._lifespan])
            raise

    async def close(self) -> str | None:
        """Return the error's text, if any, so that one faulty lifespan keeps no other open."""
        self._closing.set()
        try:
            await self._lifespan
        except Exception as error:
            return f"Agent '{self._agent.name}' did not close cleanly: {describe(error)}"
        return None

    async def complete(self, job: ModelJob, pace: Pace | None, *, progress: OnText) -> Answered:
        """Ask the model. Its text goes to `progress` at the given pace, or else piece by piece."""
        for capability in self._agent.capabilities:
            if disclosure := capability.disclose(self._services[capability.name], job.request):
                return await self._complete_redacted(job, disclosure)
        return await self._complete(job, pace, progress)

    async def _complete_redacted(self, job: ModelJob, disclosure: Disclosure) -> Answered:
        """Neither text deltas nor thinking can be redacted, so none are passed on."""
        request, redact = disclosure
        try:
            model, reply = await self._complete(job._replace(request=request), None, _ignore)
        except ProviderError as error:
            raise error.reworded(redact(str(error))) from None
        return Answered(model, reply._replace(text=redact(reply.text), native=None))

    async def _complete(self, job: ModelJob, pace: Pace | None, progress: OnText) -> Answered:
        buffer = pace and TextBuffer(progress, pace)
        on_text = buffer.add if buffer else progress
        slot = self._model_calls.slot(job.tenant)
        asking = partial(complete_with_retries, self._agent, self._connections, job, on_text, slot)
        try:
            with traces.under(job.trace):  # The model may be the user's own.
                answered: Answered = await user_code.call(asking)
            return answered
        except user_code.Aborted as error:
            raise ProviderError(str(error)) from None
        finally:
            if buffer:
                buffer.drop()

    async def consult(self, job: ModelJob) -> Answered:
        return await self.complete(job, None, progress=_ignore)

    async def serve(
        self, capability: str, method: Callable[..., Awaitable[T]], args: Any, kwargs: Any
    ) -> T:
        return await method(self._services[capability], *args, **kwargs)

    async def admit_suspect(self, key: str) -> None:
        """Wait until no other suspect runs here. A call's id is released as its attempt ends."""
        await self._suspects.acquire(key)

    async def release_suspect(self, key: str) -> None:
        self._suspects.release(key)

    async def wait_for_suspects(self) -> None:
        await self._suspects.until_unwanted()

    async def run_tool(self, job: ToolJob) -> Ended | Question:
        try:
            work = self._work(job)._replace(timeout=job.timeout)
        except InvalidArguments as error:
            self._suspects.release(job.call_id)
            return Ended("error", str(error))
        if work.questions and (it := await self._attempts.question(job.call_id, work, job.answers)):
            return it
        with traces.under(job.trace):
            return self._with_changes(job.call_id, await self._attempts.run(job.call_id, work))

    async def knows(self, call_id: str) -> bool:
        """Whether `run_tool` would join the call, and not start it."""
        return call_id in self._attempts

    async def stop_tool(self, call_id: str) -> Ended:
        return self._with_changes(call_id, await self._attempts.stop(call_id))

    async def reconcile(self, job: ToolJob) -> Ended:
        tool = self._agent.tools[job.tool]
        assert tool.reconcile
        self._held.pop(job.call_id, None)  # What the stopped attempt held back is void.
        function = tool.reconcile.bound(tool.parse(job.arguments), self._context(job))
        with traces.under(job.trace):
            result = await user_code.call(function, job.timeout)
        if result is None or result is False:
            ended = Ended("never-started")
        elif isinstance(result, str | list | tuple | dict) and not result:
            ended = Ended("unknown")  # It may be the tool's result, or a search that found none.
        else:
            ended = ended_with(result, job.max_bytes)
        return self._with_changes(job.call_id, ended)

    async def reapply(
        self, call_id: str, moved: dict[str, Versioned], seconds: float
    ) -> tuple[HeldChange, ...] | str | None:
        """Redo a call's changes on states that have moved on.

        Return the new changes, or the reason why they fail, or None if the call did not run here.
        """
        if call_id not in self._held:
            return None
        access, *_ = self._held[call_id]
        if access.seconds_reapplying > seconds:
            return f"the state kept changing for {seconds:g} s."
        try:
            await access.reapply(moved)
        except (RuntimeClosed, Outage):
            raise
        except Exception as error:
            return describe(error)
        return access.changes()

    def forget(self, call_id: str) -> None:
        self._attempts.forget(call_id)
        self._suspects.release(call_id)
        self._held.pop(call_id, None)

    def _work(self, job: ToolJob) -> Work:
        context = self._context(job)
        if job.via:
            capability, method, payload = job.via
            service, questions = self._services[capability], Questions()
            given = payload, job.arguments, replace(context, _ask=questions.ask)
            return Work(partial(method, service, *given), job.max_bytes, questions=questions)
        tool = self._agent.tools[job.tool]
        assert isinstance(tool, Tool)
        arguments = tool.parse(job.arguments)
        work = Work(tool.bound(arguments, context), job.max_bytes, tool.rollup)
        if not tool.sandbox:
            return work._replace(may_leave_work=not tool.read_only)
        from swarmlog.sandbox.runs import run_function  # Few agents need it, and it is not light.

        bare = replace(context, deps=None, resources=None, _access=None, _attachments=())
        bare = replace(bare, _attach=None, _emit=None, _keep=None)
        function = partial(run_function, tool.bound(arguments, bare), tool.sandbox)
        return work._replace(function=function, sandboxed=True)

    def _context(self, job: ToolJob) -> ToolContext:
        if job.call_id not in self._held:
            access = ToolAccess(
                self._locate, self._types, job.session, job.client, job.incarnation, self._accesses
            )
            self._held[job.call_id] = access, Attached(*job.file_bounds), Emitted(job.max_bytes)
        access, files, emitted = self._held[job.call_id]
        deps = job.private.deps if job.private else None
        return ToolContext(
            *(job.session, job.client, self._agent.name, deps, job.call_id, self._resources),
            swarm=self._swarm,
            turn=job.turn,
            metadata=deepcopy(job.metadata) if job.metadata else {},
            _access=access,
            _attach=files.add,
            _emit=emitted.add,
            _keep=emitted.keep,
            _attachments=tuple((each.name, partial(self._read, each)) for each in job.attachments),
        )

    async def _read(self, file: Attachment) -> bytes:
        data: bytes = unpack(await on_loop(self._loop, partial(self._log.blob, file.data)))
        return data

    def _accesses(self) -> list[ToolAccess]:
        return [access for access, *_ in self._held.values()]

    def _with_changes(self, call_id: str, ended: Ended) -> Ended:
        """Add what the call holds back. Nothing is read, so an outage loses no result."""
        self._suspects.release(call_id)
        if call_id not in self._held:
            return ended
        access, files, emitted = self._held[call_id]
        if ended.how not in ("ok", "error"):
            access.is_void = True
            return ended
        if notes := files.notes:
            ended = ended._replace(content="\n".join([*notes, ended.content]), rollup=None)
        made = (*ended.files, *files.files)
        return ended._replace(changes=access.changes(), files=made, events=emitted.take())

    async def _run_lifespan(self, lock: Lock, entered: asyncio.Future[None]) -> None:
        """One task enters and leaves the lifespan, as task groups and cancel scopes require."""
        try:
            with user_code.guarded():
                await self._serve_until_closed(entered)
        except Exception as error:
            if entered.done():
                raise
            message = f"Agent '{self._agent.name}' could not start: {describe(error)}"
            entered.set_exception(ConfigurationError(message))
        finally:
            # A free lock says that every attempt has stopped. At the latest, the process frees it.
            self._attempts.when_stopped(lock.release)

    async def _serve_until_closed(self, entered: asyncio.Future[None]) -> None:
        async with AsyncExitStack() as stack:
            if not self._agent.model_function:
                self._connections.warm(self._agent.model_name or f"{self._agent.provider}/-")
            stack.push_async_callback(self._connections.close)
            if self._agent.lifespan:
                self._resources = await _enter(stack, self._agent.lifespan)
            for capability in self._agent.capabilities:
                self._services[capability.name] = await stack.enter_async_context(
                    capability.service()
                )
            entered.set_result(None)
            await self._closing.wait()
            await self._attempts.stop_all()


def _ignore(text: str | None) -> None:
    pass


async def _enter(stack: AsyncExitStack, lifespan: Callable[[], Any]) -> Any:
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    manager = lifespan()
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)
