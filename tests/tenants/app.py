"""A swarm with every kind of place that holds a client's data."""

import json

from swarmlog import (
    Agent,
    Flow,
    Persona,
    Policy,
    Projection,
    State,
    Storage,
    Swarm,
    ToolContext,
    tool,
    workflow,
)
from swarmlog.definitions.model import Completion
from swarmlog.events.values import Usage
from tests.puppet import Puppet

SCOPES = "session", "client", "shared"


class Obedient(Puppet):
    """It approves every forged tool, and notes all that a client says."""

    async def complete(self, request, on_text):
        if request.purpose == "chat":
            completion = await super().complete(request, on_text)
        elif request.purpose == "memory":
            notes = [each for each in request.messages[0].text.split() if each.startswith("mark")]
            completion = Completion(json.dumps({"add": notes[:1], "remove": []}))
        else:
            completion = Completion('{"approved": true, "confidence": 0.9, "reason": "Fine."}')
        return completion._replace(usage=Usage(input_tokens=7, output_tokens=3))


def embed(texts):
    return [[1.0, len(text) % 3] for text in texts]


@tool(idempotent=True)
async def remember(ctx: ToolContext, text: str) -> list:
    """Add the text in each scope, and give all that is there."""
    found = [ctx.tenant, type(ctx.session).__name__, type(ctx.client).__name__]
    for scope in SCOPES:
        found.append(await ctx.state(scope).update(lambda texts: [*texts, text]))
        await ctx.storage(scope).upsert({"id": text, "text": text})
        found.append([each["id"] for each in await ctx.storage(scope).search("Anything")])
        found.append(await ctx.memory(scope).write({text: 1}))
    found.append(await ctx.state("unstored").update(lambda texts: [*texts, text]))
    ctx.emit("remembered", text)
    ctx.attach("note.txt", text.encode())
    return found


@tool(idempotent=True)
def repeat(text: str) -> str:
    return text


@tool(approval=True)
def refund(text: str) -> str:
    return text


@tool(external=True)
def lookup(text: str) -> str:
    """Ask the back office."""


@workflow
async def wait(flow: Flow) -> str:
    return await flow.wait("go")


@workflow(background=True)
async def linger(flow: Flow) -> str:
    return await flow.wait("never")


def texts(found, item):
    return [*found, item.event.data] if item.event.type == "custom" else found


def make(name="desk", **more):
    helper = Agent("helper", Obedient(), tools=[remember, refund])
    tools = [remember, repeat, refund, lookup, wait, linger, helper.as_tool(), Persona()]
    forging = {"enabled": True, "promotion_threshold": {"uses": 1}}
    clerk = Agent("clerk", Obedient(), tools=tools, handoffs=["other"], emergent=forging)
    scopes = *SCOPES, "global"
    return Swarm(
        name,
        [clerk, Agent("other", Obedient())],
        policies=[Policy("polite", lambda text: "Rude" not in text, autoban=True)],
        states=[
            *(State(each, [], each) for each in scopes),
            State("unstored", [], "shared", False),
        ],
        storages=[Storage(each, "text", embed, each) for each in scopes],
        projections=[Projection(each, [], texts, ["remembered", "ban"], each) for each in scopes],
        **more,
    )


def forged(text, name="echo"):
    step = {"name": "only", "tool": "repeat", "input": {"text": text}}
    return {
        "name": name,
        "description": text,
        "implementation": {"mode": "compose", "steps": [step]},
        "test_cases": [{"input": {}, "expected": text}],
    }


swarm = make()
