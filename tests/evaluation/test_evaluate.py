import asyncio
import json
import time
import uuid
from datetime import datetime, timedelta

import pytest

from swarmlog import Agent, ConfigurationError, InvalidRequest, Policy, Runtime, Swarm
from swarmlog.evaluation import evaluate
from swarmlog.testing import ScriptedModel, call
from tests.evaluation.desk import (
    desk,
    eager,
    new,
    obey,
    old,
    promises_nothing,
    ran,
    record,
    refund,
    verdicts,
)

PRICES = {"mock/scripted": {"input": 1e6, "output": 1e6}}


@pytest.fixture
async def log(store):
    await record(old, store, a=["hello", "find 1", "refund 1"], b=["broken", "hello"])
    return store


async def test_an_unchanged_app_gives_the_same(log):
    report = await evaluate(old, log)
    assert [(e.session, e.turn) for e in report.turns] == [
        *zip("aaabb", [1, 2, 3, 1, 2], strict=True)
    ]
    assert verdicts(report) == ["same"] * 5 and ran == []
    turn = report.turns[2]
    assert turn.before == turn.after
    assert (turn.after.text, turn.after.agent) == ("So: Paid 1.", "desk")
    assert [(e.tool, e.arguments) for e in turn.after.calls] == [("refund", {"order": 1})]
    assert turn.after.usage.total > 0
    assert report.store == log.with_name("log.evaluations.db")


async def test_a_new_call_ends_its_turn_and_no_other(log):
    report = await evaluate(new, log, scorers=[promises_nothing])
    assert verdicts(report) == ["same"] * 3 + ["diverged", "same"] and ran == []
    assert (report.turns[3].added, report.turns[3].after.calls[0].outcome) == (["refund"], None)
    assert report.turns[3].scores == {"promises_nothing": (True, False)}
    summary = report.summary
    assert summary.verdicts == {"same": 4, "reworded": 0, "diverged": 1, "failed": 0}
    assert summary.tools["refund"].model_dump() == {
        "before": 1,
        "after": 2,
        "added": 1,
        "dropped": 0,
    }
    score = summary.scores["promises_nothing"]
    assert (score.before, score.after, score.change) == (1, 0.8, -0.2)
    assert score.interval == (-0.5, 0)  # Only whole sessions are drawn: b twice, or a twice.
    assert json.loads(json.dumps(report.as_json()))["turns"][3]["verdict"] == "diverged"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ([call("find", order=1, full=False), "Other words."], "reworded"),
        ([call("find", order=2)], "diverged"),
        ([call("no_such_tool")], "diverged"),
        (["So: Order 1 has left."], "diverged"),
        ([RuntimeError("down")], "failed"),
    ],
)
async def test_verdicts(store, script, verdict):
    await record(old, store, a=["find 1"])
    assert verdicts(await evaluate(desk(script), store)) == [verdict]
    assert ran == []


async def test_a_second_refund_diverges(store):
    await record(old, store, a=["refund 1"])
    (turn,) = (await evaluate(desk(lambda _: call("refund", order=1)), store)).turns
    assert (turn.verdict, [e.outcome for e in turn.after.calls]) == ("diverged", ["ok", None])


async def test_a_new_refusal_diverges(log):
    policy = Policy("strict", check_input=lambda text: text != "broken")
    report = await evaluate(Swarm("desk", [old], policies=[policy]), log, ["b"])
    assert [(e.verdict, e.after.status) for e in report.turns] == [
        ("diverged", "refused"),
        ("same", "done"),
    ]


async def test_live_reads_run_only_reads(store):
    await record(old, store, a=["find 1"])
    script = [call("find", order=1), call("find", order=2), call("refund", order=2)]
    (turn,) = (await evaluate(desk(script), store, live_reads=True)).turns
    assert ran == [("find", 2)]
    assert [each.outcome for each in turn.after.calls] == ["ok", "ok", None]


