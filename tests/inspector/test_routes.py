import json
import shlex
import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

import httpx2
import pytest
from psycopg.conninfo import conninfo_to_dict

from swarmlog.cli.commands.inspect import command_lines
from swarmlog.cli.targets import load_app
from swarmlog.diagram import describe
from swarmlog.events import types as ev
from swarmlog.events.log import session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.history.reports import recorded_request, state_report
from swarmlog.inspector import routes, sessions
from swarmlog.inspector.store import InspectedStore
from tests.inspector.samples import BIG, MARKUP, ODD_ID, damage, events_of, say, write
from tests.inspector.support import APP

TABS = ("event", "state", "request", "timing", "swarm", "commands")


class Site:
    def __init__(self, log, http):
        self.log, self.http = log, http

    async def get(self, route, session, status_code=200, **parameters):
        parameters["session"] = json.dumps(session)
        response = await self.http.get(f"/api/{route}", params=parameters)
        assert response.status_code == status_code, response.text
        return response.json()

    async def search(self, **parameters):
        response = await self.http.get("/api/sessions", params=parameters)
        return [json.loads(line) for line in response.text.splitlines()]

    async def ids(self, **parameters):
        return [e["session"]["id"] for e in await self.search(**parameters) if "session" in e]

    async def seq(self, session, title):
        rows = (await self.get("outline", session))["rows"]
        return next(row["seq"] for row in rows if row["title"] == title)


@asynccontextmanager
async def serving(store, swarm=None):
    log, inspected = await open_log(str(store), create=False), InspectedStore(str(store))
    transport = httpx2.ASGITransport(
        routes.inspector(inspected, "token", partial(command_lines, None), swarm)
    )
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        http.headers["Cookie"] = (
            (await http.get("/?token=token")).headers["Set-Cookie"].split(";")[0]
        )
        yield Site(log, http)
    await inspected.close()
    await log.close()


@pytest.fixture
async def site(filled):
    async with serving(filled) as site:
        yield site


async def test_sessions_are_found_by_id_client_status_time_and_text(site):
    assert await site.ids(q="ALIC") == ["alice"]
    assert await site.ids(client=MARKUP) == [ODD_ID]
    assert await site.ids(client="alice", status="waiting") == []
    (alice,) = await site.log.sessions(client="alice")
    assert await site.ids(until=alice.created + 0.001) == ["alice"]
    assert set(await site.ids()) - set(await site.ids(since=alice.updated + 0.001)) == {"alice"}

    (found,) = [each for each in await site.search(q=" Cracked.\n please ") if "session" in each]
    assert (found["before"], found["match"]) == ("It arrived ", "cracked. Please")
    assert dict((await site.get("event", "alice", at=found["at"]))["fields"])["role"] == "user"

    *two, end = await site.search(limit=2)
    assert (len(two), end) == (2, {"more": True})
    assert (await site.search())[-1] == {"more": False}


async def test_a_search_sees_what_was_said_since_the_last(store):
    await say(store, "s", "first")
    async with serving(store) as site:
        assert await site.ids(q="second") == []
        await say(store, "s", "second")
        assert await site.ids(q="second") == ["s"]


@pytest.mark.parametrize("padding", [0, 0xC3 - 32, 70_000])  # each way to store a text's length
async def test_text_is_found_in_any_script_and_case(store, padding):
    said = "Привет Straße 你好 😀" + "." * padding
    created = ev.SessionCreated(swarm="birds", client="writer")
    await write(store, "x", [created, ev.Message(role="user", text=said, agent="parrot")])
    async with serving(store) as site:
        for sought in ("пРИВЕТ", "STRASSE", "你好 😀"):
            assert await site.ids(q=sought) == ["x"]
        assert await site.ids(q="parrot") == []


async def test_the_conversation_tells_what_happened_and_keeps_the_rest_quiet(site):
    rows = (await site.get("outline", "alice"))["rows"]
    assert [row["title"] for row in rows if row["turn"] == 3 and not row.get("quiet")] == [
        *("Turn 3", "user", "Handed off", "refund", "Waiting for approval"),
        *("Approved by manager", "Resumed after a crash", "refund", "billing"),
    ]
    assert await site.seq("alice", "Input refused by no-cards")
    assert (await site.get("outline", "alice", after=10))["rows"] == rows[10:]


