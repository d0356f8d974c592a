"""Putting the app together."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from swarmlog.definitions.checks import check_type
from swarmlog.events.errors import ConfigurationError
from swarmlog.runtime import Runtime
from swarmlog.server import edits, notices, operators, workflows
from swarmlog.server.callers import Authenticator, Identify
from swarmlog.server.chat import ag_ui, completions
from swarmlog.server.chat.repeats import Repeats
from swarmlog.server.errors import answer_error
from swarmlog.server.metrics import Metrics
from swarmlog.server.middleware import RequestGuard, checked_origins
from swarmlog.server.routes import ServerContext, router

MAX_BODY_BYTES = 100 * 2**20
_EXPOSED = "Content-Disposition", "Location", "Retry-After", "X-Session-Id", "X-Should-Retry"


def create_app(
    runtime: Runtime,
    *,
    token: str | None = None,
    identify: Identify | None = None,
    origins: Iterable[str] = (),
    max_body_bytes: int = MAX_BODY_BYTES,
) -> FastAPI:
    """Return a FastAPI app that serves a runtime. See `docs/reference/http.md`.

    With neither `token` nor `identify`, the app serves only requests from this machine.

    Args:
        runtime: The runtime to serve. If you mount this app inside another, the outer app must
            start and close the runtime.
        token: A bearer token that every request must carry. Without `identify`, whoever has it is
            an operator.
        identify: A sync or async function that takes a request and returns its `Caller`, or None to
            refuse the request.
        origins: The other sites whose pages may call the API, such as "https://shop.example".
        max_body_bytes: The largest request body that is accepted, including its files.
    """
    authenticator = Authenticator(token, identify)
    return assemble(runtime, authenticator, origins, max_body_bytes, authenticator.is_open)


def assemble(
    runtime: Runtime,
    authenticator: Authenticator,
    origins: Iterable[str],
    max_body_bytes: int,
    local_host: bool,
) -> FastAPI:
    check_type(runtime, Runtime, "runtime", "a Runtime")
    if type(max_body_bytes) is not int or max_body_bytes < 1:
        raise ConfigurationError(f"max_body_bytes must be 1 or more, not {max_body_bytes!r}.")
    allowed, metrics = checked_origins(origins), Metrics()
    app = FastAPI(
        title="swarmlog",
        version="1",
        openapi_url=None,  # The router serves it. FastAPI's pages load scripts from elsewhere.
        redirect_slashes=False,
        lifespan=_running,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: answer_error, RequestValidationError: answer_error},
    )
    app.state.context = ServerContext(runtime, authenticator, metrics, max_body_bytes)
    app.state.repeats = Repeats()
    app.include_router(router)
    app.include_router(edits.router)
    app.include_router(notices.router)
    app.include_router(operators.router)
    app.include_router(workflows.router)
    app.include_router(completions.router)
    app.include_router(ag_ui.router)
    app.add_middleware(RequestGuard, allowed, metrics, local_host, authenticator.is_open)
    if allowed:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed,
            allow_credentials=True,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
    return app


@asynccontextmanager
async def _running(app: FastAPI) -> AsyncIterator[None]:
    """The app's lifespan. It closes the runtime only if it started it."""
    runtime: Runtime = app.state.context.runtime
    async with nullcontext() if runtime._ref.open else runtime:
        yield
