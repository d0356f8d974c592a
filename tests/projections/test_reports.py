"""History and usage."""

from swarmlog import Agent, Runtime, Usage
from swarmlog.definitions.model import Completion
from swarmlog.history.reports import usage_by_model
from swarmlog.testing import ScriptedModel, call
from tests.projections.conftest import look


async def test_history_is_all_that_the_client_said_and_was_told(talk):
    await talk.say("think look aloud", "stumble", "fail", settings={"keep_messages": 0})
    async with talk.running() as session:
        history = await session.history()
    assert [(each.turn, each.role, each.text) for each in history] == [
        (1, "user", "think look aloud"),
        (1, "assistant", "Wait."),
        (1, "assistant", "re think look aloud"),
        (2, "user", "stumble"),
        (2, "assistant", "re stumble"),
        (3, "user", "fail"),
    ]


def tokens(count):
    return Usage(input_tokens=100 * count, output_tokens=count, cached_tokens=10 * count)


async def test_usage_counts_every_reply_by_turn_and_by_model(store):
    script = [
        Completion(calls=(call("look"),), usage=tokens(1)),
        Completion("", usage=tokens(2)),  # rejected, but paid for
        Completion("one", usage=tokens(4)),
        Completion("two", usage=tokens(8)),
    ]
    agent = Agent("a", ScriptedModel(script), tools=[look])
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("s").send("1", key="k")).usage == tokens(7)
        assert (await runtime.session("s").send("2")).usage == tokens(8)
    async with Runtime(agent, store, "inline", model="mock/echo") as runtime:
        assert (await runtime.session("s").send("1", key="k")).usage == tokens(7)
        last = await runtime.session("s").send("3")
        events = await runtime.session("s").events()
    assert usage_by_model(events) == {"mock/scripted": tokens(15), "mock/echo": last.usage}
