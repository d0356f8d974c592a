"""Running a workflow up to its next step. `Flow`, in the definitions, describes the methods."""

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.turn.budgets import over_budget
from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.actors.turn.core.changes import Changes, FeatureStateIs
from swarmlog.actors.turn.core.setups import all_tools, visible
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import AgentDefinition, Capability, Offer, Reveal
from swarmlog.definitions.choice import for_purpose
from swarmlog.definitions.model import NO_ROOM, ProviderError
from swarmlog.definitions.options import check_options, merge_options, without_secrets
from swarmlog.definitions.swarm import BACK
from swarmlog.definitions.tool import AnyTool
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob, unpack
from swarmlog.events.log import Append
from swarmlog.events.plain import to_plain
from swarmlog.events.values import WaitKind
from swarmlog.projections.request import consultation
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import Answered, ModelJob

T = TypeVar("T")
E = TypeVar("E", bound=ev.Event)


class _Pause(BaseException):
    def __init__(self, *changes: ev.Event | Blob) -> None:
        self.changes = changes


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
        self.agent, self.state, self.caller, self.log = agent, state, caller, ctx.host.log
        self.settings = ctx.setups.settings(agent, state.turn.ask)
        self.context = ctx.context(state, agent)
        self._ctx = ctx
        self._scope = caller.call_id if caller else ""
        self._taken: Counter[str] = Counter()
        self._step_results = {each.step: each for each in state.turn.step_results}
        self._notes: Changes = []
        self._noted: dict[str, Blob] = {}
        self._emitted: Changes = []

    async def perform(self, workflow: Callable[[], Awaitable[Changes]]) -> Changes:
        """The events of the workflow's next step, or of its end."""
        try:
            ending = await workflow()
        except _Pause as pause:
            return [*self._notes, *pause.changes]
        return [*self._notes, *self._emitted, *ending]

    def part(self, name: str) -> "TurnFlow":
        """The flow of one of several workflows that end together. A hand-off starts it afresh."""
        visit = sum(type(each) is ev.ToolResult and each.handoff for each in self.state.turn.said)
        part = copy.copy(self)
        part._scope, part._taken = f"{visit}/{self.agent.name}/{name}", Counter()
        return part

    async def offers(self) -> list[Offer]:
        return [
            await each.offer(self.part(f"{each.name}/offer")) for each in self.agent.capabilities
        ]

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

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ev.ToolResult:
        step = self._step(f"call {tool}")
        if result := self._recorded(step, ev.ToolResult):
            return result
        raise _Pause(self._call(step, tool, arguments, question=False))

    async def wait(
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
        step = self._step("wait")
        if result := self._recorded(step, ev.ToolResult):
            return result
        call, limit = (
            self._call(step, subject, arguments, True),
            timeout or self.settings.wait_timeout,
        )
        waiting = ev.CallWaiting(
            call_id=call.call_id,
            kind=kind,
            reason=reason,
            signature="",
            deadline=limit and ambient.now() + limit,
            for_client=for_client,
            repeats=tuple(repeats),
        )
        raise _Pause(call, waiting)

    async def consult(
        self, purpose: str, system: str, prompt: str, **how: Any
    ) -> ev.ModelConsulted:
        step = self._step(f"consult {purpose}")
        if consulted := self._recorded(step, ev.ModelConsulted):
            return _usable(consulted, how)
        raise _Pause(*await self._consulted(step, purpose, system, prompt, **how))

    async def remember(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        step = self._step(name)
        if noted := self._recorded(step, ev.Noted):
            return unpack(await self.log.blob(noted.value))
        if step not in self._noted:
            blob = self._noted[step] = Blob.of(
                to_plain(await self._ctx.executor.remembered(step, work))
            )
            self._notes += [blob, ev.Noted(step=step, value=blob.digest)]
        return unpack(self._noted[step].data)

    async def node(self, name: str) -> None:
        if not self._recorded(step := self._step(f"node {name}"), ev.NodeEntered):
            raise _Pause(ev.NodeEntered(step=step, agent=self.agent.name, node=name))

    async def brief(self, text: str) -> None:
        if not self._recorded(step := self._step("brief"), ev.Briefed):
            raise _Pause(ev.Briefed(step=step, text=text))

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

    def _step(self, name: str) -> str:
        self._taken[name] += 1
        return f"{self._scope}/{name}/{self._taken[name]}"

    def _recorded(self, step: str, kind: type[E]) -> E | None:
        event = self._step_results.get(step)
        return event if isinstance(event, kind) else None

    def _call(
        self, step: str, tool: str, arguments: Mapping[str, Any], question: bool
    ) -> ev.ToolCall:
        plain = to_plain(dict(arguments))
        return ev.ToolCall(
            call_id=CallIds(self._ctx, self.state).next(tool, plain),
            tool=tool,
            arguments=plain,
            agent=self.agent.name,
            step=step,
            parent=self.caller.call_id if self.caller else None,
            question=question,
        )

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
        ctx, agent, settings = self._ctx, self.agent, self.settings
        choice = for_purpose(agent, ctx.choice(self.state, agent), settings, purpose, model)
        given = {} if agent.is_replaced else check_options(choice.model, options or {})
        chosen = merge_options(choice.options, given)
        fields = {"agent": agent.name, "purpose": purpose, "model": choice.model, "system": system}
        stored = fields | {"options": without_secrets(chosen), "output": schema}

        async def ask() -> Answered:
            sent, redact = await reveal(prompt) if reveal else (prompt, str)
            number = self.state.replies + 1
            request = consultation(stored | {"prompt": sent})._replace(number=number)
            job = ModelJob.of(request, chosen, settings, choice.fallback)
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
