"""The inspector shows what the log proves: tokens, durations, attempts and changes."""

import asyncio
import shutil
from pathlib import Path

import pytest

from swarmlog import Agent, Runtime
from swarmlog.events import types as ev
from swarmlog.events.values import Attachment, TurnOptions, Usage
from swarmlog.testing import ScriptedModel
from tests.inspector import desk
from tests.inspector.samples import events_of, say, write
from tests.inspector.test_routes import TABS, serving

START = desk.START.timestamp()


@pytest.fixture
async def site(shop):
    async with serving(shop) as site:
        yield site


def steps(timing):
    names = "kind", "seconds", "status", "note"
    return [tuple(e[name] for name in names) for e in timing["spans"] if e["kind"] != "model"]


@pytest.mark.parametrize("session", ["parent", "copy", "cut", "everything", desk.LONG_ID])
async def test_tokens_are_those_of_usage_in_every_place(site, shop, session):
    async with Runtime(desk.swarm, shop, "inline", resume=False) as runtime:
        used = {row["session"]: row["total_tokens"] for row in await runtime.usage()}
    outline = await site.get("outline", session)
    rows, last = outline["rows"], outline["events"]
    assert outline["tokens"]["own"] == used.get(session, 0)
    assert bool(outline["tokens"]["copied"]) == (session in ("copy", "cut"))
    assert (await site.get("state", session, at=last))["tokens"] == outline["tokens"]
    for head in (each for each in rows if each["kind"] == "turn"):
        usage = (await site.get("timing", session, at=head["seq"]))["usage"]
        in_turn = [each for each in (*rows, *outline["children"]) if each["turn"] == head["turn"]]
        assert sum(e["total"] for e in usage["turn"]) == sum(e.get("tokens", 0) for e in in_turn)
        for name, total in outline["tokens"].items():
            parts = [each for each in usage["session"] if each["copied"] == (name == "copied")]
            assert sum(each["total"] for each in parts) == total


async def test_what_a_child_spends_after_its_call_has_ended_counts(store):
    def replied(count):
        return ev.ModelReplied(agent="a", model="m", usage=Usage(input_tokens=count))

    def session(*events):
        start = ev.TurnStarted(owner="o", agent="a", ask=TurnOptions(key="k"))
        events = [ev.SessionCreated(swarm="birds", client="c"), start, *events]
        return [each.stamped(0, n, 1, n) for n, each in enumerate(events, 1)]

    def delegating(id, told):
        return [
            ev.ToolCall(call_id=id, tool="helper", arguments={}, agent="a"),
            ev.ToolStarted(call_id=id, runner="r"),
            ev.ChildEnded(session=f"child-{id}", usage=Usage(input_tokens=told)),
            ev.ToolResult(call_id=id, outcome="ok", content="Done."),
        ]

    await write(store, "s", session(replied(1), *delegating("x", 10)))
    await write(store, "child-x", session(replied(10), *delegating("y", 0), replied(100)))
    await write(store, "child-y", session(replied(1000)))
    async with serving(store) as site:
        for _ in range(2):
            assert (await site.get("outline", "s"))["tokens"]["own"] == 1111


async def test_an_imported_turn_is_marked_and_has_no_duration(store):
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        await runtime.session("s").import_messages([{"role": "user", "content": "Hello"}])
        await runtime.session("s").send("Hello?")
    async with serving(store) as site:
        heads = [e for e in (await site.get("outline", "s"))["rows"] if e["kind"] == "turn"]
        times = [await site.get("timing", "s", at=each["seq"]) for each in heads]
    assert [each.get("imported") for each in heads] == [True, None]
    assert times[0]["imported"] and times[0]["seconds"] is None and times[1]["seconds"] > 0


async def test_a_crash_has_bounds_and_what_it_cut_off_has_no_duration(site):
    assert steps(await site.get("timing", "charge", at=3)) == [
        ("call", None, "lost", None),
        ("crash", None, None, None),
        ("call", 0, None, "start 2"),
    ]
    timing = await site.get("timing", "transfer", at=3)
    assert steps(timing) == [("call", None, "ok", "reconciled"), ("crash", None, None, None)]
    assert (timing["seconds"], timing["busy"]) == (180, 0)
    (crash,) = [e for e in (await site.get("outline", "transfer"))["rows"] if "between" in e]
    assert crash["between"] == timing["spans"][2]["between"] == [START, START + 180]


async def test_another_process_writing_does_not_narrow_a_crash(shop, store):
    events = await events_of(shop, "transfer")
    place = next(n for n, each in enumerate(events) if each.type == "turn-resumed")
    said = ev.Message(role="assistant", text="One moment.", agent="clerk", by="Ann")
    events[place:place] = [e.stamped(0, START + 90, 1, 1) for e in (ev.Custom(name="ping"), said)]
    await write(store, "s", events)
    async with serving(store) as site:
        timing = await site.get("timing", "s", at=3)
    assert [e["between"] for e in timing["spans"] if e["between"]] == [[START, START + 180]]
    assert timing["busy"] == 0


