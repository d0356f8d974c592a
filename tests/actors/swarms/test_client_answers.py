"""A client's answer to a call is input, as a message is, whoever passes it on."""

import pytest

from swarmlog import (
    Agent,
    Hooks,
    InvalidRequest,
    Policy,
    Runtime,
    StepFailed,
    Swarm,
    TurnFailed,
    tool,
    workflow,
)
from swarmlog.testing import ScriptedModel, assert_replays, call
from tests.actors.swarms.desk import results, to
from tests.puppet import outcomes, script, use

LEFT_OUT = "[The result was left out, since it did not pass the checks on input.]"


@pytest.mark.parametrize("verb", ["answer", "deny"])
async def test_input_policies_see_a_clients_answer(session, seen, verb):
    [pending] = (await session.send(script(use("ask_browser", question="Well?")))).pending
    assert (await getattr(session, verb)(pending.call_id, "darn")).status == "done"
    assert (await results(session))[0].endswith(LEFT_OUT)
    assert "darn" not in str(await session.events()) + str(seen.all)


async def test_input_policies_do_not_see_an_operators_answer(session):
    [pending] = (await session.send(script(to("human")))).pending
    assert (await session.answer(pending.call_id, "darn")).text == "darn"


async def test_an_answer_for_a_child_is_checked_once(start, notes):
    session = (await start(policies=[Policy("p", lambda text: not notes(text))])).session("s")
    asked = script(use("expert", input=script(use("ask_browser", question="Well?"))))
    [pending] = (await session.send(asked)).pending
    await session.answer(pending.call_id, "Red.")
    assert notes.all.count(["Red."]) == 1
    assert set(await outcomes(session)) == {"ok"}


async def test_the_hook_changes_a_clients_answer_that_code_passes_on(start):
    runtime = await start(hooks={"transform_input": lambda text: text.replace("1234", "[pin]")})
    session = runtime.session("s")
    [pending] = (await session.send(script(use("ask_browser", question="Well?")))).pending
    await session.answer(pending.call_id, "It is 1234.")
    assert await results(session) == ["It is [pin]."]


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize(("answer", "got"), [("Yes.", "Yes."), ("darn", "denied")])
async def test_a_workflow_never_takes_the_note_for_an_answer(in_child, answer, got, tmp_path):
    taken = []

    @tool(external="client")
    def confirm() -> str: ...

    @workflow
    async def order(flow) -> None:
        try:
            taken.append(await flow.call(confirm))
        except StepFailed as failed:
            taken.append(failed.outcome)

    agent = Agent("a", ScriptedModel([call("order"), "Done."]), tools=[order])
    if in_child:
        agent = Agent("p", ScriptedModel([call("a", input="Go."), "Ok."]), tools=[agent.as_tool()])
    swarm = Swarm("s", [agent], policies=[Policy("p", lambda text: "darn" not in text)])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        await session.answer((await session.send("Order.")).pending[0].call_id, answer)
        await session.export(tmp_path / "s.jsonl")
    await assert_replays(swarm, tmp_path / "s.jsonl")
    assert set(taken) == {got}


async def test_data_that_the_hook_has_made_no_json_reaches_a_workflow_as_text():
    @tool(external="client")
    def card() -> dict: ...

    @workflow
    async def order(flow) -> str:
        return repr(await flow.call(card))

    hooks = {"transform_input": lambda text: text.replace("1234", "***")}
    agent = Agent("a", ScriptedModel([call("order"), "Done."]), tools=[order], hooks=hooks)
    async with Runtime(agent, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        await session.answer((await session.send("Order.")).pending[0].call_id, {"pin": 1234})
        assert "***" in (await results(session))[-1] and await outcomes(session) == ["ok", "ok"]


@tool(external="client")
def locate() -> str: ...


@tool(external="client", background=True)
def locate_later() -> str: ...


async def test_a_direct_call_never_takes_the_note_for_its_result():
    agent = Agent("a", "mock/echo", tools=[locate])
    swarm = Swarm("s", [agent], policies=[Policy("p", lambda text: "darn" not in text)])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        [pending] = (await session.start_tool("locate", key="k")).pending
        assert (await session.answer(pending.call_id, "darn")).decision == "denied"
        with pytest.raises(TurnFailed, match="denied"):
            await session.call_tool("locate", key="k")


async def test_a_background_calls_answer_is_checked_with_the_deps_of_its_own_turn():
    deps_of = {}
    model = ScriptedModel([call("locate_later"), "Asked.", "Hello.", "Found."])
    policy = Policy("p", lambda text, ctx: deps_of.update({text: ctx.deps}) or True)
    swarm = Swarm("s", [Agent("a", model, tools=[locate_later])], policies=[policy])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        await session.send("Where am I?", deps="first")
        await session.send("Hi.", deps="second")
        [pending] = await runtime.pending()
        await session.answer(pending.call_id, "Oslo")
    assert deps_of["Oslo"] == "first"


@pytest.mark.parametrize("is_background", [False, True])
@pytest.mark.parametrize("checker", ["policy", "hook"])
@pytest.mark.parametrize("loader", ["none", "empty", "broken", "working"])
async def test_an_answer_waits_for_the_deps_that_its_checks_need(
    is_background, checker, loader, tmp_path
):
    got, asking = set(), locate_later if is_background else locate

    def look(text, ctx):
        got.add(ctx.deps)
        return text if checker == "hook" else True

    def reply(request):
        return call(asking.name) if request.messages[-1].text == "Where am I?" else "Fine."

    loaders = {"empty": lambda: None, "broken": lambda: 1 / 0, "working": lambda: "token"}
    swarm = Swarm(
        "s",
        [Agent("a", ScriptedModel(reply), tools=[asking])],
        policies=[Policy("p", look)] * (checker == "policy"),
        hooks=Hooks(
            load_deps=loaders.get(loader), transform_input=look if checker == "hook" else None
        ),
    )
    async with Runtime(swarm, tmp_path / "log", "inline") as runtime:
        await runtime.session("s").send("Where am I?", deps="token")
    async with Runtime(swarm, tmp_path / "log", "inline") as runtime:
        session, [pending] = runtime.session("s"), await runtime.pending()
        if loader != "working":
            with pytest.raises(InvalidRequest, match="Answer it with deps="):
                await session.answer(pending.call_id, "Oslo")
        await session.answer(pending.call_id, "Oslo", deps=None if loader == "working" else "token")
        assert await results(session) == ["Oslo"]
    assert got == {"token"}


async def test_the_answer_to_an_undo_in_a_stopped_child_is_checked():
    @tool
    def hold() -> str:
        return "Held."

    @workflow
    async def order(flow) -> None:
        await flow.call(hold, undo=locate)
        await flow.call(locate)

    child = Agent("a", ScriptedModel([call("order")]), tools=[order])
    agent = Agent("p", ScriptedModel([call("a", input="Go.")]), tools=[child.as_tool()])
    swarm = Swarm("s", [agent], policies=[Policy("p", lambda text: "darn" not in text)])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        await session.send("Order.")
        await session.cancel()
        [pending] = await runtime.pending()
        assert (await session.answer(pending.call_id, "darn")).decision == "denied"
