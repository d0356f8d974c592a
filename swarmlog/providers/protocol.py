"""The interface that the three API protocols implement, and the HTTP handling that they share."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from swarmlog.definitions.model import Completion, ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.projections.request import ModelFile, ModelRequest
from swarmlog.providers.failures import Disconnected, Rejected

if TYPE_CHECKING:
    import ssl

Json = dict[str, Any]
OnText = Callable[[str], None]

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
    _stream_class: type

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        options = {"headers": self._headers(endpoint, body)}
        with self._translated(endpoint):
            stream = await self._client.post(
                path,
                body=body,
                options=options,
                cast_to=object,
                stream=True,
                stream_cls=self._stream_class,
            )
            async with stream:
                await _read(stream, reader)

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
            yield
        except self._sdk.APIStatusError as error:
            raise Rejected(error.body, error.status_code, error.response.headers) from None
        except (self._sdk.APIConnectionError, httpx2.RequestError) as error:
            raise Disconnected(endpoint, error) from None
        except self._sdk.APIError as error:
            raise Rejected(error.body) from None


@cache
def _certificates(*_variables: str | None) -> "ssl.SSLContext":
    """Load the CA certificates once, since that is most of the cost of making a client."""
    import httpx2

    return httpx2.create_ssl_context()


def http_settings() -> Json:
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx2

    return {
        # Each stream needs a connection, and `max_concurrency` is what bounds them.
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=100),
        "timeout": httpx2.Timeout(None, connect=10),  # `model_timeout` bounds the rest.
        "verify": _certificates(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")),
        "follow_redirects": False,  # They would take `extra_headers` to another host.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=())),  # Keys share a client.
    }


async def _read(stream: Any, reader: ReplyReader) -> None:
    try:
        if "event-stream" not in stream.response.headers.get("content-type", ""):
            content = (await stream.response.aread()).lstrip()
            if content.startswith((b"{", b"[")):
                if not isinstance(body := json.loads(content), dict) or body.get("error"):
                    raise Rejected(body)
                return reader.whole(body)
            if content and b"data:" not in content:
                raise ProviderError("The answer is neither a stream nor JSON. Check the address.")
        async for event in stream:
            if isinstance(event, dict):
                reader.event(event)
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise ProviderError("The reply was garbled: it is not JSON.", transient=True) from None


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def joined(pieces: Iterable[str]) -> str:
    """Join streamed text, which some servers split between the halves of a surrogate pair."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def arguments_text(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)
