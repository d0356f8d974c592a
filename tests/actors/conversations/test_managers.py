import time
from datetime import UTC, datetime

import pytest

from swarmlog import Approval, ConfigurationError, InvalidRequest
from swarmlog import pending as listing
from swarmlog.testing import FakeClock
from tests.actors.conversations.refunds import do, shop, together
from tests.history.taping import replays, running
from tests.puppet import lines, of_type


@pytest.fixture
async def runtime(store):
    async with running(shop(), store) as opened:
        yield opened


async def test_a_rule_gives_the_reason_and_the_deadline(runtime, ledger, store):
    session = runtime.session("s", client="ann")
    assert (await session.send(do("refund_now", ledger=ledger, amount=1))).status == "done"
    calls = [do("refund_now", ledger=ledger, amount=each) for each in (2, 3, 4)]
    large, urgent, other = (await session.send(together(*calls))).pending
    assert (large.reason, urgent.reason) == ("It is large.", "It is urgent.")
    assert (large.deadline, other.reason) == (None, "The call needs approval.")
    assert urgent.deadline - urgent.created == pytest.approx(300, abs=1)
    assert (large.client, large.agent, large.unread) == ("ann", "desk", [])
    assert large.created == pytest.approx(time.time(), abs=30)
    await replays(shop(), store)


def test_an_approval_is_checked():
    assert Approval(expires=datetime.fromtimestamp(9, UTC)).deadline(0) == 9
    for fields in ({"expires": datetime(2030, 1, 1)}, {"expires": "1h"}, {"reason": 1}):
        with pytest.raises(ConfigurationError, match="Approval"):
            Approval(**fields)


async def test_the_manager_sees_what_the_client_has_written_since(runtime, ledger):
    session = runtime.session("s")
    await session.send(do("refund_now", ledger=ledger))
    await session.send("wrong order")
    await session.notify("Parcel delivered.")
    reply = await session.send("do not refund", on_busy="merge")
    assert reply.pending == await runtime.pending()
    assert reply.pending[0].unread == ["wrong order", "do not refund"]


@pytest.mark.parametrize("tool", ["refund", "refund_now", "clerk"])
async def test_a_call_runs_with_corrected_arguments(runtime, ledger, store, tool):
    message = do(tool.replace("clerk", "refund_now"), ledger=ledger, amount=40)
    await (session := runtime.session("s")).send(
        do(tool, input=message) if tool == "clerk" else message
    )
    (pending,), before = await runtime.pending(), await session.events()
    for wrong in ({"amount": 20}, {"ledger": "", "amount": "much"}, ["x"], {"ledger": object()}):
        with pytest.raises(InvalidRequest, match="arguments"):
            await session.approve(pending.call_id, arguments=wrong)
    assert await session.events() == before
    corrected = pending.arguments | {"amount": 20}
    reply = await session.approve(pending.call_id, by="ann", arguments=corrected)
    assert (lines(ledger), reply.decision) == (["20"], "approved")
    assert '"amount": 40' in reply.text and '"amount": 20' in reply.text
    assert (await of_type(session, "tool-call"))[-1].arguments["amount"] == 40
    assert (await of_type(session, "call-approved"))[0].arguments == corrected
    await replays(shop(), store)


async def test_a_late_manager_learns_what_stands(store, ledger):
    async with running(shop(), store, clock=(clock := FakeClock())) as runtime:
        session = runtime.session("s")

        async def waiting(amount):
            reply = await session.send(do("refund_now", ledger=ledger, amount=amount))
            assert reply.decision is None
            return reply.pending[0].call_id

        await session.deny(denied := await waiting(2))
        await session.approve(approved := await waiting(2))
        cancelled = await waiting(2)
        await session.cancel()
        expired = await waiting(3)
        await clock.advance(300)
        assert (await session.deny(approved)).decision == "approved"
        decisions = [(await session.approve(e)).decision for e in (denied, cancelled, expired)]
        assert (decisions, lines(ledger)) == (["denied", "withdrawn", "expired"], ["2"])


@pytest.mark.parametrize("by_id", [False, True])
async def test_pages_hold_each_call_once_while_they_are_worked_off(runtime, ledger, by_id):
    for number in range(5):
        session = runtime.session(f"s{9 - number}")
        await session.send(together(do("sign", order="a"), do("sign", order="b")))
    for number in range(5):
        await runtime.session(f"s{5 + number}").send(do("refund_now", ledger=ledger))
    whole, seen, after = await runtime.pending(), [], None
    assert [each.created for each in whole] == sorted(each.created for each in whole)
    assert await runtime.pending(kind="approval", limit=2, after=whole[10]) == whole[11:13]
    assert await runtime.pending(kind="external") == whole[:10]
    assert await runtime.pending(limit=0) == await runtime.pending(kind="operator") == []
    while page := await runtime.pending(limit=3, after=after):
        seen += [each.call_id for each in page]
        after = page[-1].call_id if by_id else page[-1]
        await runtime.session(page[-1].session).deny(page[-1].call_id)
    assert seen == [each.call_id for each in whole] and len(seen) == 15


async def test_a_page_loads_only_its_own_sessions(runtime, monkeypatch):
    for number in range(12):
        await runtime.session(str(number)).send(do("sign", order="a"))
    first, loaded, load = await runtime.pending(limit=4), [], listing.load_state
    monkeypatch.setattr(listing, "load_state", lambda *a: loaded.append(a[1]) or load(*a))
    assert [each.session for each in await runtime.pending(limit=2, after=first[-1])] == ["4", "5"]
    assert await runtime.pending(kind="approval") == []
    assert loaded == ["session/4", "session/5"]


async def test_an_empty_list_reads_no_idle_session(runtime, store, monkeypatch):
    queries, query = [], runtime._log._query
    monkeypatch.setattr(runtime._log, "_query", lambda *a, **k: queries.append(a) or query(*a, **k))
    assert await runtime.pending() == []
    ((sql, *values),) = [each for each in queries if "waiting_since" in each[0]]
    (plan,) = await query(f"EXPLAIN QUERY PLAN {sql}", *values)
    assert "SEARCH streams USING INDEX streams_by_wait" in plan[-1]


@pytest.mark.parametrize(
    "wrong", [{"kind": "aproval"}, {"limit": -1}, {"limit": "2"}, {"after": 1}, {"after": "%"}]
)
async def test_a_wrong_filter_is_refused(runtime, wrong):
    with pytest.raises(InvalidRequest):
        await runtime.pending(**wrong)
