"""OpenAI's Chat Completions. The routes' docstrings are in the OpenAPI document."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.exceptions import HTTPException

from swarmlog.actors.session.streaming import Accepted
from swarmlog.chunks import BLANK_LINE
from swarmlog.events import ambient
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, SwarmlogError, quoted
from swarmlog.events.plain import well_formed
from swarmlog.events.values import Usage, new_id
from swarmlog.projections.reply import Reply
from swarmlog.sending import checked_id
from swarmlog.server import parsing, routes, streams
from swarmlog.server.access import COMPLETION, SessionAccess
from swarmlog.server.chat.messages import UiMessage, read_messages
from swarmlog.server.chat.notes import WITHDRAWN, notes_on
from swarmlog.server.chat.sessions import ChatSession, fingerprint
from swarmlog.server.errors import Problem, answer_error, as_openai, described
from swarmlog.server.routes import CallerRights, Client, Context, Key, RightsWithoutBody
from swarmlog.server.schemas import visible_reply

router = APIRouter(prefix="/v1", responses=routes.router.responses)

_RETRY_SECONDS = 30 * 60
"""OpenAI's SDKs make three attempts, and give each ten minutes."""
_DAY = 24 * 3600
_choosing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
"""Equal requests choose their session one after the other, so that each sees the one before."""


class _Lenient(BaseModel):
    """UIs send options of their own, and OpenAI adds others."""

    model_config = ConfigDict(extra="allow", strict=True)


class _Part(_Lenient):
    type: str

    @field_validator("type")
    @classmethod
    def _is_content(cls, kind: str) -> str:
        if kind.endswith(("_result", "_output")):  # An import would make it a message of its own.
            raise ValueError("A tool's result cannot be a part of a message")
        return kind


class _ChatMessage(_Lenient):
    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: str | list[_Part] | None = None


class _StreamOptions(_Lenient):
    include_usage: bool | None = None


class _ChatRequest(_Lenient):
    model: str
    messages: list[_ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    metadata: dict[str, Any] | None = None


_NO_TOOLS = "The agent calls its own tools. A front end's tools work on the route /ag-ui."
_ONLY_TEXT = "Answers are text."
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "n": ((1,), "A turn has one answer."),
    "tools": (([],), _NO_TOOLS),
    "functions": (([],), _NO_TOOLS),
    "tool_choice": (("auto", "none"), _NO_TOOLS),
    "function_call": (("auto", "none"), _NO_TOOLS),
    "response_format": (({"type": "text"},), "The app sets the format, with Agent(output=)."),
    "logprobs": ((False,), _ONLY_TEXT),
    "modalities": ((["text"],), _ONLY_TEXT),
    "audio": ((), _ONLY_TEXT),
}
"""The fields that ask for an answer of another shape: the values that do not, and the reason."""


@router.get("/models")
async def models(context: Context, _: RightsWithoutBody) -> Response:
    """The one model that OpenAI's clients can name, which is the swarm."""
    return JSONResponse({"object": "list", "data": [_model(context.runtime.swarm.name)]})


@router.get("/models/{name:path}")
async def model(context: Context, _: RightsWithoutBody, name: str) -> Response:
    """The swarm, as a model of OpenAI's."""
    _check_model(context, unquote(name))
    return JSONResponse(_model(context.runtime.swarm.name))


@router.post(
    "/chat/completions",
    responses={200: routes.EVENTS},
    openapi_extra=parsing.foreign_body("A request of OpenAI's Chat Completions"),
)
async def complete(
    request: Request,
    context: Context,
    rights: CallerRights,
    client: Client,
    key: Key = None,
    session: Annotated[
        str | None, Header(alias="X-Session-Id", description="It is percent-encoded.")
    ] = None,
) -> Response:
    """Run a turn for a client of OpenAI's. Without `X-Session-Id`, it is in a new session."""
    reach = partial(SessionAccess.to, context.runtime, rights, client=client, new=True)
    named = None if session is None else ChatSession(await reach(_session_id(session)))
    body = await parsing.read_json(request, _ChatRequest, context.history_limit)
    _check_model(context, body.model)
    _check_fields(body)
    asked = await _Asked.of(request, body, key, [body.model, rights.client, client])
    if named:
        chat, accepted = named, await _send_to(named, asked)
    else:
        async with _choosing.setdefault(asked.fingerprint, asyncio.Lock()):
            chat, accepted = await _send_anew(partial(reach, is_derived=True), asked)
    head = {"id": f"chatcmpl-{new_id()}", "created": int(ambient.now()), "model": body.model}
    if body.stream:
        # A structured answer must parse, so no text may go out that could be withdrawn.
        is_live = not any(each.output for each in context.runtime.swarm.agents.values())
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        events = _events(chat, accepted, head, is_live, with_usage)
        response = streams.response(events, context.metrics.streams, opening="")
    else:
        response = await _whole(request, chat, accepted, head)
    response.headers["X-Session-Id"] = quote(chat.id, safe="")
    response.headers["X-Should-Retry"] = "false"
    return response


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "swarmlog"}


