"""Whatever a session went through, the code that it ran on shows no difference."""

import asyncio
from types import SimpleNamespace

import pydantic
import pytest

from swarmlog import Agent, Policy, State, Storage, Swarm, SwarmlogError, ToolContext, tool
from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.events.values import Native
from swarmlog.testing import ScriptedModel, call
from tests.features.forging import smithy
from tests.features.graphs import project
from tests.history.taping import replays, running, verdict
from tests.puppet import Puppet, arrival, fail, held, of_type, once, raw, script, until, use
from tests.shop import clerk, receipt, refund


async def test_crashes_and_resumes(store, gate, ledger):
    agent = clerk(settings={"max_tool_calls": 2})
    calls = [use("pay", ledger=ledger, after=gate), use("look", gate=gate)]
    async with running(agent, store) as runtime:
        await runtime.session("s").start(script(calls, use("pay", ledger=ledger)))
        await runtime.session("s").start("queued")
        await arrival(gate, 2)
    gate.touch()
    async with running(agent, store) as runtime:
        (pending,) = (await runtime.session("s").wait()).pending
        await replays(agent, store, holding=["turn-waiting"])
        await runtime.session("s").deny(pending.call_id, "No.")
        await runtime.session("s").wait()
    await replays(agent, store, holding=["turn-resumed", "message-queued"])


async def test_a_turn_that_lost_its_deps_in_a_crash(store, gate):
    agent = Agent("a", Puppet(), instructions=lambda ctx: f"Serve {ctx.deps}.")
    async with running(agent, store) as runtime:
        await runtime.session("s").start(script(held(gate)), deps="Ada")
        await arrival(gate)
    gate.touch()
    async with running(agent, store) as runtime:
        assert (await runtime.session("s").wait()).status == "failed"
        await runtime.session("s").retry(deps="Ada")
    await replays(agent, store, deps="Ada")


async def test_a_change_after_a_crash_is_found_though_deps_are_passed(store, gate):
    agent = Agent("a", Puppet(), instructions=lambda: "Serve.")
    async with running(agent, store) as runtime:
        await runtime.session("s").start(script(held(gate)))
        await arrival(gate)
    gate.touch()
    async with running(agent, store) as runtime:
        assert (await runtime.session("s").wait()).status == "done"
    asked = iter(["Serve.", "Refuse."])
    changed = Agent("a", Puppet(), instructions=lambda: next(asked))
    found = await verdict(changed, store, deps="Ada")
    assert found.difference and not found.unchecked


async def test_a_turn_that_stalls_and_is_retried(store, gate):
    for life in range(1, 5):
        async with running(clerk(), store) as runtime:
            await runtime.session("s").start(script(held(gate)), key="k")
            await arrival(gate, life)
        await replays(clerk(), store)  # It is still running.
    async with running(clerk(), store) as runtime:
        assert (await runtime.session("s").wait()).status == "failed"
        gate.touch()
        await runtime.session("s").retry()
    await replays(clerk(), store)


async def test_cancels_interrupts_failures_and_time_outs(store, gate, ledger, tmp_path):
    async with running(clerk(), store) as runtime:
        session = runtime.session("s")
        await session.start(script(use("pay", ledger=ledger, before=gate)))
        await arrival(gate)
        await session.cancel()
        await session.start(script(held(gate)))
        await arrival(gate, 2)
        await session.send("instead", on_busy="interrupt")
        await session.send(script(once(tmp_path / "once", fail("It is down."), "up")))
        await session.retry()
        await session.send(script(use("pay_hurried", ledger=ledger, before=gate)))
        await session.send(script(use("pay_unsure"), use("pay_unsure")))
        await session.cancel()
    await replays(clerk(), store, holding=["stop-requested", "call-waiting"])


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_parallel_calls_in_either_order(store, tmp_path, order):
    agent = clerk(settings={"max_tool_calls": 3})
    calls = [use("look", gate=tmp_path / name) for name in "ab"]
    async with running(agent, store) as runtime:
        session = runtime.session("s")
        await session.start(script([*calls, raw("echo", "{"), use("nothing")]))
        for count, name in enumerate(order, 3):
            (tmp_path / name).touch()

            async def has_ended(count=count):
                return len(await of_type(session, "tool-result")) >= count

            await until(has_ended)
        await session.wait()
    await replays(agent, store)


