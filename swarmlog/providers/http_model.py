"""A model behind an HTTP endpoint, with fallbacks for what the server does not support."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

from swarmlog.definitions.model import TRANSCRIPTION, Completion, ProviderError
from swarmlog.definitions.providers import SAMPLING, Endpoint, media_limits, split_model
from swarmlog.definitions.purposes import default_options
from swarmlog.events.codec import Blob
from swarmlog.events.errors import describe
from swarmlog.projections.request import ModelRequest
from swarmlog.providers import chat, formatting, messages, responses
from swarmlog.providers.failures import Disconnected, Rejected, masked
from swarmlog.providers.protocol import ApiClient, Json, OnText, RequestTarget

_PROTOCOLS = {"messages": messages.PROTOCOL, "responses": responses.PROTOCOL, "chat": chat.PROTOCOL}
_REMEMBERED = 1024
_RESPONSES = "/responses"
_UNSUPPORTED = re.compile(
    r"responses api|model (is )?not supported|operation is unsupported|'reasoning.effort' is not",
    re.IGNORECASE,
)
_NO_SAMPLING = re.compile(r"claude-[a-z]+-([5-9]|4[-.][7-9])\b")
MAX_PAUSES = 10
"""A reply that is still paused after this many continuations counts as cut off."""


class UnsupportedFields:
    """What servers were found to lack, so that finding out costs a round trip only once.

    Each key finds out for itself, since one account's limits must not change another's requests.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, str], frozenset[str]] = {}

    def of(self, endpoint: Endpoint, origin: str) -> frozenset[str]:
        return self._known.get((endpoint.url, hash(endpoint.key), origin), frozenset())

    def add(self, endpoint: Endpoint, origin: str, lacks: frozenset[str]) -> None:
        self._known[endpoint.url, hash(endpoint.key), origin] = self.of(endpoint, origin) | lacks
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]


