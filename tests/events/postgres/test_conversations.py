"""Timers, the managers' queue and the operators' desk, on PostgreSQL and Ray."""

import uuid

import pytest

from swarmlog import Runtime
from tests.actors.contract.test_conversations import *  # noqa: F403
from tests.actors.conversations.refunds import do, shop
from tests.markers import needs
from tests.puppet import lines, until


@pytest.fixture(scope="module")
def shared(server):
    return server.database()


@pytest.fixture(scope="module")
@needs("ray")
def runtime(shared):
    with Runtime(shop(), shared, "ray", session_actors=1) as running:
        yield running


@pytest.fixture(scope="module")
def neighbour(runtime, shared):
    with Runtime(shop(), shared, "inline") as running:
        yield running


@pytest.fixture
def session(runtime):
    return runtime.session(uuid.uuid4().hex)


async def test_managers_page_through_the_queue_and_correct_a_call(runtime, neighbour, ledger):
    for id, tool in (("a", "refund"), ("b", "refund_now"), ("c", "refund")):
        await runtime.session(id, "ann").send(do(tool, ledger=ledger))
    await runtime.session("b", "ann").send("Only half.", on_busy="merge")
    first, second, third = await neighbour.pending(client="ann", kind="approval")
    assert [each.unread for each in (first, second, third)] == [[], ["Only half."], []]
    assert await runtime.pending(client="ann", limit=1, after=first.call_id) == [second]
    assert (await neighbour.session("a").deny(first.call_id)).decision == "denied"
    assert (await runtime.session("a").approve(first.call_id)).decision == "denied"
    for client in ("ann", None):
        assert await runtime.pending(client=client, after=first.call_id) == [second, third]
    for each in (second, third):
        half = each.arguments | {"amount": 20}
        await runtime.session(each.session).approve(each.call_id, arguments=half)
    assert lines(ledger) == ["20", "20"] and not await runtime.pending(client="ann")


async def test_an_operator_takes_over_speaks_and_hands_back(runtime, neighbour, session, ledger):
    await session.send(do("refund_now", ledger=ledger))
    await session.send("Hello?", on_busy="merge")
    elsewhere = neighbour.session(session.id)
    await elsewhere.say("One moment.", by="bo")
    assert await session.go_to("human") == "human"
    approval, question = await runtime.pending(client=session.id)
    assert approval.unread == question.unread == ["Hello?"]
    await elsewhere.answer(question.call_id, "All set.", then="back")
    assert (await session.approve(approval.call_id)).text.endswith("Paid 40.")
    texts = [each.text for each in await session.history()]
    assert texts[1:4] == ["One moment.", "Hello?", "All set."]


async def test_a_timer_outlives_its_runtime_and_an_edit(server):
    location = server.database()
    async with Runtime(shop(), location, "inline", resume=False) as first:
        await first.session("s").send("Order 24?")
        await first.session("s").schedule("Due", after=1)
        await first.session("s").edit(1, "Order 42?")
    async with Runtime(shop(), location, "inline") as second:

        async def texts():
            found = [each.text for each in await second.session("s").history()]
            return len(found) == 4 and found

        assert await until(texts, 30) == ["Order 42?", "Seen: Order 42?", "Due", "Seen: Due"]