async def test_answers_and_deadlines(store, ledger):
    async with running(clerk(), store) as runtime:
        session = runtime.session("s")
        (pending,) = (await session.send(script(use("ask_browser", question="?")))).pending
        await session.answer(pending.call_id, "x" * 60_000)
        (pending,) = (await session.send(script(use("refund", ledger=ledger, amount=500)))).pending
        await session.approve(pending.call_id, by="manager")
        late = script(use("pay_approved", ledger=ledger))
        await session.send(late, settings={"wait_timeout": 0.01})
        await until(lambda: runtime.sessions(status="done"))
    await replays(clerk(), store, holding=["call-approved"])


async def test_hand_offs_moves_and_operators(store, gate):
    front = Agent("front", Puppet(), handoffs=["clerk", "person"])
    swarm = Swarm("shop", [front, clerk(), Agent("person", operator=True)])
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        await session.send(script(use("transfer_to_clerk"), use("transfer_back")))
        await session.start(script(held(gate)))
        await arrival(gate)
        await session.go_to("clerk")
        await session.flush()
        gate.touch()
        await session.wait()
        await session.add_message("Be brief.")
        await session.go_to("person")
        await session.answer((await session.send("Anyone?")).pending[0].call_id, "Yes.")
        await session.deny((await session.send("Again?")).pending[0].call_id)
    await replays(swarm, store, holding=["steered", "briefed", "history-flushed"])


async def test_children_with_their_waits_and_files(store, ledger):
    helper = Agent("helper", Puppet(), tools=[refund, receipt])
    boss = Agent("boss", Puppet(), tools=[helper.as_tool()], settings={"max_tool_calls": 2})
    tasks = script(use("refund", ledger=ledger, amount=500)), script(use("receipt"))
    async with running(boss, store) as runtime:
        session = runtime.session("s")
        reply = await session.send(script([use("helper", input=each) for each in tasks]))
        await session.approve(reply.pending[0].call_id)
        await session.send(script(use("helper", input=tasks[0])))
        await session.cancel()
    await replays(boss, store, holding=["child-ended", "file-created"])


@pytest.mark.parametrize("rescue", ["flush", "recomplete", "custom"])
async def test_rescue_with_a_random_placeholder(store, rescue):
    settings = {"rescue": rescue, "retries": 0, "placeholders": [f"Sorry {n}." for n in range(99)]}
    agent = Agent("a", ScriptedModel(lambda _: "<tool>x()</tool>"), settings=settings)
    async with running(agent, store) as runtime:
        assert (await runtime.session("s").send("hi")).text.startswith("Sorry")
    await replays(agent, store, holding=["rescued", "reply-rejected"])


async def test_compaction_whose_model_is_down_at_first(store):
    faults = [ProviderError("It is down.")]

    def reply(request):
        return faults.pop() if request.purpose != "chat" and faults else "Fine."

    agent = Agent("a", ScriptedModel(reply), settings={"compact": True, "keep_messages": 2})
    async with running(agent, store) as runtime:
        for number in range(6):
            await runtime.session("s").send(f"Message {number}")
        await (await runtime.session("s").fork("fork")).send("One more")
    await replays(agent, store, holding=["summarized"])
    await replays(agent, store, "fork")


async def test_bans_the_rate_limit_and_a_clients_budget(store):
    listed, told = [], []
    policies = [Policy("manners", lambda text: text != "rude", autoban=True), Policy.rate_limit(3)]
    adapter = SimpleNamespace(get=lambda: told.append("get") or listed, set=lambda: None)
    agent = Agent("a", ScriptedModel(lambda _: "Fine."))
    swarm = Swarm("shop", [agent], policies=policies, hooks={"ban_adapter": adapter})
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        await runtime.session("other", client="s").send("spending")
        spent = await session.send("hi", settings={"client_token_budget": 1})
        assert "client_token_budget" in spent.error
        assert [(await session.send(it)).status for it in ("rude", "a", "b")] == [
            *("refused", "done", "refused")
        ]
        listed.append("s")
        await session.send("listed")
        listed.clear()
        await runtime.ban("s")
        assert "banned" in (await session.send("banned")).error
    told.clear()
    await replays(swarm, store, holding=["ban", "refused"])
    assert not told


