import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field

from swarmlog import (
    Agent,
    ConfigurationError,
    Flow,
    InvalidRequest,
    Overloaded,
    Settings,
    StepFailed,
    Swarm,
    SwarmlogError,
    ToolContext,
    TurnFailed,
    tool,
    workflow,
)
from swarmlog.events.stores.sqlite.log import SqliteLog
from swarmlog.testing import ScriptedModel, call

B1 = {"booking": "B1"}


@tool
def echo(value: object = None) -> object:
    return value


TOOLS = {"echo": echo}


async def helper(flow, value):
    return await flow.call(TOOLS["echo"], {"value": value})


def cancel_flight(air, **rules):
    freeze, unfreeze, refund = air.freeze, air.unfreeze, air.refund

    @workflow(**rules)
    async def cancel_flight(flow: Flow, booking: str) -> str:
        """Cancel a flight and refund it."""
        await flow.call(freeze, {"booking": booking}, undo=unfreeze)
        if await flow.wait("airline", timeout=timedelta(days=2)) != "confirmed":
            raise RuntimeError("The airline refused.")
        return await flow.call(refund, {"booking": booking})

    return cancel_flight


async def test_the_model_is_offered_the_workflow_and_none_of_its_steps(air):
    requests = []
    model = ScriptedModel(
        lambda it: requests.append(it) or [call("freeze", **B1), "No."][it.number - 1]
    )
    agent = Agent("desk", model, tools=[cancel_flight(air)])
    async with air.running(swarm=Swarm("air", [agent])) as session:
        await session.send("Freeze it.")
        with pytest.raises(TurnFailed, match="no tool 'freeze'"):
            await session.call_tool("freeze", B1)
    [offered] = requests[0].tools
    assert (offered["name"], [*offered["parameters"]["properties"]]) == ("cancel_flight", [*B1])
    assert offered["description"] == "Cancel a flight and refund it." and not air.done


async def test_a_workflow_goes_on_across_restarts_and_repeats_nothing(air):
    tool = cancel_flight(air)
    async with air.running(tool) as session:
        reply = await session.start_tool("cancel_flight", B1, key="k")
        assert (reply.status, reply.pending[0].kind) == ("waiting", "signal")
    async with air.running(tool) as session:
        assert (await session.start_tool("cancel_flight", B1, key="k")).turn == 1
        [refund] = (await session.signal("airline", "confirmed", key="a")).pending
    async with air.running(tool) as session:
        assert (await session.approve(refund.call_id)).text == "refund done"
        assert (await session.signal("airline", "refused", key="a")).text == "refund done"
        assert await session.call_tool("cancel_flight", B1, key="k") == "refund done"
    assert air.done == ["freeze B1", "refund B1"]


async def test_in_the_background_the_chat_goes_on_and_a_signal_gives_the_notices_reply(air):
    async with air.running(cancel_flight(air, background=True)) as session:
        assert (await session.send("cancel_flight")).status == "done"
        await session.signal("other")
        reply = await session.signal("airline", "no")
        assert reply.status == "done" and "The airline refused." in reply.text
    assert air.done == ["freeze B1", "unfreeze B1"]


async def test_a_workflow_takes_approval(air):
    async with air.running(cancel_flight(air, approval=lambda booking: booking == "B1")) as session:
        [pending] = (await session.send("cancel_flight")).pending
        assert (pending.tool, air.done) == ("cancel_flight", [])
        assert (await session.approve(pending.call_id)).pending[0].kind == "signal"


async def test_early_signals_are_kept_in_order_and_keep_their_types(air):
    values = ["12", 12, None, {"a": [1.5]}, ""]

    @workflow
    async def collect(flow: Flow):
        return [await flow.wait("a/b") for _ in values]

    async with air.running(collect) as session:
        with pytest.raises(InvalidRequest, match="no session 's'"):
            await session.signal("a/b")
        await session.add_message("Hello.")
        for value in values:
            assert (await session.signal("a/b", value)).status == "done"
        with pytest.raises(InvalidRequest, match="signal 'a/b' cannot be stored"):
            await session.signal("a/b", object())
        assert await session.call_tool("collect") == values


async def test_kept_signals_are_bounded(air):
    agent = Agent("desk", ScriptedModel([]), tools=[cancel_flight(air)])
    async with air.running(swarm=Swarm("air", [agent], settings=Settings(max_queued=1))) as session:
        await session.start_tool("cancel_flight", B1)
        for _ in range(2):
            await session.signal("stray", key="k")
        with pytest.raises(Overloaded, match="max_queued"):
            await session.signal("stray")
        assert (await session.signal("airline", "confirmed")).pending[0].tool == "refund"


