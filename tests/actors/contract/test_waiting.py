import asyncio
import json

import pytest

from swarmlog import InvalidRequest
from tests.puppet import arrival, held, lines, of_type, outcomes, said, script, until, use


async def test_only_calls_over_the_limit_wait(runtime, session, ledger):
    assert (await session.send(script(use("refund", ledger=ledger, amount=5)))).status == "done"
    reply = await session.send(script(use("refund", ledger=ledger, amount=500), "Refunded."))
    (pending,) = reply.pending
    assert (reply.status, pending.kind, pending.tool) == ("waiting", "approval", "refund")
    assert (pending.session, pending.arguments["amount"]) == (session.id, 500)
    assert pending in await runtime.pending()
    assert lines(ledger) == ["5.0"]
    assert (await session.approve(pending.call_id, by="manager")).text == "Refunded."
    assert lines(ledger) == ["5.0", "500.0"]
    assert (await of_type(session, "call-approved"))[0].by == "manager"
    assert pending not in await runtime.pending()


async def test_an_approval_check_that_raises_asks_a_person(session, ledger):
    reply = await session.send(script(use("refund", ledger=ledger, amount=0)))
    assert "ZeroDivisionError" in reply.pending[0].reason
    assert lines(ledger) == []


async def test_answering_twice_is_harmless_however_late(session, neighbour, ledger):
    reply = await session.send(script(use("pay_approved", ledger=ledger), "Paid."))
    call, other = reply.pending[0].call_id, neighbour.session(session.id)
    replies = await asyncio.gather(session.approve(call), other.approve(call), other.approve(call))
    await session.send("later")
    assert [*replies, await session.deny(call)] == [replies[0]] * 4
    assert (replies[0].text, len(lines(ledger))) == ("Paid.", 1)


async def test_a_denial_and_its_reason_reach_the_model(session, ledger):
    reply = await session.send(script(use("pay_approved", ledger=ledger)))
    assert (await session.deny(reply.pending[0].call_id, reason="fraud")).status == "done"
    (result,) = await of_type(session, "tool-result")
    assert (result.outcome, "fraud" in result.content, lines(ledger)) == ("denied", True, [])


async def test_an_external_tool_waits_for_its_result(session):
    (pending,) = (await session.send(script(use("ask_browser", question="size?")))).pending
    assert pending.kind == "external"
    with pytest.raises(InvalidRequest, match="waits for `answer`"):
        await session.approve(pending.call_id)
    with pytest.raises(InvalidRequest, match="no call 'typo'"):
        await session.answer("typo", 1)
    assert (await session.answer(pending.call_id, {"width": 80})).status == "done"
    assert (await of_type(session, "tool-result"))[0].content == '{"width": 80}'


async def test_an_approval_cannot_be_replaced_by_a_made_up_result(session, ledger):
    (pending,) = (await session.send(script(use("pay_approved", ledger=ledger)))).pending
    with pytest.raises(InvalidRequest, match="waits for `approve`"):
        await session.answer(pending.call_id, "paid")


async def test_messages_sent_before_or_during_a_wait_run_after_it(session, neighbour, gate, ledger):
    await session.start(script(held(gate, use("pay_approved", ledger=ledger))))
    before = asyncio.create_task(session.send("before"))
    await until(lambda: of_type(session, "message-queued"))
    gate.touch()
    assert ((await before).status, (await before).turn) == ("waiting", 2)
    during = await session.send("during")
    assert (during.status, during.turn) == ("waiting", 3)
    assert (await neighbour.session(session.id).approve(during.pending[0].call_id)).turn == 1
    assert (await session.wait()).text == "heard during"
    assert [text for _, text in await said(session)][1:4] == ["done", "before", "heard before"]


async def test_a_call_waits_while_its_sibling_runs(session, gate, ledger):
    calls = [use("look", gate=gate), use("pay_approved", ledger=ledger)]
    await session.start(script(calls), settings={"max_tool_calls": 2})
    await arrival(gate)
    (waiting,) = await of_type(session, "call-waiting")
    approving = asyncio.create_task(session.approve(waiting.call_id))
    await until(lambda: lines(ledger))
    gate.touch()
    assert (await approving).status == "done"


async def test_a_waiting_turn_can_be_cancelled(session, ledger):
    (pending,) = (await session.send(script(use("pay_approved", ledger=ledger)))).pending
    assert (await session.cancel()).status == "cancelled"
    assert (await session.approve(pending.call_id)).status == "cancelled"
    assert (await outcomes(session), lines(ledger)) == (["cancelled"], [])


async def test_a_wait_ends_at_its_deadline_with_nobody_asking(session, ledger):
    paying = script(use("pay_approved", ledger=ledger))
    await session.send(paying, settings={"wait_timeout": 0.2})
    assert (await until(lambda: of_type(session, "turn-ended")))[0].status == "done"
    assert (await outcomes(session), lines(ledger)) == (["denied"], [])


async def test_deps_outlast_a_wait_and_can_be_passed_again(session, neighbour):
    asking = script(use("ask_browser", question="?"), use("who"))
    other = neighbour.session(session.id)
    for handle, deps in ((session, None), (other, {"token": "xy"})):
        (pending,) = (await session.send(asking, deps={"token": "abc"})).pending
        await handle.answer(pending.call_id, "", deps=deps)
    results = (await of_type(session, "tool-result"))[1::2]
    assert [json.loads(each.content)["token"] for each in results] == [3, 2]
