"""An agent as a tool: a child session for each call, whose waits become its parent's."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from swarmlog.actors.requests import Address, Answer, Private, SendRequest
from swarmlog.actors.turn.agent_functions import resolved
from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import DENIED
from swarmlog.actors.turn.core.workflows import id_of
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Delegate, Flow
from swarmlog.definitions.choice import inheriting
from swarmlog.definitions.providers import CONNECTION, SECRET_OPTIONS
from swarmlog.definitions.tool import OutcomeUnknown
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, SwarmlogError
from swarmlog.events.log import child_of, session_stream
from swarmlog.events.values import Attachment, TurnOptions, UnknownCall
from swarmlog.projections.loading import load_state
from swarmlog.projections.model_json import json_in
from swarmlog.projections.reply import Pending, Reply
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookFailed
from swarmlog.tracing import traces

_CUT = "[The agent's answer stopped at its output limit, and is cut off here.]"


class ChildSessions(Protocol):
    """All that an executor may ask of the host: to run a child, as a client runs a session."""

    async def send(self, address: Address, message: SendRequest) -> Reply: ...

    async def answer(self, address: Address, given: Answer, private: Private | None) -> Reply: ...

    async def retry(self, address: Address, private: Private | None) -> Reply: ...

    async def cancel(self, address: Address, turn: int) -> Reply: ...


def _waits(reply: Reply) -> bool:
    return reply.status == "waiting" or any(each.kind == "code" for each in reply.pending)


class Child:
    def __init__(self, ctx: StepContext, call: Call, tool: Delegate, host: ChildSessions) -> None:
        self._call, self._tool, self._ctx = call, tool, ctx
        self._host, self._log = host, ctx.log
        self._address = Address(
            child_of(ctx.session, call.id), call.state.client, tool.agent.name, ctx.session
        )

    async def run(self, flow: Flow, arguments: dict[str, Any]) -> str:
        async def ask() -> Reply:
            turn, connection = self._call.state.turn, await self._connection()
            private = self._private(connection)
            text, schema = self._tool.message(self._call.arguments)
            agent = self._call.agent
            passes_on = agent.chooses_model or turn.ask.inherits_from
            message = SendRequest(
                text,
                "call",
                schema=Blob.of(schema) if schema else None,
                options=connection or None,
                private=private,
                extra={
                    "has_deps": bool(turn.ask.has_deps or (private and private.deps is not None)),
                    "metadata": turn.ask.metadata,
                    "held_tools": turn.held_tools,
                    "inherits_from": agent.name if passes_on else None,
                    "trace": traces.of_call(self._ctx.session, turn, self._call.id),
                },
            )
            return await self._host.send(self._address, message)

        seen = await flow.remember("child", partial(self._seen, ask))
        denied: set[str] = set()
        while _waits(reply := Reply(**seen["reply"])):
            pending, repeats = reply.pending[0], seen.get("repeats", ())
            left = seen["deadline"] and max(seen["deadline"] - ambient.now(), 0.001)
            given = await flow.ask(
                *(pending.kind, pending.tool, pending.arguments, pending.reason, left),
                for_client=pending.for_client,
                repeats=repeats,
            )
            if given.outcome == "denied" and not given.expired:
                denied.update(repeats)
            has_expired = given.expired and pending.kind != "approval"  # So has the child's wait.
            resume = ask if has_expired else partial(self._pass_on, pending, given)
            seen = await flow.remember("child", partial(self._seen, resume))
        unknown = [UnknownCall(**each) for each in seen.get("unknown", ())]
        turn = {"denied_in": self._call.state.turn.number}
        unknown = [e.model_copy(update=turn) if e.call_id in denied else e for e in unknown]
        flow.emit(*await self._ending(reply, unknown))
        text = f"{reply.text}\n{_CUT}" if reply.truncated else reply.text
        if reply.output is not None:
            text = json_in(reply.text)
        if reply.status != "done":
            text = f"Agent '{reply.agent}' ended as {reply.status}. {reply.error or ''}".strip()
        if tools := ", ".join(seen["doubtful"]):
            raise OutcomeUnknown(f"{text}\nIts call of {tools} may or may not have taken effect.")
        if reply.status != "done":
            raise SwarmlogError(text)
        return text

    async def stop(self) -> list[ev.Event | Blob]:
        """The child's ending or, last of all, the wait of an undo that it cannot end without."""
        with suppress(InvalidRequest):  # The child had not begun.
            aside, turn = self._ctx.host.suspects.aside, self._call.state.turn
            async with aside():
                reply = await self._host.cancel(self._address, 1)
            while _waits(reply) and turn.is_open:
                pending = reply.pending[0]
                step = f"{self._call.id}/stop {pending.call_id} {pending.created}"
                given = next((each for each in turn.step_results if each.step == step), None)
                if type(given) is not ev.ToolResult:
                    return self._question(step, pending)
                async with aside():
                    reply = await self._pass_on(pending, given)
            return await self._ending(reply, await self._unknown(await self._state(), False))
        return []

    def _question(self, step: str, pending: Pending) -> list[ev.Event | Blob]:
        asked = ev.ToolCall(
            call_id=id_of(step),
            tool=pending.tool,
            arguments=pending.arguments,
            agent=self._call.agent.name,
            step=step,
            parent=self._call.id,
            question=True,
            undoes=self._call.id,
        )
        waiting = ev.CallWaiting(
            call_id=asked.call_id,
            kind=pending.kind,
            reason=pending.reason,
            signature=self._ctx.setups.code_fingerprint,
            deadline=pending.deadline,
            for_client=pending.for_client,
        )
        return [asked, waiting]

    def _private(self, connection: dict[str, Any]) -> Private | None:
        deps = self._ctx.private(self._call.state).deps
        secrets = {k: v for k, v in connection.items() if k in SECRET_OPTIONS}
        return None if deps is None and not secrets else Private(deps, secrets or None)

    async def _private_again(self) -> Private | None:
        """A function's failure must lose no answer. A child that lacks its key is suspended."""
        try:
            return self._private(await self._connection())
        except HookFailed:
            return self._private({})

    async def _connection(self) -> dict[str, Any]:
        """The key and the address that came with the parent's turn, if they fit the child."""
        ctx, state, child = self._ctx, self._call.state, self._tool.agent
        child = ctx.setups.swarm.agent(child.name)
        options = ctx.options(state, self._call.agent)
        given = {name: value for name, value in options.items() if name in CONNECTION}
        if not given or child.operator:
            return {}
        parent = self._call.agent
        if not child.chooses_model:
            parent = await resolved(ctx, state, parent)
            child = inheriting(child, parent, ctx.setups.settings(parent, state.turn.ask))
        return given if ctx.key_fits(state, parent, child, TurnOptions(key="")) else {}

    async def _ending(self, reply: Reply, unknown: list[UnknownCall]) -> list[ev.Event | Blob]:
        """The child's tokens, files and unknown calls become its parent's."""
        changes: list[ev.Event | Blob] = []
        for each in reply.files:
            file = Attachment(**each.model_dump(exclude={"digest"}), data=each.digest)
            changes.append(Blob(each.digest, await self._log.blob(each.digest)))
            changes.append(ev.FileCreated(call_id=self._call.id, file=file))
        ended = ev.ChildEnded(session=reply.session, usage=reply.usage, unknown=tuple(unknown))
        return [*changes, ended]

    async def _pass_on(self, pending: Pending, given: ev.ToolResult) -> Reply:
        if given.outcome != "ok":
            reason = given.content.removeprefix(DENIED).strip()
            answer = Answer(pending.call_id, "deny", reason, given.by)
        else:
            verdict: Any = "approve" if pending.kind == "approval" else "answer"
            answer = Answer(pending.call_id, verdict, given.content, given.by, given.corrected)
            answer = answer._replace(is_text=given.is_text)
        return await self._host.answer(self._address, answer, await self._private_again())

    async def _seen(self, ask: Callable[[], Awaitable[Reply]]) -> dict[str, Any]:
        """The child's next reply, with what the parent needs to know of the child's state."""
        aside = self._ctx.host.suspects.aside
        async with aside():
            reply, state = await ask(), await self._state()
        if state.turn.is_suspended:  # The child lacks `deps` or a key, which the parent may have.
            self._ctx.context(self._call.state, self._call.agent).check_deps()
            async with aside():
                reply = await self._host.retry(self._address, await self._private_again())
            state = await self._state()
        first = state.turn.call(reply.pending[0].call_id) if reply.pending else None
        wait = first.waiting if first else None
        is_over = not _waits(reply)
        unknown = await self._unknown(state, reply.status == "done") if is_over else []
        return {
            "reply": reply.model_dump(),
            "deadline": wait and wait.deadline,
            "repeats": wait.repeats if wait else (),
            "unknown": [each.model_dump() for each in unknown],
            "doubtful": [*dict.fromkeys(each.tool for each in unknown)],
        }

    async def _state(self) -> SessionState:
        return await load_state(self._log, session_stream(self._address.session))

    async def _unknown(self, child: SessionState, has_answered: bool) -> list[UnknownCall]:
        """Unless the child's answer reaches the parent, what it has done is unknown there too."""
        unknown = {each.call_id: each for each in child.unknown}
        if not has_answered:
            unknown |= {each.call_id: each async for each in self._effects(child)}
        return [self._call.inherited(each) for each in unknown.values()]

    async def _effects(self, state: SessionState) -> AsyncIterator[UnknownCall]:
        """The calls of a child and its own children that have run, or may have."""
        said, agent = state.turn.said, self._ctx.setups.swarm.agent
        ran = {
            each.call_id for each in said if type(each) is ev.ToolResult and each.outcome == "ok"
        }
        ran |= {each.call.call_id for each in state.turn.calls if each.started}
        for call in [each for each in said if type(each) is ev.ToolCall and each.call_id in ran]:
            tool = agent(call.agent).tool(call.tool)
            if isinstance(tool, Delegate):
                below = await load_state(
                    self._log, session_stream(child_of(self._ctx.session, call.call_id))
                )
                for each in await self._unknown(below, False):
                    yield each
            elif tool is None or not tool.is_repeatable:
                yield call.as_unknown()
