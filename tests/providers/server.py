"""A model server on loopback that speaks all three protocols, as strictly as the providers do.

    from tests.providers.server import Say, call, server  # `server` is a fixture

    server.script(call("find_order", order_id="42"), "It has shipped.")
    agent = Agent("clerk", **server.model("messages", monkeypatch), tools=[find_order])

`server.model` takes a protocol, or the name of a provider in `vendors.py`. With a name, that
provider's own rules hold too.

A reply is text, a `call`, a `Say`, `Fail` or `Raw`, or a function (sync or async) from the
`Seen` request to one of those. The server has a thread of its own, so other processes can use it.
"""

import asyncio
import inspect
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytest
from aiohttp import web

from tests.providers import rules, streams, vendors
from tests.providers.streams import Call, Say, call

__all__ = ["KEY", "PROTOCOLS", "Call", "Fail", "Raw", "Say", "Server", "call", "server"]

KEY = "sk-test-0123456789abcdef"
PROTOCOLS = ("messages", "responses", "chat")
_PATHS = {"messages": "messages", "responses": "responses", "chat/completions": "chat"}
_CLOUD_PATHS = {
    "bedrock": "model/{model}/invoke-with-response-stream",
    "vertex": "projects/{project}/locations/{region}/publishers/anthropic/models/"
    "{model}:streamRawPredict",
}
_MODELS = {
    "messages": ("anthropic/claude-sonnet-5-5", "ANTHROPIC"),
    "responses": ("openai/gpt-5.4-mini", "OPENAI"),
    "chat": ("groq/llama", "GROQ"),
}


@dataclass
class Fail:
    """An HTTP error, in the protocol's own shape."""

    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)
    kind: str = "api_error"


@dataclass
class Raw:
    """A list is sent as a stream of exactly these events, and anything else as the whole body."""

    body: Any
    status: int = 200
    content_type: str = "application/json"


class Seen(NamedTuple):
    protocol: str
    path: str
    headers: dict
    """With names in lower case."""
    body: dict
    port: int
    """The client's, which tells connections apart."""
    vendor: str | None = None