async def test_every_event_opens_in_every_tab_with_the_state_that_replay_gives(
    site, filled, monkeypatch
):
    monkeypatch.setattr(sessions, "_STRIDE", 7)
    for session in ("alice", "copy", ODD_ID):
        events = await events_of(filled, session)
        for seq in range(len(events), 0, -1):
            state = {tab: await site.get(tab, session, at=seq) for tab in TABS}["state"]
            report = state_report(session, events[:seq])
            for name in ("turn", "status", "agent", "stack"):
                assert state[name] == report[name]
            assert len(state["calls"]) == len(report["open_calls"])


async def test_requests_are_those_of_replay_with_what_changed(site, filled):
    events = await events_of(filled, "alice")
    for number, seq in enumerate([e.seq for e in events if e.type == "model-requested"], 1):
        shown = await site.get("request", "alice", at=seq)
        recorded = (await recorded_request(site.log, events, number)).as_json()
        assert json.loads(shown["json"]) == json.loads(json.dumps(recorded))

    second = await site.get("request", "alice", at=await site.seq("alice", "Turn 2"))
    assert [each["new"] for each in second["messages"]] == [False, True, True]
    assert second["changes"] == [{"what": "Messages", "text": "2 new"}]

    handed = await site.get("request", "alice", at=await site.seq("alice", "refund"))
    changes = {each["what"]: each.get("text") or each.get("diff") for each in handed["changes"]}
    gone = handed["changes"][-1]["messages"]
    assert gone[0]["calls"][0][1].startswith("find_order(") and "mixer" in gone[1]["text"]
    assert changes["Agent"] == "triage → billing"
    assert changes["Tools"] == [
        "-search_faq, transfer_to_billing, transfer_to_operator",
        "+refund, transfer_back",
    ]
    assert [each[:14] for each in changes["Instructions"]] == ["-You are the f", "+You are the b"]


async def test_numbers_reach_the_page_unrounded(site):
    shown = await site.get("event", ODD_ID, at=await site.seq(ODD_ID, "echo"))
    assert str(BIG) in dict(shown["fields"])["arguments"]


async def test_a_waterfall_has_each_step_and_shortens_a_long_wait(site, filled, store):
    timing = await site.get("timing", "alice", at=await site.seq("alice", "refund"))
    kinds = ["check", "model", "model", "wait", "call", "crash", "model"]
    assert [each["kind"] for each in timing["spans"]] == kinds

    events = await events_of(filled, "alice")
    approved = await site.seq("alice", "Approved by manager")
    clock = {each.seq: each.seq + 86_400 * (each.seq >= approved) for each in events}
    clock[approved + 5] -= 1000  # The clock steps back.
    await write(store, "s", [each.stamped(0, clock[each.seq], 0, each.commit) for each in events])
    async with serving(store) as slow:
        spans = (await slow.get("timing", "s", at=approved))["spans"]
    assert spans[3]["seconds"] == 86_402
    assert spans[3]["right"] - spans[3]["left"] < 0.5
    assert all(0 <= each["left"] <= each["right"] <= 1 for each in spans)


def arrows(diagram):
    titles = {each["id"]: each["title"] for each in diagram["nodes"]}
    return {(titles[e["source"]], e["label"], titles[e["target"]]) for e in diagram["edges"]}


async def test_the_diagram_is_the_apps_for_its_sessions_and_else_the_logs(site, filled):
    assert arrows(await site.get("swarm", "alice", at=1)) == {
        ("triage", "hands off", "billing"),
        *(("triage", "", "find_order"), ("triage", "", "search_faq"), ("billing", "", "refund")),
    }
    async with serving(filled, await describe(load_app(APP))) as site:
        drawn = await site.get("swarm", "alice", at=await site.seq("alice", "refund"))
        assert ("Triage", "hands off", "Operator") in arrows(drawn)
        active = dict(drawn["agents"])[drawn["active"]]
        assert [each["title"] for each in drawn["nodes"] if each["id"] == active] == ["Billing"]
        assert arrows(await site.get("swarm", "parent", at=1)) == {("parrot", "calls", "helper")}


