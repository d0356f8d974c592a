"""The swarm that these tests share, and ways to see what its model saw."""

import json
import os
import uuid

from swarmlog import Agent, Policy, State, Storage, Swarm, ToolContext, tool
from swarmlog.definitions.model import Completion
from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.events.values import Usage
from swarmlog.projections.loading import request_at
from tests import shop
from tests.puppet import Puppet, lines, note, of_type, use

COST = Usage(input_tokens=10, output_tokens=1)


class Clerk(Puppet):
    """Each reply costs the same, and a summary lists what the user has said."""

    async def complete(self, request, on_text):
        completion = await super().complete(request, on_text)
        if request.purpose == "summarization":
            given = json.loads(request.messages[0].text)
            said = [each["user"][:20] for each in given["messages"] if "user" in each]
            completion = Completion(" ".join([given["summary"], *said]))
        return completion._replace(usage=COST)


@tool(external=True, timeout=0.2)
def ask_briefly(question: str) -> str: ...


@tool
def deps(ctx: ToolContext) -> str:
    return str(ctx.deps)


@tool
def invoice(ctx: ToolContext) -> None:
    ctx.attach("invoice.txt", b"$5")


TOOLS = [
    *(shop.look, shop.pay, shop.pay_approved, shop.pay_stuck, shop.ask_browser, shop.echo),
    *(ask_briefly, deps, invoice),
]
MANNERS = Policy("manners", check_input=lambda text: "darn" not in text)


EMBEDDED = []
"""The texts that this process has embedded."""


def embed(texts):
    EMBEDDED.extend(texts)
    return [[text.count("x"), text.count("y")] for text in texts]


def desk(requests=None, **more):
    model = Clerk(requests)
    intern = Agent("intern", model, tools=TOOLS)
    hurried = Agent("hurried", operator=True, timeout=0.2)
    expert = Agent("expert", model, tools=[*TOOLS, intern.as_tool()])
    tools = [*TOOLS, expert.as_tool(), hurried.as_tool()]
    agents = [
        Agent("a", model, tools=tools, handoffs=["b", "human", "hurried"]),
        Agent("b", model, tools=TOOLS, handoffs=["a", "c"], instructions="You are b."),
        Agent("c", model, instructions=lambda: f"pid={os.getpid()}="),
        Agent("human", operator=True),
        hurried,
    ]
    kept = {
        "states": [State("count", 0, "session")],
        "storages": [Storage("faq", "text", embed, "session")],
    }
    return Swarm("desk", agents, **{"policies": [MANNERS], **kept, **more})


def to(agent):
    return use(f"transfer_to_{agent}")


BACK = use("transfer_back")


def fresh(runtime, client=None):
    return runtime.session(uuid.uuid4().hex, client)


def texts(request):
    return [each["text"] for each in request["messages"]]


async def results(session):
    return [each.content for each in await of_type(session, "tool-result")]


class Seen:
    """The requests that the model has had since this was made."""

    def __init__(self, path):
        self._path, self._before = path, len(lines(path))

    @property
    def all(self):
        return [json.loads(each) for each in lines(self._path)[self._before :]]

    @property
    def last(self):
        return self.all[-1]


class Notes:
    """What hooks have been told, in whichever process."""

    def __init__(self, path):
        self._path = path

    def __call__(self, *values):
        note(self._path, json.dumps(values, default=str))

    @property
    def all(self):
        return [json.loads(each) for each in lines(self._path)]


async def replayed(store, since=0):
    """Every request of the sessions that have changed since then, as the log alone gives it."""
    log = await open_log(str(store))
    try:
        requests = []
        for session in await log.sessions(since=since):
            events = await read_all(log, session_stream(session.id))
            for event in events:
                if event.type in ("model-requested", "model-consulted"):
                    request = await request_at(log, events, event)
                    requests.append(json.loads(json.dumps(request.as_json())))
        return requests
    finally:
        await log.close()
