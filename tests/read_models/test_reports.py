"""The search and `agents tools` wherever their checkpoints stand, and stores that stay as is."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.events.stores.sqlite import file
from swarmlog.events.stores.sqlite.locks import CommitLock
from swarmlog.events.stores.tables import Tables
from tests.features.forging.smithy import doubling, running, used
from tests.inspector.samples import damage, say
from tests.inspector.test_routes import serving
from tests.read_models.test_contract import add_events

pytestmark = pytest.mark.usefixtures("checkpoints")
RELEASED = Path(__file__).parents[1] / "fixtures/v1/log.db"


def said(text):
    return ev.Message(role="user", text=text, agent="a")


def result(content):
    return ev.ToolResult(call_id="c", outcome="error", content=content)


async def test_words_are_found_wherever_they_are_and_however_they_are_typed(store, log):
    cases = {
        "late parcel": (said("filler " * 50_000 + "Late\r\nparcel."), "Late parcel"),
        "didn't come": (said("It didn\u2019t come"), "didn\u2019t come"),
        "can\u2019t pay": (said("I can't pay"), "can't pay"),
        "caf\u00e9 bill": (said("My cafe\u0301 bill"), "cafe\u0301 bill"),
        "re\u0301sume\u0301": (said("A r\u00e9sum\u00e9"), "r\u00e9sum\u00e9"),
        '"broken lid"': (said("A broken lid"), "broken lid"),
        "\u201cred  mug\u201d chipped": (said("Chipped is my red mug"), "red mug"),
        "card declined": (result("PaymentError: card declined"), "card declined"),
        "main street berlin": (result('{"to": "Main Street\\nBerlin"}'), "Main Street Berlin"),
        "temp": (result(r"C:\temp"), "temp"),
        "model is down": (
            ev.TurnEnded(status="failed", error="The model is down"),
            "model is down",
        ),
    }
    for number, (event, _) in enumerate(cases.values()):
        await add_events(log, f"s{number}", said("Hello"), event)
    async with serving(store) as site:
        for number, (query, (_, match)) in enumerate(cases.items()):
            found, _ = await site.search(q=query)
            assert (found["session"]["id"], found["at"], found["match"]) == (f"s{number}", 3, match)
        assert await site.ids(q='"lid broken"') == await site.ids(q="hello late") == []


async def test_the_end_of_a_long_result_is_found_and_damage_hides_nothing(store, log):
    await say(store, "s", "long")
    whole = Blob.of("x" * 60_000 + " needle")
    cut = result("x" * 100).model_copy(update={"whole": whole.digest})
    head = (await log.heads(["session/s"]))["session/s"]
    await log.append(Append("session/s", head, [cut], [whole]))
    await say(store, "broken", "early", "late")
    damage(store, "broken", 16)
    async with serving(store) as site:
        assert await site.ids(q="early") == ["broken"]
        lines = await site.search(q="x needle")
        assert "Event 16" in lines[0]["damage"] and lines[1]["session"]["id"] == "s"


async def test_ids_and_clients_are_found_as_people_type_them(store, log):
    await add_events(log, "order  7", client="acme")
    await add_events(log, "other", client="Zed")
    await add_events(log, "third", client="zed")
    async with serving(store) as site:
        for asked in ({"q": "order  7"}, {"q": "order 7"}, {"client": "Acme "}):
            assert await site.ids(**asked) == ["order  7"]
        assert await site.ids(client="Zed") == ["other"]


async def test_a_span_of_time_lists_only_sessions_with_an_event_in_it(store, log):
    for session, days in {"around": (9, 29), "within": (9, 22, 29), "ends": (9, 21)}.items():
        for day in days:
            await add_events(log, session, said("word"), time=float(day))
    async with serving(store) as site:
        for query in ("", "word"):
            assert await site.ids(q=query, since=20, until=24) == ["within", "ends"]


async def test_tools_follow_their_uses_promotion_and_erasure(store, agents):
    async def tools():
        rows = (await asyncio.to_thread(agents, "tools", "--json", "--store", store)).json
        return [(each["name"], each["session"], each["uses"]) for each in rows]

    async with running(store) as runtime:
        await (first := runtime.session("s")).forge(doubling())
        assert await tools() == [("double", "s", 0)]
        await used(first, "double", 4)
        assert await tools() == await tools() == [("double", "s", 4)]
        await used(first, "double", 1)
        await first.promote("double")
        await used(runtime.session("t"), "double", 2)
        assert await tools() == [("double", None, 7)]
        await runtime.erase(session="t")
        assert await tools() == [("double", None, 5)]


@pytest.mark.parametrize("kind", ["format 1", "read-only", "another user's", "backup"])
async def test_a_store_that_must_not_change_gives_the_same(store, agents, monkeypatch, kind):
    async def reports():
        ran = [
            await asyncio.to_thread(agents, command, "--json", "--store", store)
            for command in ("usage", "tools")
        ]
        async with serving(store) as site:
            return [*(each.json for each in ran), await site.ids(q="refund")]

    shutil.copy(RELEASED, store)
    with monkeypatch.context() as patch:
        if kind != "format 1":
            await asyncio.to_thread(agents, "migrate", "--store", store)
        if kind == "read-only":  # The tests may run as root, whom no file's mode stops.
            patch.setattr(file, "is_writable", lambda path: False)
        elif kind == "another user's":
            patch.setattr(os, "geteuid", lambda: store.stat().st_uid + 1)
        elif kind == "backup":
            with closing(sqlite3.connect(store)) as db:
                db.execute("VACUUM INTO ?", [str(backup := store.with_name("backup.db"))])
            backup.replace(store)
        before, found = store.read_bytes(), await reports()
        assert store.read_bytes() == before and found[0] and found[2]
        assert not store.with_name(f"{store.name}-wal").exists()
    await asyncio.to_thread(agents, "migrate", "--store", store)
    assert await reports() == found


@pytest.mark.parametrize("checkpoints", ["stored"], indirect=True)
async def test_a_second_report_reads_no_event(store, agents, monkeypatch, checkpoints):
    await say(store, "s", "hello")
    for _ in "12":
        for command in ("usage", "tools"):
            assert (await asyncio.to_thread(agents, command, "--store", store)).status == 0
        async with serving(store) as site:
            assert await site.ids(q="nothing like it") == []
        monkeypatch.setattr(Tables, "_event", lambda *_: pytest.fail("An event was read."))


@pytest.mark.parametrize("checkpoints", ["stored"], indirect=True)
async def test_a_report_does_not_wait_for_a_writer(store, log, agents, checkpoints):
    await say(store, "s", "hello")
    with closing(CommitLock(store)) as lock, lock.held(60):
        ran = await asyncio.to_thread(agents, "usage", "--json", "--store", store)
    assert [each["session"] for each in ran.json] == ["s"]
    assert (await ProjectionTables(log).checkpoint("usage")).position == 0
