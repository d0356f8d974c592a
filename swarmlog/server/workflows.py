"""The routes that start, signal and cancel a call. No policy checks them: they are operators'."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from swarmlog.projections.reply import Reply
from swarmlog.server import parsing, routes, schemas
from swarmlog.server.access import SessionAccess
from swarmlog.server.routes import Access, CallerRights, Client, Context, Id, Key, json_response


class NewCall(schemas.Body):
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class SignalSchema(schemas.Body):
    name: str
    value: Any = None


_ACTIONS = "start, signal or cancel a call"

router = APIRouter(responses=routes.router.responses)


@router.post(
    "/sessions/{session}/calls", response_model=Reply, openapi_extra=parsing.request_body(NewCall)
)
async def start_tool(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    client: Client,
    key: Key = None,
) -> Response:
    """Start a workflow or a tool, with no model. For operators."""
    access = await SessionAccess.to(context.runtime, rights, id, client, new=True)
    access.check_operator(_ACTIONS)
    asked = await parsing.read_json(request, NewCall, context.json_limit("max_message_bytes"))
    reply = await access.session.start_tool(asked.tool, asked.arguments, key, deps=access.own_deps)
    return json_response(reply)


@router.post(
    "/sessions/{session}/signals",
    response_model=Reply,
    openapi_extra=parsing.request_body(SignalSchema),
)
async def signal(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    client: Client,
    key: Key = None,
) -> Response:
    """Give a value to the workflow that waits for it, or keep it for one. For operators."""
    access = await SessionAccess.to(context.runtime, rights, id, client)
    access.check_operator(_ACTIONS)
    sent = await parsing.read_json(request, SignalSchema, context.json_limit("max_result_bytes"))
    reply = await access.session.signal(sent.name, sent.value, key, deps=access.own_deps)
    return json_response(reply)


@router.post("/sessions/{session}/calls/{call_id}/cancel", response_model=Reply)
async def cancel_call(access: Access, call_id: str) -> Response:
    """Stop a background call, and undo it if it is a workflow. For operators."""
    access.check_operator(_ACTIONS)
    return json_response(await access.session.cancel(call_id))