def _check_model(context: routes.ServerContext, name: str) -> None:
    if name != (swarm := context.runtime.swarm.name):
        said = f"There is no model {quoted(name)} here. Ask for '{swarm}'."
        raise Problem(404, "model_not_found", said, "model")


def _check_fields(body: _ChatRequest) -> None:
    given = body.model_extra or {}
    for name, (harmless, reason) in _REFUSED.items():
        is_off = name == "tools" and given.get("tool_choice") == "none"
        if given.get(name) not in (None, *harmless) and not is_off:
            said = f"This server cannot do what `{name}` asks for. {reason}"
            raise Problem(400, "unsupported_parameter", said, name)
    roles = [each.role for each in body.messages if each.role not in ("system", "developer")]
    if roles[-1:] != ["user"]:
        raise Problem(400, "invalid_request", "The last message must be the user's.", "messages")


def _session_id(header: str) -> str:
    try:
        return checked_id(
            unquote(header.encode("latin-1").decode(), errors="strict"), "A session id"
        )
    except UnicodeError:
        raise InvalidRequest("X-Session-Id must be percent-encoded UTF-8.") from None


class _Asked(NamedTuple):
    messages: list[UiMessage]
    caller: list[str | None]
    fingerprint: str
    key: str | None
    retries: str | None
    """How many attempts came before, as OpenAI's SDKs say. Other clients do not."""
    keywords: dict[str, Any]

    @classmethod
    async def of(
        cls, request: Request, body: _ChatRequest, key: str | None, who: list[str | None]
    ) -> "_Asked":
        plain = body.model_dump(include={"messages", "metadata", "user", "safety_identifier"})
        messages = await read_messages(plain["messages"])
        mark = await asyncio.to_thread(fingerprint, request, [who, plain])
        keywords = {"metadata": body.metadata, "is_followed": bool(body.stream)}
        retries = request.headers.get("x-stainless-retry-count")
        return cls(messages, who, mark, key, retries, keywords)

    def key_of(self, repeat: int | str) -> str:
        """No header holds a line break, so no `Idempotency-Key` can be mistaken for these."""
        return f"chat\n{self.fingerprint[:32]}\n{repeat}"

    def may_retry(self, stored: float) -> bool:
        return self.retries not in (None, "0") and ambient.now() - stored < _RETRY_SECONDS


async def _send_to(chat: ChatSession, asked: _Asked) -> Accepted:
    if (key := asked.key) is None:
        # The key counts the equal requests, so two that arrive together get the same one.
        equal = await chat.sent_under(asked.key_of(""))
        if equal:
            last, state = equal[-1], await chat.state()
            is_open = last.turn >= state.turn.number + (not state.turn.is_open)
            if is_open or (asked.may_retry(last.time) and last.turn == state.last_accepted):
                return Accepted.of(last)
        key = asked.key_of(len(equal))
    elif accepted := await chat.sent(key):
        return accepted
    async with chat.comparison() as comparison:
        replaces, _ = await comparison.placement(asked.messages[:-1])
    return await chat.send(asked.messages[-1], key, replaces=replaces, **asked.keywords)


Reach = Callable[[str], Awaitable[SessionAccess]]


