import json

import pytest

from swarmlog import InvalidRequest, Policy
from tests.actors.conversations.refunds import do, last_request, shop
from tests.history.taping import replays, running
from tests.puppet import arrival, lines, said


@pytest.fixture
def requests(tmp_path):
    return tmp_path / "requests"


@pytest.fixture
async def runtime(store, requests):
    async with running(shop(requests), store) as opened:
        yield opened
    await replays(shop(), store)


@pytest.fixture
def session(runtime):
    return runtime.session("s")


async def test_an_operator_speaks_at_any_time(runtime, session, ledger, gate, tmp_path, requests):
    await session.say("Before.", by="ann")
    writing = tmp_path / "writing"
    await session.start(f"after {writing} {do('pay_now', ledger=ledger, gate=gate)}")
    await arrival(writing)
    await session.say("While the model writes.", by="ann")
    writing.touch()
    await arrival(gate)
    await session.say("While a tool runs.")
    gate.touch()
    assert (await session.wait()).status == "done"
    (pending,) = (await session.send(do("refund_now", ledger=ledger))).pending
    for _ in range(2):
        await session.say("During a wait.", by="bo", key="k")
    assert await runtime.pending() == [pending]
    await session.approve(pending.call_id)
    await session.say("After.", by="bo")
    assert (await session.send("Thanks.")).text == "Seen: Thanks."
    spoken = [each for each in await session.history() if each.by]
    assert [each.by for each in spoken] == ["ann", "ann", "operator", "bo", "bo"]
    assert {each.role for each in spoken} == {"assistant"}
    seen = [each["text"] for each in last_request(requests)["messages"] if each["role"] == "system"]
    assert seen == [f"A human operator has told the user: {each.text}" for each in spoken]
    replies = [item.event async for item in runtime.feed(types=["reply"], follow=False)]
    assert [each for each in replies if each.by] == spoken


async def test_what_is_said_passes_the_output_policies(store):
    policy = Policy("cards", check_output=lambda text, ctx: ctx.deps not in text)
    async with running(shop(policies=[policy]), store) as runtime:
        session = runtime.session("s")
        for text in ("Your card is 4242.", " ", 5):
            with pytest.raises(InvalidRequest):
                await session.say(text, deps="4242")
        assert await session.events() == []
        await session.say("Hello.", deps="4242")
        assert await said(session) == [("assistant", "Hello.")]


@pytest.mark.parametrize("through_child", [False, True])
async def test_an_operator_takes_over_a_wait_and_hands_back(
    runtime, session, ledger, requests, through_child
):
    message = do("refund_now", ledger=ledger)
    (approval,) = (
        await session.send(do("clerk", input=message) if through_child else message)
    ).pending
    await session.send("Hello?", on_busy="merge")
    await session.send("A person, please.")
    assert await session.go_to("human") == "human"
    still, question = await runtime.pending()
    assert (still.call_id, question.kind) == (approval.call_id, "operator")
    assert question.unread == ["Hello?", "A person, please."]
    reply = await session.answer(question.call_id, "I have seen to it.", by="ann", then="back")
    assert (reply.text, reply.agent, reply.decision) == ("I have seen to it.", "human", "answered")
    assert (await session.wait()).agent == await session.active_agent() == "desk"
    assert "I have seen to it." in json.dumps(last_request(requests))
    assert (await session.approve(approval.call_id)).text.endswith("Paid 40.")
    assert lines(ledger) == ["40"]


async def test_one_operator_takes_over_from_another(runtime, session):
    await session.go_to("human")
    (first,) = (await session.send("Help.")).pending
    await session.go_to("boss")
    assert [each.tool for each in await runtime.pending()] == ["boss"]
    assert (await session.answer(first.call_id, "Late.")).decision == "withdrawn"
    await session.go_back()
    (again,) = await runtime.pending()
    assert (await session.answer(again.call_id, "Here.")).text == "Here."
    assert await session.active_agent() == "human"


async def test_only_an_operators_answer_hands_back(runtime, session):
    await session.send(do("sign", order="7"))
    (pending,), before = await runtime.pending(), await session.events()
    for then in ("back", "forward"):
        with pytest.raises(InvalidRequest, match="then"):
            await session.answer(pending.call_id, "Signed.", then=then)
    assert await session.events() == before


async def test_a_turns_own_check_can_hand_it_to_an_operator(store):
    async def escalate(text):
        await runtime.session("s").go_to("human")
        return True

    async with running(shop(policies=[Policy("escalate", escalate)]), store) as runtime:
        assert (await runtime.session("s").send("Help!")).pending[0].kind == "operator"
