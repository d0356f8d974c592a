"""Each model call here costs 100 tokens."""

import pytest

from swarmlog import Agent, Runtime, Swarm
from swarmlog.definitions.model import Completion
from swarmlog.events.values import Usage
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed

COST = Usage(input_tokens=90, output_tokens=10, cached_tokens=30)


def look() -> str:
    return "Nothing."


def answer(request):
    """`loop` calls a tool for ever, and `ask X` gives X to the child."""
    check_well_formed(request.messages)
    asked = next(each.text for each in reversed(request.messages) if each.role == "user")
    if asked == "loop":
        return Completion(calls=(call("look"),), usage=COST)
    if asked.startswith("ask ") and request.messages[-1].role == "user":
        return Completion(calls=(call("child", input=asked[4:]),), usage=COST)
    return Completion("Done.", usage=COST)


def family(**settings):
    child = Agent("child", ScriptedModel(answer), tools=[look])
    parent = Agent("parent", ScriptedModel(answer), tools=[look, child.as_tool()])
    return Swarm("family", agents=[parent], settings=settings)


async def test_a_turn_ends_cleanly_at_its_budget_and_the_next_starts_afresh(store):
    async with Runtime(family(turn_token_budget=250), store, "inline") as runtime:
        reply = await runtime.session("a").send("loop")
        assert (reply.status, reply.usage.total) == ("failed", 300)
        assert "used 300 tokens, and its budget is 250 (turn_token_budget)" in reply.error
        assert (await runtime.session("a").send("hi")).text == "Done."


async def test_a_sessions_budget_outlasts_a_restart_and_can_be_raised(store):
    for expected in (["done", "done", "failed"], ["failed"]):
        async with Runtime(family(session_token_budget=200), store, "inline") as runtime:
            assert [(await runtime.session("a").send("hi")).status for _ in expected] == expected
    async with Runtime(family(session_token_budget=300), store, "inline") as runtime:
        assert (await runtime.session("a").retry()).text == "Done."


async def test_a_clients_budget_spans_its_sessions_and_counts_a_child_once(store):
    async with Runtime(family(client_token_budget=400), store, "inline") as runtime:
        assert (await runtime.session("a", "ann").send("ask hi")).usage.total == 300
        assert (await runtime.session("b", "ann").send("hi")).status == "done"
        assert "client has used 400" in (await runtime.session("c", "ann").send("hi")).error
        assert (await runtime.session("d", "bob").send("hi")).status == "done"


@pytest.mark.parametrize("scope", ["turn", "session", "client"])
async def test_a_child_gets_only_what_its_parent_has_left(store, scope):
    async with Runtime(family(**{f"{scope}_token_budget": 400}), store, "inline") as runtime:
        reply = await runtime.session("a").send("ask loop")
    assert reply.usage.total == 400 and f"{scope}_token_budget" in reply.error


async def test_a_summary_counts_and_is_not_made_past_the_budget(store):
    swarm = family(compact=True, keep_messages=1, session_token_budget=200)
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("a")
        replies = [await session.send("hi") for _ in range(3)]
        consulted = [each for each in await session.events() if each.type == "model-consulted"]
    assert [(each.status, each.usage.total) for each in replies] == [
        ("done", 100),
        ("failed", 100),
        ("failed", 0),
    ]
    assert len(consulted) == 1


@pytest.mark.parametrize("where", ["call", "parent"])
async def test_a_child_is_held_to_a_budget_that_is_not_its_own(store, where):
    given = {where: {"turn_token_budget": 400}}
    child = Agent("child", ScriptedModel(answer), tools=[look])
    tools = [child.as_tool()]
    parent = Agent("parent", ScriptedModel(answer), tools=tools, settings=given.get("parent"))
    async with Runtime(parent, store, "inline") as runtime:
        reply = await runtime.session("a").send("ask loop", settings=given.get("call"))
    assert reply.usage.total == 400 and "turn_token_budget" in reply.error


async def test_an_absurd_count_from_a_provider_fails_no_commit(store):
    absurd = Completion("Done.", usage=Usage(input_tokens=2**63))
    async with Runtime(Agent("a", ScriptedModel([absurd] * 2)), store, "inline") as runtime:
        for _ in range(2):
            assert (await runtime.session("a").send("hi")).usage.total == 2**63
