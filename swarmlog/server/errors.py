"""Errors as JSON, in the shape that the route's protocol has for them."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from swarmlog.events import errors
from swarmlog.events.plain import well_formed

logger = logging.getLogger("swarmlog")

_NAMES = {  # Spelled out, since Python's own phrases change between its versions.
    400: "invalid_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    413: "too_large",
    415: "unsupported_media_type",
    429: "overloaded",
}
_CLOSED = "The server is not running turns. Those it has accepted go on in the next one."
_HIDDEN = "The server could not do that. Its log says why."
_KINDS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidRequest: (400, "invalid_request"),
    errors.SessionBusy: (409, "session_busy"),
    errors.Overloaded: (429, "overloaded"),
    errors.ConfigurationError: (500, "configuration_error"),
    errors.TurnFailed: (502, "turn_failed"),
    errors.StoreError: (503, "store_error"),
    errors.RuntimeClosed: (503, "runtime_closed"),
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Problem(HTTPException):
    """An error as its caller may see it. `field` is the part of the body that is at fault."""

    def __init__(
        self,
        status: int,
        kind: str,
        message: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, well_formed(message), headers)
        self.kind, self.field = kind, field


async def answer_error(request: Request, error: Exception) -> JSONResponse:
    problem = described(error, getattr(request.state, "is_operator", False))
    status, path = problem.status_code, request.scope["path"]
    path = path.removeprefix(request.scope.get("root_path", "").rstrip("/"))
    if path.startswith("/v1/"):
        body = as_openai(problem)
    elif path == "/ag-ui":
        body = {"type": "RUN_ERROR", "message": problem.detail, "code": problem.kind}
    else:
        body = {"error": {"type": problem.kind, "message": problem.detail}}
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    return JSONResponse(body, status, {**headers, **(problem.headers or {})})


def as_openai(problem: Problem) -> dict[str, Any]:
    is_ours = problem.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    usual = "server_error" if is_ours else "invalid_request_error"
    kind = _OPENAI_TYPES.get(problem.status_code, usual)
    fields = {"message": problem.detail, "type": kind, "param": problem.field, "code": problem.kind}
    return {"error": fields}


def described(error: Exception, is_operator: bool) -> Problem:
    match error:
        case Problem():
            return error
        case HTTPException():
            kind = _NAMES.get(error.status_code, "error")
            return Problem(error.status_code, kind, str(error.detail), headers=error.headers)
        case RequestValidationError():
            faults = [f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()]
            return Problem(400, _NAMES[400], " ".join(faults))
        case ClientDisconnect():
            return Problem(400, _NAMES[400], "The body was cut short.")
        case errors.RuntimeClosed():
            return Problem(*_KINDS[errors.RuntimeClosed], _CLOSED)
    fitting = (found for kind, found in _KINDS.items() if isinstance(error, kind))
    status, kind = next(fitting, (500, "internal_error"))
    if status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return Problem(status, kind, str(error))
    logger.error("A request failed.", exc_info=error)
    is_shown = is_operator and isinstance(error, errors.SwarmlogError)
    # The error's own text may name paths and providers.
    return Problem(status, kind, str(error) if is_shown else _HIDDEN)
