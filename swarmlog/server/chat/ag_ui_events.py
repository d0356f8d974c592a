"""A turn's chunks as the events of one AG-UI run, with only what the caller may see."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from typing import Any

from ag_ui import core as ag

from swarmlog.chunks import BLANK_LINE, Chunk
from swarmlog.events.codec import Blob
from swarmlog.events.plain import well_formed
from swarmlog.projections.reply import Pending, Reply
from swarmlog.server.callers import Rights
from swarmlog.server.chat.notes import waiting_for
from swarmlog.server.schemas import visible_reply, visible_step

Events = Iterator[ag.BaseEvent]

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "arguments": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


def is_for_front_end(call: Pending) -> bool:
    return call.kind == "external" and call.for_client


class RunEvents:
    """It keeps the messages that the front end has, since only a snapshot can take text back.

    Args:
        client_tools: The agents' own tools that have `external="client"`.
    """

    def __init__(self, given: ag.RunAgentInput, rights: Rights, client_tools: set[str]) -> None:
        self._given, self._rights = given, rights
        self._front_end_tools = client_tools | {each.name for each in given.tools or ()}
        # A repeated run gives its messages the same ids, and first takes the old ones away.
        prefix = f"{Blob.of([given.thread_id, given.run_id]).digest[:16]}-"
        self._ids = (f"{prefix}{number}" for number in count(1))
        self._messages: list[Any] = [e for e in given.messages if not e.id.startswith(prefix)]
        said = (each for each in self._messages if isinstance(each, ag.AssistantMessage))
        self._calls = {call.id for each in said for call in each.tool_calls or ()}
        self._results = {e.tool_call_id for e in self._messages if isinstance(e, ag.ToolMessage)}
        self._unfinished: list[str] = []
        self._reply: ag.AssistantMessage | None = None
        """The message that the next call belongs to."""
        self._open: ag.AssistantMessage | None = None
        self._pieces: list[tuple[ag.AssistantMessage | None, str]] = []
        """The turn's text so far, each piece with its message. A gap between two has none."""
        self._agent: str | None = None

    def started(self) -> Events:
        thread, run = self._given.thread_id, self._given.run_id
        yield ag.RunStartedEvent(thread_id=thread, run_id=run, protocol_version=ag.PROTOCOL_VERSION)
        if len(self._messages) < len(self._given.messages):
            yield self._snapshot()

    def take(self, chunk: Chunk) -> Events:
        if chunk.type == "text":
            yield from self._text(chunk.text)
        elif chunk.type == "discard":
            yield from self._discard(len(chunk.content or ""))
        elif chunk.reply:
            yield from self._turn_ended(visible_reply(chunk.reply, self._rights))
        elif step := visible_step(chunk, self._rights):
            yield from self._step(step)

    def finished(self, whole: Reply | None) -> Events:
        """`whole` is the last turn's reply, or None if the caller may see no turn."""
        reply = whole and visible_reply(whole, self._rights)
        if reply and (reply.status == "failed" or (reply.status == "refused" and not reply.text)):
            yield from self.failed(f"turn_{reply.status}", reply.error or "")
            return
        yield from self._end_step()
        outcome: Any = ag.RunFinishedSuccessOutcome()
        if reply and reply.status == "waiting":
            yield from self._waiting_calls(reply.pending)
            if others := [each for each in reply.pending if not is_for_front_end(each)]:
                outcome = ag.RunFinishedInterruptOutcome(interrupts=[*map(self._interrupt, others)])
            else:
                outcome.pending_tool_call_ids = [each.call_id for each in reply.pending]
        elif reply and reply.status == "cancelled":
            outcome = ag.RunFinishedCancelledOutcome()
        result = reply.model_dump(mode="json", include={"output"})["output"] if reply else None
        thread, run = self._given.thread_id, self._given.run_id
        yield ag.RunFinishedEvent(thread_id=thread, run_id=run, outcome=outcome, result=result)

    def failed(self, code: str, message: str) -> Events:
        yield from self._end_step()
        yield ag.RunErrorEvent(message=well_formed(message), code=code)

    def _step(self, step: dict[str, Any]) -> Events:
        kind = step["type"]
        if kind in ("on_tool_start", "on_tool_end"):
            yield from self._call(step["call_id"], step.get("tool", ""), step.get("arguments", {}))
        if kind == "on_tool_end":
            yield from self._result(step["call_id"], step.get("content", step["outcome"]))
        elif kind == "said":
            yield from self._end_text()
            yield from self._start_text()
            yield from self._add_text(step["content"])
            yield from self._end_text()
        elif kind in ("info", "debug"):
            yield ag.CustomEvent(name=kind, value=step.get("content"))
        elif step.get("node") == "handoff":
            yield from self._end_step()
            self._agent, self._reply = step["agent"], None
            yield ag.StepStartedEvent(step_name=step["agent"])

    def _turn_ended(self, reply: Reply) -> Events:
        if reply.status == "refused" and reply.text and not self._pieces:
            yield from self._text(reply.text)  # A message that is refused as it joins has no event.
        yield from self._end_text()
        if reply.status != "waiting":
            for call in [*self._unfinished]:  # It goes on in the background.
                yield from self._result(call, "pending")
            self._pieces, self._reply = [], None
            for file in reply.files:
                yield ag.CustomEvent(name="file", value=file.model_dump(mode="json"))

    def _text(self, text: str) -> Events:
        if not self._open and text != BLANK_LINE:
            yield from self._start_text()
        self._pieces.append((self._open, text))
        if self._open and text:
            yield from self._add_text(text)

    def _start_text(self) -> Events:
        self._open = self._reply = self._new_reply()
        yield ag.TextMessageStartEvent(message_id=self._open.id, role="assistant")

    def _add_text(self, text: str) -> Events:
        assert self._open
        self._open.content = (self._open.content or "") + (text := well_formed(text))
        yield ag.TextMessageContentEvent(message_id=self._open.id, delta=text)

    def _end_text(self) -> Events:
        if self._open:
            yield ag.TextMessageEndEvent(message_id=self._open.id)
        self._open = None

    def _discard(self, length: int) -> Events:
        """A discard is always of whole pieces."""
        yield from self._end_text()
        while length > 0 and self._pieces:
            message, text = self._pieces.pop()
            length -= len(text)
            if message:
                message.content = (message.content or "").removesuffix(well_formed(text)) or None
                if not (message.content or message.tool_calls):
                    self._messages = [each for each in self._messages if each is not message]
        self._reply = None
        yield self._snapshot()

    def _call(self, id: str, tool: str, arguments: dict[str, Any]) -> Events:
        if id in self._calls:
            return
        yield from self._end_text()
        self._reply = reply = self._reply or self._new_reply()
        function = ag.FunctionCall(name=tool, arguments=json.dumps(well_formed(arguments)))
        reply.tool_calls = [*(reply.tool_calls or ()), ag.ToolCall(id=id, function=function)]
        self._calls.add(id)
        self._unfinished.append(id)
        yield ag.ToolCallStartEvent(
            tool_call_id=id, tool_call_name=tool, parent_message_id=reply.id
        )
        yield ag.ToolCallArgsEvent(tool_call_id=id, delta=function.arguments)
        yield ag.ToolCallEndEvent(tool_call_id=id)

    def _result(self, call: str, content: str) -> Events:
        if call in self._unfinished:
            self._unfinished.remove(call)
        if call not in self._results:
            self._results.add(call)
            message = ag.ToolMessage(id=next(self._ids), tool_call_id=call, content=content)
            self._messages.append(message)
            self._reply = None
            yield ag.ToolCallResultEvent(
                message_id=message.id, tool_call_id=call, content=content, role="tool"
            )

    def _waiting_calls(self, pending: list[Pending]) -> Events:
        for each in pending:
            # A front end would run a call of its own tool, even one that waits for approval.
            is_held = each.tool in self._front_end_tools and not is_for_front_end(each)
            if each.kind in ("approval", "external") and not is_held:
                yield from self._call(each.call_id, each.tool, each.arguments)

    def _interrupt(self, call: Pending) -> ag.Interrupt:
        deadline = datetime.fromtimestamp(call.deadline, UTC) if call.deadline else None
        return ag.Interrupt(
            id=call.call_id,
            reason=call.kind,
            message=well_formed(call.reason) or waiting_for([call]),
            tool_call_id=call.call_id if call.call_id in self._calls else None,
            response_schema=_VERDICT if call.kind == "approval" else None,
            expires_at=deadline.isoformat(timespec="seconds") if deadline else None,
            metadata=call.model_dump(mode="json", include={"tool", "arguments"}),
        )

    def _end_step(self) -> Events:
        yield from self._end_text()
        if self._agent:
            yield ag.StepFinishedEvent(step_name=self._agent)
        self._agent = None

    def _new_reply(self) -> ag.AssistantMessage:
        self._messages.append(message := ag.AssistantMessage(id=next(self._ids)))
        return message

    def _snapshot(self) -> ag.BaseEvent:
        return ag.MessagesSnapshotEvent(messages=[each.model_copy() for each in self._messages])