async def test_a_damaged_session_is_named_and_opens_up_to_the_damage(site):
    outline = await site.get("outline", "broken")
    assert "Event 20 of 'session/broken' is damaged" in outline["damage"]
    assert len(outline["rows"]) == 19
    assert {"damage": outline["damage"]} in await site.search(q="said: a late")
    assert await site.ids(q="early word") == ["broken"]
    assert (await site.get("outline", "alice"))["damage"] is None


async def test_a_damaged_first_event_or_blob_spoils_only_what_needs_it(store):
    await say(store, "lost", "Hi")
    await say(store, "whole", "Hi")
    damage(store, "lost", 1)
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("DELETE FROM blobs")
    async with serving(store) as site:
        assert "Event 1 of 'session/lost'" in (await site.get("outline", "lost", 409))["error"]
        assert [bool(each.get("damaged")) for each in await site.search()] == [False, True, False]
        assert "missing" in (await site.get("request", "whole", 409, at=10))["error"]
        assert (await site.get("state", "whole", at=10))["agent"] == "parrot"


async def test_what_was_erased_is_shown_no_longer(store):
    await say(store, "s", "secret")
    async with serving(store) as site:
        assert await site.ids(q="secret") == ["s"]
        assert "secret" in str(await site.get("outline", "s"))
        record = ev.Erased(scope="session", sha256="", streams=0)
        await site.log.erase(record, None, [session_stream("s")])
        await say(store, "s", "public")
        assert await site.ids(q="secret") == []
        assert "secret" not in str(await site.get("outline", "s"))


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "127.0.0.1.x:80", ""])
@pytest.mark.parametrize("path", ["/", "/main.js", "/api/sessions"])
async def test_a_foreign_host_is_refused(site, host, path):
    refused = await site.http.get(path, headers={"Host": host})
    assert (refused.status_code, "alice" in refused.text) == (403, False)
    for own in ("LOCALHOST:9", "127.0.0.1:7410", "[::1]"):
        allowed = await site.http.get(path, headers={"Host": own})
        assert allowed.status_code == 200
        assert "default-src 'none'" in allowed.headers["content-security-policy"]


async def test_other_sites_other_methods_and_bad_requests_are_refused(site):
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert (await site.http.get("/api/sessions", headers=foreign)).status_code == 403
    assert (await site.http.get("/", headers=foreign)).status_code == 200  # a link in a ticket
    assert (await site.http.post("/api/sessions")).status_code == 405
    assert (await site.http.get("/..%2Froutes.py")).status_code == 404
    for query in ("status=dune", "since=nan", "limit=0"):
        assert (await site.http.get(f"/api/sessions?{query}")).status_code == 400
    assert "no session 'nobody'" in (await site.get("outline", "nobody", 404))["error"]
    for tab in TABS:
        await site.get(tab, "alice", 400, at="x")
        for seq in (0, -1, 10**30):
            assert "no event" in (await site.get(tab, "alice", 404, at=seq))["error"]


def test_offered_commands_keep_an_id_as_one_word():
    fork = shlex.split(command_lines("my log.db", "-a; rm $(b)", 7)["Fork"])
    assert fork[2:] == [
        "--at",
        "7",
        "--store",
        str(Path("my log.db").resolve()),
        "--",
        "-a; rm $(b)",
        "-a; rm $(b)-at-7",
    ]
    for url in "me:secret@db/log?sslmode=require", "me@db/log?sslmode=require&password=secret":
        for line in command_lines(f"postgresql://{url}", "s", 7).values():
            assert "secret" not in line
            given = conninfo_to_dict(shlex.split(line)[-1])
            assert given == {"user": "me", "host": "db", "dbname": "log", "sslmode": "require"}
    assert command_lines("postgresql://me@db:5/log", "s", 7)["Fork"].endswith("//me@db:5/log")
