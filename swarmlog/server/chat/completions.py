"""OpenAI's Chat Completions. The routes' docstrings are in the OpenAPI document."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.exceptions import HTTPException

from swarmlog.actors.session.streaming import Accepted
from swarmlog.chunks import BLANK_LINE
from swarmlog.events import ambient
from swarmlog.events.errors import InvalidRequest, SwarmlogError, quoted
from swarmlog.events.plain import well_formed
from swarmlog.events.values import Usage, new_id
from swarmlog.projections.reply import Reply
from swarmlog.sending import checked_id
from swarmlog.server import parsing, routes, streams
from swarmlog.server.access import SessionAccess
from swarmlog.server.chat.messages import read_messages
from swarmlog.server.chat.notes import WITHDRAWN, notes_on
from swarmlog.server.chat.repeats import Asked, Repeats, RequestTurn
from swarmlog.server.chat.sessions import ChatSession, fingerprint
from swarmlog.server.errors import Problem, answer_error, as_openai, described
from swarmlog.server.routes import CallerRights, Client, Context, Key, RightsWithoutBody
from swarmlog.server.schemas import visible_reply

router = APIRouter(prefix="/v1", responses=routes.router.responses)


class _Lenient(BaseModel):
    """UIs send options of their own, and OpenAI adds others."""

    model_config = ConfigDict(extra="allow", strict=True)


class _ContentPart(_Lenient):
    type: str

    @field_validator("type")
    @classmethod
    def _is_content(cls, kind: str) -> str:
        if kind.endswith(("_result", "_output")):  # An import would make it a message of its own.
            raise ValueError("A tool's result cannot be a part of a message")
        return kind


class _ChatMessage(_Lenient):
    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: str | list[_ContentPart] | None = None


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
    "tool_choice": (("auto", "none"), _NO_TOOLS),
    "function_call": (("auto", "none"), _NO_TOOLS),
    "response_format": (({"type": "text"},), "The app sets the format, with Agent(output=)."),
    "logprobs": ((), _ONLY_TEXT),
    "modalities": ((["text"],), _ONLY_TEXT),
    "audio": ((), _ONLY_TEXT),
}
"""The fields that ask for an answer of another shape: the values that do not, and the reason.

An empty value asks for nothing. Nor do `tools` alone, since any model may answer without them.
"""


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
    asked = await _asked(request, body, key, [body.model, rights.client, client])
    repeats: Repeats = request.app.state.repeats
    if named:
        turn = await repeats.send_to(named, asked)
    else:
        turn = await repeats.send_anew(partial(reach, is_derived=True), asked)
    chat, accepted = turn.chat, turn.accepted
    answered = partial(repeats.note_answered, chat, accepted.turn)
    head = {"id": f"chatcmpl-{new_id()}", "created": int(ambient.now()), "model": body.model}
    if body.stream:
        # A structured answer must parse, so no text may go out that could be withdrawn.
        is_live = not any(each.output for each in context.runtime.swarm.agents.values())
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        events = _events(chat, accepted, head, is_live, with_usage, answered)
        response = streams.response(events, context.metrics.streams, opening="")
    else:
        await request.is_disconnected()  # After a long body, the server reads on only when asked.
        response = await _whole(request, turn, head)
        if not await request.is_disconnected():
            answered()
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
        if given.get(name) and given[name] not in harmless:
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


async def _asked(
    request: Request, body: _ChatRequest, key: str | None, who: list[str | None]
) -> Asked:
    plain = body.model_dump(include={"messages", "metadata", "user", "safety_identifier"})
    messages = await read_messages(plain["messages"])
    mark = await asyncio.to_thread(fingerprint, request, [who, plain])
    retries = request.headers.get("x-stainless-retry-count")
    return Asked(messages, who, mark, key, retries, bool(body.stream), body.metadata)


async def _whole(request: Request, turn: RequestTurn, head: dict[str, Any]) -> Response:
    access = turn.chat.access
    try:
        if turn.needs_retry:
            await access.check_retry()
            await access.session.retry(deps=access.rights.deps)
        reply = await access.reply_to(turn.accepted)
        _check_answered(reply)
    except (SwarmlogError, HTTPException) as error:  # Even this answer must forbid a retry.
        return await answer_error(request, error)
    text = BLANK_LINE.join(filter(None, [reply.text, *notes_on(reply)]))
    message = {"role": "assistant", "content": text, "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _ending(reply)}
    body = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}
    return JSONResponse(well_formed(head | body | _extension(reply)))


async def _events(
    chat: ChatSession,
    accepted: Accepted,
    head: dict[str, Any],
    is_live: bool,
    with_usage: bool,
    answered: Callable[[], None],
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
    answered()  # A stream whose client has left is cancelled before it gets here.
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
