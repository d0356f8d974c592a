import asyncio

import pytest

from swarmlog import Agent, InvalidRequest, Overloaded, Policy, Runtime, Swarm
from swarmlog.testing import FakeClock, ScriptedModel
from tests.actors.conversations.conftest import Gate, said, stored

MANNERS = Policy("manners", lambda text: "rude" not in text, message="Be kind.")


def sending(session, text, **keywords):
    return asyncio.create_task(session.send(text, **{"on_busy": "merge"} | keywords))


@pytest.mark.parametrize("policies", [[], [MANNERS]])
async def test_a_reply_that_was_asked_for_earlier_is_dropped_with_its_calls(desk, policies):
    async with desk.running(policies=policies) as session:
        first = sending(session, "slow pay")
        await desk.model.reached.wait()
        reply = await session.send("No, wait", on_busy="merge", key="k")
        assert (reply.turn, reply.text, desk.paid) == (1, "slow pay + No, wait", [])
        assert reply == await first == await session.send("No, wait", on_busy="merge", key="k")
        assert [role for role, _ in await said(session)] == ["user", "user", "assistant"]
        assert (await session.send("Next")).turn == 2


async def test_running_tools_finish_and_the_first_messages_deps_hold(desk):
    async with desk.running() as session:
        first = sending(session, "look", deps="first")
        await desk.tool.reached.wait()
        assert await session.start("look", on_busy="merge", deps="second") == 1
        desk.tool.open.set()
        assert (await first).text == "look + found + look + found"
        assert desk.deps == ["first", "first"]


async def test_a_refused_message_gets_its_own_reply_and_the_model_call_goes_on(desk):
    async with desk.running(policies=[MANNERS]) as session:
        first = sending(session, "slow hello")
        await desk.model.reached.wait()
        refused = await session.send("rude", on_busy="merge", key="k")
        assert (refused.status, refused.text) == ("refused", "Be kind.")
        assert [each.reply async for each in session.stream("rude", on_busy="merge")] == [refused]
        desk.model.open.set()
        assert ((await first).text, len(desk.requests)) == ("slow hello", 1)
        assert await session.send("rude", on_busy="merge", key="k") == refused
        await session.send("Next")
        assert "rude" not in str(desk.requests)


@pytest.mark.parametrize(("text", "paid"), [("No, wait", []), ("rude", [1])])
async def test_a_reply_waits_for_the_verdict_on_a_later_message(desk, text, paid):
    checking = Gate()

    async def check(text):
        if not text.startswith("slow"):
            await checking()
        return text != "rude"

    async with desk.running(policies=[Policy("manners", check)]) as session:
        first = sending(session, "slow pay")
        await desk.model.reached.wait()
        second = sending(session, text)
        await checking.reached.wait()
        desk.model.open.set()
        await asyncio.sleep(0.05)
        assert not desk.paid
        checking.open.set()
        await asyncio.gather(first, second)
        assert (desk.paid, len(desk.requests)) == (paid, 2)


async def test_bans_and_the_rate_limit_hold_for_each_message(desk):
    async with desk.running(policies=[Policy.rate_limit(2)]) as session:
        first = sending(session, "slow one")
        await desk.model.reached.wait()
        await session.start("slow two", on_busy="merge")
        assert "rate-limit" in (await sending(session, "three")).error
        await desk.runtime.ban("s")
        assert "banned" in (await sending(session, "four")).error
        desk.model.open.set()
        assert (await first).text == "slow one + slow two"


async def test_a_ban_holds_in_a_swarm_without_policies(desk):
    async with desk.running() as session:
        first = sending(session, "slow one")
        await desk.model.reached.wait()
        await desk.runtime.ban("s")
        assert (await sending(session, "two")).status == "refused"
        desk.model.open.set()
        assert (await first).text == "slow one"


async def test_messages_during_a_wait_are_seen_together_when_the_turn_goes_on(desk):
    async with desk.running(settings={"max_queued": 3}) as session:
        (pending,) = (await session.send("refund")).pending
        for text, on_busy in ("A", "merge"), ("B", "queue"), ("C", "merge"):
            assert (await session.send(text, on_busy=on_busy)).status == "waiting"
        with pytest.raises(Overloaded, match="max_queued"):
            await session.send("D", on_busy="merge")
        assert await said(session) == [("user", "refund")]
        assert await said(session, queued=True) == [("user", each) for each in ["refund", *"ABC"]]
        assert (await session.approve(pending.call_id)).text == "refund + refunded + A + C"
        assert (await session.wait()).text == "B"
        assert await said(session, queued=True) == await said(session)


async def test_a_message_that_its_turn_never_read_gets_the_next_one(desk):
    async with desk.running() as session:
        await session.start("look")
        await desk.tool.reached.wait()
        second = sending(session, "Hello")
        await stored(session)
        assert (await session.cancel()).status == "cancelled"
        assert ((await second).turn, (await second).status) == (2, "done")


