import asyncio

from tests.actors.conversations.conftest import stored


async def test_a_burst_gets_one_answer(session, neighbour):
    await session.start("One", debounce=60)
    reply = await neighbour.session(session.id).send("Two", debounce=0.05)
    assert reply == await session.wait() and reply.status == "done"
    assert [each.text for each in await session.history() if each.role == "user"] == ["One", "Two"]


async def test_a_timer_fires_once_with_two_runtimes(session, neighbour):
    await session.schedule("Due", after=0.2)
    await session.schedule("Later", after=3600, key="later")
    await stored(session, type="turn-ended")
    assert [each.key for each in await session.timers()] == ["later"]
    assert await session.unschedule("later")
    replies = await asyncio.gather(
        session.notify("News", "k"), neighbour.session(session.id).notify("News", "k")
    )
    assert replies[0] == replies[1]
    assert [each.text for each in await session.history() if each.notice] == ["Due", "News"]
