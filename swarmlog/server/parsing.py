"""Reads bodies and query parameters: only once the caller is known, and never past a limit."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from fastapi.dependencies.models import Dependant
from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from swarmlog.definitions.checks import problems
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import parse_json, well_formed
from swarmlog.events.sizes import SMALL_BYTES, Bounds, structure_bytes
from swarmlog.sending import MAX_FILES
from swarmlog.server.schemas import Body, NewMessage

B = TypeVar("B", bound=BaseModel)

JSON, MULTIPART = "application/json", "multipart/form-data"
_MAX_NESTING = 64
_EMPTY_BODY_BYTES = 4096
_FIELDS_BYTES = 4096
_QUICK_BYTES = 2**15
"""A larger body is parsed in a thread, so that other requests are served meanwhile."""
BODY_SECONDS = 30.0
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def request_body(model: type[Body], required: bool = True) -> dict[str, Any]:
    """The body's OpenAPI entry. FastAPI would read a declared body before authenticating."""
    schema = model.model_json_schema()
    content = {JSON: {"schema": schema}}
    if model is NewMessage:
        files = {"type": "array", "items": {"type": "string", "format": "binary"}}
        properties = schema["properties"] | {"files": files | {"maxItems": MAX_FILES}}
        content[MULTIPART] = {"schema": schema | {"properties": properties, "required": []}}
    return {"requestBody": {"required": required, "content": content}}


def foreign_body(description: str) -> dict[str, Any]:
    """The OpenAPI entry of a body that another protocol defines."""
    schema = {"type": "object", "description": description}
    return {"requestBody": {"required": True, "content": {JSON: {"schema": schema}}}}


class BodyLimit(NamedTuple):
    size: int
    """The most bytes of the body."""
    content: Bounds
    """The limit of the value that it brings."""

    @classmethod
    def of_json(cls, content: Bounds, most: int) -> "BodyLimit":
        """In JSON, an escape takes six bytes."""
        return cls(min(most, 6 * content.size + _FIELDS_BYTES), content)


async def read_json(request: Request, model: type[B], limit: BodyLimit) -> B:
    if not (data := await _bounded(request, limit.size).body()):
        return _checked(model, {})
    if _media_type(request) != JSON:
        either = f" or {MULTIPART}" if model is NewMessage else ""
        raise HTTPException(415, f"Send the body with the Content-Type {JSON}{either}.")
    if len(data) <= _QUICK_BYTES:
        return _parsed(data, model)
    return await asyncio.to_thread(_parsed_if_within, data, model, limit.content)


def _parsed_if_within(data: bytes, model: type[B], content: Bounds) -> B:
    """Parsing holds the interpreter, and a list takes twenty times its JSON in memory."""
    if structure_bytes(data, most := max(content.size + _FIELDS_BYTES, SMALL_BYTES)) > most:
        raise content.refusal("The body's data")
    return _parsed(data, model)


