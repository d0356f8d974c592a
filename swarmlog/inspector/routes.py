"""The page's files, and the JSON that it asks for. Every route is a GET."""

import json
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse

from swarmlog.diagram import Diagram
from swarmlog.events.errors import (
    StoreError,
    SwarmlogError,
    check_choice,
)
from swarmlog.events.log import STATUSES
from swarmlog.events.tenants import qualified
from swarmlog.inspector import diagrams, evaluations, event_detail, find, outline, search, timing
from swarmlog.inspector.serving import TokenGuard
from swarmlog.inspector.sessions import LoadedSession, LoadedSessions, NotFound
from swarmlog.inspector.store import InspectedStore, StoreOpener

Commands = Callable[[str, int], dict[str, str]]
"""Gives the command lines that fork or export a session at an event, by their labels."""

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_ROWS = 20_000

api = APIRouter(prefix="/api")


def inspector(
    store: InspectedStore,
    token: str,
    commands: Commands,
    swarm: Diagram | None = None,
    runs: str | None = None,
) -> FastAPI:
    """`runs` is the store of evaluations, if it is not the one beside the log."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.commands, app.state.swarm, app.state.runs = commands, swarm, runs
    app.state.loaded = LoadedSessions()
    app.add_middleware(StoreOpener, store)
    app.add_middleware(TokenGuard, token)
    for kind in (SwarmlogError, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.include_router(api)
    app.include_router(evaluations.api)
    page = {each.name: each.read_bytes() for each in files(__package__).joinpath("page").iterdir()}

    @app.get("/")
    @app.get("/{name}")
    async def file(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in page:
            raise NotFound("There is no such page.")
        return Response(page[name], media_type=_TYPES[name.rpartition(".")[2]])

    return app


def _json(value: object, status: int = 200) -> Response:
    """A JSON response in ASCII, which can carry half a surrogate pair."""
    return Response(json.dumps(value), status, media_type="application/json")


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return _json({"error": f"{problem['loc'][-1]}: {problem['msg']}."}, 400)
    status = 404 if isinstance(error, NotFound) else 409 if isinstance(error, StoreError) else 400
    return _json({"error": str(error)}, status)


def _id(text: str) -> str:
    """An id in quotes is JSON, since a URL cannot carry every text that an id can be."""
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text


async def _loaded(request: Request, session: str, tenant: str = "") -> LoadedSession:
    loaded: LoadedSessions = request.app.state.loaded
    return await loaded.open(request.app.state.log, qualified(_id(session), _id(tenant) or None))


Session = Annotated[LoadedSession, Depends(_loaded)]
Time = Annotated[float | None, Query(allow_inf_nan=False)]


@api.get("/sessions")
async def sessions(
    request: Request,
    q: str = "",
    tenant: str = "",
    client: str = "",
    status: str = "",
    since: Time = None,
    until: Time = None,
    limit: Annotated[int, Query(ge=1, le=5000)] = 50,
    feedback_below: Annotated[float | None, Query(ge=0, le=1)] = None,
    app_version: str = "",
    with_versions: bool = False,
) -> Response:
    if status:
        check_choice(status, STATUSES, "status")
    query = search.Query(
        q,
        _id(client) or None,
        status or None,
        since,
        until,
        limit,
        feedback_below,
        app_version,
        with_versions,
        _id(tenant) or None,
    )

    async def lines() -> AsyncIterator[str]:
        try:
            async for line in search.search(request.app.state.log, query):
                yield json.dumps(line) + "\n"
        except StoreError as error:
            yield json.dumps({"error": str(error)}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@api.get("/version")
async def version(request: Request) -> Response:
    """What changes whenever the list of sessions may have, also if the store is another."""
    log = request.app.state.log
    latest = await log.sessions(limit=1)
    return _json(str([await log.last_position(), *latest]))


@api.get("/outline")
async def rows(session: Session, after: Annotated[int, Query(ge=0)] = 0) -> Response:
    events = session.events[after : after + _ROWS]
    # By these the page tells whether the events that it has are still the session's.
    ends = [session.events[:end][-1:] for end in (after, after + len(events))]
    since, through = (str([(each.seq, each.commit) for each in end]) for end in ends)
    shown = {"rows": [outline.row(session, e) for e in events], "since": since, "through": through}
    return _json(outline.heading(session) | shown)


@api.get("/find")
async def match(
    request: Request, session: Session, q: str, start: int = 0, backwards: bool = False
) -> Response:
    return _json(await find.find(request.app.state.log, session, q, start, backwards))


@api.get("/image")
async def image(request: Request, session: Session, at: int, place: int = 0) -> Response:
    data, media_type = await event_detail.image_at(request.app.state.log, session, at, place)
    return Response(data, media_type=media_type)


@api.get("/event")
async def event(request: Request, session: Session, at: int) -> Response:
    return _json(await event_detail.event_at(request.app.state.log, session, at))


@api.get("/state")
async def state(session: Session, at: int) -> Response:
    return _json(event_detail.state_at(session, at))


@api.get("/request")
async def model_request(request: Request, session: Session, at: int) -> Response:
    return _json(await event_detail.request_view(request.app.state.log, session, at))


@api.get("/timing")
async def turn_timing(session: Session, at: int) -> Response:
    return _json(timing.timing_at(session, at))


@api.get("/swarm")
async def diagram(request: Request, session: Session, at: int) -> Response:
    drawn, source = request.app.state.swarm, "app"
    if drawn is None or drawn.swarm != session.state(1).swarm:
        drawn, source = await diagrams.of_session(request.app.state.log, session), "log"
    active = event_detail.state_at(session, at)["agent"]
    return _json(diagrams.as_json(drawn) | {"source": source, "active": active})


@api.get("/commands")
async def command_lines(request: Request, session: Session, at: int) -> Response:
    return _json(request.app.state.commands(session.id, session.event(at).seq))
