"""A swarm and a hook to serve, and a client's side of the event stream."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import uvicorn

from swarmlog import Agent, Swarm, ToolContext, tool
from swarmlog.server import Caller
from swarmlog.server.process import address_of, listen
from tests.puppet import Puppet, until
from tests.shop import ask_browser, look, pay, pay_approved, receipt, who

SSE = {"Accept": "text/event-stream"}


@tool
def make(ctx: ToolContext, name: str, text: str) -> str:
    ctx.attach(name, text.encode())
    return "the tool's own words"


@tool(approval=True)
def whose(ctx: ToolContext) -> str:
    return str(ctx.deps)


def shop(**more):
    helper = Agent("helper", Puppet(), tools=[ask_browser])
    tools = [ask_browser, look, pay, pay_approved, receipt, who, make, whose, helper.as_tool()]
    agents = [Agent("clerk", Puppet(), tools=tools), Agent("human", operator=True)]
    return Swarm("shop", agents, **more)


swarm = shop()


def identify(request):
    if name := request.headers.get("x-user") or request.cookies.get("user"):
        return Caller(name, operator=name == "boss", deps={"token": name})
    return None


@asynccontextmanager
async def served(app, port=0):
    """A real server on a loopback port, in this event loop. It gives its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    listener = listen("127.0.0.1", port, False)
    serving = asyncio.create_task(server._serve([listener]))
    await until(lambda: server.started or serving.done())
    try:
        yield address_of(listener)
    finally:
        server.should_exit = True
        await serving


def client_of(address, user=None, **headers):
    headers |= {"X-User": user} if user else {}
    return httpx2.AsyncClient(base_url=address, headers=headers, timeout=90, verify=False)


def error(response, status):
    assert response.status_code == status, response.text
    body = response.json()
    assert list(body) == ["error"] and list(body["error"]) == ["type", "message"]
    return body["error"]["message"]


class Listener:
    """All that a client has to do. It outlives its connections."""

    def __init__(self):
        self.text, self.id, self.events = "", None, []

    @property
    def types(self):
        return [each["type"] for each in self.events]

    @property
    def headers(self):
        return {"Last-Event-ID": self.id} if self.id else {}

    def feed(self, data):
        """Take the whole events, and give the rest back."""
        *blocks, rest = data.split(b"\n\n")
        for block in blocks:
            fields = dict(line.split(": ", 1) for line in block.decode().split("\n"))
            self.id, event = fields["id"], json.loads(fields["data"])
            self.events.append(event)
            if event["type"] == "discard":
                self.text = ""
            self.text += event.get("text", "")
        return rest

    async def listen(self, client, path, enough=lambda: False, method="GET", headers=(), **more):
        headers, rest = SSE | self.headers | dict(headers), b""
        async with client.stream(method, path, headers=headers, **more) as response:
            assert response.status_code == 200, await response.aread()
            async for data in response.aiter_bytes():
                rest = self.feed(rest + data)
                if enough():
                    break
        return self
