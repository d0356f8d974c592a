"""AG-UI's runs. The route's docstring is in the OpenAPI document.

A run may bring a message, the results of the front end's tools, and answers to interrupts. It then
streams whatever has happened since the run before it stopped.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from swarmlog.actors.requests import Answer, Upload
from swarmlog.actors.session.streaming import Accepted
from swarmlog.definitions.checks import problems
from swarmlog.definitions.client_tools import checked_specs
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, SwarmlogError, quoted
from swarmlog.events.plain import to_text
from swarmlog.projections.reply import Pending, pending_calls
from swarmlog.projections.state import SessionState
from swarmlog.sending import checked_id
from swarmlog.server import parsing, routes, streams
from swarmlog.server.access import SessionAccess
from swarmlog.server.chat.ag_ui_events import RunEvents, is_for_front_end
from swarmlog.server.chat.messages import UiMessage, read_messages
from swarmlog.server.chat.sessions import ChatSession, fingerprint
from swarmlog.server.errors import described
from swarmlog.server.routes import CallerRights, Client, Context, ServerContext

router = APIRouter()

CONTEXT_FILE = "context.txt"


class _Verdict(BaseModel):
    """The payload that answers an approval."""

    model_config = ConfigDict(extra="forbid", strict=True)

    approved: bool
    arguments: dict[str, Any] | None = Field(
        None, validation_alias=AliasChoices("arguments", "editedArgs")
    )
    reason: str | None = None
    by: str | None = Field(None, min_length=1, max_length=1024)


class _TurnRange(NamedTuple):
    """What a run streams."""

    first: int
    last: int
    """Turns' numbers."""
    after: int = 0
    """The `seq` up to which the front end has seen the first turn."""
    own: Accepted | None = None
    """The run's message, whose turn is the last."""


@router.post(
    "/ag-ui",
    response_class=Response,
    responses={200: routes.EVENTS, "default": {"description": "A RUN_ERROR event, as JSON"}},
    openapi_extra=parsing.foreign_body("AG-UI's RunAgentInput"),
)
async def run(request: Request, context: Context, rights: CallerRights, client: Client) -> Response:
    """A run of an AG-UI front end, as server-sent events. Its thread is a session."""
    given = await parsing.read_json(request, ag.RunAgentInput, context.history_limit)
    if "\n" in checked_id(given.run_id, "runId"):  # The runtime's own keys have line breaks.
        raise InvalidRequest("runId cannot hold a line break.")
    thread = checked_id(given.thread_id, "threadId")
    access = await SessionAccess.to(context.runtime, rights, thread, client, new=True)
    chat = ChatSession(access)
    streamed = await _Run(request, context, chat, given).begin()
    agents = context.runtime.swarm.everyone.values()
    own = {e.name for agent in agents for e in agent.tools.values() if e.external == "client"}
    events = _events(chat, streamed, RunEvents(given, rights, own))
    return streams.response(events, context.metrics.streams, opening="")


