"""Running a workflow up to its next step. `Flow`, in the definitions, describes the methods."""

import asyncio
import copy
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.turn.agent_functions import resolved
from swarmlog.actors.turn.budgets import over_budget
from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.actors.turn.core.changes import Changes, FeatureStateIs
from swarmlog.actors.turn.core.setups import all_tools, visible
from swarmlog.actors.turn.pausing import discard, pause, until_pause
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import (
    AgentDefinition,
    Capability,
    Offer,
    Reveal,
    StepFailed,
    runner_of,
)
from swarmlog.definitions.checks import problems
from swarmlog.definitions.choice import disconnected, for_purpose
from swarmlog.definitions.client_tools import ClientTool
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.model import NO_ROOM, ProviderError
from swarmlog.definitions.options import check_options, merge_options, without_secrets
from swarmlog.definitions.providers import has_key_or_address
from swarmlog.definitions.schemas import instance_of, schema_of
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.stored_arguments import storable_arguments
from swarmlog.definitions.swarm import BACK
from swarmlog.definitions.tool import AnyTool
from swarmlog.definitions.workflow import tool_for_step
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob, unpack
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.log import Append
from swarmlog.events.plain import MAX_NESTING, parse_json, to_plain, to_text
from swarmlog.events.values import WaitKind
from swarmlog.projections.model_json import json_in
from swarmlog.projections.request import consultation
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import Answered, ModelJob

T = TypeVar("T")
E = TypeVar("E", bound=ev.Event)

_SHORTEST, _LONGEST = 1e-9, 1e11
"""The bounds of a wait, in seconds. No time at all would stand for no limit."""


@dataclass
class _Branch:
    """A line of steps that follow one another. Each argument of `gather` has its own."""

    path: str = ""
    taken: Counter[str] = field(default_factory=Counter)

    def count(self, name: str) -> int:
        self.taken[name] += 1
        return self.taken[name]

    def next_position(self) -> str:
        return f"{self.path}{self.count('')}"


