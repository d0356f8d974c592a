"""The interface that the three API protocols implement, and the HTTP handling that they share."""

import json
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from swarmlog.definitions.model import Completion, ProviderError
from swarmlog.definitions.providers import Endpoint
from swarmlog.projections.request import ModelFile, ModelRequest
from swarmlog.providers.failures import Rejected

if TYPE_CHECKING:
    import ssl

    import httpx2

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


class ApiClient(Protocol):
    """An SDK's client for one address. It holds no key: each request brings its own."""

    async def exchange(
        self, path: str, body: Json, endpoint: Endpoint, reader: ReplyReader
    ) -> None:
        """Raises `Rejected`, or a `ProviderError` that may still hold a secret."""

    async def transcribe(self, model: str, audio: ModelFile, endpoint: Endpoint) -> str:
        """Raises as `exchange` does."""
        raise ProviderError("The provider transcribes nothing.")

    async def embed(self, body: Json, endpoint: Endpoint) -> bytes:
        raise ProviderError("The provider embeds nothing.")

    async def close(self) -> None: ...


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


def headers_for(endpoint: Endpoint, defaults: Iterable[str], omit: object) -> Json:
    """Return a request's headers. Those that an SDK reads from the environment go to its maker
    only.
    """
    unwanted = set() if endpoint.sdk_headers else {name.lower() for name in defaults} - _HARMLESS
    headers: Json = dict.fromkeys(unwanted, omit)
    headers["authorization"] = f"Bearer {endpoint.key}" if endpoint.key else omit
    return headers | {name.lower(): value for name, value in endpoint.headers.items()}


async def read(
    response: "httpx2.Response", events: AsyncIterator[Any], reader: ReplyReader
) -> None:
    try:
        if "event-stream" not in response.headers.get("content-type", ""):
            content = (await response.aread()).lstrip()
            if content.startswith((b"{", b"[")):
                if not isinstance(body := json.loads(content), dict) or body.get("error"):
                    raise Rejected(body)
                return reader.whole(body)
            if content and b"data:" not in content:
                raise ProviderError("The answer is neither a stream nor JSON. Check the address.")
        async for event in events:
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
