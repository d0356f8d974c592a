"""Hints may name what only a type checker imports. From Python 3.14 on, they need no quotes."""

import sys

import pytest

SOURCE = """
from swarmlog import *
from swarmlog.testing import ScriptedModel, call

def rule(ctx: ToolContext[Shop], id: Id) -> Verdict:
    return False

@tool(approval=rule)
def find(ctx: ToolContext[list[Shop]], id: int) -> Order:
    return ctx.deps

@tool(parameters={"properties": {"id": {}}})
def ready(ctx: ToolContext[Shop] | None, **arguments: Json) -> Order:
    return ctx.deps

@workflow
async def trip(flow: Flow, id: int) -> Order: ...

def instructions(ctx: TurnContext[Shop]) -> Text:
    return "Be brief."

def louder(text: Text) -> Text:
    return text.upper()

def handle(item: Item) -> None: ...

def count(total: Total, item: Item) -> Total:
    return total + 1

calls = [call("find", id=1), call("ready", id=1)]
model = ScriptedModel(lambda it: [each.text for each in it.messages[2:]] or calls)
agent = Agent("a", model, instructions=instructions, tools=[find, ready, trip])
swarm = Swarm(
    "shop", [agent], hooks={"transform_output": louder}, settings={"max_tool_calls": 2},
    subscriptions=[Subscription("s", handle)], projections=[Projection("p", 0, count)],
)
runtime = Runtime(swarm, ":memory:", "inline")
"""
NEEDS_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="Hints are evaluated at once.")


@pytest.mark.parametrize(
    "first",
    ["from __future__ import annotations", pytest.param("", marks=NEEDS_3_14)],
    ids=["postponed", "deferred"],
)
async def test_a_hint_that_swarmlog_does_not_need_may_stay_unresolved(first):
    exec(first + SOURCE, app := {"__name__": "app"})
    async with app["runtime"] as runtime:
        reply = await runtime.session("s").send("Go", deps="mine")
    assert (reply.status, reply.text.count("MINE")) == ("done", 2)