def _parsed(data: bytes, model: type[B]) -> B:
    try:
        fields = parse_json(text := data.decode("utf-8-sig"), _MAX_NESTING)
    except ValueError as error:
        raise InvalidRequest(f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("The body must be a JSON object.")
    checked = _checked(model, well_formed(fields) if _SURROGATE.search(text) else fields)
    # Another protocol's body may have any number of fields, and repeats their names further down.
    if isinstance(checked, Body) and any(text.count(f'"{name}"') > 1 for name in fields):
        names = [name for name, _ in json.loads(text, object_pairs_hook=list, parse_int=str)]
        if twice := next((name for name in fields if names.count(name) > 1), None):
            raise InvalidRequest(f"The field {twice!r} is given twice.")
    return checked


async def read_optional_json(request: Request, model: type[B], limit: BodyLimit) -> B:
    """For a route that mostly gets no body. It takes `{}` under any Content-Type."""
    if _media_type(request) == JSON:
        return await read_json(request, model, limit)
    try:
        await read_nothing(request)
    except InvalidRequest:
        raise InvalidRequest(f"Send no body, or one with the Content-Type {JSON}.") from None
    return _checked(model, {})


async def read_nothing(request: Request) -> None:
    """Refuse a body on a route that takes none. Many clients send `{}`, so that passes."""
    data = b""
    async for part in _bounded(request, sys.maxsize).stream():
        if len(data := data + part) > _EMPTY_BODY_BYTES:
            break
    if len(data) > _EMPTY_BODY_BYTES or b"".join(data.split()) not in (b"", b"{}"):
        shown = data[:100].decode(errors="replace")
        raise InvalidRequest(f"This route takes no body, and so cannot act on {shown!r}.")


async def read_message(
    request: Request, text: Bounds, limit: int
) -> tuple[NewMessage, list[tuple[str, bytes]]]:
    if _media_type(request) != MULTIPART:
        return await read_json(request, NewMessage, BodyLimit.of_json(text, limit)), []
    fields: dict[str, Any] = {}
    files = []
    bounded = _bounded(request, limit)
    async with bounded.form(max_files=MAX_FILES, max_fields=8, max_part_size=text.size) as form:
        for name, value in form.multi_items():
            if name == "files" and isinstance(value, UploadFile):
                if value.filename or value.size:  # A form sends its empty file input too.
                    files.append((value.filename or "file", await value.read()))
            elif name == "files":
                raise InvalidRequest("Each part named `files` must be a file, with a filename.")
            elif name in fields:
                raise InvalidRequest(f"The field {name[:100]!r} is given twice.")
            elif isinstance(value, UploadFile):
                raise InvalidRequest(f"Send files in parts named `files`, not {name[:100]!r}.")
            else:
                fields[name] = value
    if "metadata" in fields:
        if structure_bytes(fields["metadata"].encode(errors="replace"), text.size) > text.size:
            raise text.refusal("The metadata")
        try:
            fields["metadata"] = parse_json(fields["metadata"], _MAX_NESTING)
        except ValueError as error:
            raise InvalidRequest(f"The field 'metadata' is not JSON: {error}.") from None
    return _checked(NewMessage, {"text": ""} | fields), files


def _checked(model: type[B], fields: dict[str, Any]) -> B:
    unknown = next((name for name in fields if name not in model.model_fields), None)
    if unknown and issubclass(model, Body):
        known = ", ".join(model.model_fields)
        raise InvalidRequest(f"The body cannot have {unknown[:100]!r}. It takes: {known}.")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(problems(error, "field", model.model_fields)) from None


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _bounded(request: Request, limit: int) -> Request:
    too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
    declared, received = request.headers.get("content-length", ""), 0
    if declared.isdecimal() and int(declared) > limit:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(BODY_SECONDS):
                message = await request.receive()
        except TimeoutError:
            said = f"No more of the body came for {BODY_SECONDS:g} seconds."
            raise HTTPException(408, said, {"Connection": "close"}) from None
        if (received := received + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return Request(request.scope, receive)


class WatchedQuery(QueryParams):
    """Records which parameters the `identify` hook reads, so that the route accepts them too."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.scope["query_string"])
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> str:
        self.read.add(key)
        return super().__getitem__(key)

    def getlist(self, key: Any) -> list[str]:
        self.read.add(key)
        return super().getlist(key)


def was_read(request: Request, name: str) -> bool:
    """Whether the `identify` hook has read the parameter, and so has given it its meaning."""
    query = request.query_params
    return isinstance(query, WatchedQuery) and name in query.read


def check_query(request: Request) -> None:
    """Refuse a query parameter that nothing reads, since its sender expects an effect."""
    if not request.scope["query_string"]:
        return
    query, taken = request.query_params, sorted({*_names(request.scope["route"].dependant)})
    read = {*query.read} if isinstance(query, WatchedQuery) else set()
    for name in query:
        if name not in taken and name not in read:
            known = f"It takes: {', '.join(taken)}." if taken else "It takes none."
            raise InvalidRequest(f"This route has no query parameter {name[:100]!r}. {known}")
        if name in taken and len(query.getlist(name)) > 1:
            raise InvalidRequest(f"The query parameter {name!r} is given twice.")


def _names(dependant: Dependant) -> Iterator[str]:
    yield from (each.alias for each in dependant.query_params)
    for each in dependant.dependencies:
        yield from _names(each)
