"""An agent as a tool: a child session for each call, whose waits become its parent's."""

import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

from swarmlog.actors.definitions.abilities import Stage
from swarmlog.actors.definitions.agent import Delegate
from swarmlog.actors.definitions.tool_kinds import OutcomeUnknown
from swarmlog.actors.turn.calls.results import DENIED
from swarmlog.actors.turn.scene import Scene
from swarmlog.actors.turn.wishes import Address, Answer, Incoming, Private
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, SwarmlogError
from swarmlog.events.log import CHILD, session_stream
from swarmlog.events.values import Attachment
from swarmlog.projections.reply import Pending, Reply
from swarmlog.projections.snapshot import load_state
from swarmlog.projections.state import SessionState


class Child:
    def __init__(self, scene: Scene, state: SessionState, call_id: str, tool: Delegate) -> None:
        self._host, self._log, self._call_id = scene.home.sessions, scene.home.log, call_id
        self._address = Address(CHILD + call_id, state.client, tool.agent.name, scene.session)
        deps = scene.private(state).deps
        self._private = None if deps is None else Private(deps)

    async def run(self, stage: Stage, arguments: dict[str, Any]) -> str:
        asking = Incoming(arguments["input"], "call", private=self._private)

        def ask() -> Awaitable[dict[str, Any]]:
            return self._seen(self._host.send(self._address, asking))

        seen = await stage.remember("child", ask)
        while (reply := Reply(**seen["reply"])).status == "waiting":
            pending = reply.pending[0]
            left = seen["deadline"] and max(seen["deadline"] - time.time(), 0.001)
            given = await stage.wait(
                *(pending.kind, pending.tool, pending.arguments, pending.reason, left),
                for_client=pending.for_client,
            )
            has_expired = left and given.outcome == "unknown"  # The child's wait ends likewise.
            go_on = ask if has_expired else partial(self._pass_on, pending, given)
            seen = await stage.remember("child", go_on)
        stage.emit(*await self._ending(reply))
        text = reply.text
        if reply.status != "done":
            text = f"Agent '{reply.agent}' ended as {reply.status}. {reply.error or ''}".strip()
        if seen["doubtful"]:  # Or the model could have a payment repeated by asking again.
            tools = ", ".join(seen["doubtful"])
            raise OutcomeUnknown(f"{text}\nIts call of {tools} may or may not have taken effect.")
        if reply.status != "done":
            raise SwarmlogError(text)
        return text

    async def stop(self) -> list[ev.Event | Blob]:
        with suppress(InvalidRequest):  # It had not begun.
            return await self._ending(await self._host.cancel(self._address, 1))
        return []

    async def _ending(self, reply: Reply) -> list[ev.Event | Blob]:
        """The child's tokens and files become its parent's."""
        facts: list[ev.Event | Blob] = []
        for each in reply.files:
            file = Attachment(**each.model_dump(exclude={"digest"}), data=each.digest)
            facts.append(Blob(each.digest, await self._log.blob(each.digest)))
            facts.append(ev.FileCreated(call_id=self._call_id, file=file))
        return [*facts, ev.ChildEnded(session=reply.session, usage=reply.usage)]

    async def _pass_on(self, pending: Pending, given: ev.ToolResult) -> dict[str, Any]:
        if given.outcome != "ok":
            reason = given.content.removeprefix(DENIED).strip()
            answer = Answer(pending.call_id, "deny", reason, given.by)
        else:
            verdict: Any = "approve" if pending.kind == "approval" else "answer"
            answer = Answer(pending.call_id, verdict, given.content, given.by)
        return await self._seen(self._host.answer(self._address, answer, self._private))

    async def _seen(self, replying: Awaitable[Reply]) -> dict[str, Any]:
        reply = await replying
        state = await load_state(self._log, session_stream(reply.session))
        first = state.turn.call(reply.pending[0].call_id) if reply.pending else None
        deadline = first.waiting.deadline if first and first.waiting else None
        return {"reply": reply.model_dump(), "doubtful": state.turn.doubtful, "deadline": deadline}
