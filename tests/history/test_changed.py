"""A change of code is caught at its first event, and `ignore` sets aside only its own kind."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from swarmlog import Agent, Policy, State, Swarm, SwarmlogError, ToolContext, tool
from swarmlog.recording import read_recording
from swarmlog.testing import ScriptedModel, assert_replays, call
from tests.history.taping import replays, running, taped, verdict

REPLIES = [call("transfer_to_billing"), call("refund", amount=500), "Paid.", "Goodbye."]
MODEL = ScriptedModel(REPLIES)


def _refund(amount: float) -> str:
    return "paid"


def _refund_in(amount: float, currency: str = "EUR") -> str:
    return "paid"


def shop(front=(), limit=100, function=_refund, order=1, swarm=(), **billing):
    refund = tool(function, name="refund", approval=lambda amount: amount > limit)
    agents = [
        Agent("front", **{"model": MODEL, "handoffs": ["billing"], **dict(front)}),
        Agent("billing", **{"model": MODEL, "instructions": "Pay.", "tools": [refund], **billing}),
    ]
    return Swarm("shop", agents[::order], **dict(swarm))


async def talk(swarm, store):
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        await session.approve((await session.send("Refund me.")).pending[0].call_id)
        await session.send("Thanks.")
    return await taped(store)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return asyncio.run(talk(shop(), tmp_path_factory.mktemp("shop") / "log.db"))


def policy(**checks):
    return {"policies": [Policy("p", **checks)]}


CHANGES = {
    "prompt": (shop(instructions="Pay less."), "setup-changed", 1, "instructions", "+Pay less."),
    "schema": (shop(function=_refund_in), "setup-changed", 1, "tools", '"currency"'),
    "model": (shop(model="openai/gpt-5.4"), "setup-changed", 1, "model", "+openai/gpt-5.4"),
    "option": (shop(options={"max_tokens": 5}), "setup-changed", 1, "options", '"max_tokens": 5'),
    "setting": (
        shop(settings={"max_tool_calls": 5}),
        "setup-changed",
        1,
        "settings",
        '+  "max_tool_calls": 5',
    ),
    "hook": (shop(hooks={"transform_output": str.upper}), "message", 1, "output", "+PAID."),
    "validation": (
        shop(hooks={"validate_output": lambda text: text != "Paid."}),
        "message",
        1,
        "output",
        "reply-rejected",
    ),
    "filter": (
        shop(hooks={"history_filter": lambda: False}),
        "model-requested",
        3,
        "context",
        "'Refund me.'",
    ),
    "hand-off": (
        shop(front={"description": "x"}, description="Pays."),
        "setup-changed",
        0,
        "tools",
        "Pays.",
    ),
    "approval": (shop(limit=1000), "call-waiting", 0, "approval", "tool-started"),
    "input": (
        shop(swarm=policy(check_input=lambda text: text != "Thanks.")),
        "model-requested",
        3,
        "policy",
        "refused",
    ),
    "output": (
        shop(swarm=policy(check_output=lambda text: text != "Paid.")),
        "message",
        1,
        "policy",
        "refused",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_caught_at_its_event_and_can_be_ignored(recorded, change):
    today, type, place, kind, shown = CHANGES[change]
    seq = [each.seq for each in read_recording(recorded).sessions["s"] if each.type == type][place]
    with pytest.raises(
        AssertionError, match=rf"event {seq} \({type}, .* in its {kind}\."
    ) as caught:
        assert_replays(today, recorded)
    assert shown in str(caught.value)
    assert_replays(today, recorded, ignore=kind)


def test_another_default_agent_and_a_lost_hand_off(recorded):
    with pytest.raises(AssertionError, match=r"event 2 \(turn-started, turn 1\), in its agent"):
        assert_replays(shop(order=-1), recorded)
    with pytest.raises(AssertionError, match=r"event 7 \(tool-call, turn 1\), in its calls"):
        assert_replays(shop(front={"handoffs": []}), recorded, ignore=["tools"])


def test_a_new_check_of_calls(recorded):
    with pytest.raises(AssertionError, match=r"(?s)\(call-waiting, turn 1\).*did not run\. No\."):
        assert_replays(shop(hooks={"validate_tool_call": lambda: "No."}), recorded)


def test_ignoring_one_kind_hides_no_later_difference(recorded):
    today = shop(instructions="New.", limit=1000, hooks={"transform_output": str.upper})
    for ignored, kind in [(["instructions"], "approval"), (["instructions", "approval"], "output")]:
        with pytest.raises(AssertionError, match=f"in its {kind}"):
            assert_replays(today, recorded, ignore=ignored)


def test_an_unknown_kind_is_refused_by_name(recorded):
    with pytest.raises(SwarmlogError, match=r"'instruction'\. Did you mean 'instructions'"):
        assert_replays(shop(), recorded, ignore=["instruction"])


async def test_it_works_in_an_event_loop_awaited_or_not(recorded):
    await assert_replays(shop(), str(recorded))
    with pytest.raises(AssertionError):
        assert_replays(shop(limit=1000), recorded)


@pytest.mark.parametrize("today", [{}, policy(check_input=lambda text: True)])
async def test_a_policy_that_no_longer_refuses(store, today):
    async with running(shop(swarm=policy(check_input=lambda text: False)), store) as runtime:
        await runtime.session("s").send("hi")
    difference = (await verdict(shop(swarm=today), store)).difference
    assert (difference.event.type, difference.event.seq) == ("refused", 4)
    await replays(shop(swarm=today), store, ignore=["policy"])


async def test_a_rate_limit_hides_no_other_policy(store):
    def limited(check):
        return shop(swarm={"policies": [Policy.rate_limit(9), Policy("p", check)]})

    await talk(limited(lambda text: True), store)
    difference = (await verdict(limited(lambda text: text != "Thanks."), store)).difference
    assert (difference.event.type, difference.event.turn) == ("input-passed", 2)


async def test_a_childs_change_is_named_with_its_session(store):
    def boss(instructions):
        helper = Agent("helper", ScriptedModel(["Helped."]), instructions=instructions)
        return Agent(
            "boss", ScriptedModel([call("helper", input="Go."), "Done."]), tools=[helper.as_tool()]
        )

    async with running(boss("Old."), store) as runtime:
        await runtime.session("s").send("hi")
    difference = (await verdict(boss("New."), store)).difference
    assert re.match(r"Session 'child-\w+' differs at event 4 ", str(difference))


async def test_nothing_runs_that_has_an_effect_and_the_store_stays_as_it_is(store):
    ran = []

    def told(*_):
        ran.append("told")

    async def paying(ctx: ToolContext, amount: float) -> None:
        await ctx.state("paid").set(amount)
        ran.append("tool")

    def lifespan():
        yield ran.append("lifespan")

    adapter = SimpleNamespace(set=told, get=told)
    hooks = dict.fromkeys(["on_event", "on_waiting", "on_agent_changed", "logger"], told)
    hooks |= dict.fromkeys(["history_adapter", "state_adapter", "ban_adapter"], adapter)
    model = ScriptedModel(lambda request: ran.append("model") or REPLIES[request.number - 1])
    more = {"hooks": hooks, "states": [State("paid", scope="session")]}
    swarm = shop(function=paying, lifespan=lifespan, model=model, swarm=more)
    await talk(swarm, store)
    assert set(ran) == {"told", "tool", "lifespan", "model"}
    ran.clear()
    before = store.read_bytes()
    await replays(swarm, store)
    assert (ran, store.read_bytes()) == ([], before)
