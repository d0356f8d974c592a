"""What a feature costs a turn in commits, each of which waits for the disk."""

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call


def look() -> str:
    """Look it up."""
    return "found"


@pytest.mark.parametrize(
    ("keywords", "commits"),
    [
        ({}, 4),
        ({"settings": {"turn_token_budget": 10**6, "session_token_budget": 10**6}}, 4),
        ({"instructions": lambda: "Be brief."}, 6),
    ],
)
async def test_only_a_wait_for_users_code_adds_commits(keywords, commits):
    model = ScriptedModel(["Hello.", call("look"), "Found."])
    async with Runtime(Agent("guide", model, tools=[look], **keywords), ":memory:", "inline") as it:
        session = it.session("ann")
        await session.send("Hi.")
        await session.send("Look.")
        assert len({each.commit for each in await session.events() if each.turn == 2}) == commits


@pytest.mark.parametrize(
    ("keywords", "seen"),
    [
        ({"options": {"temperature": 0.25}}, lambda asked: asked.options["temperature"] == 0.25),
        ({"settings": {"max_tool_calls": 3}}, lambda asked: asked.max_tool_calls == 3),
    ],
)
async def test_a_messages_own_options_add_no_commit_and_end_with_its_turn(keywords, seen):
    def reply(request):
        if request.messages[-1].role == "user":
            return call("look")
        return "own" if seen(request) else "usual"

    agent = Agent("guide", ScriptedModel(reply), tools=[look], options={"temperature": 1})
    async with Runtime(agent, ":memory:", "inline") as it:
        session = it.session("ann")
        replies = [await session.send("Look.", **each) for each in ({}, keywords, {})]
        assert [each.text for each in replies] == ["usual", "own", "usual"]
        assert len({each.commit for each in await session.events() if each.turn == 2}) == 4
