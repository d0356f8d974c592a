"""Hooks that are told, and adapters' `set`, on any store."""

import asyncio
import threading

import pytest

from swarmlog import Agent, Policy, State, Storage, SwarmlogError
from swarmlog.actors.feed import hook_consumers
from tests.actors.feed.waiting import caught_up, status_when
from tests.puppet import until


class Table:
    """A user's table, keyed by client, whose database can be down for writes."""

    def __init__(self, is_down=False):
        self.rows, self.written, self.is_down = {}, [], is_down

    def get(self, client, default):
        return self.rows.get(client, default)

    def set(self, value, client):
        if self.is_down:
            raise ConnectionError("The database is down.")
        self.rows[client] = value
        self.written.append(value)


def credit(table, scope="session", **more):
    return {"states": [State("credit", 10, scope=scope)], "hooks": {"state_adapter": table}, **more}


@pytest.mark.parametrize("scope", ["session", "client", "shared"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_state_adapter_that_fails_hears_each_change_later(start, scope, restarts):
    runtime = await start(**credit(table := Table(is_down=True), scope))
    for value in 7, 3:
        await runtime.session("s", client="ann").state("credit").set(value)
    status = await status_when(runtime, lambda s: s.held_up)
    assert (status.name, status.lag) == ("state_adapter", 2)
    assert "The database is down." in status.held_up[0].error
    if restarts:
        await runtime.close()
        runtime = await start(**credit(table, scope))
    table.is_down = False
    await caught_up(runtime)
    assert (table.written, table.rows) == ([7, 3], {"" if scope == "shared" else "ann": 3})


@pytest.mark.parametrize("scope", ["session", "client"])
async def test_a_storage_adapter_gets_all_the_items_after_a_restart(start, scope):
    table, items = Table(is_down=True), [{"id": 1}, {"id": 2}]
    app = {"storages": [Storage("cart", scope=scope)], "hooks": {"storage_adapter": table}}
    first = await start(**app)
    for item in items:
        await first.session("s", client="ann").storage("cart").upsert(item)
    await first.close()
    table.is_down = False
    await caught_up(await start(**app))
    assert table.rows == {"ann": items}


async def test_the_next_session_never_gets_spent_credit_back(start):
    table = Table(is_down=True)
    first, second = await start(**credit(table)), await start(**credit(table))
    await first.session("one", client="ann").state("credit").set(0)
    assert await second.session("bob").state("credit").get() == 10
    await second.configure(tool_timeout=0.1)
    with pytest.raises(SwarmlogError, match=r"get was not asked.*The database is down"):
        await second.session("two", client="ann").state("credit").get()
    await second.configure(tool_timeout=60)
    reading = asyncio.ensure_future(second.session("two", client="ann").state("credit").get())
    table.is_down = False
    assert await reading == 0


async def test_an_adapter_hears_in_order_what_two_runtimes_change(start):
    slow, quick = Table(is_down=True), Table()
    quick.written = slow.written
    runtimes = await start(**credit(slow, "client")), await start(**credit(quick, "client"))
    for value in range(4):
        await runtimes[value % 2].session("s").state("credit").set(value)
    assert slow.written == []
    slow.is_down = False
    await caught_up(runtimes[0])
    assert slow.written == [0, 1, 2, 3]


async def test_a_sync_set_that_outlasts_the_timeout_overwrites_no_later_change(start):
    free, begun = threading.Event(), []

    def save(value):
        begun.append(value)
        free.wait(60)

    runtime = await start(**credit({"set": save}, settings={"tool_timeout": 0.01}))
    for value in 7, 3:
        await runtime.session("s").state("credit").set(value)
    assert begun == [7]
    free.set()
    await caught_up(runtime)
    assert begun == [7, 3]


async def test_an_adapter_that_reads_state_does_not_wait_for_itself(start):
    told = []

    async def tell(value, ctx):
        told.append((value, await ctx.state("plan").get()))

    states = [State(name, "free", scope="session") for name in ("credit", "plan")]
    runtime = await start(
        states=states, hooks={"state_adapter": {"get": lambda: None, "set": tell}}
    )
    await runtime.session("s").state("credit").set(1)
    await until(lambda: told == [(1, "free")], 30)


async def test_an_unstored_value_is_told_once_and_a_failure_is_logged(start, caplog):
    runtime = await start(**credit(table := Table(is_down=True), settings={"persist": False}))
    await runtime.session("s").state("credit").set(1)
    table.is_down = False
    await runtime.session("s").state("credit").set(2)
    assert (table.written, await runtime.subscriptions()) == ([2], [])
    assert "The database is down." in caplog.text


async def test_a_history_adapter_gets_each_message_once_before_it_is_asked(start):
    saved, failures = [], iter([False, True, True])

    def save(message):
        if next(failures, False):
            raise ConnectionError
        saved.append({"role": message.role, "text": message.text})

    runtime = await start(hooks={"history_adapter": {"get": lambda: [*saved], "set": save}})
    await runtime.session("one", client="ann").send("hi")
    await (later := runtime.session("two", client="ann")).send("again")
    texts = [each.text for each in await later.events() if each.type == "message"]
    assert texts == ["hi", "You said: hi", "again", "You said: again"]
    await caught_up(runtime)
    assert [each["text"] for each in saved] == texts


@pytest.mark.parametrize("by", ["policy", "app"])
async def test_a_client_whose_ban_the_adapter_has_missed_stays_out(start, by):
    listed, is_down = [], True

    def save(clients):
        if is_down:
            raise ConnectionError("The database is down.")
        listed[:] = clients

    policy = Policy("manners", check_input=lambda text: text != "darn", autoban=True)
    app = {"policies": [policy], "hooks": {"ban_adapter": {"get": lambda: listed, "set": save}}}
    first = await start(**app, settings={"tool_timeout": 0.3})
    await (first.session("ann").send("darn") if by == "policy" else first.ban("ann", "manners"))
    reply = await first.session("ann").send("hello")
    assert (reply.status, "The database is down." in reply.error) == ("failed", True)
    await first.close()
    is_down = False
    assert (await (await start(**app)).session("ann").send("hello")).status == "refused"
    assert listed == ["ann"]


async def test_hooks_that_a_close_cuts_off_are_told_by_the_next_runtime(start, monkeypatch):
    monkeypatch.setattr(hook_consumers, "PATIENCE", 0)
    told = []

    async def stuck():
        await asyncio.Event().wait()

    async def on_event(event, ctx):
        told.append((event, ctx.session, ctx.client, await ctx.memory.read()))

    first = await start(hooks={"on_event": stuck})
    await (session := first.session("s", client="ann")).send("hi")
    events = await session.events()
    await first.close()
    await caught_up(await start(hooks={"on_event": on_event}))
    assert told == [(each, "s", "ann", {}) for each in events]


async def test_a_hook_hears_nothing_that_was_stored_without_it(start):
    plain, told = await start(), []
    await plain.session("s").send("before")
    hooked = await start(hooks={"on_event": lambda event: told.append(event.turn)})
    for runtime in hooked, plain, hooked:
        await runtime.session("s").send("hi")
    await caught_up(hooked)
    assert set(told) == {2, 4}


async def test_a_hook_has_its_turns_deps_and_is_not_held_up_by_an_adapter(start):
    told = []
    hooks = {
        "on_event": lambda ctx: told.append(ctx.deps),
        "history_adapter": {"set": lambda: 1 / 0},
    }
    runtime = await start(agent=Agent("clerk", "mock/chat", hooks=hooks))
    await runtime.session("s").send("hi", deps="pool")
    events = await runtime.session("s").events()
    await until(lambda: told == ["pool"] * len(events), 30)


async def test_an_operator_skips_a_change_that_the_adapter_never_takes(start, command):
    runtime = await start(**credit(table := Table(is_down=True)))
    await runtime.session("s").state("credit").set(1)
    await status_when(runtime, lambda s: s.held_up)
    assert (await command("state_adapter", "--skip", "s"))[0] == 0
    assert (await runtime.subscriptions(), table.written) == ([], [])


@pytest.mark.parametrize("receiver", ["on_event", "history_adapter"])
async def test_after_a_restart_load_deps_gives_them_their_deps(start, monkeypatch, receiver):
    monkeypatch.setattr(hook_consumers, "PATIENCE", 0)
    told, loads = [], []

    def hooks(function):
        return {receiver: function if receiver == "on_event" else {"set": function}}

    async def stuck():
        await asyncio.Event().wait()

    def load_deps(ctx):
        loads.append(ctx.turn)
        return f"pool of {ctx.client}"

    first = await start(hooks=hooks(stuck))
    await first.session("s", client="ann").send("hi", deps="pool")
    await first.close()
    mended = hooks(lambda ctx: told.append(ctx.deps)) | {"load_deps": load_deps}
    await caught_up(await start(hooks=mended))
    assert (set(told), loads) == ({"pool of ann"}, [1])


async def test_a_hook_that_changes_its_event_changes_nothing_else(start):
    seen = []

    async def meddle(event):
        if event.type == "turn-started":
            event.ask.metadata["tags"].append("meddled")

    async def prompt(ctx):
        await asyncio.sleep(0.02)
        seen.append(ctx.metadata)
        return "Be brief."

    runtime = await start(
        agent=Agent("a", "mock/chat", instructions=prompt), hooks={"on_event": meddle}
    )
    await runtime.session("s").send("hi", metadata={"tags": []})
    (message, _) = await runtime.session("s").history()
    assert seen == [message.metadata] == [{"tags": []}]