class HttpModel(NamedTuple):
    endpoint: Endpoint
    borrow: Callable[[Endpoint], AbstractAsyncContextManager[ApiClient]]
    unsupported: UnsupportedFields
    is_fallback: bool

    async def complete(self, request: ModelRequest, on_text: OnText) -> Completion:
        endpoint = self.endpoint
        try:
            async with self.borrow(endpoint) as client:
                if request.purpose == TRANSCRIPTION:
                    model, audio = split_model(request.model)[1], request.messages[0].files[0]
                    return Completion(await client.transcribe(model, audio, endpoint))
                return await self._with_media_fallback(client, request, on_text)
        except Rejected as error:
            raise error.explained(request.model, endpoint) from None
        except ProviderError as error:
            raise error.reworded(masked(str(error), endpoint)) from None
        except Exception as error:
            cause = masked(describe(error), endpoint)
            raise ProviderError(f"The exchange with {endpoint.host} failed: {cause}") from None

    async def _with_media_fallback(
        self, client: ApiClient, request: ModelRequest, on_text: OnText
    ) -> Completion:
        """Retry with fewer files, since only a refusal shows that a model cannot take them."""
        said = formatting.fitted(request.messages, media_limits(request.model, request.options))
        lighter, has_streamed, left_out = formatting.lighter(said), False, None

        def passed_on(text: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            on_text(text)

        while True:
            try:
                sent = request._replace(messages=said)
                completion = await self._with_protocol_fallback(client, sent, passed_on)
                return completion._replace(left_out=left_out)
            except Rejected as error:
                if has_streamed or not error.of_content or not (step := next(lighter, None)):
                    raise
                left_out, said = step

    async def _with_protocol_fallback(
        self, client: ApiClient, request: ModelRequest, on_text: OnText
    ) -> Completion:
        """A server at OPENAI_BASE_URL, or a deployment on Azure, may lack Responses."""
        endpoint = self.endpoint
        if endpoint.protocol != "responses" or endpoint.url == endpoint.provider.url:
            return await self._negotiate(client, endpoint, request, on_text)
        refusal = None
        if _RESPONSES not in self.unsupported.of(endpoint, request.model):
            try:
                return await self._negotiate(client, endpoint, request, on_text)
            except Rejected as error:
                if error.of_request and _UNSUPPORTED.search(error.said):
                    refusal = error
                elif not error.of_path:
                    raise
        try:
            other = endpoint._replace(protocol="chat")
            reply = await self._negotiate(client, other, request, on_text)
        except Rejected as error:
            # If both protocols refuse the request, the protocol was not the cause.
            if refusal and error.of_request and not error.too_long:
                raise refusal from None
            raise
        self.unsupported.add(endpoint, request.model, frozenset({_RESPONSES}))
        return reply

    async def _negotiate(
        self, client: ApiClient, endpoint: Endpoint, request: ModelRequest, on_text: OnText
    ) -> Completion:
        """Send the request. If the server refuses a dispensable field, repeat it without that."""
        protocol, origin = _PROTOCOLS[endpoint.protocol], _origin(request, endpoint)
        optional = self._optional_sampling(request)
        dispensable = {**protocol.dispensable, **{name: name for name in optional}}
        known = endpoint.lacks | self.unsupported.of(endpoint, origin)
        known -= SAMPLING - optional
        if _NO_SAMPLING.search(request.model):
            known |= optional
        target = RequestTarget(endpoint, split_model(request.model)[1], origin, known)
        sequences = () if protocol.has_stop else request.options.get("stop", ())
        stops = _StopSequences(sequences, on_text)
        while True:
            left_out = target.lacks & optional
            options = {name: each for name, each in request.options.items() if name not in left_out}
            body = protocol.write(request._replace(options=options), target)
            extended = _merged(body, request.options.get("extra_body", {}))
            try:
                completion = await _once(client, target, extended, stops.on_text)
            except Rejected as error:
                if error.invalid_reply:
                    return Completion(masked(error.invalid_reply, endpoint), stop="invalid")
                refused = {
                    field
                    for field, pattern in dispensable.items()
                    if _has(body, field) and re.search(pattern, error.said, re.IGNORECASE)
                }
                if error.too_long or not error.of_request or refused <= target.lacks:
                    raise
                target = target._replace(lacks=target.lacks | refused)
            else:
                if target.lacks != known:  # Only a reply shows that those fields were the cause.
                    self.unsupported.add(endpoint, origin, target.lacks - known)
                return stops.cut(completion)

    def _optional_sampling(self, request: ModelRequest) -> frozenset[str]:
        """Return the sampling options that the user did not choose for this model."""
        if self.is_fallback:
            return SAMPLING
        given = request.options.get("temperature")
        if given is not None and given == default_options(request.model, {}).get("temperature"):
            return frozenset({"temperature"})
        return frozenset()


async def _once(
    client: ApiClient, target: RequestTarget, body: Json, on_text: OnText
) -> Completion:
    protocol = _PROTOCOLS[target.endpoint.protocol]
    reader = protocol.reader(target.origin, on_text)
    asked = body
    for _ in range(1 + MAX_PAUSES):
        try:
            await client.exchange(protocol.path, asked, target.endpoint, reader)
        except Disconnected:
            if not reader.finished:
                raise
        if not reader.finished:
            raise ProviderError("The stream ended before the reply did.", transient=True)
        if not (asked := reader.continuation(body) or {}):
            break
    return reader.completion()


def _has(part: Any, field: str) -> bool:
    if isinstance(part, dict):
        lists = [each for each in part.values() if type(each) is list]
        return field in part or _has(lists, field)
    return isinstance(part, list) and any(_has(each, field) for each in part)


def _origin(request: ModelRequest, endpoint: Endpoint) -> str:
    """Return the tag for native parts. It covers the output schema, as thinking signatures do."""
    origin = f"{request.model} {request.options.get('base_url', endpoint.protocol)}"
    if "base_url" in request.options and endpoint.protocol == "responses":
        origin += " responses"  # Azure has two protocols at one address.
    return f"{origin} {Blob.of(request.output).digest[:16]}" if request.output else origin


def _merged(body: Json, extra: Mapping[str, Any]) -> Json:
    merged = {**body, **extra}
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merged(body[name], value)
    return merged


class _StopSequences:
    """Passes text on up to the first stop sequence. The rest is read only for its usage."""

    def __init__(self, sequences: Sequence[str], on_text: OnText) -> None:
        self._sequences, self._on_text = [each for each in sequences if each], on_text
        self._longest = max(map(len, self._sequences), default=1)
        self._held = ""  # It may be the start of a sequence.
        self._stopped = False

    def on_text(self, text: str) -> None:
        if self._stopped or not text:
            return
        if not self._sequences:
            self._on_text(text)
            return
        text = self._held + text
        end = self._first(text)
        self._stopped = end is not None
        if end is None:
            end = max(0, len(text) - self._longest + 1)
        self._held = text[end:]
        if end:
            self._on_text(text[:end])

    def cut(self, completion: Completion) -> Completion:
        end = self._first(completion.text)
        if end is None or completion.stop == "refusal":
            return completion
        return Completion(completion.text[:end], usage=completion.usage)

    def _first(self, text: str) -> int | None:
        return min((text.index(each) for each in self._sequences if each in text), default=None)