async def test_time_is_recorded_and_waits_end_on_time(air):
    @workflow
    async def patient(flow: Flow):
        began = await flow.now()
        await flow.sleep(timedelta(hours=1))
        await flow.sleep(0)
        try:
            await flow.wait("never", timeout=60)
        except TimeoutError:
            return (await flow.now() - began).total_seconds()

    async with air.running(patient) as session:
        assert (await session.start_tool("patient")).pending[0].kind == "sleep"
    async with air.running(patient) as session:
        await air.clock.advance(timedelta(days=1))
        assert float((await session.wait()).text) == pytest.approx(3660)


@pytest.mark.parametrize("lag", [0, 0.1])
async def test_a_fake_clock_stops_at_each_sleep_of_a_background_workflow(air, lag, monkeypatch):
    async def late_heads(log, swarm, read=SqliteLog.session_heads):
        await asyncio.sleep(lag)  # The workflow falls asleep while the clock looks for work.
        return await read(log, swarm)

    monkeypatch.setattr(SqliteLog, "session_heads", late_heads)

    @tool
    async def remind() -> None:
        await asyncio.sleep(0.01)

    @workflow(background=True)
    async def nag(flow: Flow, booking: str):
        began = await flow.now()
        for _ in range(3):
            await flow.call(remind)
            await flow.sleep(60)
        return f"It took {await flow.now() - began}."

    model = ScriptedModel([call("nag", **B1), "I will.", "Done."])
    async with air.running(swarm=Swarm("air", [Agent("desk", model, tools=[nag])])) as session:
        await session.send("Remind me.")
        await air.clock.advance(1000)
        *_, notice, answer = await session.history()
        assert notice.text.endswith("It took 0:03:00.") and answer.text == "Done."


@pytest.mark.parametrize("named_by", ["alias", "validation_alias", "serialization_alias"])
async def test_a_call_is_refused_if_it_would_lose_a_models_field(air, named_by):
    class Line(BaseModel):
        dry_run: bool = Field(False, **{named_by: "dryRun"})
        cache: int = Field(0, exclude=True)

    class Order(BaseModel):
        lines: list[Line]

    @tool
    def pay(order: Order) -> bool:
        air.done.append("pay")
        return order.lines[0].dry_run

    @workflow
    async def rehearse(flow: Flow, dry_run: bool):
        order = Order(lines=[Line().model_copy(update={"dry_run": dry_run, "cache": 1})])
        return await flow.call(pay, {"order": order})

    async with air.running(rehearse, pay) as session:
        reply = await session.start_tool("rehearse", {"dry_run": True})
        if named_by == "alias":
            assert reply.text == "true"
        else:
            assert "'pay' would lose 'order.lines.0.dry_run'" in reply.error
            order = Order(lines=[Line().model_copy(update={"dry_run": True})])
            for method in session.call_tool, session.start_tool, session.approve:
                with pytest.raises(InvalidRequest, match=r"lose 'order\.lines\.0\.dry_run'"):
                    await method("pay", arguments={"order": order})
            assert not air.done
        assert await session.call_tool("rehearse", {"dry_run": False}) is False


async def test_results_keep_their_types_and_the_body_runs_once(air):
    values, runs = ["12", 12, None, [True], "null", *[7] * 100], []

    @workflow
    async def many(flow: Flow):
        runs.append(1)
        return [await helper(flow, each) for each in values]

    async with air.running(many) as session:
        assert await session.call_tool("many") == values
        assert len(runs) == 1


async def test_gather_runs_side_by_side_and_keeps_the_order(air):
    both = asyncio.Barrier(2)

    @tool
    async def meet(value: int) -> int:
        await both.wait()
        return value

    async def two_steps(flow):
        return [await helper(flow, "a"), await helper(flow, "b")]

    @workflow
    async def side(flow: Flow):
        steps = [flow.call(meet, {"value": each}) for each in (1, 2)]
        met = await flow.gather(*steps, two_steps(flow), flow.wait("go"), flow.gather())
        return [met, await flow.wait("end")]

    async with air.running(side) as session:
        await session.start_tool("side")
        await session.signal("go", 3)
        assert (await session.signal("end", 4)).text == '[[1, 2, ["a", "b"], 3, []], 4]'


async def test_a_failed_step_says_why(air):
    air.faults["hold"] = ValueError("No seats.")
    air.loses("charge")
    steps = air.hold, air.charge, air.refund

    @workflow
    async def trying(flow: Flow):
        outcomes = []
        for step in steps:
            try:
                await flow.call(step, B1)
            except StepFailed as error:
                outcomes.append(error.outcome)
        return " ".join(outcomes)

    async with air.running(trying) as session:
        [pending] = (await session.start_tool("trying")).pending
        assert (await session.deny(pending.call_id)).text == "error unknown denied"


