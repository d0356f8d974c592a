import json

import pytest
from pydantic import BaseModel

from swarmlog import Agent, ConfigurationError, InvalidRequest, SessionBusy, Swarm
from tests.actors.swarms.desk import BACK, fresh, results, texts, to
from tests.providers.server import Say, call
from tests.puppet import arrival, held, lines, of_type, outcomes, said, script, until, use


def offered(request):
    return [each["name"] for each in request["tools"] if each["name"].startswith("transfer")]


async def test_the_new_agent_answers_in_the_same_turn(session, seen):
    reply = await session.send(script(to("b"), "Here is b."))
    assert (reply.text, reply.agent, reply.turn) == ("Here is b.", "b", 1)
    assert "transfer_back" not in offered(seen.all[0])
    assert offered(seen.last) == ["transfer_to_a", "transfer_to_c", "transfer_back"]
    assert seen.last["system"] == "You are b."
    assert (await session.send("next")).agent == "b"


async def test_going_back_pops_the_stack(session):
    await session.send(script(to("b"), to("c")))
    assert await session.stack() == ["b", "c"]
    assert [await session.go_back() for _ in range(3)] == ["b", "a", "a"]
    moves = [(each.previous, each.agent) for each in await of_type(session, "agent-changed")]
    assert moves == [("a", "b"), ("b", "c"), ("c", "b"), ("b", "a")]
    stacks = [each.stack for each in await of_type(session, "stack-changed")]
    assert stacks == [["b"], ["b", "c"], ["b"], []]


async def test_code_moves_a_session_with_no_model_call(session, seen):
    assert (await session.active_agent(), await session.stack()) == ("a", [])
    assert [await session.go_to("c"), await session.go_default()] == ["c", "a"]
    assert (await session.stack(), await session.go_back(), seen.all) == (["c", "a"], "c", [])
    assert (await session.send(script(BACK))).agent == "a"
    with pytest.raises(InvalidRequest, match=r"no agent 'humen'.*human"):
        await session.go_to("humen")


@pytest.mark.parametrize("way_home", [to("a"), BACK])
async def test_a_second_move_to_one_agent_is_a_recursion(session, way_home):
    for _ in range(2):  # Each turn has a count of its own.
        assert (await session.send(script(to("b"), way_home))).status == "done"
    reply = await session.send(script(to("b"), way_home, to("b")))
    assert (reply.status, reply.agent) == ("failed", "a")
    assert "a → b → a → b" in reply.error
    assert (await session.send("on")).text == "heard on"


@pytest.mark.parametrize("order", [1, -1])
async def test_a_hand_off_waits_for_the_call_beside_it(session, seen, ledger, order):
    reply = await session.send(script([to("b"), use("pay_approved", ledger=ledger)][::order]))
    assert (reply.status, await session.active_agent()) == ("waiting", "a")
    reply = await session.approve(reply.pending[0].call_id)
    assert (reply.agent, await outcomes(session), len(lines(ledger))) == ("b", ["ok", "ok"], 1)
    assert [each["role"] for each in seen.last["messages"]] == ["user", "assistant", "tool", "tool"]


async def test_only_the_first_hand_off_of_a_reply_happens(session):
    assert (await session.send(script([to("b"), to("human")]))).agent == "b"
    assert sorted(await outcomes(session)) == ["error", "ok"]


async def test_a_hand_off_to_where_code_has_just_gone_moves_the_turn(session, gate):
    await session.start(script(held(gate, to("b"))))
    await arrival(gate)
    await session.go_to("b")
    gate.touch()
    assert ((await session.wait()).agent, await session.stack()) == ("b", ["b"])


async def test_an_agent_does_not_see_the_earlier_calls_of_another(session, seen):
    first = script(use("echo", value="a's"), to("b"), use("echo", value="b's"))
    await session.send(first)
    await session.send("more")
    assert texts(seen.last) == [first, "", "b's", "done", "more"]


@pytest.mark.parametrize("other", ["responses", "chat"])
async def test_a_conversation_goes_from_anthropic_to_openai_and_back(
    server, start, monkeypatch, other
):
    def weather(city: str) -> str:
        return f"Sunny in {city}."

    agents = [
        Agent(name, **server.model(protocol, monkeypatch), tools=[weather], handoffs=[peer])
        for name, protocol, peer in [("a", "messages", "b"), ("b", other, "a")]
    ]
    server.script(
        Say("Look.", [call("weather", city="Oslo"), call("transfer_to_b")], thinking="A thinks."),
        Say(calls=[call("weather", city="Rome")], thinking="B thinks."),
        Say(calls=[call("transfer_back")], thinking="B thinks on."),
        Say("Both sunny.", thinking="A thinks on."),
        *(call("transfer_to_b"), "Bye."),
    )
    session = (await start(Swarm("pair", agents))).session("s")
    assert [(await session.send(text)).text for text in "12"] == ["Both sunny.", "Bye."]
    route = ["messages", other, other, "messages", "messages", other]
    assert [each.protocol for each in server.requests] == route
    assert "A thinks" not in json.dumps(server.bodies[1])
    assert "B thinks" not in json.dumps(server.bodies[3])
    assert "Sunny in Rome." in json.dumps(server.bodies[3])


