import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest

from swarmlog import ConfigurationError, InvalidRequest, Policy, Runtime, Timer
from swarmlog.testing import FakeClock
from tests.actors.conversations.conftest import said, stored

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def clock():
    return FakeClock(START)


async def notices(session):
    return [each.text for each in await session.history() if each.role == "system"]


async def test_timers_fire_in_order_each_at_its_time_and_once(desk, clock):
    async with desk.running({"clock": clock}) as session:
        in_paris = datetime(2030, 1, 1, 3, tzinfo=timezone(timedelta(hours=1)))
        late = await session.schedule("Late", at=in_paris, key="late")
        early = await session.schedule("Early", after=timedelta(hours=1))
        assert late == Timer(key="late", text="Late", due=START + timedelta(hours=2))
        assert await session.timers() == [early, late]
        await clock.advance(3599)
        assert await said(session) == []
        await clock.advance(timedelta(days=1))
        await clock.advance(timedelta(days=1))
        answers = [each for each in await session.history() if each.role == "assistant"]
        assert [(each.text, each.time) for each in answers] == [
            (each.text, each.due.timestamp()) for each in (early, late)
        ]
        assert await session.timers() == []


async def test_a_key_replaces_and_cancels_a_timer(desk, clock):
    async with desk.running({"clock": clock}) as session:
        assert not await session.unschedule("a") and not await desk.runtime.sessions()
        for text, key in ("Old", "a"), ("New", "a"), ("Gone", "b"):
            await session.schedule(text, after=5, key=key)
        assert [await session.unschedule("b") for _ in "12"] == [True, False]
        await clock.advance(5)
        await session.schedule("Again", after=5, key="a")
        await clock.advance(5)
        assert await notices(session) == ["New", "Again"]


async def test_only_a_clients_message_cancels_the_timers_that_ask_for_it(desk, clock):
    async with desk.running({"clock": clock}) as session:
        await session.schedule("Still there?", after=5, cancel_on_message=True)
        kept = await session.schedule("Kept", after=5)
        await session.notify("Delivered")
        await session.call_tool("pay")
        assert len(await session.timers()) == 2
        await session.send("Hello")
        assert await session.timers() == [kept]


@pytest.mark.parametrize("when", [{"after": -5}, {"at": datetime(1900, 1, 1, tzinfo=UTC)}])
async def test_a_time_in_the_past_fires_at_once(desk, when):
    async with desk.running() as session:
        await session.schedule("Now", **when)
        assert (await session.wait()).text == "Now"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"at": datetime(2031, 1, 1)}, "no time zone"),
        ({"at": "tomorrow"}, "at must be a datetime"),
        ({}, "either"),
        ({"after": 1, "at": START}, "either"),
        ({"after": float("nan")}, "after must be"),
        ({"after": True}, "after must be"),
        ({"after": 10**400}, "9998"),
        ({"after": 1, "key": ""}, "key"),
        ({"after": 1, "text": " "}, "text"),
        ({"after": 1, "text": "x" * 2**21}, "max_message_bytes"),
    ],
)
async def test_a_bad_timer_stores_nothing(desk, arguments, error):
    async with Runtime(desk.swarm(), desk.store, "inline") as runtime:
        with pytest.raises(InvalidRequest, match=error):
            await runtime.session("s").schedule(**{"text": "Hi"} | arguments)
        assert await runtime.sessions() == []


async def test_a_tool_sets_and_cancels_timers_with_its_result(desk, clock):
    async with desk.running({"clock": clock}) as session:
        await session.send("remind")
        timer, result = (
            e for e in await session.events() if e.type in ("timer-set", "tool-result")
        )
        assert timer.commit == result.commit
        await clock.advance(150)  # Each notice has the tool set the next timer.
        assert await notices(session) == ["remind"] * 2
        assert [each.due for each in await session.timers()] == [START + timedelta(minutes=3)]
        await session.send("forget")
        assert await session.timers() == []


async def test_a_session_has_only_so_many_timers(desk):
    async with desk.running(settings={"max_timers": 1}) as session:
        await session.schedule("One", after=60, key="a")
        await session.schedule("Two", after=60, key="a")
        with pytest.raises(InvalidRequest, match="max_timers"):
            await session.schedule("Three", after=60)
        assert "no timer was set" in (await session.send("remind")).text
        assert [each.text for each in await session.timers()] == ["Two"]


async def test_a_timer_fires_at_the_next_start_and_not_in_a_fork(desk, clock):
    async with desk.running({"clock": clock}) as session:
        await session.schedule("Follow up", after=60)
        assert await (await session.fork("copy")).timers() == []
    await clock.advance(3600)
    async with desk.running({"clock": clock}) as session:
        await stored(session, type="turn-ended")
        assert await said(session) == [("system", "Follow up"), ("assistant", "Follow up")]
        assert await said(desk.runtime.session("copy")) == []


async def test_two_runtimes_fire_a_timer_once(desk, clock):
    other = Runtime(desk.swarm(), desk.store, "inline", clock=clock)
    async with desk.running({"clock": clock}) as session, other:
        for number in range(5):
            await session.schedule(f"T{number}", after=number + 1)
        await clock.advance(5)
        assert await notices(session) == [f"T{number}" for number in range(5)]
        assert len(desk.requests) == 5


async def test_a_timer_leaves_a_wait_alone(desk, clock):
    async with desk.running({"clock": clock}) as session:
        (pending,) = (await session.send("refund")).pending
        await session.schedule("Due", after=5)
        await clock.advance(5)
        assert (await session.approve(pending.call_id)).text == "refund + refunded + Due"


async def test_the_clock_also_ends_waits_and_rate_limits(desk, clock):
    options = {"settings": {"wait_timeout": 60}, "policies": [Policy.rate_limit(1, 60)]}
    async with desk.running({"clock": clock}, **options) as session:
        assert (await session.send("refund")).status == "waiting"
        await clock.advance(61)
        assert "Nobody approved" in (await session.history())[-1].text
        assert (await session.send("Hello")).status == "done"


async def test_a_clock_is_for_inline_runtimes_and_one_at_a_time(desk, clock):
    with pytest.raises(ConfigurationError, match="inline"):
        Runtime(desk.swarm(), clock=clock)
    with pytest.raises(InvalidRequest, match="0 or more"):
        await clock.advance(-1)
    async with Runtime(desk.swarm(), desk.store, "inline", clock=clock):
        with pytest.raises(ConfigurationError, match="Another FakeClock"):
            await Runtime(desk.swarm(), desk.store, "inline", clock=FakeClock()).start()
    async with desk.running() as session:
        assert (await session.schedule("Real", after=0)).due < START
        await asyncio.wait_for(session.wait(), 20)