async def test_state_files_rollups_and_direct_calls(store):
    @tool
    async def count(ctx: ToolContext) -> int:
        return await ctx.state("n").update(lambda n: n + 1)

    async def instructions(ctx):
        return f"{await ctx.state('n').get()} {await ctx.storage('notes').list()} {ctx.deps}"

    agent = clerk(instructions=instructions)
    agent.tools["count"] = count
    swarm = Swarm("shop", [agent], states=[State("n", 0)], storages=[Storage("notes")])
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        await session.storage("notes").upsert({"id": 1})
        await session.send(script(use("count"), use("rows", count=2)), deps="token")
        await session.state("n").set(7)
        await session.send("Read it.", files=[("note.txt", b"Hello")], deps="token")
        await session.call_tool("receipt", {})
        with pytest.raises(SwarmlogError):
            await session.call_tool("missing", {})
    await replays(swarm, store, holding=["state-changed", "file-created"], deps="token")
    assert "None" in str((await verdict(swarm, store)).difference)


async def test_what_another_stream_answered_is_no_difference_but_is_owned_up_to(store):
    async def instructions(ctx):
        return f"Their name is {await ctx.state('name').get()}."

    def swarm(**more):
        agent = Agent("a", Puppet(), instructions=instructions, **more)
        return Swarm("shop", [agent], states=[State("name", scope="client")])

    async with running(swarm(), store) as runtime:
        await runtime.session("s").state("name").set("Ada")
        await runtime.session("s").send("hi")
    found = await verdict(swarm(), store)
    assert (found.difference, found.unchecked) == (None, {"s": [4]})
    assert "in its tools" in str((await verdict(swarm(tools=[receipt]), store)).difference)


async def test_structured_output_whose_class_asks_for_more_and_for_less_than_its_schema(store):
    class Even(pydantic.BaseModel):
        n: int

        @pydantic.field_validator("n")
        def _even(cls, n):
            assert n % 2 == 0
            return n

    agent = Agent("a", ScriptedModel(["no JSON", {"n": 1}, {"n": "2"}]))
    async with running(agent, store) as runtime:
        assert (await runtime.session("s").send("hi", output=Even)).output.n == 2
    await replays(agent, store, holding=["reply-rejected"])


async def test_configure_and_a_runtimes_model(store):
    agent = Agent("a", "openai/gpt-5.4", options={"max_tokens": 9})
    async with running(agent, store, model=Puppet()) as runtime:
        for changes in ({}, {"keep_messages": 0, "system_prompt": "Be brief."}):
            await runtime.configure(**changes)
            await runtime.session("s").send("hi")
    async with running(agent, store, model="mock/echo") as runtime:
        await runtime.session("s").send("hi")
        await replays(agent, store)
        await runtime.configure(transform_output=str.upper)
        await runtime.session("s").send("hi")
    found = await verdict(agent, store)
    assert (found.difference, len(found.unchecked["s"])) == (None, 1)
    await replays(runtime.swarm, store, ignore=["output"])


async def test_configure_before_the_start(store):
    runtime = running(agent := clerk(), store)
    await runtime.configure(system_prompt="Be brief.")
    async with runtime:
        await runtime.session("s").send("hi")
    await replays(agent, store)


async def test_a_configured_hook_is_checked_in_the_runtimes_swarm(store):
    runtime = running(clerk(), store)
    await runtime.configure(transform_output=str.upper)
    async with runtime:
        await runtime.session("s").send("hi")
    await replays(runtime.swarm, store)
    await runtime.configure(transform_output=str.title)
    assert "in its output" in str((await verdict(runtime.swarm, store)).difference)


async def test_hooks_that_would_change_their_own_result_again(store):
    def doubled(calls):
        return [each._replace(arguments={"value": each.arguments["value"] * 2}) for each in calls]

    agent = clerk(hooks={"map_tool_calls": doubled, "transform_output": lambda text: f"{text}!"})
    async with running(agent, store) as runtime:
        await runtime.session("s").send(script(use("echo", value=1)))
    assert not (await verdict(agent, store)).difference


