"""After an unknown outcome a repeat waits for a person, by whatever path it comes."""

import shutil
import uuid

import pytest

from swarmlog import Runtime
from tests.bank import teller, through
from tests.history.taping import replays
from tests.puppet import arrival, fail, held, lines, of_type, outcomes, script, stop, until, use

PATHS = ["", "junior", "senior junior"]
TWO_AT_ONCE = {"max_tool_calls": 2}


@pytest.fixture(scope="module")
def bank(kind, folder):
    with Runtime(teller(), folder / "bank.db", kind, session_actors=1, drain=0) as running:
        yield running


@pytest.fixture
async def session(bank, folder):
    session = bank.session(uuid.uuid4().hex)
    yield session
    await replays(teller(), folder / "bank.db", session.id)


@pytest.mark.parametrize("again", PATHS)
@pytest.mark.parametrize("first", PATHS)
async def test_in_that_turn_any_call_of_the_tool_waits(session, ledger, first, again):
    calls = (use("refund", ledger=ledger, amount=amount) for amount in (5, 6))
    reply = await session.send(script(*map(through, (first, again), calls)))
    assert (reply.status, len(lines(ledger))) == ("waiting", 1)
    assert "may or may not" in reply.pending[0].reason
    reply = await session.approve(reply.pending[0].call_id)
    assert (reply.status, len(lines(ledger))) == ("done", 2)


@pytest.mark.parametrize("again", PATHS)
@pytest.mark.parametrize("first", PATHS)
async def test_in_a_later_turn_equal_arguments_wait(session, ledger, first, again):
    await session.send(script(through(first, use("refund", ledger=ledger))))
    other = await session.send(script(through(again, use("refund", ledger=ledger, amount=6))))
    assert (other.status, len(lines(ledger))) == ("done", 2)
    same = script(through(again, use("refund", amount="5.0", ledger=ledger)))
    reply = await session.send(same)
    assert (reply.pending[0].tool, len(lines(ledger))) == ("refund", 2)
    await session.approve(reply.pending[0].call_id)
    assert ((await session.send(same)).status, len(lines(ledger))) == ("done", 4)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["refund", "refund_keyed"])
async def test_an_interrupted_call_is_not_repeated(session, ledger, gate, name, path):
    call = use(name, ledger=ledger, gate=gate)
    await session.start(script(through(path, call)))
    await arrival(gate)
    reply = await session.send(script(call), on_busy="interrupt")
    assert (reply.status, len(lines(ledger))) == ("waiting", 1)


async def test_a_call_that_is_idempotent_by_its_id_is_not_repeated_under_another(
    session, ledger, gate
):
    call = use("refund_keyed", ledger=ledger, gate=gate)
    reply = await session.send(script(call, call), settings={"tool_timeout": 0.5})
    assert (reply.status, await outcomes(session), len(lines(ledger))) == (
        "waiting",
        ["unknown"],
        1,
    )


async def test_a_repeat_that_does_no_harm_does_not_wait(session, ledger):
    calls = [use(name, ledger=ledger) for name in ("set_limit", "set_limit", "balance", "balance")]
    assert (await session.send(script(*calls))).status == "done"
    assert await outcomes(session) == ["unknown", "unknown", "error", "error"]


@pytest.mark.parametrize("name", ["refund_checked", "refund_reconciled"])
async def test_any_later_call_of_a_guarded_tool_waits(session, ledger, name):
    await session.send(script(use(name, ledger=ledger)))
    reply = await session.send(script(use(name, ledger=ledger, amount=6)))
    assert (reply.status, len(lines(ledger))) == ("waiting", 1)