def _seconds(duration: object, subject: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds < _LONGEST:
        raise InvalidRequest(f"{subject} must be seconds or a timedelta, not {duration!r}.")
    return max(seconds, _SHORTEST)


def _value_of(result: ev.ToolResult, subject: str) -> Any:
    if result.outcome != "ok":
        message = f"{subject} ended as {result.outcome}: {result.content}"
        raise StepFailed(message, result.outcome, result.content)
    if not result.is_text:
        with suppress(ValueError):
            return parse_json(result.content, MAX_NESTING)
    return result.content


def _usable(consulted: ev.ModelConsulted, how: Mapping[str, Any]) -> ev.ModelConsulted:
    """A reply with no answer in it is stored first, since its tokens were paid for."""
    if consulted.stop == "length" and not consulted.text.strip():
        raise ProviderError(NO_ROOM)
    if consulted.stop == "invalid" and not how.get("schema"):  # A schema's reader asks again.
        raise ProviderError(f"The provider refused its model's reply. {consulted.text}")
    return consulted


class TurnFlow:
    def __init__(
        self,
        ctx: StepContext,
        state: SessionState,
        agent: AgentDefinition,
        caller: ev.ToolCall | None = None,
    ) -> None:
        self.agent, self.state, self.caller, self.log = agent, state, caller, ctx.log
        self.settings = ctx.setups.settings(agent, state.turn.ask)
        self._ctx = ctx
        self._scope = caller.call_id if caller else ""
        self._branch = _Branch()
        self._step_results = {each.step: each for each in state.turn.step_results}
        self._notes: Changes = []
        self._noted: dict[str, Blob] = {}
        self._emitted: Changes = []
        self._paused_for: Changes = []
        self._awaited: set[str | None] = set()
        """The steps that must be recorded before the workflow can go on."""

    @cached_property
    def context(self) -> TurnContext:
        return self._ctx.context(self.state, self.agent)

    async def perform(self, workflow: Callable[[], Coroutine[Any, Any, Changes]]) -> Changes:
        """The events of the workflow's next step, or of its end."""
        if end := await until_pause(body := workflow()):
            return [*self._notes, *self._emitted, *end.value]
        changes = [*self._notes, *self._paused_for]
        discard(body)
        return changes

    def part(self, name: str) -> "TurnFlow":
        """The flow of one of several workflows that end together. A hand-off starts it afresh."""
        visit = sum(type(each) is ev.ToolResult and each.handoff for each in self.state.turn.said)
        part = copy.copy(self)
        # A turn that began under the agent's former name has recorded its steps under that.
        began = self.state.turn.agent
        agent = began if began in self.agent.former_names else self.agent.name
        part._scope, part._branch = f"{visit}/{agent}/{name}", _Branch()
        return part

    async def offers(self) -> list[Offer]:
        offers = [
            await each.offer(self.part(f"{each.name}/offer")) for each in self.agent.capabilities
        ]
        if digest := self.state.turn.ask.client_tools:  # They come last, and so shadow no tool.
            specs = unpack(await self._ctx.log.blob(digest))
            offers.append(Offer([ClientTool(**each) for each in specs]))
        return offers

    async def tools(self) -> Mapping[str, AnyTool]:
        return visible(all_tools(self.agent, await self.offers()))

    async def tool_names(self) -> set[str]:
        handoffs = self._ctx.setups.swarm.handoffs.get(self.agent.name, {})
        return {*all_tools(self.agent, await self.offers()), *handoffs, BACK.name}

    async def replicas(self) -> list[str]:
        return [each.id for each in await self._ctx.host.runners.replicas(self.agent.name)]

    async def withheld(self, tool: str) -> str | None:
        return next(
            (each.withheld[tool] for each in await self.offers() if tool in each.withheld), None
        )

    async def call(
        self,
        tool: AnyTool | Callable[..., Any] | str,
        arguments: Mapping[str, Any] | None = None,
        undo: AnyTool | Callable[..., Any] | str | None = None,
    ) -> Any:
        # A feature calls by name what a capability offers, and the agent itself does not have.
        known = self.agent.tool(tool) if isinstance(tool, str) else self._tool(tool)
        name, *former = known.names if known else [str(tool)]
        self.settings.bounds("max_result_bytes").check(arguments, f"The input of '{name}'")
        plain = storable_arguments(arguments, f"The arguments of '{name}'")
        inverse = None if undo is None else self._tool(undo)
        try:
            if inverse:
                inverse.parse(plain)
        except InvalidArguments as error:
            raise InvalidRequest(
                f"The undo of '{name}' does not take that call's arguments. {error}"
            ) from None
        result = await self.result_of(name, plain, inverse.name if inverse else None, former)
        return _value_of(result, f"The call of {name}")

    async def result_of(
        self,
        tool: str,
        arguments: dict[str, Any],
        undo: str | None = None,
        former: Sequence[str] = (),
    ) -> ev.ToolResult:
        step = self._step(f"call {tool}", arguments, [f"call {each}" for each in former])
        while not (result := self._recorded(step, ev.ToolResult)):
            await self._pause(step, self._call(step, tool, arguments, undo=undo))
        return result

    async def run(
        self, agent: AgentDefinition, text: str, output: type[BaseModel] | None = None
    ) -> Any:
        if not (isinstance(agent, AgentDefinition) and isinstance(text, str) and text.strip()):
            raise InvalidRequest("flow.run takes an Agent, and some text for it.")
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise InvalidRequest(f"output must be a pydantic model, not {output!r}.")
        schema = {"output": schema_of(output)} if output else {}
        answer = to_text(await self.call(runner_of(agent), {"input": text, **schema}))
        if not (output := output or agent.output):
            return answer
        try:
            return instance_of(output, json_in(answer))
        except ValidationError as error:
            faults = problems(error, "field", output.model_fields)
        except ValueError:  # The agent had no `output` when it answered.
            faults = "Its answer is not JSON."
        raise StepFailed(f"'{agent.name}' gave no {output.__name__}. {faults}")

    async def wait(self, name: str, timeout: float | timedelta | None = None) -> Any:
        if not (isinstance(name, str) and name):
            raise InvalidRequest(f"A signal's name must be some text, not {name!r}.")
        limit = None if timeout is None else _seconds(timeout, "The timeout of flow.wait")
        reason = f"A workflow waits for the signal '{name}'."
        result = await self._answer(self._step(f"wait {name}"), "signal", name, {}, reason, limit)
        if result.expired:
            raise TimeoutError(f"The signal '{name}' did not come in time.")
        return _value_of(result, f"The wait for '{name}'")

    async def sleep(self, duration: float | timedelta) -> None:
        seconds, step = _seconds(duration, "The duration of flow.sleep"), self._step("sleep")
        result = await self._answer(step, "sleep", "sleep", {}, "A workflow sleeps.", seconds)
        _value_of(result, "The sleep")

    async def now(self) -> datetime:
        async def read() -> float:
            return ambient.now()

        return datetime.fromtimestamp(await self.remember("now", read), UTC)

    async def gather(self, *steps: Awaitable[Any]) -> list[Any]:
        bodies = [each for each in steps if inspect.iscoroutine(each)]
        outer = self._branch
        try:
            if len(bodies) < len(steps):
                raise InvalidRequest("flow.gather takes steps that are not awaited, as arguments.")
            position = outer.next_position()
            paused = {at: _Branch(f"{position}.{at + 1}.") for at in range(len(bodies))}
            results: list[Any] = [None] * len(bodies)
            errors: dict[int, Exception] = {}
            while paused:
                for at, self._branch in [*paused.items()]:
                    try:
                        if end := await until_pause(bodies[at]):
                            results[at] = end.value
                            del paused[at]
                    except Exception as error:
                        errors[at] = error
                        del paused[at]
                self._branch = outer
                if paused:
                    await pause()
        finally:
            self._branch = outer
            for each in bodies:
                discard(each)
        if errors:
            raise errors[min(errors)]
        return results

    async def ask(
        self,
        kind: WaitKind,
        subject: str,
        arguments: Mapping[str, Any],
        reason: str,
        timeout: float | None = None,
        *,
        for_client: bool = False,
        repeats: Sequence[str] = (),
    ) -> ev.ToolResult:
        asked = self._step("wait"), kind, subject, to_plain(dict(arguments)), reason, timeout
        return await self._answer(*asked, for_client=for_client, repeats=tuple(repeats))

    async def _answer(
        self,
        step: str,
        kind: WaitKind,
        subject: str,
        arguments: dict[str, Any],
        reason: str,
        timeout: float | None,
        **fields: Any,
    ) -> ev.ToolResult:
        while not (result := self._recorded(step, ev.ToolResult)):
            call = self._call(step, subject, arguments, question=True)
            limit = None if kind == "code" else timeout or self.settings.wait_timeout
            waiting = ev.CallWaiting(
                call_id=call.call_id,
                kind=kind,
                reason=reason,
                signature=self._ctx.setups.code_fingerprint if kind == "code" else "",
                deadline=limit and ambient.now() + limit,
                **fields,
            )
            await self._pause(step, call, waiting)
        return result

    async def consult(
        self, purpose: str, system: str, prompt: str, **how: Any
    ) -> ev.ModelConsulted:
        step = self._step(f"consult {purpose}")
        while not (consulted := self._recorded(step, ev.ModelConsulted)):
            await self._pause(step, *await self._consulted(step, purpose, system, prompt, **how))
        return _usable(consulted, how)

    async def remember(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        step = self._step(name)
        if step not in self._noted:
            if noted := self._recorded(step, ev.Noted):
                return unpack(await self.log.blob(noted.value))
            blob = self._noted[step] = Blob.of(
                to_plain(await self._ctx.executor.remembered(step, work))
            )
            self._notes += [blob, ev.Noted(step=step, value=blob.digest)]
        return unpack(self._noted[step].data)

    async def node(self, name: str) -> None:
        if not self._recorded(step := self._step(f"node {name}"), ev.NodeEntered):
            await self._pause(step, ev.NodeEntered(step=step, agent=self.agent.name, node=name))

    async def brief(self, text: str) -> None:
        if not self._recorded(step := self._step("brief"), ev.Briefed):
            await self._pause(step, ev.Briefed(step=step, text=text))

    def emit(self, *changes: ev.Event | Blob | Append) -> None:
        self._emitted += changes

    def note(self, event: ev.Event) -> None:
        if event not in self._notes:
            self._notes.append(event)

    def require(self, feature: str, **fields: object) -> None:
        self._emitted.insert(0, FeatureStateIs(feature, fields))

    async def catch_up(self) -> None:
        async with self._ctx.post_turn:
            self.state = self._ctx.journal.state

    def stream(self, name: str, make: Callable[[], T]) -> T:
        streams = self._ctx.host.streams
        if name not in streams:
            streams[name] = make()
        stream: T = streams[name]
        return stream

    async def serve(
        self, capability: Capability, method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any
    ) -> T:
        asked = capability.name, method, args, kwargs
        return await self._ctx.ask_agent(self.agent, AgentHost.serve, *asked)

    async def serve_all(
        self, capability: Capability, method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any
    ) -> list[T]:
        asked: Any = capability.name, method, args, kwargs
        runners = await self._ctx.host.runners.replicas(self.agent.name)
        return list(await asyncio.gather(*(each.call(AgentHost.serve, *asked) for each in runners)))

    def _step(self, name: str, given: Any = None, former: Sequence[str] = ()) -> str:
        """The name of the next step. A feature's steps are counted by name, whatever is given."""
        return f"{self._scope}/{self._branch.path}{name}/{self._branch.count(name)}"

    async def _pause(self, step: str, *changes: ev.Event | Blob) -> None:
        self._paused_for += changes
        self._awaited.add(step)
        await pause()

    def _tool(self, given: AnyTool | Callable[..., Any] | str) -> AnyTool:
        if (found := tool_for_step(self.agent, given)) is None:
            name = getattr(given, "name", None) or getattr(given, "__name__", given)
            raise ConfigurationError(
                f"Agent '{self.agent.name}' does not know {name!r} as a step. A workflow can use "
                "the agent's tools, and each @tool or agent that its code names and that exists "
                "before the agent does. List any other in @workflow(uses=[…]), and call that "
                "object or its name: one that the body makes is another, whatever its name."
            )
        return found

    def _recorded(self, step: str, kind: type[E]) -> E | None:
        event = self._step_results.get(step)
        return event if isinstance(event, kind) else None

    def _call(self, step: str, tool: str, arguments: dict[str, Any], **fields: Any) -> ev.ToolCall:
        return ev.ToolCall(
            call_id=self._call_id(step, tool, arguments),
            tool=tool,
            arguments=arguments,
            agent=self.agent.name,
            step=step,
            parent=self.caller.call_id if self.caller else None,
            **fields,
        )

    def _call_id(self, step: str, tool: str, arguments: dict[str, Any]) -> str:
        return CallIds(self._ctx, self.state).next(tool, arguments)

    async def _consulted(
        self,
        step: str | None,
        purpose: str,
        system: str,
        prompt: str,
        *,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | None = None,
        reveal: Reveal | None = None,
    ) -> tuple[Blob, ev.ModelConsulted]:
        if error := await over_budget(self._ctx, self.state):
            raise error
        ctx, settings = self._ctx, self.settings
        agent = await resolved(ctx, self.state, self.agent)
        chat = ctx.choice(self.state, agent)
        if chat.has_own_key and has_key_or_address(options or {}):
            chat = disconnected(chat)  # This call's own key must not go to a function's address.
        choice = for_purpose(agent, chat, settings, purpose, model)
        given = {} if agent.is_replaced else check_options(choice.model, options or {})
        chosen = merge_options(choice.options, given)
        fields = {"agent": agent.name, "purpose": purpose, "model": choice.model, "system": system}
        stored = fields | {"options": without_secrets(chosen), "output": schema}

        async def ask() -> Answered:
            sent, redact = await reveal(prompt) if reveal else (prompt, str)
            number = self.state.replies + 1
            request = consultation(stored | {"prompt": sent})._replace(number=number)
            whole = choice._replace(options=chosen, has_own_key=agent.has_own_key)
            job = ModelJob.of(request, whole, settings, tenant=self.state.tenant)
            try:
                name, completion = await ctx.ask_agent(agent, AgentHost.consult, job)
            except ProviderError as error:
                raise error.reworded(redact(str(error))) from None
            return Answered(name, completion._replace(text=redact(completion.text)))

        name, completion = await ctx.executor.consulted(step, ask)
        blob = Blob.of(stored | {"prompt": prompt})
        return blob, ev.ModelConsulted(
            turn=self.state.turn.number,
            step=step,
            app_version=ctx.setups.swarm.version,
            agent=agent.name,
            purpose=purpose,
            model=name,
            request=blob.digest,
            text=completion.text,
            stop=completion.stop,
            usage=completion.usage,
        )


class PostTurnFlow(TurnFlow):
    """The flow of work after a turn. It never pauses, and `earlier` replaces step results."""

    earlier: dict[str, ev.ModelConsulted]
    record: Callable[[Changes], Awaitable[object]]

    async def consult(
        self, purpose: str, system: str, prompt: str, **how: Any
    ) -> ev.ModelConsulted:
        if (step := self._step(f"consult {purpose}")) not in self.earlier:
            blob, self.earlier[step] = await self._consulted(None, purpose, system, prompt, **how)
            await self.record([blob, self.earlier[step]])
        return _usable(self.earlier[step], how)

    async def remember(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        return to_plain(await work())
