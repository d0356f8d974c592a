"""The interface that the three API protocols implement, and the HTTP handling that they share."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pydantic_core import to_json

from swarmlog.definitions.model import Completion, ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.events.plain import well_formed
from swarmlog.projections.request import ModelFile, ModelRequest
from swarmlog.providers.failures import Disconnected, Rejected
from swarmlog.providers.sdk_logs import masking_logs
from swarmlog.providers.sse import EventSplitter, parsed

if TYPE_CHECKING:
    import httpx2

Json = dict[str, Any]
OnText = Callable[[str], None]

DONE = {"object": "done"}
"""Stands for the `[DONE]` that ends a stream, which is the only end that some servers give."""
_DRAIN_SECONDS = 0.1
_HARMLESS = frozenset({"accept", "content-type", "user-agent", "anthropic-version"})


class RequestTarget(NamedTuple):
    """The endpoint and the model that a request is written for."""

    endpoint: Endpoint
    model: str
    """The provider's own name for the model."""
    origin: str
    """The tag on this model's native parts. No other model can read them."""
    lacks: frozenset[str]
    """The dispensable fields that the server does not accept."""


class ReplyReader(Protocol):
    """Gathers one reply."""

    finished: bool

    def event(self, event: Json) -> None: ...

    def whole(self, body: Json) -> None:
        """Take a reply that came as one document, although a stream was asked for."""

    def completion(self) -> Completion: ...

    def continuation(self, body: Json) -> Json | None:
        """If the provider has only paused its reply to `body`, the request for the rest."""
        return None


class ApiProtocol(NamedTuple):
    path: str
    write: Callable[[ModelRequest, RequestTarget], Json]
    reader: Callable[[str, OnText], ReplyReader]
    """Makes a reader from `RequestTarget.origin` and a callback for text."""
    dispensable: Mapping[str, str]
    """Fields that a request can do without, each with a pattern for errors that refuse it."""
    has_stop: bool = True


class ApiClient:
    """An SDK's client for one address. It holds no key: each request brings its own.

    Its requests raise `Rejected`, or a `ProviderError` that may still hold a secret.
    """

    _sdk: ModuleType
    """The SDKs of both makers have the same names for what is used here."""
    _client: Any

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        import httpx2

        options = {"headers": self._headers(endpoint, body)}
        # The SDK would parse a bare path three times.
        url = str(self._client.base_url).rstrip("/") + path
        with self._translated(endpoint):
            response = await self._client.post(
                url, content=_encoded(body), options=options, cast_to=httpx2.Response, stream=True
            )
            try:
                await _read(response, reader)
            except (json.JSONDecodeError, UnicodeDecodeError):
                garbled = "The reply was garbled: it is not JSON."
                raise ProviderError(garbled, transient=True) from None
            finally:
                await response.aclose()

    async def embed(self, body: Json, endpoint: Endpoint) -> bytes:
        options = {"headers": self._headers(endpoint, body)}
        with self._translated(endpoint):
            answer: bytes = await self._client.post(
                "/embeddings", body=body, options=options, cast_to=bytes
            )
        return answer

    async def transcribe(self, model: str, audio: ModelFile, endpoint: Endpoint) -> str:
        raise ProviderError("The provider transcribes nothing.")

    async def close(self) -> None:
        await self._client.close()

    def _headers(self, endpoint: Endpoint, body: Json) -> Json:
        """The headers that an SDK reads from the environment go to its maker only."""
        omit, defaults = self._sdk.omit, self._client.default_headers
        unwanted = () if endpoint.sdk_headers else {name.lower() for name in defaults} - _HARMLESS
        headers: Json = dict.fromkeys(unwanted, omit)
        headers["authorization"] = f"Bearer {endpoint.key}" if endpoint.key else omit
        return headers | {name.lower(): value for name, value in endpoint.headers.items()}

    @contextmanager
    def _translated(self, endpoint: Endpoint) -> Iterator[None]:
        import httpx2

        try:
            with masking_logs(endpoint):
                yield
        except self._sdk.APIStatusError as error:
            raise Rejected(error.body, error.status_code, error.response.headers) from None
        except (self._sdk.APIConnectionError, httpx2.RequestError) as error:
            raise Disconnected(endpoint, error) from None
        except self._sdk.APIError as error:
            raise Rejected(error.body) from None


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)
    except ValueError:  # Half of a surrogate pair has no UTF-8.
        return to_json(well_formed(body))


async def _read(response: "httpx2.Response", reader: ReplyReader) -> None:
    if "event-stream" not in response.headers.get("content-type", ""):
        content = (await response.aread()).lstrip()
        if content.startswith((b"{", b"[")):
            if not isinstance(body := json.loads(content), dict) or body.get("error"):
                raise Rejected(body)
            reader.whole(body)
            return
        if content and b"data:" not in content:
            raise ProviderError("The answer is neither a stream nor JSON. Check the address.")
    splitter = EventSplitter()
    async with aclosing(response.aiter_bytes()) as reads:
        async for read in reads:
            for name, data in splitter.feed(read):
                if data.startswith(b"[DONE]"):
                    reader.event(DONE)
                    await _drain(reads)
                    return
                if name != b"ping":
                    _take(name, data, reader)


def _take(name: bytes, data: bytes, reader: ReplyReader) -> None:
    if name == b"error":
        said = data.decode(errors="replace")
        with suppress(ValueError):
            said = parsed(data)
        raise Rejected(said)
    if data.strip() and isinstance(event := parsed(data), dict):
        if event.get("error"):
            raise Rejected(event["error"])
        reader.event(event)


async def _drain(reads: AsyncIterator[bytes]) -> None:
    """A connection is used again only if its body has ended, and some servers never end it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in reads:
                pass


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def joined(pieces: Iterable[str]) -> str:
    """Join streamed text, which some servers split between the halves of a surrogate pair."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def arguments_text(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)