@pytest.mark.parametrize(("amount", "outcome"), [(5, "ok"), (6, "error")])
async def test_reconcile_answers_a_repeat_once_it_has_the_result(session, ledger, amount, outcome):
    await session.send(script(use("refund_reconciled", ledger=ledger)))
    shutil.copy(ledger, f"{ledger}.published")
    await session.send(script(use("refund_reconciled", ledger=ledger, amount=amount)))
    result = (await of_type(session, "tool-result"))[-1]
    assert (result.outcome, "says the bank" in result.content) == (outcome, True)
    assert len(lines(ledger)) == 1
    reply = await session.send(script(use("refund_reconciled", ledger=ledger, amount=7)))
    assert (reply.status, len(lines(ledger))) == ("done", 2)


@pytest.mark.parametrize("path", PATHS)
async def test_a_denial_settles_the_call_once_the_turn_is_over(session, ledger, path):
    call = use("refund", ledger=ledger)
    replies = [through(path, call, call, call)] if path else [call] * 3
    reply = await session.send(script(*replies))
    for _ in range(2):
        assert reply.status == "waiting"
        reply = await session.deny(reply.pending[0].call_id)
    assert (reply.status, len(lines(ledger))) == ("done", 1)
    assert ((await session.send(script(call))).status, len(lines(ledger))) == ("done", 2)


async def test_a_deadline_is_no_persons_answer(session, ledger):
    call = use("refund", ledger=ledger)
    await session.send(script(call, call), settings={"wait_timeout": 0.05})
    await until(lambda: of_type(session, "turn-ended"))
    assert (await session.send(script(call))).status == "waiting"
    assert (await outcomes(session), len(lines(ledger))) == (["unknown", "denied"], 1)


async def test_a_child_learns_of_what_its_parent_did_meanwhile(session, ledger, gate):
    call = use("refund", ledger=ledger)
    await session.start(script([through("junior", held(gate, call)), call]), settings=TWO_AT_ONCE)
    await arrival(gate)
    await until(lambda: outcomes(session))
    gate.touch()
    assert ((await session.wait()).status, len(lines(ledger))) == ("waiting", 1)


@pytest.mark.parametrize("again", PATHS)
@pytest.mark.parametrize("below", ["", "junior"])
async def test_what_a_failed_child_has_paid_is_not_paid_again(session, ledger, below, again):
    ledger.write_text("earlier\n")
    call = use("refund", ledger=ledger)
    failing = through("senior", through(below, call), fail("down"))
    reply = await session.send(script(failing, through(again, call)))
    assert (reply.status, len(lines(ledger))) == ("waiting", 2)


async def test_many_unknown_calls_are_all_remembered(session, tmp_path):
    calls = [use("refund", ledger=tmp_path / f"ledger{number}") for number in range(21)]
    replies = [await session.send(script(each)) for each in calls]
    assert {each.status for each in replies} == {"done"}
    assert (await session.send(script(calls[0]))).status == "waiting"


async def test_in_a_fork_only_what_is_safe_under_a_new_id_runs(session, ledger):
    await session.send("Hello.")
    fork = await session.fork(f"{session.id}-fork")
    calls = use("balance"), use("set_limit", ledger=ledger), use("refund_keyed", ledger=ledger)
    reply = await fork.send(script(*calls))
    assert (reply.pending[0].tool, lines(ledger)) == ("refund_keyed", ["set"])


async def test_no_two_calls_share_an_id(session, bank):
    message = script([use("balance")] * 2, use("balance"), through("junior", use("balance")))
    await session.send("Hello.")
    fork, other = await session.fork(f"{session.id}-fork"), bank.session(f"{session.id}-other")
    await other.send("Hello.")
    ids = []
    for each in (session, session, fork, other):
        after = (await each.events())[-1].seq
        await each.send(message, settings=TWO_AT_ONCE)
        ids += [event.call_id for event in await each.events(after) if event.type == "tool-call"]
    assert len(set(ids)) == len(ids) == 16


async def test_a_childs_answer_that_was_cut_off_is_marked(session):
    await session.send(script(through("junior", stop("length", "The first half"))))
    (result,) = await of_type(session, "tool-result")
    assert result.content.startswith("The first half") and "cut off" in result.content
