"""Bursts, notices, background calls, operators and edits in one session."""

import asyncio
import json

import pytest

from swarmlog import Agent, Hooks, InvalidRequest, OutcomeUnknown, Policy, Runtime, Swarm, tool
from swarmlog.events import ambient
from swarmlog.testing import FakeClock, ScriptedModel, call
from tests.actors.conversations.conftest import Gate, said, stored
from tests.actors.conversations.refunds import do, last_request, shop
from tests.history.taping import replays, running
from tests.puppet import arrival, lines, of_type, until


@pytest.fixture
def requests(tmp_path):
    return tmp_path / "requests"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def runtime(store, requests, clock):
    async with running(shop(requests), store, clock=clock) as opened:
        yield opened
    await replays(shop(), store)


@pytest.fixture
def session(runtime):
    return runtime.session("s")


async def test_a_dropped_reply_counts_toward_usage_and_budgets(desk):
    async with desk.running(settings={"session_token_budget": 1500}) as session:
        await session.start("slow " + "word " * 800)
        await desk.model.reached.wait()
        await session.start("slow two", on_busy="merge")
        await until(lambda: len(desk.requests) == 2)
        reply = await session.send("three", on_busy="merge")
        assert (reply.status, len(desk.requests)) == ("failed", 2)
        assert "session_token_budget" in reply.error
        dropped = await of_type(session, "reply-dropped")
        assert [1000 < e.usage.input_tokens < 1400 and e.estimated for e in dropped] == [True] * 2
        assert reply.usage == dropped[0].usage + dropped[1].usage
        (row,) = await desk.runtime.usage(by="session")
        assert (row["calls"], row["input_tokens"]) == (2, reply.usage.input_tokens)


async def test_a_dropped_reply_that_had_arrived_counts_as_it_was_billed(desk):
    checking = Gate()

    async def check(text):
        return text.startswith("slow") or await checking() is None

    async with desk.running(policies=[Policy("manners", check)]) as session:
        await session.start("slow pay")
        await desk.model.reached.wait()
        await session.start("No, wait", on_busy="merge")
        await checking.reached.wait()
        desk.model.open.set()
        await asyncio.sleep(0.05)
        checking.open.set()
        reply = await session.wait()
        (dropped,), (replied,) = [
            await of_type(session, each) for each in ("reply-dropped", "model-replied")
        ]
        assert not dropped.estimated and reply.usage == dropped.usage + replied.usage


@pytest.mark.parametrize("is_edited", [False, True])
async def test_what_is_said_during_a_refused_messages_check_reaches_the_model(desk, is_edited):
    checking = Gate()

    async def check(text):
        return text != "rude" or bool(await checking())

    async with desk.running(policies=[Policy("manners", check)]) as session:
        await session.start("rude")
        await checking.reached.wait()
        await session.say("I will call you.")
        checking.open.set()
        assert (await session.wait()).status == "refused"
        await session.send("Hello")
        if is_edited:
            await session.send("More")
            await session.edit(2, "Hello")
        (role, told), last = desk.requests[-1]
        assert (role, last) == ("system", ("user", "Hello")) and "I will call you." in told


async def test_an_outcome_that_came_during_a_ban_reaches_the_model_later(
    runtime, session, ledger, requests
):
    await session.send(do("refund", ledger=ledger))
    await runtime.ban("s")
    assert (await session.approve((await runtime.pending())[0].call_id)).status == "refused"
    await runtime.unban("s")
    await session.send("Hello")
    assert "Paid 40" in json.dumps(last_request(requests))


async def test_a_clients_key_cannot_take_a_notices_place(desk):
    async with desk.running() as session:
        await session.send("Hello", key="parcel-7")
        assert (await session.notify("Delivered", "parcel-7")).text == "Delivered"
        assert (await session.notify("Delivered", "parcel-7")).turn == 2


async def test_an_unknown_call_holds_a_repeat_of_what_was_asked_and_of_what_ran(store):
    paid = []

    @tool
    def pay(amount: int) -> str:
        paid.append(amount)
        if amount == 80:
            raise OutcomeUnknown("The bank hung up.")
        return "Paid."

    def reply(request):
        last = request.messages[-1]
        return call("pay", amount=int(last.text)) if last.role == "user" else "Done."

    agent = Agent("desk", ScriptedModel(reply), tools=[pay])
    async with running(agent, store) as runtime:
        await (session := runtime.session("s")).send("5")
        (held,) = (await session.edit(1, "100")).pending
        await session.approve(held.call_id, arguments={"amount": 80})
        for amount in ("100", "80"):
            assert (await session.send(amount)).status == "waiting"
            await session.cancel()
        assert (await session.send("7")).status == "done"
    assert paid == [5, 80, 7]
    await replays(agent, store)


async def test_a_move_by_code_stands_through_any_number_of_edits(store):
    def reply(request):
        return call("transfer_to_sales") if request.messages[-1].text == "sales" else request.agent

    model = ScriptedModel(reply)
    others = [Agent(name, model) for name in ("sales", "billing")]
    swarm = Swarm("shop", [Agent("desk", model, handoffs=["sales"]), *others])
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        for text in ("sales", "two"):
            await session.send(text)
        await session.go_to("billing")
        assert (await session.edit(2, "again")).agent == "billing"
        assert (await session.regenerate()).agent == "billing"
        assert (await session.edit(1, "one")).agent == "billing"
    await replays(swarm, store)


async def test_a_follower_learns_of_dropped_turns(session):
    for text in ("One", "Two", "Three"):
        await session.send(text)
    after = (await session.events())[-1].seq
    await session.edit(2, "Deux")
    chunks = [each async for each in session.follow(after, "messages")]
    assert [each.type for each in chunks] == ["dropped", "text", "reply"]
    assert (chunks[0].first_turn, chunks[0].turn) == (2, 4)


