"""Agents as tools."""

import pytest

from swarmlog import InvalidRequest
from tests.actors.swarms.desk import COST, results, texts
from tests.puppet import arrival, fail, held, lines, of_type, outcomes, script, until, use


def ask(*replies, agent="expert"):
    return use(agent, input=script(*replies))


async def child_of(runtime, session):
    return runtime.session(f"child-{(await of_type(session, 'tool-call'))[0].call_id}")


async def test_a_childs_answer_is_the_result_and_its_usage_the_parents(runtime, session, seen):
    reply = await session.send(script(ask(use("deps"), "Forty-two."), "It is 42."), deps="token")
    assert (reply.text, reply.agent, await results(session)) == ("It is 42.", "a", ["Forty-two."])
    assert reply.usage.input_tokens == 4 * COST.input_tokens
    assert texts(seen.all[1]) == [script(use("deps"), "Forty-two.")]
    assert await results(await child_of(runtime, session)) == ["token"]


@pytest.mark.parametrize("nested", [False, True])
async def test_a_childs_approval_is_the_parents(runtime, session, ledger, nested):
    payment = use("pay_approved", ledger=ledger)
    asked = ask(ask(payment, agent="intern")) if nested else ask(payment)
    [pending] = (await session.send(script(asked))).pending
    assert (pending.session, pending.tool) == (session.id, "pay_approved")
    assert (await runtime.pending(client=session.id), lines(ledger)) == ([pending], [])
    for _ in range(2):
        reply = await session.approve(pending.call_id, by="manager")
        assert (reply.status, len(lines(ledger))) == ("done", 1)
    assert reply.usage.output_tokens == (6 if nested else 4)
    [approved] = await of_type(await child_of(runtime, session), "call-approved")
    assert approved.by == "manager"


async def test_a_denial_and_an_answer_reach_the_child(runtime, session, ledger):
    calls = use("pay_approved", ledger=ledger), use("ask_browser", question="Where?")
    reply = await session.send(script(ask(*calls)))
    reply = await session.deny(reply.pending[0].call_id, "Too much.")
    assert reply.pending[0].kind == "external"
    assert (await session.answer(reply.pending[0].call_id, {"at": 1})).status == "done"
    denied, answered = await results(await child_of(runtime, session))
    assert denied == "The call was denied, and did not run. Reason: Too much."
    assert (answered.replace(" ", ""), lines(ledger)) == ('{"at":1}', [])


async def test_a_childs_deadline_ends_the_parents_wait_too(runtime, session):
    await session.send(script(ask(use("ask_briefly", question="Where?"))))
    await until(lambda: of_type(session, "turn-ended"))
    assert await outcomes(await child_of(runtime, session)) == ["unknown"]
    assert (await outcomes(session))[-1] == "unknown"


async def test_an_operator_can_be_a_tool(session):
    await session.send(script(use("hurried", input="May I?")))
    await until(lambda: of_type(session, "turn-ended"))
    assert "did not answer in time" in (await results(session))[-1]


async def test_a_child_that_fails_is_an_error_result(session):
    assert (await session.send(script(ask(fail("No power."))))).status == "done"
    assert await outcomes(session) == ["error"]
    assert "No power." in (await results(session))[0]


async def test_a_childs_unknown_outcome_makes_the_next_call_wait(session, gate, ledger):
    asked = ask(use("pay_stuck", ledger=ledger, before=gate))
    [pending] = (await session.send(script(asked, asked))).pending
    assert (pending.kind, pending.tool, await outcomes(session)) == (
        *("approval", "expert"),
        ["unknown"],
    )


@pytest.mark.parametrize("state", ["running", "waiting"])
async def test_a_cancel_reaches_every_child(runtime, session, gate, ledger, state):
    last = held(gate) if state == "running" else use("pay_approved", ledger=ledger)
    await session.start(script(ask(ask(last, agent="intern"))))
    await (arrival(gate) if state == "running" else session.wait())
    reply = await session.cancel()
    assert reply.usage.output_tokens == (2 if state == "running" else 3)
    assert [each.status for each in await runtime.sessions(client=session.id)] == ["cancelled"] * 3
    assert (await session.send("on")).text == "heard on"


async def test_children_run_side_by_side(session, gate):
    both = [ask(held(gate, "one")), ask(held(gate, "two"))]
    await session.start(script(both), settings={"max_tool_calls": 2})
    await arrival(gate, 2)
    gate.touch()
    await session.wait()
    assert sorted(await results(session)) == ["one", "two"]


async def test_a_child_that_runs_at_a_close_goes_on_in_the_next_runtime(start, gate, ledger):
    first = await start()
    await first.session("s").start(script(ask(use("pay", ledger=ledger), held(gate, "Paid."))))
    await arrival(gate)
    await first.close()
    gate.touch()
    session = (await start()).session("s")
    await until(lambda: of_type(session, "turn-ended"))
    assert (await results(session), len(lines(ledger))) == (["Paid."], 1)


async def test_a_client_cannot_get_past_the_policies_by_way_of_a_child(runtime, session):
    await session.send(script(ask("Done.")))
    with pytest.raises(InvalidRequest, match="serves a tool call"):
        await (await child_of(runtime, session)).send("anything")


@pytest.mark.parametrize("ending", ["done", "cancelled"])
async def test_a_childs_files_are_in_its_parents_reply(session, ledger, ending):
    last = "Sent." if ending == "done" else use("pay_approved", ledger=ledger)
    await session.send(script(ask(ask(use("invoice"), last, agent="intern"))))
    reply = await session.cancel()
    files = [(each.name, each.media_type, await each.read()) for each in reply.files]
    assert (reply.status, files) == (ending, [("invoice.txt", "text/plain", b"$5")])
