"""A swarm whose model obeys the last message, and the clients of the routes for chat UIs."""

import json
import uuid

import httpx2
import openai
from ag_ui.core import Event
from pydantic import TypeAdapter

from swarmlog import Agent, Swarm
from swarmlog.server import Caller
from tests.puppet import Puppet
from tests.server.apps import make
from tests.shop import ask_browser, look, pay, pay_approved, refund, who

EVENT = TypeAdapter(Event)
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
PNG += "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PICK = {
    "name": "pick_color",
    "description": "Ask the user for a color.",
    "parameters": {"type": "object", "properties": {"hint": {"type": "string", "pattern": ".*"}}},
}


class Watched(Puppet):
    """It keeps its requests, for the inline runtime."""

    def __init__(self):
        super().__init__()
        self.seen = []

    async def complete(self, request, on_text):
        self.seen.append(request)
        return await super().complete(request, on_text)

    @property
    def last(self):
        return [(each.role, each.text) for each in self.seen[-1].messages]


def shop(model=None, **more):
    model = model or Puppet()
    tools = [ask_browser, look, make, pay, pay_approved, refund, who]
    clerk = Agent(
        "clerk", model, instructions="Be brief.", tools=tools, handoffs=["expert", "human"]
    )
    more = {"settings": {"max_tool_calls": 2}} | more
    return Swarm("shop", [clerk, Agent("expert", model), Agent("human", operator=True)], **more)


swarm = shop()


def identify(request):
    """The key is `name` or `name@tenant`."""
    key = request.headers.get("authorization", "").removeprefix("Bearer ")
    name, _, tenant = key.partition("@")
    if name in ("alice", "bob", "boss"):
        return Caller(name, tenant=tenant or None, operator=name == "boss", deps={"token": name})
    return None


def sdk(address, key="alice", **more):
    http = httpx2.AsyncClient(verify=False, timeout=90)
    more = {"max_retries": 0, "http_client": http} | more
    return openai.AsyncOpenAI(base_url=f"{str(address).rstrip('/')}/v1", api_key=key, **more)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def ask(client, *messages, session=None, headers=(), **more):
    headers = dict(headers) | ({"X-Session-Id": session} if session else {})
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    more = {"model": "shop", "messages": messages, "extra_headers": headers} | more
    return client.chat.completions.create(**more)


async def answer(client, *messages, **more):
    return (await ask(client, *messages, **more)).choices[0].message.content


async def streamed(client, *messages, **more):
    chunks = [each async for each in await ask(client, *messages, stream=True, **more)]
    return "".join(each.choices[0].delta.content or "" for each in chunks if each.choices), chunks


class Thread:
    """A front end. It builds its messages from the events, as AG-UI's own client does."""

    def __init__(self, http, key="alice", id="t", tools=()):
        self.http, self.id, self.tools, self.messages = http, id, [*tools], []
        self.headers = {"Authorization": f"Bearer {key}"}

    def add(self, role, content, **more):
        self.messages.append({"id": uuid.uuid4().hex, "role": role, "content": content, **more})

    def body(self, **more):
        run = {"threadId": self.id, "runId": uuid.uuid4().hex, "messages": self.messages}
        return run | {"tools": self.tools, "context": [], "state": {}, "forwardedProps": {}} | more

    async def post(self, params=None, **more):
        body = self.body(**more)
        return await self.http.post("/ag-ui", json=body, headers=self.headers, params=params)

    async def say(self, text, **more):
        self.add("user", text)
        return await self.run(**more)

    async def run(self, **more):
        response = await self.post(**more)
        assert response.status_code == 200, response.text
        self.raw = response.text
        blocks = [each.removeprefix("data: ") for each in self.raw.split("\n\n") if each]
        self.events = [json.loads(each) for each in blocks]
        for event in self.events:
            EVENT.validate_python(event)
            self._apply(event)
        assert self.types[0] == "RUN_STARTED" and self.types[-1] in ("RUN_FINISHED", "RUN_ERROR")
        return self.events[-1].get("outcome", self.events[-1])

    @property
    def types(self):
        return [each["type"] for each in self.events]

    @property
    def text(self):
        return "".join(e["delta"] for e in self.events if e["type"] == "TEXT_MESSAGE_CONTENT")

    @property
    def said(self):
        return [
            each["content"]
            for each in self.messages
            if each["role"] == "assistant" and each.get("content")
        ]

    @property
    def calls(self):
        return [call for each in self.messages for call in each.get("toolCalls", ())]

    def _reply(self, id):
        if not any(each["id"] == id for each in self.messages):
            self.messages.append({"id": id, "role": "assistant"})
        return next(each for each in self.messages if each["id"] == id)

    def _apply(self, event):
        match event["type"]:
            case "TEXT_MESSAGE_CONTENT":
                reply = self._reply(event["messageId"])
                reply["content"] = reply.get("content", "") + event["delta"]
            case "TOOL_CALL_START":
                function = {"name": event["toolCallName"], "arguments": ""}
                call = {"id": event["toolCallId"], "type": "function", "function": function}
                self._reply(event["parentMessageId"]).setdefault("toolCalls", []).append(call)
            case "TOOL_CALL_ARGS":
                self.calls[-1]["function"]["arguments"] += event["delta"]
            case "TOOL_CALL_RESULT":
                self.add("tool", event["content"], toolCallId=event["toolCallId"])
            case "MESSAGES_SNAPSHOT":
                self.messages = event["messages"]