async def test_a_timer_and_an_expiry_reach_an_operator_who_took_over(
    runtime, session, clock, ledger, requests
):
    await session.schedule("Follow up.", after=60)
    await session.send(do("refund_now", ledger=ledger, amount=3))
    await clock.advance(60)
    await session.send("wrong order", on_busy="merge")
    await session.go_to("human")
    await clock.advance(300)
    (waiting,) = await runtime.pending()
    assert (waiting.kind, waiting.unread) == ("operator", ["wrong order"])
    await session.answer(waiting.call_id, "Sorted.", then="back")
    await session.wait()
    assert (await session.send("Thanks")).agent == "desk"
    seen = json.dumps(last_request(requests))
    assert all(each in seen for each in ("Follow up.", "wrong order", "Sorted.", "in time"))
    assert not lines(ledger) and not await runtime.pending()


async def test_an_operator_can_tell_a_notice_from_the_client_and_say_nothing(runtime, session):
    await session.go_to("human")
    (waiting,) = (await session.notify("Delivered")).pending
    assert waiting.arguments == {"text": "", "notices": ["Delivered"]}
    reply = await session.answer(waiting.call_id, "")
    assert (reply.status, await said(session)) == ("done", [("system", "Delivered")])
    (waiting,) = (await session.send("Hello")).pending
    with pytest.raises(InvalidRequest, match="empty"):
        await session.answer(waiting.call_id, "")


async def test_timers_that_fire_during_a_wait_leave_room_for_the_client(
    runtime, session, clock, ledger
):
    await session.send(do("refund_now", ledger=ledger))
    for _ in range(2):
        await session.schedule("Due", after=1)
    await clock.advance(1)
    reply = await session.send("Do not refund", settings={"max_queued": 2})
    assert reply.pending[0].unread == ["Do not refund"]


async def test_an_unknown_background_call_holds_its_repeat_after_an_edit_and_in_a_fork(
    runtime, session, ledger
):
    asked = do("pay", ledger=ledger, amount=-1)
    await session.send(asked)
    await stored(session, 2, "turn-ended")
    fork = await session.fork("f")
    await session.regenerate()
    await fork.send(asked)
    waits = await runtime.pending()
    assert sorted(each.session for each in waits) == ["f", "s"] and lines(ledger) == ["-1"]
    await session.regenerate()
    await session.send(asked)
    assert len(await runtime.pending()) == 2 and lines(ledger) == ["-1"]


async def test_regenerating_while_a_background_call_runs_pays_once(runtime, session, ledger, gate):
    await session.send(do("pay", ledger=ledger, gate=gate))
    await arrival(gate)
    await session.regenerate()
    gate.touch()
    await stored(session, 3, "turn-ended")
    assert lines(ledger) == ["40"] and not await runtime.pending()
    await session.regenerate()
    assert lines(ledger) == ["40"] and len(await runtime.pending()) == 1


async def test_an_edit_keeps_the_order_of_a_burst_that_has_not_begun(session, clock):
    await session.send("One")
    turn = await session.start("Two", debounce=2)
    await session.start("Three", debounce=2)
    regenerating = asyncio.create_task(session.regenerate())
    await stored(session, 2, "message-queued")
    await clock.advance(2)
    assert (await regenerating).turn == turn + 1
    assert [text for role, text in await said(session) if role == "user"] == ["One", "Two", "Three"]


async def test_an_unread_message_comes_before_the_one_that_interrupts(desk):
    async with desk.running() as session:
        await session.start("look")
        await desk.tool.reached.wait()
        await session.start("order 1", on_busy="merge")
        await session.send("no, order 2", on_busy="interrupt")
        await session.wait()
        texts = [text for role, text in await said(session) if role == "user"]
        assert texts == ["look", "order 1", "no, order 2"]


async def test_a_debounced_message_comes_before_a_later_plain_one(store, clock):
    async with running(shop(), store, clock=clock) as runtime:
        session = runtime.session("s")
        await session.start("order 1", debounce=2)
        await session.start("no, order 2")
        await clock.advance(2)
        texts = [text for role, text in await said(session) if role == "user"]
        assert texts == ["order 1", "no, order 2"]


async def test_a_burst_is_redacted_and_erased_with_its_timers_and_calls(store, ledger, clock):
    hooks = Hooks(transform_input=lambda text: text.replace("4111", "[card]"))

    def bytes_stored():
        return b"".join(
            each.read_bytes() for each in store.parent.glob("log.db*") if each.is_file()
        )

    async with running(shop(hooks=hooks), store, clock=clock) as runtime:
        session = runtime.session("s")
        for text in ("My card is 4111x", "yes 4111x", do("refund_now", ledger=ledger)):
            await session.start(text, debounce=2)
        await clock.advance(2)
        await session.send("mystery 4111x", on_busy="merge")
        await session.schedule("mystery timer", after=5)
        assert (await runtime.pending())[0].unread == ["mystery [card]x"]
        await runtime.erase(session="s")
        await clock.advance(10)
        assert not await runtime.sessions() and not await runtime.pending()
        with pytest.raises(InvalidRequest):
            await session.regenerate()
    assert b"mystery" not in bytes_stored()


async def test_a_clock_ends_with_its_runtime_however_that_ends(desk):
    def is_real():
        return ambient.now() > 1000

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            async with Runtime(desk.swarm(), ":memory:", "inline", clock=FakeClock(5)):
                assert not is_real()
                raise ZeroDivisionError
        assert is_real()
    with Runtime(desk.swarm(), ":memory:", "inline", clock=FakeClock(5)):
        assert not is_real()
    assert is_real()
