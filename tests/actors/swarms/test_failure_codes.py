"""A failed turn says what kind of failure it was, whatever the words of its error."""

import asyncio
from types import SimpleNamespace

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call


def broken():
    raise KeyError("x")


async def slow():
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("configuration", "code"),
    [
        ({"validate_output": slow, "tool_timeout": 0.05}, "timeout"),
        ({"map_output": broken}, "mapper"),
        ({"ban_adapter": SimpleNamespace(get=broken)}, "adapter"),
        ({"ban_adapter": SimpleNamespace(get=lambda: {"c": True})}, "adapter"),
        ({"turn_token_budget": 1}, "budget"),
        ({"client_token_budget": 1}, "client_budget"),
        ({"validate_output": broken}, "other"),
        ({}, None),
    ],
)
async def test_the_end_of_a_turn_has_the_code_of_its_failure(store, configuration, code):
    agent = Agent("a", ScriptedModel([call("missing"), "Done."]))
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.configure(**configuration)
        await runtime.session("s").send("Hello.")
        events = await runtime.session("s").events()
    assert {each.code for each in events if each.type in ("stop-requested", "turn-ended")} == {code}
