"""No call of a reply runs past an earlier call that one of them finds to have taken effect."""

from itertools import chain, repeat

import pytest

from swarmlog import Agent, tool
from swarmlog.testing import ScriptedModel, call
from tests.history.taping import replays, running


def shop(shipped, *replies):
    findings = chain([None], repeat("shipped"))

    @tool(reconcile=lambda order, call_id: next(findings))
    async def ship(order: str) -> str:
        shipped.append(order)
        if len(shipped) == 1:
            raise TimeoutError
        return "shipped"

    clerk = Agent("clerk", ScriptedModel([call("ship", order="a"), "Done."]), tools=[ship])
    model = ScriptedModel([call("ship", order="a"), *replies, "Done."])
    return Agent("desk", model, tools=[ship, clerk.as_tool()], settings={"max_tool_calls": 2})


@pytest.mark.parametrize("again", [call("ship", order="a"), call("clerk", input="Ship a.")])
async def test_a_repeat_does_not_run_after_its_sibling_has_reconciled(store, again):
    agent = shop(shipped := [], [call("ship", order="b"), again])
    async with running(agent, store) as runtime:
        await runtime.session("s").send("Ship a and b.")
    assert shipped == ["a"]
    await replays(agent, store, holding=["call-reconciled"])


async def test_the_next_reply_may_call_the_tool_again(store):
    both = [call("ship", order="b"), call("ship", order="a")]
    async with running(shop(shipped := [], both, call("ship", order="b")), store) as runtime:
        assert (await runtime.session("s").send("Ship a and b.")).status == "done"
    assert shipped == ["a", "b"]
