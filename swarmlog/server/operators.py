"""The routes by which an operator speaks to a client, and takes a session over."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from swarmlog.server import parsing, routes, schemas
from swarmlog.server.access import SessionAccess
from swarmlog.server.routes import AccessWithBody, CallerRights, Client, Context, Id, Key, answering


class Saying(schemas.Signed):
    text: str


class ActiveAgent(schemas.Body):
    agent: str


_ACTIONS = "speak for the agent, or move a session"

router = APIRouter(responses=routes.router.responses)


@router.post("/sessions/{session}/say", status_code=204, openapi_extra=parsing.request_body(Saying))
async def say(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    client: Client,
    key: Key = None,
) -> Response:
    """Give the client a person's message, whatever the session is doing. For operators."""
    access = await SessionAccess.to(context.runtime, rights, id, client)
    access.check_operator(_ACTIONS)
    said = await parsing.read_json(request, Saying, context.json_limit("max_message_bytes"))
    await access.session.say(said.text, key=key, **answering(access, said))
    return Response(status_code=204)


@router.post(
    "/sessions/{session}/agent",
    response_model=ActiveAgent,
    openapi_extra=parsing.request_body(ActiveAgent),
)
async def go_to(request: Request, context: Context, access: AccessWithBody) -> Response:
    """Make an agent the active one. A person takes over even during a wait. For operators."""
    access.check_operator(_ACTIONS)
    move = await parsing.read_json(request, ActiveAgent, context.json_limit("max_message_bytes"))
    return JSONResponse({"agent": await access.session.go_to(move.agent)})