async def test_selecting(log):
    async def sessions(**how):
        return sorted({each.session for each in (await evaluate(old, log, **how)).turns})

    async with Runtime(old, log, "inline") as runtime:
        await runtime.session("b").fork("copy")
        moment = time.time()
        await runtime.session("a").feedback(2, 0)
    assert await sessions() == ["a", "b"]
    assert await sessions(sessions="b") == ["b"]
    assert await sessions(sessions=["copy"]) == []
    for how in {"limit": 1}, {"since": moment}, {"feedback_below": 0.5}:
        assert await sessions(**how) == ["a"]
    with pytest.raises(InvalidRequest, match="no session or recording 'c'"):
        await sessions(sessions=["c"])
    with pytest.raises(InvalidRequest, match="belongs to swarm 'desk'"):
        await evaluate(Agent("other", "mock/echo"), log, ["a"])
    with pytest.raises(InvalidRequest, match="store of its own"):
        await sessions(to=log)
    with pytest.raises(ConfigurationError, match="concurrency"):
        await sessions(concurrency=0)


async def test_recordings_need_no_store(log, tmp_path):
    async with Runtime(old, log, "inline") as runtime:
        await runtime.session("b").export(path := tmp_path / "b.jsonl")
        with pytest.raises(InvalidRequest, match="force=True"):
            await runtime.session("b").export(path)
        with pytest.raises(InvalidRequest, match="no session"):
            await runtime.session("c").export(path, force=True)
    assert verdicts(await evaluate(new, sessions=[path])) == ["diverged", "same"]


async def test_turns_of_one_session_run_side_by_side(log):
    running, most, full = set(), [], asyncio.Event()

    async def script(request):
        running.add(task := asyncio.current_task())
        most.append(len(running))
        if len(running) == 2:
            full.set()
        await full.wait()
        running.discard(task)
        return obey(request)

    assert verdicts(await evaluate(desk(script), log, ["a"], concurrency=2)) == ["same"] * 3
    assert max(most) == 2


@pytest.mark.parametrize(
    ("judge", "preference"),
    [
        (lambda text: {"better": "A" if "New" in text.split("Response B")[0] else "B"}, "after"),
        (lambda text: "B" if "New" in text.split("Response B")[0] else "A", "before"),
        (lambda text: {"better": "A"}, "tie"),
        (lambda text: "It is a hard one.", None),
    ],
)
async def test_the_judge_is_asked_in_both_orders(store, judge, preference):
    await record(old, store, a=["hello"])
    model = ScriptedModel(lambda request: judge(request.messages[-1].text))
    report = await evaluate(desk(["New."]), store, judge=model)
    assert report.turns[0].preference == preference
    assert bool(report.turns[0].judge_error) == (preference is None)
    assert "labelled by the model" in str(report)


async def test_a_baseline_is_run_too(log):
    report = await evaluate(new, log, baseline=new, scorers=[promises_nothing])
    assert [each.baseline_verdict for each in report.turns] == verdicts(report)
    assert report.summary.baseline_verdicts["diverged"] == 1
    assert report.summary.diverged.change == report.summary.scores["promises_nothing"].change == 0


async def test_a_stopped_run_goes_on_and_pays_for_each_reply_once(log):
    asked = []
    app = desk(lambda request: asked.append(request) or obey(request))
    runs = []
    while not (runs and runs[-1].is_complete):
        runs.append(await evaluate(app, log, max_cost=1, prices=PRICES, concurrency=1))
    assert len(runs) == len(asked) == 7 and len({each.run for each in runs}) == 1
    assert verdicts(runs[-1]) == ["same"] * 5
    assert sum(e.spent for e in runs) == sum(e.after.cost for e in runs[-1].turns)
    assert runs[-1].summary.cost.change == 0
    assert (await evaluate(app, log)).run != runs[0].run and len(asked) == 14
    with pytest.raises(InvalidRequest, match="No price is known"):
        await evaluate(app, log, max_cost=1)


async def test_a_changed_prompt_gets_no_stored_reply(log):
    await evaluate(old, log, max_cost=1, prices=PRICES)
    report = await evaluate(desk(lambda _: "No.", instructions="Say no."), log)
    assert {each.after.text for each in report.turns} == {"No."}


