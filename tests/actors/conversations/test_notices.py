import asyncio

import pytest

from swarmlog import InvalidRequest, Policy
from tests.actors.conversations.conftest import said, stored


async def test_a_notice_gets_a_turn_of_its_own_once(desk):
    async with desk.running() as session:
        reply = await session.notify("Delivered", key="k")
        assert (reply.status, reply.text, reply.turn) == ("done", "Delivered", 1)
        assert await session.notify("Delivered", key="k") == reply
        assert await said(session) == [("system", "Delivered"), ("assistant", "Delivered")]
        assert desk.requests == [[("system", "Delivered")]]
        with pytest.raises(InvalidRequest, match="empty"):
            await session.notify(" ")


async def test_the_agent_may_say_nothing_to_a_notice_alone(desk):
    async with desk.running() as session:
        reply = await session.notify("quiet")
        assert (reply.status, reply.text, len(desk.requests)) == ("done", "", 1)
        assert await said(session) == [("system", "quiet")]
        assert (await session.send("quiet")).text


async def test_a_notice_joins_the_running_turn_after_its_tools(desk):
    async with desk.running() as session:
        await session.start("look")
        await desk.tool.reached.wait()
        notice = asyncio.create_task(session.notify("Delivered"))
        await stored(session)
        desk.tool.open.set()
        assert ((await notice).turn, (await notice).text) == (1, "look + found + Delivered")


async def test_a_notice_drops_no_answer_and_follows_it(desk):
    async with desk.running() as session:
        first = asyncio.create_task(session.send("slow hello"))
        await desk.model.reached.wait()
        notice = asyncio.create_task(session.notify("Delivered"))
        await stored(session)
        desk.model.open.set()
        assert (await first).text == "slow hello"
        assert ((await notice).turn, (await notice).text) == (2, "Delivered")


async def test_a_notice_during_a_wait_is_seen_when_the_turn_goes_on(desk):
    async with desk.running() as session:
        (pending,) = (await session.send("refund")).pending
        assert (await session.notify("Delivered")).status == "waiting"
        assert (await session.approve(pending.call_id)).text == "refund + refunded + Delivered"


async def test_only_output_policies_apply_to_a_notice(desk):
    policies = [
        Policy.rate_limit(1),
        Policy("words", lambda text: "odd" not in text, lambda text: "secret" not in text),
    ]
    async with desk.running(policies=policies) as session:
        assert [(await session.notify("odd")).status for _ in "12"] == ["done", "done"]
        assert (await session.send("Hello")).status == "done"
        reply = await session.notify("secret")
        assert (reply.status, reply.text) == ("refused", "")


async def test_a_banned_client_is_told_nothing_and_no_model_is_asked(desk):
    async with desk.running() as session:
        await desk.runtime.ban("s")
        reply = await session.notify("Delivered")
        assert (reply.status, reply.text, desk.requests) == ("refused", "", [])
        await desk.runtime.unban("s")
        assert (await session.send("Hello")).text == "Hello"


async def test_a_notice_gets_deps_from_its_caller_or_from_the_hook(desk):
    desk.tool.open.set()
    async with desk.running(hooks={"load_deps": lambda: "loaded"}) as session:
        await session.notify("look", deps="given")
        await session.notify("look")
        assert desk.deps == ["given", "loaded"]


async def test_a_notice_does_not_end_a_turn_that_lacks_its_deps(desk):
    async with desk.running() as session:
        await session.start("look", deps="own")
        await desk.tool.reached.wait()
    desk.tool.open.set()
    async with desk.running() as session:
        assert (await session.wait()).status == "failed"
        assert (await session.notify("Delivered")).status == "failed"
        assert (await session.retry(deps="own")).text == "look + found + Delivered"