class _Run:
    """Stores what a run brings."""

    def __init__(
        self, request: Request, context: ServerContext, chat: ChatSession, given: ag.RunAgentInput
    ) -> None:
        self._request, self._context, self._chat, self._given = request, context, chat, given
        self._by = chat.rights.client or "token"

    async def begin(self) -> _TurnRange:
        chat, given = self._chat, self._given
        state, tools = await chat.state(), await self._tools()
        waits = {each.call_id: each for each in pending_calls(chat.id, state, state.turn)}
        answers = self._results(waits, state, tools) | await self._resumed(waits, state)
        messages = await self._with_new_message()
        calls = {*answers, *(each.interrupt_id for each in given.resume or ())}
        wait = await chat.last_wait(calls if messages else calls | self._last_results(), state)
        left = [each for id, each in waits.items() if id not in answers]
        # A user who writes on has left the front end's calls behind, and no result will come.
        is_moving_on = bool(left) and all(map(is_for_front_end, left))
        own = await chat.sent(given.run_id)
        if messages and not own:
            own = await self._send(messages, tools, is_moving_on and not answers)
        for answer in answers.values():
            await chat.answer(answer)
        if own and is_moving_on and answers:
            await self._deny(left)
        if wait:
            last = own.turn if own else state.last_accepted
            return _TurnRange(wait.turn, last, wait.seq, own)
        if own:
            return _TurnRange(own.turn, own.turn, 0, own)
        if not state.turn.is_open:
            raise InvalidRequest(
                "The run has nothing to do. End `messages` with the user's message, or with the "
                "result of a call that waits."
            )
        return _TurnRange(state.turn.number, state.last_accepted, state.seq if waits else 0)

    async def _tools(self) -> Blob | None:
        tools = [(e.name, e.description, e.parameters) for e in self._given.tools or ()]
        if not tools:
            return None
        self._context.widest_limit("max_message_bytes").check(tools, "The tools")
        return Blob.of(await asyncio.to_thread(checked_specs, self._context.runtime.swarm, tools))

    async def _with_new_message(self) -> list[UiMessage]:
        """The conversation, if it ends with a message that is yet to be sent."""
        spoken = [e for e in self._given.messages if e.role in ("user", "assistant", "tool")]
        if not spoken or spoken[-1].role != "user":
            return []
        messages = await read_messages([*map(_as_openai, self._given.messages)])
        if self._given.resume:  # The message that led to the interrupt may still be the last.
            async with self._chat.comparison() as comparison:
                if await comparison.has_last(messages):
                    return []
        return messages

    async def _send(self, messages: list[UiMessage], tools: Blob | None, stops: bool) -> Accepted:
        chat, key, (*earlier, last) = self._chat, self._given.run_id, messages
        if context := self._given.context:  # As a file it passes the policies, and is marked.
            text = "\n\n".join(f"{each.description}:\n{each.value}" for each in context)
            last = last._replace(uploads=(*last.uploads, Upload(CONTEXT_FILE, text.encode())))
        if chat.access.is_new:
            mark = fingerprint(self._request, key)
            return await chat.send(last, key, earlier=earlier, imported_as=mark, tools=tools)
        async with chat.comparison() as comparison:
            replaces, unsent = await comparison.placement(earlier)
        on_busy = "interrupt" if stops or replaces else "queue"
        keywords: dict[str, Any] = {"replaces": replaces, "tools": tools, "on_busy": on_busy}
        if unsent:
            try:
                return await chat.send(_joined([*unsent, last]), key, **keywords)
            except InvalidRequest as error:  # A UI keeps sending a message that was turned away.
                note = UiMessage("user", f"[An earlier message could not be read. {error}]")
            with suppress(InvalidRequest):  # Most often a file is at fault, and the words are not.
                words = [UiMessage("user", each.text) for each in unsent]
                return await chat.send(_joined([*words, note, last]), key, **keywords)
            last = _joined([note, last])
        return await chat.send(last, key, **keywords)

    def _results(
        self, waits: dict[str, Pending], state: SessionState, tools: Blob | None
    ) -> dict[str, Answer]:
        """The tool messages that answer a call which waits for the front end. No other is read."""
        is_same = (tools and tools.digest) == state.turn.ask.client_tools
        tools = None if is_same else tools or Blob.of([])
        answers: dict[str, Answer] = {}
        for message in (e for e in self._given.messages if isinstance(e, ag.ToolMessage)):
            if (call := waits.get(message.tool_call_id)) and is_for_front_end(call):
                answer = self._answer(call, _result_text(message))
                answers.setdefault(call.call_id, answer._replace(client_tools=tools))
        return answers

    def _last_results(self) -> set[str]:
        calls = set()
        for message in reversed(self._given.messages):
            if isinstance(message, ag.ToolMessage):
                calls.add(message.tool_call_id)
            elif message.role in ("user", "assistant"):
                break
        return calls

    async def _resumed(self, waits: dict[str, Pending], state: SessionState) -> dict[str, Answer]:
        """A client's entries answer nothing, and are no fault: AG-UI's clients must send them."""
        answers: dict[str, Answer] = {}
        for entry in (self._given.resume or ()) if self._chat.rights.operator else ():
            if not (call := waits.get(id := entry.interrupt_id)):
                if not await self._chat.has_waited(id, state):
                    raise InvalidRequest(f"The thread has no interrupt {quoted(id)}.")
            elif entry.status == "cancelled":
                answers[id] = Answer(id, "deny", by=self._by)
            elif entry.payload is not None:
                read = self._verdict if call.kind == "approval" else self._answer
                answers[id] = read(call, entry.payload)
        return answers

    def _answer(self, call: Pending, result: Any) -> Answer:
        self._context.widest_limit("max_result_bytes").check(result, "The result")
        is_text = type(result) is str
        return Answer(call.call_id, "answer", to_text(result), self._by, is_text=is_text)

    def _verdict(self, call: Pending, payload: Any) -> Answer:
        self._context.widest_limit("max_message_bytes").check(payload, "The payload")
        try:
            said = _Verdict.model_validate(
                {"approved": payload} if type(payload) is bool else payload
            )
        except ValidationError as error:
            faults = problems(error, "field", _Verdict.model_fields) * isinstance(payload, dict)
            raise InvalidRequest(
                f'An approval takes the payload {{"approved": true}} or {{"approved": false}}. '
                f"{faults}".strip()
            ) from None
        if said.approved:
            return Answer(call.call_id, "approve", "", said.by or self._by, said.arguments)
        reason = f"Reason: {said.reason}" if said.reason else ""
        return Answer(call.call_id, "deny", reason, said.by or self._by)

    async def _deny(self, calls: list[Pending]) -> None:
        for each in calls:
            reason = "Reason: The user wrote on, and the front end gave no result."
            await self._chat.answer(Answer(each.call_id, "deny", reason, self._by))


