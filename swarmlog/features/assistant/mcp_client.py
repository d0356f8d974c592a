"""An agent actor's client of one MCP server, which reconnects when the server dies."""

import asyncio
import base64
import importlib
import json
import mimetypes
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import OutcomeUnknown
from swarmlog.events.errors import SwarmlogError, describe, leaves, without_url_secrets
from swarmlog.events.plain import to_text, well_formed
from swarmlog.features.assistant.external import masked, secrets_of
from swarmlog.features.assistant.mcp_listing import (
    LIST_RESOURCES,
    Listing,
    listing_of,
    resources_of,
)
from swarmlog.features.assistant.mcp_questions import Askers
from swarmlog.sandbox.causes import reports_interruption
from swarmlog.sandbox.display import image_type

if TYPE_CHECKING:
    import mcp
    from httpx2 import Response
    from mcp.types import CallToolResult

_ATTEMPT_SECONDS = 60
"""An attempt to list tools goes on this long after the turn has stopped waiting for it."""
_RETRY_PATIENCE = 1.0
"""How long a turn waits for a server whose last attempt failed."""
_MAX_PAUSE = 30
_QUIET_SECONDS = 30
_NOT_STREAMABLE = ("400", "404", "405")
_AFTER_THE_RUN = re.compile(r"(?i)output (validation|schema)|structured content|no back-channel")
"""Servers give these faults the code of a refusal, although the tool has run."""

_SHORT_DATA = 32
_STDERR_BYTES = 4000
_PROTOCOL_TYPES = ("application/json", "text/event-stream")
_MAX_EVENT_BYTES = 128 * 2**20

_responses: ContextVar[list["Response"] | None] = ContextVar("responses", default=None)
"""Collects the responses to one call's requests. The SDK posts in the sender's context."""


@dataclass(frozen=True, repr=False)
class McpAddress:
    command: list[str]
    url: str
    values: dict[str, str]
    """The command's environment, or the URL's headers."""
    cwd: str | None
    auth: Any = None
    """An `httpx2.Auth`, or a function that makes one."""

    @property
    def secrets(self) -> list[str]:
        url = urlsplit(self.url)
        return [*secrets_of(self.values | dict(parse_qsl(url.query))), url.password or ""]

    def masked(self, fault: str) -> str:
        """Mask an error. Unlike a result, it loses nothing if every configured value is hidden."""
        return masked(fault, [self.url, *self.values.values(), *self.secrets])