async def test_an_operator_answers_each_turn_until_it_is_moved(runtime, session, seen):
    [pending] = (await session.send(script(to("human")))).pending
    assert (pending.kind, pending.tool) == ("operator", "human")
    assert pending in await runtime.pending()
    with pytest.raises(InvalidRequest, match="empty"):
        await session.answer(pending.call_id, " ")
    reply = await session.answer(pending.call_id, "Hello.")
    assert (reply.status, reply.text, reply.agent) == ("done", "Hello.", "human")
    [pending] = (await session.send("Thanks")).pending
    assert pending.arguments == {"text": "Thanks"}
    await session.answer(pending.call_id, "Welcome.")
    await session.go_back()
    await session.send("Bye")
    assert texts(seen.last)[-4:] == ["Hello.", "Thanks", "Welcome.", "Bye"]


async def test_an_operator_who_does_not_answer_in_time_gives_the_turn_back(session, seen):
    [pending] = (await session.send(script(to("hurried"), "Nobody is in."))).pending
    await until(lambda: of_type(session, "turn-ended"))
    reply = await session.answer(pending.call_id, "Too late.")
    assert (reply.text, reply.agent, await session.stack()) == ("Nobody is in.", "a", [])
    assert "did not answer in time" in texts(seen.last)[-1]


async def test_a_declined_turn_goes_to_where_code_has_moved_the_session(session):
    [pending] = (await session.send(script(to("human")))).pending
    await session.go_to("b")
    reply = await session.deny(pending.call_id)
    assert (reply.status, reply.agent, await session.active_agent()) == ("done", "b", "b")


async def test_a_turn_with_nobody_behind_its_operator_fails(runtime):
    reply = await runtime.agent("human").run("Hi")
    reply = await runtime.session(reply.session).deny(reply.pending[0].call_id)
    assert (reply.status, reply.error) == ("failed", "Operator 'human' declined to answer.")


async def test_an_operators_answer_is_held_to_the_output_schema(session):
    class Verdict(BaseModel):
        fine: bool

    await session.go_to("human")
    [pending] = (await session.send("Well?", output=Verdict)).pending
    reply = await session.answer(pending.call_id, "Fine by me.")
    assert (reply.status, reply.text, reply.output) == ("failed", "Fine by me.", None)
    [pending] = (await session.send("Well?", output=Verdict)).pending
    assert (await session.answer(pending.call_id, {"fine": True})).output == Verdict(fine=True)


async def test_code_adds_messages_and_flushes(session, seen):
    await session.add_message("Welcome.", "assistant")
    await session.send("one")
    await session.add_message("The client is a member.")
    await session.send("two")
    assert texts(seen.last)[1:] == [
        "Welcome.",
        "one",
        "heard one",
        "The client is a member.",
        "two",
    ]
    await session.flush()
    await session.send("three")
    assert (texts(seen.last), len(await said(session)), len(seen.all)) == (["three"], 8, 3)
    await session.send(script(to("human")))
    with pytest.raises(SessionBusy):
        await session.add_message("Now?")


async def test_an_agent_runs_once_with_no_history(runtime, seen):
    first = await runtime.agent("b").run("one", key="k")
    assert first == await runtime.agent("b").run("one", key="k")
    second = await runtime.agent("b").run(script(use("deps")), deps="token")
    assert (first.agent, len(seen.all[1]["messages"]), len(seen.all)) == ("b", 1, 3)
    assert await results(runtime.session(second.session)) == ["token"]
    assert (await runtime.agent("b").run("darn")).status == "refused"
    with pytest.raises(InvalidRequest, match="no agent 'z'"):
        runtime.agent("z")


async def test_a_hook_cannot_start_a_session_at_an_unknown_agent(runtime):
    session = fresh(runtime)
    await runtime.configure(default_stack=lambda: ["b", "nobody"])
    with pytest.raises(InvalidRequest, match="'nobody'"):
        await session.send("Hi")
    assert await session.events() == []


def test_a_wrong_swarm_is_refused_when_it_is_built():
    with pytest.raises(ConfigurationError, match=r"'biling'.*billing"):
        Swarm("s", [Agent("a", "mock/m", handoffs=["biling"]), Agent("billing", "mock/m")])
    with pytest.raises(ConfigurationError, match="2 agents named 'a'"):
        Swarm("s", [Agent("a", "mock/m", tools=[Agent("a", "mock/m").as_tool()])])