def _joined(messages: list[UiMessage]) -> UiMessage:
    text = "\n\n".join(each.checked().text for each in messages)
    return UiMessage("user", text, tuple(file for each in messages for file in each.uploads))


def _as_openai(message: ag.Message) -> dict[str, Any]:
    content: Any = message.content
    if message.role == "user" and isinstance(content, list):
        content = [*map(_part, content)]
    return {"role": message.role, "content": content}


def _part(part: Any) -> dict[str, Any]:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    place = {"data": "data", "url": "url", "file": "file_id"}[part.source.type]
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    source = {place: part.source.value, "media_type": part.source.mime_type}
    return {"type": part.type, "source": source, "filename": name}


def _result_text(message: ag.ToolMessage) -> str:
    if isinstance(content := message.content, list):
        content = "\n\n".join(
            each.text
            if isinstance(each, ag.TextPart)
            else f"[A part of type {each.type} is left out, since a result can hold only text.]"
            for each in content
        )
    return f"The tool failed: {message.error}\n{content}".strip() if message.error else content


async def _events(
    chat: ChatSession, streamed: _TurnRange, run: RunEvents
) -> AsyncGenerator[str, None]:
    encode = EventEncoder().encode
    yield "".join(map(encode, run.started()))
    try:
        reply = None
        async with aclosing(_turns(chat, streamed)) as turns:
            async for turn in turns:
                async with aclosing(chat.chunks(turn)) as chunks:
                    async for chunk in chunks:
                        reply = chunk.reply or reply
                        is_new = chunk.reply or chunk.seq > streamed.after
                        if is_new and (events := "".join(map(encode, run.take(chunk)))):
                            yield events
                if reply and reply.status == "waiting":
                    break
        ending = [*run.finished(reply)]
    except SwarmlogError as error:
        problem = described(error, chat.rights.operator)
        ending = [*run.failed(problem.kind, problem.detail)]
    yield "".join(map(encode, ending))


async def _turns(chat: ChatSession, streamed: _TurnRange) -> AsyncGenerator[Accepted, None]:
    async for turn in chat.turns(streamed.first, streamed.last - bool(streamed.own)):
        yield turn
    if streamed.own:
        yield streamed.own
