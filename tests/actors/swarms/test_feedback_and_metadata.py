import json

import pytest

from swarmlog import Agent, InvalidRequest, Policy, Swarm, ToolContext, tool
from swarmlog.cli.reading import opened
from swarmlog.history.feedback import rated_below
from tests.actors.swarms.desk import desk, results
from tests.history.taping import replays
from tests.puppet import Puppet, arrival, of_type, script, use


async def low(store, score=0.5):
    async with opened(str(store)) as log:
        found = await rated_below(log, score)
    return {name: [(e.turn, e.by, e.score) for e in ratings] for name, ratings in found.items()}


async def test_a_later_rating_by_the_same_person_replaces_theirs(session, folder):
    await session.send("one")
    await session.send("two")
    await session.feedback(1, 0, comment="Wrong.")
    await session.feedback(1, 0.4, by="qa")
    await session.feedback(2, 0.5)
    fork = await session.fork(f"{session.id}-fork")
    found = await low(folder / "log.db")
    assert found[session.id] == [(1, session.id, 0), (1, "qa", 0.4)] and fork.id not in found
    await session.feedback(1, 1)
    assert (await low(folder / "log.db"))[session.id] == [(1, "qa", 0.4)]
    await session.feedback(1, 0.9, by="qa")
    assert session.id not in await low(folder / "log.db")
    assert (await session.wait()).text == "heard two"
    await replays(desk(), folder / "log.db", session.id, holding=["feedback"])


async def test_a_rating_does_not_disturb_a_running_turn(session, folder, gate):
    await session.send("one")
    await session.start(script(use("look", gate=gate), "found"))
    await arrival(gate)
    await session.feedback(1, 1)
    gate.touch()
    assert (await session.wait()).text == "found"
    await replays(desk(), folder / "log.db", session.id)


async def test_a_rating_that_does_not_fit_stores_nothing(session):
    with pytest.raises(InvalidRequest, match="no session"):
        await session.feedback(1, 1)
    await session.send("one")
    for given, why in [
        ((2, 1), "no turn 2"),
        ((0, 1), "number from 1"),
        *(((1, score), "from 0 to 1") for score in (-0.1, 5, float("nan"), "1", None)),
        ((1, 1, 7), "comment must be text"),
        ((1, 1, "x" * 2**21), "max_message_bytes"),
        ((1, 1, None, ""), "by must be text"),
    ]:
        with pytest.raises(InvalidRequest, match=why):
            await session.feedback(*given)
    assert await of_type(session, "feedback") == []


async def test_an_erased_session_has_no_ratings(start, store):
    runtime = await start(desk())
    await runtime.session("s").send("one")
    await runtime.session("s").feedback(1, 0)
    await runtime.erase(session="s")
    assert await low(store) == {}


@tool(read_only=True)
def page(ctx: ToolContext) -> bool:
    return ctx.metadata.pop("page", None) == "/cart-7"


async def test_tools_and_history_have_the_metadata_and_no_model_does(start, seen, tmp_path):
    model = Puppet(tmp_path / "requests")
    child = Agent("child", model, tools=[page])
    session = (await start(Agent("a", model, tools=[page, child.as_tool()]))).session("s")
    text = script(use("page"), use("page"), use("child", input=script(use("page"))))
    await session.send(text, metadata={"page": "/cart-7"})
    await session.send(script(use("page")))
    assert await results(session) == ["true", "true", "done", "false"]
    assert sum(each["messages"][-1]["text"] == "true" for each in seen.all) == 3
    assert [e.metadata for e in await session.history()][::2] == [{"page": "/cart-7"}, None]
    assert "cart-7" not in json.dumps(seen.all)


async def test_queued_and_merged_messages_keep_their_own_metadata(session, gate):
    await session.start(script(use("look", gate=gate)))
    await arrival(gate)
    await session.start("merged", on_busy="merge", metadata={"n": 1})
    await session.start("queued", metadata={"n": 2})
    gate.touch()
    await session.wait()
    asked = [each.metadata for each in await session.history() if each.role == "user"]
    assert asked == [None, {"n": 1}, {"n": 2}]


@pytest.mark.parametrize("metadata", [[1], "x", {1: 2}, {"a": object()}, {"a": "x" * 2**21}])
async def test_metadata_that_does_not_fit_stores_nothing(session, metadata):
    with pytest.raises(InvalidRequest, match="metadata"):
        await session.send("one", metadata=metadata)
    assert await session.events() == []


async def test_regenerating_counts_toward_the_rate_limit(start):
    swarm = Swarm("s", [Agent("a", Puppet())], policies=[Policy.rate_limit(2)])
    session = (await start(swarm)).session("s")
    seen = [await session.send("one"), await session.regenerate(), await session.edit(2, "two")]
    assert [each.status for each in seen] == ["done", "done", "refused"]