class McpConnection:
    """One connection to a server. A single task opens, holds and closes it."""

    def __init__(self, address: McpAddress, auth: Any) -> None:
        import anyio

        self._address, self._scope = address, anyio.CancelScope()
        self._auth, self.askers = auth, Askers()
        self._client: mcp.Client | None = None
        self._settled = asyncio.Event()
        self._fault, self._printed, self._refusal = "It closed the connection", b"", ""
        self._users, self._retired = 0, False
        self.task = asyncio.create_task(self._run())

    @property
    def is_usable(self) -> bool:
        return not (self._retired or self.task.done())

    @asynccontextmanager
    async def client(self) -> AsyncIterator["mcp.Client"]:
        """Raises `SwarmlogError` if there is no connection."""
        self._users += 1
        try:
            await self._settled.wait()
            if self._client is None:
                raise SwarmlogError(self._fault)
            yield self._client
        finally:
            self._users -= 1
            if self._retired:
                self.retire()

    def retire(self) -> None:
        """Close the connection once the calls that are under way have ended."""
        self._retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        self._scope.cancel()

    def explain(self, error: BaseException) -> str:
        sentence = _cause(error).rstrip(".")
        if self._refusal:
            sentence += f" (HTTP {self._refusal})"
        if self._refusal == "401" and not self._auth:
            sentence += ". It needs valid credentials, in headers= or, for OAuth, in auth="
        printed = self._address.masked(self._printed.decode(errors="replace")).strip()
        if printed:
            sentence += f". It last printed: {printed.splitlines()[-1][:300]!r}"
        return f"{without_url_secrets(self._address.masked(sentence))}."

    async def _run(self) -> None:
        try:
            with self._scope:
                try:
                    await self._hold(self._http if self._address.url else self._stdio)
                except Exception as error:
                    if self._settled.is_set() or self._refusal not in _NOT_STREAMABLE:
                        raise
                    await self._hold_over_sse(_cause(error))
        except Exception as error:
            self._fault = _cause(error)
        finally:
            self._client = None
            self._settled.set()

    async def _hold(self, connect: Callable[[AsyncExitStack], Any]) -> None:
        import mcp

        async with AsyncExitStack() as stack:
            client = mcp.Client(
                connect(stack),
                cache=None,
                validate_tool_results=False,
                elicitation_callback=self.askers.answer,
                mode="legacy" if connect == self._sse else "auto",
            )
            self._client = await stack.enter_async_context(client)
            self._settled.set()
            await asyncio.Event().wait()

    async def _hold_over_sse(self, first_fault: str) -> None:
        """The protocol has a client find a server of the older transport by being refused."""
        status, self._refusal = self._refusal, ""
        try:
            await self._hold(self._sse)
        except Exception:
            if self._settled.is_set():
                raise
            self._refusal = status
            raise SwarmlogError(
                f"Neither streamable HTTP nor the older SSE transport is at its url: {first_fault}"
            ) from None

    def _sse(self, stack: AsyncExitStack) -> Any:
        from mcp.client.sse import sse_client

        url, headers = self._address.url, self._address.values
        limits: Any = {"sse_read_timeout": None, "max_sse_event_size": _MAX_EVENT_BYTES}
        return sse_client(url, headers, timeout=30, auth=self._auth, **limits)

    def _http(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:
            # The SDK's errors leave the status out. Requests for a token say nothing of a call.
            sent = response.request
            if sent.method == "POST" and "text/event-stream" in sent.headers.get("accept", ""):
                self._refusal = str(response.status_code) if response.is_error else ""
                if (responses := _responses.get()) is not None:
                    responses.append(response)

        http = httpx2.AsyncClient(
            headers=self._address.values,
            auth=self._auth,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [note]},
        )
        stack.push_async_callback(http.aclose)
        return streamable_http_client(
            self._address.url,
            http_client=http,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    def _stdio(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        def listen() -> None:
            with suppress(BlockingIOError):
                self._printed = (self._printed + os.read(ours, 2**16))[-_STDERR_BYTES:]

        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        stack.callback(os.close, ours)
        errors = stack.enter_context(open(theirs, "w"))  # noqa: SIM115
        loop = asyncio.get_running_loop()
        loop.add_reader(ours, listen)
        stack.callback(loop.remove_reader, ours)
        program, *args = self._address.command
        how = StdioServerParameters(
            command=program, args=args, env=self._address.values, cwd=self._address.cwd
        )
        return stdio_client(how, errors)


class McpClient:
    def __init__(self, name: str, address: McpAddress, patience: float) -> None:
        self._name, self._address, self._patience = name, address, patience
        self._auth = address.auth() if callable(address.auth) else address.auth
        self._connection: McpConnection | None = None
        self._connections: set[McpConnection] = set()
        self._attempt: asyncio.Task[Listing] | None = None
        self._failed = self._imported = False
        self._deadline = self._due = self._last_success = 0.0

    async def aclose(self) -> None:
        if self._attempt:
            self._attempt.cancel()
            await asyncio.wait([self._attempt])
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._connections))

    async def listing(self) -> Listing:
        """List the tools. Turns share one attempt and its deadline, so a hung server delays few."""
        if not self._imported:  # The import takes a second, and would block other turns.
            await asyncio.to_thread(importlib.import_module, "mcp.client.client")
            self._imported = True
        now = time.monotonic()
        if self._attempt is None or (self._attempt.done() and now >= self._due):
            patience = min(self._patience, _RETRY_PATIENCE) if self._failed else self._patience
            self._attempt, self._deadline = asyncio.create_task(self._try()), now + patience
        attempt = self._attempt
        if not attempt.done():
            await asyncio.wait([attempt], timeout=max(0, self._deadline - now))
        if attempt.done() and not attempt.cancelled():
            return attempt.result()
        return Listing([], "It did not list its tools in time (connect_timeout).")

    async def call(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str:
        return await self._send(lambda it: it.call_tool(tool, well_formed(arguments)), context)

    async def read(self, tool: str, arguments: dict[str, Any], context: ToolContext) -> str:
        """List the server's resources, or read one."""
        from mcp.types import CallToolResult, EmbeddedResource, TextContent

        async def request(client: "mcp.Client") -> CallToolResult:
            if tool == LIST_RESOURCES:
                return CallToolResult(
                    content=[TextContent(text=to_text(await resources_of(client)))]
                )
            found = await client.read_resource(well_formed(arguments["uri"]))
            return CallToolResult(content=[EmbeddedResource(resource=it) for it in found.contents])

        return await self._send(request, context)

    async def _send(
        self, request: Callable[["mcp.Client"], Awaitable["CallToolResult"]], context: ToolContext
    ) -> str:
        if time.monotonic() > self._last_success + _QUIET_SECONDS:
            # Listing replaces a dead connection, which would otherwise fail this call.
            await self.listing()
        connection, failure = self._usable(), None
        responses: list[Response] | None = None
        try:
            async with connection.client() as client:
                token = _responses.set(responses := [])
                try:
                    with connection.askers.calling(context):
                        result = await request(client)
                finally:
                    _responses.reset(token)
        except Exception as error:
            failure = self._failure(connection, error, responses)
        # Raising outside `except` keeps the lost connection out of the chain, where it would make
        # the outcome unknown.
        if failure:
            raise failure
        self._last_success = time.monotonic()
        text = masked(_text(result, context), self._address.secrets)
        if result.is_error:
            kind = OutcomeUnknown if reports_interruption(text[:2000]) else SwarmlogError
            raise kind(text or "The tool failed, and gave no reason.")
        return text or "It succeeded, and returned nothing."

    def _failure(
        self, connection: McpConnection, error: Exception, responses: list["Response"] | None
    ) -> SwarmlogError:
        """Classify a failed call. `responses` is None if the call was never sent."""
        import httpx2
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        unreached = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        cause = f"MCP server '{self._name}': {connection.explain(error)}"
        is_unknown_session = isinstance(error, SessionNotFoundError)
        if responses is None or (unreached and not responses) or is_unknown_session:
            connection.retire()
            return SwarmlogError(f"The call did not run. {cause}")
        if isinstance(error, ConnectionClosedError):
            connection.retire()
        elif _proves_refusal(error, responses):
            is_http_error = responses and responses[-1].status_code != 200
            return SwarmlogError(cause if is_http_error else self._address.masked(str(error)))
        return OutcomeUnknown(cause)

    def _usable(self) -> McpConnection:
        if not (self._connection and self._connection.is_usable):
            connection = self._connection = McpConnection(self._address, self._auth)
            self._connections.add(connection)
            connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return self._connection

    async def _try(self) -> Listing:
        began, old = time.monotonic(), self._connection
        listing = await self._list(connection := self._usable())
        if listing.fault and connection is old:  # The server may have been restarted.
            listing = await self._list(self._usable())
        now, self._failed = time.monotonic(), bool(listing.fault)
        if self._failed:  # The more that a failure costs, the longer until the next.
            self._due = now + min(_MAX_PAUSE, 2 * (now - began))
        else:
            self._last_success = now
        return listing

    async def _list(self, connection: McpConnection) -> Listing:
        hide = partial(masked, secrets=self._address.secrets)
        try:
            async with (
                asyncio.timeout(self._patience + _ATTEMPT_SECONDS),
                connection.client() as client,
            ):
                return await listing_of(client, self._name, hide)
        except Exception as error:
            connection.retire()
            return Listing([], connection.explain(error))


def _proves_refusal(error: Exception, responses: list["Response"]) -> bool:
    """Return whether the server certainly did not run the tool.

    The error code alone is no proof: gateways, and the SDK for an odd response, use the same codes.
    """
    from mcp import types
    from mcp.shared.exceptions import MCPError

    if not isinstance(error, MCPError) or _AFTER_THE_RUN.search(str(error)):
        return False
    if responses:
        status, kind = responses[-1].status_code, responses[-1].headers.get("content-type", "")
        if status == 400:
            return error.code != types.REQUEST_TIMEOUT
        if status != 200 or not kind.lower().startswith(_PROTOCOL_TYPES):
            return status in (307, 308) or (400 < status < 499 and status != 408)
    return error.code in (
        types.INVALID_REQUEST,
        types.METHOD_NOT_FOUND,
        types.INVALID_PARAMS,
        types.HEADER_MISMATCH,
        types.MISSING_REQUIRED_CLIENT_CAPABILITY,
        types.UNSUPPORTED_PROTOCOL_VERSION,
        types.URL_ELICITATION_REQUIRED,
    )


def _text(result: "CallToolResult", context: ToolContext) -> str:
    """Return a result's text. Other content is attached as files for the client."""
    parts, encoded = [], {}
    for number, block in enumerate(result.content, 1):
        part: Any = getattr(block, "resource", block)
        if hasattr(part, "text"):
            parts.append(part.text)
        elif data := getattr(part, "data", None) or getattr(part, "blob", None):
            name = f"{block.type}-{number}{mimetypes.guess_extension(part.mime_type or '') or ''}"
            try:
                context.attach(name, decoded := base64.b64decode(data), part.mime_type)
                unseen = "" if image_type(decoded) else " You cannot see it."
                parts.append(f"[{name}: the user gets this file.{unseen}]")
                encoded[data] = f"[{name}]"
            except ValueError:
                parts.append(f"[{name} arrived damaged.]")
        else:
            parts.append(part.model_dump_json(exclude_none=True, by_alias=True))
    if (structured := result.structured_content) is not None and not _repeats(structured, parts):
        parts.append(to_text(structured))
    text = "\n".join(parts)
    for data, name in encoded.items():  # Servers repeat a file's base64 in their structured result.
        text = text.replace(data, name) if len(data) > _SHORT_DATA else text
    return text


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Whether the text holds the same data. SDKs wrap what is no object as `{"result": …}`."""
    values: list[Any] = list(texts)
    for at, text in enumerate(texts):
        with suppress(ValueError, RecursionError):
            values[at] = json.loads(text)
    forms = [*texts, *values, *([texts, values] if texts else [])]
    return any(structured in (each, {"result": each}) for each in forms)


def _cause(error: BaseException) -> str:
    first = next(leaves(error))
    return str(first) or describe(first)