async def _send_anew(reach: Reach, asked: _Asked) -> tuple[ChatSession, Accepted]:
    """A new session's id follows from the request, so that a repeat finds it from any server."""
    key, today = asked.key or asked.key_of(0), int(ambient.now() // _DAY)
    if asked.key:
        chat = ChatSession(await reach(_derived_id(asked.caller, asked.key)))
    else:
        chat, last = await _next_session(reach, asked, today)
        if asked.retries != "0":
            last = last or (await _next_session(reach, asked, today - 1))[1]
            if last and await _is_repeated(last, asked):
                chat = last
    earlier: dict[str, Any] = {"earlier": asked.messages[:-1], "imported_as": asked.fingerprint}
    accepted = await chat.sent(key)
    return chat, accepted or await chat.send(asked.messages[-1], key, **earlier, **asked.keywords)


async def _is_repeated(last: ChatSession, asked: _Asked) -> bool:
    if not (equal := await last.sent_under(asked.key_of(""))):
        return True  # That attempt was cut off between its import and its message.
    return asked.may_retry(equal[0].time) or await last.access.is_running(equal[0].turn)


async def _next_session(
    reach: Reach, asked: _Asked, day: int
) -> tuple[ChatSession, ChatSession | None]:
    """The first free one of the day's sessions for equal requests, and the one before it."""

    async def numbered(number: int) -> ChatSession:
        return ChatSession(await reach(_derived_id(asked.fingerprint, day, number)))

    taken, free = 0, 1
    while not (await numbered(free)).access.is_new:
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (taken, middle) if (await numbered(middle)).access.is_new else (middle, free)
    return await numbered(free), await numbered(taken) if taken else None


def _derived_id(*parts: Any) -> str:
    return COMPLETION + Blob.of([*parts]).digest[:24]


async def _whole(
    request: Request, chat: ChatSession, accepted: Accepted, head: dict[str, Any]
) -> Response:
    try:
        reply = await chat.access.reply_to(accepted)
        _check_answered(reply)
    except (SwarmlogError, HTTPException) as error:  # Even this answer must forbid a retry.
        return await answer_error(request, error)
    text = BLANK_LINE.join(filter(None, [reply.text, *notes_on(reply)]))
    message = {"role": "assistant", "content": text, "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _ending(reply)}
    body = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}
    return JSONResponse(well_formed(head | body | _extension(reply)))


async def _events(
    chat: ChatSession, accepted: Accepted, head: dict[str, Any], is_live: bool, with_usage: bool
) -> AsyncGenerator[str, None]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def event(delta: dict[str, str], ending: str | None = None, **more: Any) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": ending}
        return _data(head | {"choices": [choice]} | more)

    yield event({"role": "assistant", "content": ""})
    try:
        async with aclosing(_texts(chat, accepted, is_live)) as texts:
            async for each in texts:
                if isinstance(each, str):
                    yield event({"content": each})
                    continue
                yield event({}, _ending(each), **_extension(each))
                if with_usage:
                    yield _data(head | {"choices": [], "usage": _usage(each.usage)})
    except (SwarmlogError, HTTPException) as error:
        yield _data(as_openai(described(error, chat.rights.operator)))
    yield "data: [DONE]\n\n"


async def _texts(
    chat: ChatSession, accepted: Accepted, is_live: bool
) -> AsyncGenerator[str | Reply, None]:
    """The pieces of the answer, and then its reply. All before a `WITHDRAWN` is void."""
    standing: list[str] = []
    async with aclosing(chat.chunks(accepted)) as chunks:
        async for chunk in chunks:
            if chunk.reply:
                reply, shown = visible_reply(chunk.reply, chat.rights), "".join(standing)
                rest = [reply.text] if reply.text not in shown else []
                if rest := rest + notes_on(reply):
                    yield BLANK_LINE * bool(shown) + BLANK_LINE.join(rest)
                _check_answered(reply)
                yield reply
            elif not is_live:
                continue
            elif chunk.type == "text":
                standing.append(chunk.text)
                yield chunk.text
            elif chunk.type == "discard":
                standing = ["".join(standing).removesuffix(chunk.content or "")]
                yield BLANK_LINE.join(["", WITHDRAWN, *standing])


def _check_answered(reply: Reply) -> None:
    if reply.status == "failed":
        raise Problem(502, "turn_failed", reply.error or "The turn failed.")


def _ending(reply: Reply) -> str:
    return (
        "content_filter" if reply.status == "refused" else "length" if reply.truncated else "stop"
    )


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _extension(reply: Reply) -> dict[str, Any]:
    """What a program needs to go on with the session's own routes."""
    fields = {"session", "turn", "status", "agent", "pending", "files"}
    return {"swarmlog": reply.model_dump(mode="json", include=fields)}


def _data(value: dict[str, Any]) -> str:
    return f"data: {json.dumps(well_formed(value))}\n\n"