@pytest.mark.parametrize(("its", "own"), [(None, "client"), ("backend", None)])
async def test_a_client_and_a_notice_share_no_deps(desk, its, own):
    desk.tool.open.set()
    async with desk.running() as session:
        notice = asyncio.create_task(session.notify("slow news", deps=its))
        await desk.model.reached.wait()
        turns = [await session.start(each, on_busy="merge", deps=own) for each in ("Hi", "look")]
        desk.model.open.set()
        assert (await session.wait()).text == "Hi + look + found"
        assert ((await notice).turn, turns, desk.deps) == (1, [2, 2], [own])


async def test_a_message_joins_a_request_that_is_being_prepared(store):
    preparing = Gate()

    async def instructions():
        await preparing()
        return "Serve."

    model = ScriptedModel(lambda request: request.messages[-1].text)
    async with Runtime(Agent("desk", model, instructions=instructions), store, "inline") as runtime:
        session = runtime.session("s")
        await session.start("One")
        await preparing.reached.wait()
        await session.start("Two", on_busy="merge")
        preparing.open.set()
        assert (await session.wait()).text == "Two"


async def test_streamed_text_of_a_dropped_reply_is_taken_back(store):
    answers = {1: "A first try " * 100, 2: "Both."}
    model = ScriptedModel(lambda request: answers[len(request.messages)], word_delay=0.01)
    async with Runtime(Agent("desk", model), store, "inline") as runtime:
        session, shown, second = runtime.session("s"), "", None

        async def follow():
            return "".join([each.text async for each in session.stream("Two", on_busy="merge")])

        async for chunk in session.stream("One"):
            shown = (
                shown.removesuffix(chunk.content) if chunk.type == "discard" else shown + chunk.text
            )
            second = second or (shown and asyncio.create_task(follow()))
        assert shown == await second == "Both."


async def test_a_merged_message_outlives_its_runtime(desk):
    async with desk.running() as session:
        await session.start("look")
        await desk.tool.reached.wait()
        await session.start("Hello", on_busy="merge")
    desk.tool.open.set()
    async with desk.running() as session:
        assert (await session.wait()).text == "look + found + Hello"


async def test_debounce_waits_until_the_client_is_quiet(desk):
    async with desk.running({"clock": (clock := FakeClock())}) as session:
        sends = []
        for text in "ABC":
            sends.append(sending(session, text, debounce=2))
            await clock.advance(1.9)
        assert (desk.requests, len(await said(session, queued=True))) == ([], 3)
        await clock.advance(0.1)
        assert len(desk.requests) == 1
        assert {(each.turn, each.text) for each in await asyncio.gather(*sends)} == {
            (1, "A + B + C")
        }


async def test_debounce_ends_after_five_periods_and_outlives_a_restart(desk):
    clock = FakeClock()
    async with desk.running({"clock": clock}) as session:
        for number in range(9):
            await session.start(str(number), debounce=2)
            await clock.advance(1)
    async with desk.running({"clock": clock}) as session:
        await session.start("9", debounce=2)
        assert not desk.requests
        await clock.advance(1)
        assert await said(session) == [
            *(("user", str(n)) for n in range(10)),
            ("assistant", " + ".join("0123456789")),
        ]


async def test_a_refused_first_message_does_not_take_its_burst_with_it(desk):
    async with desk.running({"clock": (clock := FakeClock())}, policies=[MANNERS]) as session:
        sends = [sending(session, text, debounce=1) for text in ("rude", "Sorry", "Hello")]
        await clock.advance(1)
        texts = [each.text for each in await asyncio.gather(*sends)]
        assert texts == ["Be kind.", "Sorry + Hello", "Sorry + Hello"]


async def test_an_operator_is_shown_the_whole_burst(store):
    swarm, clock = Swarm("shop", [Agent("human", operator=True)]), FakeClock()
    async with Runtime(swarm, store, "inline", clock=clock) as runtime:
        for text in "AB":
            await runtime.session("s").start(text, debounce=1)
        await clock.advance(1)
        assert [each.arguments for each in await runtime.pending()] == [{"text": "A\n\nB"}]


@pytest.mark.parametrize(
    "keywords",
    [
        *({"debounce": each} for each in (-1, "2", True, float("nan"), 1e9)),
        {"debounce": 1, "on_busy": "reject"},
    ],
)
async def test_a_bad_debounce_stores_nothing(desk, keywords):
    async with Runtime(desk.swarm(), desk.store, "inline") as runtime:
        with pytest.raises(InvalidRequest, match="debounce"):
            await runtime.session("s").send("Hello", **keywords)
        assert await runtime.sessions() == []