class Server:
    def __init__(self):
        self.requests = []
        self.faults = []
        """Why requests were refused as malformed."""
        self.default = Fail(400, "The script has run out.")
        """The reply when the script is empty."""
        self.context_limit = None
        """The model's window in tokens. Four characters of a request's JSON count as one."""
        self._script = deque()
        self._signed = {}

    def script(self, *replies):
        self._script.extend(replies)

    def model(self, protocol, monkeypatch):
        """`Agent` keywords for a model here. Responses is spoken only to an address from the
        environment, so all are set up that way."""
        if vendor := vendors.VENDORS.get(protocol):
            url = self.url.removesuffix("v1") + f"as/{protocol}/v1"
            if not vendor.url_variable:
                return {"model": vendor.model, "options": {"base_url": url}}
            keys = {vendor.key_variable: KEY} if vendor.key_variable else {}
            for name, value in (vendor.variables | keys | {vendor.url_variable: url}).items():
                monkeypatch.setenv(name, value)
            # With no key, Google's SDK would look for the machine's credentials.
            options = {"options": {"api_key": KEY}} if protocol == "vertex" else {}
            return {"model": vendor.model, **options}
        model, prefix = _MODELS[protocol]
        monkeypatch.setenv(f"{prefix}_API_KEY", KEY)
        monkeypatch.setenv(f"{prefix}_BASE_URL", self.url)
        return {"model": model}

    @property
    def bodies(self):
        return [each.body for each in self.requests]

    @property
    def connections(self):
        return len(self._runner.server.connections)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=64 * 2**20)
        for root in "/{root:(openai/)?}", "/as/{vendor}/":
            app.router.add_post(f"{root}v1/{{path:{'|'.join(_PATHS)}}}", self._handle)
        for cloud, path in _CLOUD_PATHS.items():
            app.router.add_post(f"/as/{{vendor:{cloud}}}/v1/{path}", self._handle)
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        protocol = _PATHS[request.match_info.get("path", "messages")]
        headers = {name.lower(): value for name, value in request.headers.items()}
        port = request.transport.get_extra_info("peername")[1]
        vendor = request.match_info.get("vendor")
        seen = Seen(protocol, request.path, headers, await request.json(), port, vendor)
        self.requests.append(seen)
        fault = None
        if vendor in _CLOUD_PATHS:
            fault, seen = (
                rules.cloud_fault(seen),
                rules.as_messages(seen, request.match_info["model"]),
            )
        if fault := fault or rules.fault(seen, self._signed):
            self.faults.append(fault)
            return _error(protocol, Fail(400, fault, kind="invalid_request_error"))
        if refused := rules.refusal(seen):
            return _error(protocol, Fail(*refused, kind="invalid_request_error"))
        if self.context_limit and (tokens := _tokens(seen.body)) > self.context_limit:
            refusal = vendors.too_long(vendor, protocol, tokens, self.context_limit)
            return web.json_response(refusal, status=400)
        reply = self._script.popleft() if self._script else self.default
        reply = reply(seen) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Fail):
            return _error(protocol, reply)
        if isinstance(reply, Raw) and isinstance(reply.body, list):
            return await _stream(request, protocol, reply.body, Say())
        if isinstance(reply, Raw):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            return web.Response(text=text, status=reply.status, content_type=reply.content_type)
        return await self._say(request, seen, reply)

    async def _transcribe(self, request):
        """The next reply of the script is the transcript, or a `Fail`."""
        form = dict(await request.post())
        with form["file"].file as file:
            form["file"] = form["file"].filename, file.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(Seen("transcription", request.path, headers, form, 0))
        if fault := rules.transcription_fault(form):
            self.faults.append(fault)
            return _error("chat", Fail(400, fault))
        reply = self._script.popleft() if self._script else self.default
        return _error("chat", reply) if type(reply) is Fail else web.json_response({"text": reply})

    async def _say(self, request, seen, reply):
        say = Say(reply) if isinstance(reply, str) else reply
        say = Say(calls=[say]) if isinstance(say, Call) else say
        serial = len(self._signed)
        self._signed[streams.signature(serial)] = say.thinking, seen.body
        if seen.vendor == "groq" and (failed := vendors.failed_call(say, seen.body)):
            return web.json_response(failed, status=400)
        events = list(getattr(streams, seen.protocol)(say, serial))
        if seen.protocol == "chat" and seen.vendor:
            events = list(vendors.chat_dialect(seen, events, serial))
        return await _stream(request, seen.protocol, events, say)


def _tokens(body):
    return len(json.dumps(body, ensure_ascii=False)) // 4


def _error(protocol, fail):
    body = {"error": {"type": fail.kind, "message": fail.message}}
    body |= {"type": "error"} if protocol == "messages" else {}
    return web.json_response(body, status=fail.status, headers=fail.headers)


async def _stream(request, protocol, events, say):
    is_aws = request.match_info.get("vendor") == "bedrock"
    kind = "application/vnd.amazon.eventstream" if is_aws else "text/event-stream"
    response = web.StreamResponse(headers={"content-type": kind})
    await response.prepare(request)
    for event in events:
        if event is streams.HALFWAY:
            while say.hold and not say.hold.is_set():
                await asyncio.sleep(0.005)
            if say.cut == "connection":
                request.transport.close()
            if say.cut:
                break
        elif is_aws:
            await response.write(vendors.aws_frame(event))
        elif isinstance(event, str):
            await response.write(f"data: {event}\n\n".encode())
        else:
            name = "" if protocol == "chat" else f"event: {event['type']}\n"
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
    return response


@pytest.fixture
def server():
    with Server() as running:
        yield running
    assert not running.faults