class Verdict(BaseModel):
    fair: bool


async def test_a_childs_tokens_and_waits_are_the_parents(air):
    script = [call("cancel_flight", **B1), '{"fair": true}']
    judge = Agent("judge", ScriptedModel(script), tools=[cancel_flight(air)])
    writer = Agent("writer", ScriptedModel(["12"]))

    @workflow
    async def review(flow: Flow):
        verdict = await flow.run(judge, "Is it fair?", output=Verdict)
        return [verdict.fair, await flow.run(writer, "A number.")]

    async with air.running(review) as session:
        assert (await session.start_tool("review")).pending[0].kind == "signal"
        [pending] = (await session.signal("airline", "confirmed")).pending
        reply = await session.approve(pending.call_id)
        assert reply.text == '[true, "12"]' and reply.usage.total > 0


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda flow: flow.call(echo, {"value": object()}), "arguments of 'echo' cannot be stored"),
        (lambda flow: flow.call(len), "uses="),
        (lambda flow: flow.call(echo, {"x": 1}, undo=echo), "does not take that call's arguments"),
        (lambda flow: asyncio.gather(flow.call(echo)), "Use flow.gather"),
        (lambda flow: flow.sleep("soon"), "seconds or a timedelta"),
        (lambda flow: asyncio.sleep(0, object()), "result of workflow 'wrong' cannot be stored"),
    ],
)
async def test_a_mistake_gets_a_clear_error(air, step, error):
    @workflow(uses=[echo])
    async def wrong(flow: Flow):
        return await step(flow)

    async with air.running(wrong) as session:
        with pytest.raises(TurnFailed, match=error):
            await session.call_tool("wrong")


def test_what_cannot_be_a_workflow_is_refused():
    async def no_flow(booking: str): ...

    async def with_context(flow: Flow, ctx: ToolContext): ...

    for body, error in [(len, "async def"), (no_flow, "flow: Flow"), (with_context, "context")]:
        with pytest.raises(ConfigurationError, match=error):
            workflow(body)


async def test_the_order_of_a_set_or_of_keys_is_no_other_step(air):
    orders = [["b", "a"], ["a", "b"]]

    @tool
    def count(seats: list[int | str], prices: dict[str, int]) -> list[int | str]:
        return seats

    @workflow
    async def trip(flow: Flow):
        prices = dict.fromkeys(orders.pop() if orders else "ab", 1)
        seats = await flow.call(count, {"seats": {*"edcba", 10, 9}, "prices": prices})
        await flow.wait("go")
        return seats

    async with air.running(trip) as session:
        await session.start_tool("trip")
        assert (await session.signal("go")).text == '[9, 10, "a", "b", "c", "d", "e"]'


async def test_as_tool_takes_input_approval_and_background(air):
    class Case(BaseModel):
        booking: str

    child = Agent("clerk", ScriptedModel(lambda request: request.messages[-1].text))
    ask = child.as_tool(input=Case, approval=lambda booking: f"About {booking}.", background=True)
    async with air.running(ask) as session:
        assert (await session.send("clerk")).status == "done"
        [pending] = await air.runtime.pending()
        assert pending.reason == "About B1."
        with pytest.raises(InvalidRequest, match="booking"):
            await session.approve(pending.call_id, arguments={})
        assert '{"booking":"B1"}' in (await session.approve(pending.call_id)).text


@pytest.mark.parametrize("own", [True, False])
async def test_as_tool_stops_its_child_at_the_timeout(air, own):
    async def never(request):
        await asyncio.Event().wait()

    slow = Agent("slow", ScriptedModel(never)).as_tool(timeout=0.1 if own else None)
    desk = Agent("desk", "mock/echo", tools=[slow], settings={"tool_timeout": 60 if own else 0.1})
    async with air.running(swarm=Swarm("air", [desk])) as session:
        with pytest.raises(TurnFailed, match=r"timed out at 0\.1 s"):
            await session.call_tool("slow", {"input": "Hello."})
        [ended] = [each for each in await session.events() if each.type == "child-ended"]
        assert (await air.runtime.session(ended.session).wait()).status == "cancelled"


@pytest.mark.parametrize("kind", ["signal", "sleep"])
async def test_call_tool_says_what_a_workflow_waits_for(air, kind):
    @workflow
    async def pause(flow: Flow) -> None:
        await (flow.wait("airline") if kind == "signal" else flow.sleep(60))

    async with air.running(pause) as session:
        with pytest.raises(SwarmlogError, match=f"its {kind}.*start_tool"):
            await session.call_tool("pause")