async def test_a_crash_in_the_background_cuts_off_only_that_call(store):
    call = {"call_id": "c"}
    events = [
        ev.SessionCreated(swarm="birds", client="writer"),
        ev.TurnStarted(owner="o", agent="a", ask=TurnOptions(key="k")),
        ev.Message(role="user", text="Pay", agent="a"),
        ev.ToolCall(**call, tool="pay", arguments={}, agent="a"),
        ev.ToolStarted(**call, runner="r"),
        ev.CallBackgrounded(**call, content="Pending."),
        ev.ModelRequested(context=()),
        ev.CallResumed(**call, owner="p", after="crash"),
        ev.ModelReplied(agent="a", model="m"),
        ev.TurnEnded(status="done"),
        ev.ToolResult(**call, outcome="unknown", content="Lost.", background=True),
    ]
    await write(store, "s", [each.stamped(0, n, 1, n) for n, each in enumerate(events, 1)])
    async with serving(store) as site:
        spans = (await site.get("timing", "s", at=3))["spans"]
    assert [(e["kind"], e["seconds"], e["status"], e["between"]) for e in spans] == [
        ("call", None, "unknown", None),
        ("model", 2, None, None),
        ("crash", None, None, [6, 8]),
    ]


async def test_a_fork_gives_no_duration_to_what_it_cut_off(site):
    timing = await site.get("timing", "cut", at=3)
    assert (steps(timing), timing["seconds"]) == ([("call", None, "forked", None)], None)
    assert (await site.get("timing", "copy", at=3))["seconds"] == 0


async def test_a_second_start_and_a_reconciled_result_are_marked(site):
    async def results(session):
        rows = (await site.get("outline", session))["rows"]
        shown = [e for e in rows if e["type"].startswith("tool-") and not e.get("quiet")]
        return [(each["title"], each.get("marks")) for each in shown[1:]]

    assert await results("charge") == [("Started charge again", None), ("charge", None)]
    assert await results("transfer") == [("transfer", ["reconciled"])]
    rows = (await site.get("outline", "everything"))["rows"]
    assert [e["text"] for e in rows if "corrected" in e.get("marks", ())] == ["Paid $300."]


async def test_a_background_call_is_timed_past_the_end_of_its_turn(site):
    timing = await site.get("timing", "everything", at=await site.seq("everything", "refund-paid"))
    assert (timing["turn"], timing["seconds"]) == (3, 0)
    assert steps(timing) == [
        ("wait", 3600, None, "in the background"),
        ("call", 0, None, "in the background"),
    ]


@pytest.mark.parametrize("session", ["everything", "cut", desk.LONG_ID])
async def test_every_kind_of_event_opens_in_every_tab(site, session):
    for row in (await site.get("outline", session))["rows"]:
        shown = {tab: await site.get(tab, session, at=row["seq"]) for tab in TABS[:4]}
        assert ["time", row["time"]] in shown["event"]["times"]


@pytest.mark.parametrize("release", ["v1", "v2"])
async def test_the_stores_of_every_release_open_at_every_event(release, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / release, tmp_path / "old")
    async with serving(folder / "log.db") as site:
        assert await site.get("version", "")
        for info in [line["session"] for line in await site.search() if "session" in line]:
            where = {"session": info["id"], "tenant": info["tenant"] or ""}
            for row in (await site.get("outline", **where))["rows"]:
                tabs = {"model-requested": "request", "turn-started": "timing"}
                assert await site.get(tabs.get(row["type"], "event"), **where, at=row["seq"])


async def test_a_repeated_message_is_told_from_the_one_that_left_the_window(store):
    agent = Agent("a", ScriptedModel(lambda _: "ok"), settings={"keep_messages": 2})
    async with Runtime(agent, store, "inline") as runtime:
        for _ in range(6):
            await runtime.session("s").send("yes")
    async with serving(store) as site:
        shown = await site.get("request", "s", at=(await site.get("outline", "s"))["events"])
    counts, gone = shown["changes"]
    assert counts["text"] == "2 new, 2 no longer sent"
    assert [each["text"] for each in gone["messages"]] == ["yes", "ok"]
    assert [each["new"] for each in shown["messages"]][-3:] == [False, True, True]


async def test_find_goes_round_in_both_directions(site):
    async def at(q, **parameters):
        return (await site.get("find", "gap", q=q, **parameters)).get("at")

    first = await at("HELLO")
    second = await at("hello", start=first + 1)
    assert first < second
    assert await at("hello", start=second + 1) == await at("hello", start=10**30) == first
    assert await at("hello", start=first - 1, backwards=True) == second
    assert await at("goodbye") is await at(" ") is None


async def test_only_images_that_can_hold_no_script_are_served(store):
    file = Attachment(name="a.svg", media_type="image/svg+xml", size=1, data="0" * 64)
    said = ev.Message(role="user", text="Hi", agent="a", files=(file,))
    await write(store, "s", [ev.SessionCreated(swarm="birds", client="writer"), said])
    async with serving(store) as site:
        assert (await site.get("event", "s", at=2))["images"] == []
        assert "no such image" in (await site.get("image", "s", 404, at=2))["error"]


async def test_a_backup_that_replaces_the_store_is_shown(store, tmp_path):
    backup = tmp_path / "backup.db"
    await say(store, "s", "first")
    await asyncio.to_thread(shutil.copy, store, backup)
    await say(store, "s", "lost")
    await say(backup, "s", "kept")
    async with serving(store) as site:
        await site.log.close()
        before, version = await site.get("outline", "s"), await site.get("version", "")
        backup.replace(store)
        after = await site.get("outline", "s", after=before["events"])
        assert after["since"] != before["through"]
        assert await site.get("version", "") != version
        assert "lost" not in str(await site.get("outline", "s"))
        assert await site.ids(q="kept") == ["s"]
        store.unlink()
        assert "There is no store" in (await site.get("outline", "s", 409))["error"]