async def test_a_hook_that_timed_out(store):
    slow = [True]

    async def check(text):
        return await asyncio.Event().wait() if slow and slow.pop() else True

    agent = Agent("a", Puppet(), settings={"tool_timeout": 1})
    swarm = Swarm("shop", [agent], policies=[Policy("slow", check)])
    async with running(swarm, store) as runtime:
        assert "took over" in (await runtime.session("s").send("hi")).error
        await runtime.session("s").retry()
    await replays(swarm, store)


async def test_signed_thinking_does_not_make_an_ignored_prompt_count(store):
    thought = Native(provider="anthropic", parts=({"signature": b"\xff"},), bound=True)
    model = ScriptedModel([Completion("", (ProposedCall("receipt", ""),), native=thought), "Done."])
    async with running(Agent("a", model, tools=[receipt]), store) as runtime:
        await runtime.session("s").send("hi")
    today = Agent("a", model, tools=[receipt], instructions="New.")
    await replays(today, store, ignore=["instructions"])


async def test_a_fork_at_every_event(store, ledger):
    helper = Agent("helper", Puppet(), tools=[receipt])
    tools = [refund, helper.as_tool()]
    agent = Agent("a", Puppet(), tools=tools, instructions=lambda ctx: f"This is {ctx.session}.")
    calls = use("refund", ledger=ledger, amount=1), use("helper", input=script(use("receipt")))
    async with running(agent, store) as runtime:
        await runtime.session("s").send(script(["Paying.", calls[0]], calls[1]))
        for event in await runtime.session("s").events():
            await runtime.session("s").fork(name := f"fork-{event.seq}", at=event.seq)
            reply = await runtime.session(name).send(script(calls[event.seq % 2]))
            await runtime.session(name).approve(reply.pending[0].call_id)
            await replays(agent, store, name, holding=["forked"])


async def test_forks_of_a_child_and_within_a_ban_or_a_move(store, gate):
    helper = Agent("helper", Puppet(), handoffs=["a"])
    agents = [Agent("a", Puppet(), tools=[helper.as_tool()]), helper]
    swarm = Swarm("shop", agents, policies=[Policy.rate_limit(1, autoban=True)])
    async with running(swarm, store) as runtime:
        session = runtime.session("s")
        await session.start(script(held(gate, use("helper", input="hi"))))
        await arrival(gate)
        await session.go_to("helper")
        await session.go_back()
        await session.start("too fast")
        gate.touch()
        assert (await session.wait()).status == "refused"
        (child,) = await of_type(session, "child-ended")
        await runtime.session(child.session).fork("orphan")
        await replays(swarm, store, "orphan")
        for event in await session.events():
            await session.fork(f"fork-{event.seq}", at=event.seq)
            await replays(swarm, store, f"fork-{event.seq}")


async def test_forging_with_redacted_source_and_a_judge_that_is_down(store):
    agent = smithy.smith()
    down = smithy.sandboxed("other", description=smithy.cues(judge="down"))
    async with running(agent, store, model=smithy.Smith()) as runtime:
        session = runtime.session("s")
        await session.send(script(use("forge_tool", **down)))
        await session.send(script(use("forge_tool", **smithy.sandboxed(code=[smithy.CODE]))))
        await session.forge(smithy.sandboxed())
        await session.forge(smithy.doubling())
        await smithy.used(session, "halve")
        await session.promote("halve")
        await runtime.session("t").send(script(use("halve", n=5)))
    await replays(agent, store, holding=["tool-forged", "tool-reviewed"])
    await replays(agent, store, "t", holding=["tools-inherited"])


async def test_a_graph_after_its_folder_has_changed(store, folder):
    project.make(folder)
    replies = [project.BROKEN, project.RIGHT, ProviderError("It is down.")]
    agent = project.agent_of("PlanGenerationGraph", replies)
    async with running(agent, store) as runtime:
        statuses = [(await runtime.session("s").send(project.REQUEST)).status for _ in range(2)]
    assert statuses == ["done", "failed"]
    (folder / "shop" / "pricing.py").unlink()
    await replays(agent, store, holding=["node-entered"])


async def test_a_long_session(store):
    agent = Agent(
        "a",
        ScriptedModel(lambda it: "Done." if it.number % 2 == 0 else call("receipt")),
        tools=[receipt],
    )
    async with running(agent, store) as runtime:
        for number in range(40):
            await runtime.session("s").send("hi", settings={"keep_messages": number})
    await replays(agent, store)