def limit_of_50():
    return "Refund up to 50."


def limit_of_90():
    return "Refund up to 90."


async def test_the_time_in_a_prompt_is_not_paid_for_again(log):
    def instructions():
        return f"It is {datetime(2030, 1, 1) + timedelta(40.5 * len(asked)):%c %p}. {uuid.uuid4()}"

    asked = []
    app = desk(lambda request: asked.append(request) or obey(request), instructions=instructions)
    for _ in range(7):
        report = await evaluate(app, log, max_cost=1, prices=PRICES, concurrency=1)
    assert verdicts(report) == ["same"] * 5 and len(asked) == 7


def from_template(limit):
    return lambda: f"Refund up to {limit}."


@pytest.mark.parametrize(
    "prompts",
    [
        (limit_of_50, limit_of_90),
        ("Up to 50.", "Up to 90."),
        (from_template(50), from_template(90)),
    ],
)
async def test_a_changed_number_in_a_prompt_gets_no_stored_reply(log, prompts):
    first, second = (desk(lambda request: request.system, instructions=each) for each in prompts)
    await evaluate(first, log, max_cost=1, prices=PRICES)
    assert all("90" in each.after.text for each in (await evaluate(second, log)).turns)


async def test_a_change_in_a_child_is_found_once(store):
    def app(helper):
        tools = [Agent("helper", ScriptedModel(helper), tools=[refund]).as_tool()]
        return desk([call("helper", input="broken"), "Done."], tools)

    await record(app(obey), store, a=["hello"])
    report = await evaluate(app(eager), store)
    assert [(e.parent, e.verdict) for e in report.turns] == [(None, "same"), ("a", "diverged")]
    assert (report.summary.sessions, report.summary.tools["refund"].added) == (1, 1)
    assert report.summary.diverged.interval is None
    async with Runtime(app(obey), store, "inline") as runtime:
        (used,) = await runtime.usage()
    assert sum(each.before.usage.total for each in report.turns) == used["total_tokens"]
    report = await evaluate(desk(["No helper."]), store)
    assert (verdicts(report), report.summary.passed_over) == (["diverged"], 1)


async def test_a_faulty_scorer_is_named(log):
    with pytest.raises(InvalidRequest, match="scorer 'words' gave 'So: "):
        await evaluate(old, log, scorers={"words": lambda outcome: outcome.text})


@pytest.mark.parametrize(
    "how", [{"client": "client-b"}, {"session": "b"}, {"idle_for": timedelta(0)}]
)
async def test_erasure_reaches_the_runs(log, how):
    report = await evaluate(new, log)
    assert b"broken" in report.store.read_bytes()
    async with Runtime(old, log, "inline") as runtime:
        await runtime.erase(**how)
    held = b"".join(each.read_bytes() for each in log.parent.glob("log.*") if each.is_file())
    assert b"broken" not in held and b"client-b" not in held
    assert (b"Paid 1." in report.store.read_bytes()) == ("idle_for" not in how)


async def test_erasure_reaches_a_named_store_and_spares_its_sessions(log, tmp_path):
    (tmp_path / "far").mkdir()
    own, used, gone = (tmp_path / "far" / name for name in ("own.db", "used.db", "gone.db"))
    await record(old, used, b=["another app's"])
    for to in gone, own, used:
        await evaluate(new, log, to=to)
    gone.unlink()
    async with Runtime(old, log, "inline") as runtime:
        await runtime.erase("client-b")
    assert b"broken" not in own.read_bytes() + used.read_bytes() and not gone.exists()
    assert b"Paid 1." in own.read_bytes() and b"another app's" in used.read_bytes()


async def test_erasure_during_a_run_reaches_it(log):
    async with Runtime(old, log, "inline") as runtime:

        async def script(request):
            await runtime.erase("client-b")
            return obey(request)

        report = await evaluate(desk(script), log, ["b"])
    assert b"broken" not in report.store.read_bytes()
