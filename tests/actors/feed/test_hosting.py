"""Deliveries where they meet processes, files and other commands."""

import asyncio
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx2
import pytest

from swarmlog import Agent, Runtime, Subscription, Swarm
from swarmlog.cli.program import run
from swarmlog.events.stores.sqlite.log import SqliteLog
from swarmlog.server import create_app
from tests.actors.feed.test_subscriptions import Inbox
from tests.actors.feed.test_told import Table, credit
from tests.actors.feed.waiting import caught_up, status_when
from tests.puppet import lines, note, pass_gate, until


async def noting(ledger, gate, text):
    note(ledger, f"{os.getpid()} {text}")
    await pass_gate(gate)


async def on_item(ledger, gate, item):
    await noting(ledger, gate, item.event.text)


async def on_message(ledger, gate, message):
    await noting(ledger, gate, message.text)


@pytest.mark.ray
async def test_on_ray_a_killed_actors_deliveries_are_made_again(store, tmp_path, gate):
    items, history = tmp_path / "items", tmp_path / "history"
    swarm = Swarm(
        "shop",
        [Agent("clerk", "mock/chat")],
        subscriptions=[Subscription("out", partial(on_item, items, gate), ["reply"])],
        hooks={"history_adapter": {"set": partial(on_message, history, gate)}},
    )
    async with Runtime(swarm, store, session_actors=1) as runtime:
        await runtime.session("s").send("one")
        await until(lambda: lines(items) and lines(history))
        pids = {int(lines(each)[0].split()[0]) for each in (items, history)}
        assert len(pids - {os.getpid()}) == 2
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        await until(lambda: len(lines(items)) == len(lines(history)) == 2)
        gate.touch()
        await runtime.session("s").send("two")
    texts = [[line.split(" ", 1)[1] for line in lines(each)] for each in (items, history)]
    assert texts[0] == ["You said: one", "You said: one", "You said: two"]
    assert texts[1] == ["one", "one", "You said: one", "two", "You said: two"]


async def test_a_swarm_with_nothing_to_deliver_never_asks_the_store(start, monkeypatch):
    monkeypatch.setattr(SqliteLog, "deliveries", property(lambda _: pytest.fail("It asked.")))
    runtime = await start(hooks={"transform_output": str.upper, "state_adapter": {"get": list}})
    assert (await runtime.session("s").send("hi")).text == "YOU SAID: HI"
    await runtime.ban("ann")


async def test_a_store_of_the_release_replays_nothing_to_hooks(start, store, command):
    (old,) = (Path(__file__).parents[2] / "fixtures" / "v1").glob("*.db")
    shutil.copy(old, store)
    before = store.read_bytes()
    assert (await command("--json"))[:2] == (0, "[]\n") and store.read_bytes() == before
    with closing(sqlite3.connect(store)) as db:
        (swarm,) = db.execute("SELECT swarm FROM streams WHERE swarm IS NOT NULL").fetchone()
    told = []
    hooks = {"on_event": lambda session: told.append(session)}
    hooks["history_adapter"] = {"set": hooks["on_event"]}
    swarm = Swarm(swarm.decode(), [Agent("clerk", "mock/chat")], hooks=hooks)
    async with Runtime(swarm, store, "inline", resume=False) as runtime:
        await runtime.session("new").send("hi")
    assert set(told) == {"new"}


async def test_erasure_takes_a_held_up_clients_error_out_of_the_file(start, store):
    runtime = await start(Inbox("s").subscription())
    await runtime.session("s", client="ann-4711").send("hi")
    await status_when(runtime, lambda s: s.held_up)
    await runtime.erase("ann-4711")
    await runtime.close()
    assert b"ann-4711" not in store.read_bytes()


async def test_a_damaged_event_holds_up_only_its_session(start, store, command):
    plain, inbox = await start(), Inbox()
    for id in "bad", "good":
        await plain.session(id).send("hi")
    await plain.close()
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE events SET crc = 0 WHERE stream = 1 AND seq = 3")
    runtime = await start(inbox.subscription(start="beginning"))
    (held,) = (await status_when(runtime, lambda s: s.held_up and inbox.got)).held_up
    assert (held.session, "damaged" in held.error, inbox.got) == ("bad", True, [("good", "hi")])
    await command("inbox", "--skip", "bad")
    await until(lambda: ("bad", "hi") in inbox.got)


async def test_a_copy_of_the_store_goes_on_where_the_original_was(start, store, tmp_path):
    inbox, table, copy = Inbox("late"), Table(is_down=True), tmp_path / "copy.db"
    first = await start(inbox.subscription(), **credit(table))
    for id in "late", "done":
        await first.session(id).send("hi")
    await first.session("late").state("credit").set(1)
    await status_when(first, lambda s: s.name == "inbox" and s.lag == 1 and s.held_up)
    await first.close()
    await (await start()).session("unseen").send("hi")
    assert await asyncio.to_thread(run, ["copy", str(store), str(copy)]) == 0
    inbox.refuses, table.is_down = (), False
    async with Runtime(first.swarm, copy, "inline") as runtime:
        await caught_up(runtime)
    assert (sorted(id for id, _ in inbox.got), table.written) == (["done", "late", "unseen"], [1])


async def test_lag_is_a_metric(start):
    runtime = await start(Inbox("s").subscription())
    await runtime.session("s").send("hi")
    await status_when(runtime, lambda s: s.held_up and s.lag == 1)
    transport = httpx2.ASGITransport(create_app(runtime))
    async with httpx2.AsyncClient(transport=transport) as client:
        report = (await client.get("http://localhost/metrics")).text
    assert 'swarmlog_subscription_lag{subscription="inbox"} 1.0' in report
    assert 'swarmlog_subscription_held_up{subscription="inbox"} 1.0' in report


async def fatal_to(ledger, mended, item):
    if item.session == "bad" and not mended.exists():
        os._exit(1)
    await asyncio.sleep(0.2)
    note(ledger, item.session)


@pytest.mark.ray
async def test_on_ray_a_handler_that_kills_its_actor_holds_up_only_that_session(store, tmp_path):
    items, mended = tmp_path / "items", tmp_path / "mended"
    out = Subscription("out", partial(fatal_to, items, mended), ["reply"])
    swarm = Swarm("shop", [Agent("clerk", "mock/chat")], subscriptions=[out])
    async with Runtime(swarm, store, session_actors=1) as runtime:
        for id in "bad", "good", "fine":
            await runtime.session(id).send("hi")
        await until(lambda: set(lines(items)) == {"good", "fine"}, 90)
        status = await status_when(
            runtime, lambda s: s.lag == 1 and any("ended" in each.error for each in s.held_up)
        )
        assert status.held_up[0].session == "bad"
        mended.touch()
        await asyncio.to_thread(run, ["subscriptions", "out", "--resume", "--store", str(store)])
        await until(lambda: "bad" in lines(items), 90)
