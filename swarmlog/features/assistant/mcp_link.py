"""One connection to an MCP server. One task opens, holds and closes it, as the SDK requires."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from swarmlog.events.errors import SwarmlogError, describe, without_url_secrets
from swarmlog.features.assistant.outside import masked, secrets_of

if TYPE_CHECKING:
    import mcp

_LAST_WORDS = 4000
_PROTOCOL_TYPES = ("application/json", "text/event-stream")
_MAX_EVENT_BYTES = 128 * 2**20


class Answer(NamedTuple):
    """What the SDK's errors leave out of an HTTP response."""

    status: int
    is_protocol: bool
    """Whether its content is JSON or a stream of events, and not a page or the like."""


_answers: ContextVar[list[Answer] | None] = ContextVar("answers", default=None)


@contextmanager
def noting_answers() -> Iterator[list[Answer]]:
    """The responses to this task's requests, which the SDK posts in the sender's context."""
    answers: list[Answer] = []
    token = _answers.set(answers)
    try:
        yield answers
    finally:
        _answers.reset(token)


@dataclass(frozen=True, repr=False)
class Address:
    command: list[str]
    url: str
    values: dict[str, str]
    """The command's environment, or the URL's headers."""
    cwd: str | None

    @property
    def secrets(self) -> list[str]:
        url = urlsplit(self.url)
        return [*secrets_of(self.values | dict(parse_qsl(url.query))), url.password or ""]

    def masked(self, fault: str) -> str:
        """A fault loses nothing by being masked more widely than a result."""
        return masked(fault, [self.url, *self.values.values(), *self.secrets])


class Link:
    def __init__(self, address: Address) -> None:
        import anyio

        self._address, self._scope = address, anyio.CancelScope()
        self._client: mcp.Client | None = None
        self._settled = asyncio.Event()
        self._fault, self._printed, self._refusal = "It closed the connection", b"", ""
        self._users, self._retired = 0, False
        self.task = asyncio.create_task(self._own())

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
        """Close it once the calls that are under way have ended."""
        self._retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        self._scope.cancel()

    def explain(self, error: BaseException) -> str:
        sentence = _cause(error).rstrip(".")
        if self._refusal:
            sentence += f" (HTTP {self._refusal})"
        printed = self._address.masked(self._printed.decode(errors="replace")).strip()
        if printed:
            sentence += f". It last printed: {printed.splitlines()[-1][:300]!r}"
        return f"{without_url_secrets(self._address.masked(sentence))}."

    async def _own(self) -> None:
        import mcp

        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    transport = await self._http(stack) if self._address.url else self._stdio(stack)
                    client = mcp.Client(transport, cache=None, validate_tool_results=False)
                    self._client = await stack.enter_async_context(client)
                    self._settled.set()
                    await asyncio.Event().wait()
        except Exception as error:
            self._fault = _cause(error)
        finally:
            self._client = None
            self._settled.set()

    async def _http(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":  # The SDK's errors leave the status out.
                self._refusal = str(response.status_code) if response.is_error else ""
                if (answers := _answers.get()) is not None:
                    kind = response.headers.get("content-type", "").lower()
                    answers.append(Answer(response.status_code, kind.startswith(_PROTOCOL_TYPES)))

        http = httpx2.AsyncClient(
            headers=self._address.values,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [note]},
        )
        return streamable_http_client(
            self._address.url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )

    def _stdio(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        def listen() -> None:
            with suppress(BlockingIOError):
                self._printed = (self._printed + os.read(ours, 2**16))[-_LAST_WORDS:]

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


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or describe(error)
