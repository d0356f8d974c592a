"""What a tenant has of its own, what it shares, and how it is found and erased."""

import asyncio
import pickle
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx2
import pyarrow.parquet
import pytest

from swarmlog import (
    Agent,
    ConfigurationError,
    InvalidRequest,
    Policy,
    Runtime,
    SessionErased,
    State,
    Subscription,
    Swarm,
    ToolContext,
    TurnContext,
    tool,
)
from swarmlog.cli.commands.inspect import command_lines
from swarmlog.evaluation import evaluate
from swarmlog.events.stores import tables
from swarmlog.events.stores.sql import as_bytes
from swarmlog.features.forging import lifecycle
from swarmlog.inspector.routes import inspector
from swarmlog.inspector.store import InspectedStore
from swarmlog.read_models import reports, values
from swarmlog.server import Caller, create_app
from swarmlog.testing import FakeClock, assert_replays
from tests.cli.conftest import agents
from tests.puppet import ECHO, Puppet, arrival, held, script, until, use
from tests.tenants.app import Obedient, forged, make
from tests.tenants.surface import Place, at_rest, listed

__all__ = ["agents"]


@pytest.fixture
async def places(runtime, tmp_path):
    found = [
        Place(runtime, tenant, f"mark-of-{tenant}", "s1", "ann", tmp_path)
        for tenant in (None, "acme", "globex")
    ]
    for each in found:
        await each.fill()
    return found


def http_to(app, **keywords):
    transport = httpx2.ASGITransport(app)
    return httpx2.AsyncClient(transport=transport, base_url="http://localhost", **keywords)


@pytest.mark.parametrize("id", ["", 7, None, "x" * 1025])
async def test_a_tenants_id_is_text_as_a_sessions_is(runtime, id):
    with pytest.raises(InvalidRequest, match="A tenant must be text of 1 to 1,024"):
        runtime.tenant(id)


async def test_users_get_plain_ids_with_the_tenant_beside_them(runtime):
    session = runtime.tenant("acme").session("s1", "ann")
    assert (session.id, session.tenant) == ("s1", "acme")
    found = await session.call_tool("remember", {"text": "a"})
    assert found[:3] == ["acme", "str", "str"]
    reply = await session.send(script(use("refund", text="a")))
    (info,), (pending,), (row,) = await runtime.sessions(), reply.pending, await runtime.usage()
    item = (await listed(runtime.feed()))[0]
    assert (reply.session, info.id, info.client, info.tenant) == ("s1", "s1", "ann", "acme")
    for each in pending, item:
        assert (each.session, each.client, each.tenant) == ("s1", "ann", "acme")
    assert (row["session"], row["tenant"]) == ("s1", "acme")
    assert (await session.events())[0].tenant == "acme"


@pytest.mark.parametrize("stored", [False, True])
async def test_the_runtimes_own_lists_cover_all_tenants(runtime, places, stored, monkeypatch):
    monkeypatch.setattr(reports, "WORTH_STORING", 1 if stored else 10**6)
    everyone = {None, "acme", "globex"}
    for client in None, "ann":
        assert {each.tenant for each in await runtime.sessions(client=client)} == everyone
        assert {each.tenant for each in await runtime.pending(client=client)} == everyone
        assert {row["tenant"] for row in await runtime.usage("client", client=client)} == everyone
    assert {each.tenant for each in await listed(runtime.feed())} == everyone
    calls = {row["tenant"]: row["calls"] for row in await runtime.usage("tenant")}
    (whole,) = await runtime.usage([])
    assert calls.keys() == everyone and sum(calls.values()) == whole["calls"]
    for by in [], "session", "client", "day":
        rows = await runtime.tenant("acme").usage(by)
        assert {row["tenant"] for row in rows} == {"acme"}
        assert sum(row["calls"] for row in rows) == calls["acme"]


async def test_only_the_scope_global_is_shared(runtime, places):
    acme, globex = runtime.tenant("acme"), runtime.tenant("globex")
    await acme.session("s1").state("global").set(["news"])
    await runtime.storage("global").upsert({"id": 1, "text": "For all."})
    await globex.memory("global").write(open=True)
    for each in runtime, acme, globex, globex.session("s1"):
        assert await each.state("global").get() == ["news"]
        assert [item["id"] for item in await each.storage("global").search("All")] == [1]
        assert await each.memory("global").read() == {"open": True}
        assert {*await each.projection("global").get()} == {each.mark for each in places}


async def test_a_quiet_tenants_projection_passes_the_others_events_once(runtime, monkeypatch):
    monkeypatch.setattr(values, "FEED_PAGE", 5)
    quiet = runtime.tenant("quiet")
    await quiet.session("s1").emit("remembered", "first")
    await runtime.tenant("busy").session("s1").send("Hello.")
    assert await quiet.projection("shared").get() == ["first"]
    with runtime._store() as log:
        stored = await log._query("SELECT max(position) FROM projection_values")
        assert stored == [(await log.last_position(),)]
    await quiet.session("s1").emit("remembered", "second")
    assert await quiet.projection("shared").get() == ["first", "second"]


async def test_a_tenants_feed_is_the_same_whichever_way_it_is_found(runtime, places, monkeypatch):
    await (acme := runtime.tenant("acme")).session("gone").send("Hello.")
    await acme.erase("gone")
    everything = await listed(runtime.feed())
    own = [each for each in everything if each.tenant == "acme" or each.event.type == "erased"]
    for page in 0, len(everything):
        monkeypatch.setattr(tables, "FEED_PAGE", page * 2)
        with runtime._store() as log:
            assert await log._is_quiet("acme", 0) == (page == 0)
        assert await listed(acme.feed()) == own
        assert await listed(acme.feed(own[5].position)) == own[6:]


async def test_a_tenants_feed_is_read_while_another_program_writes(runtime, location):
    await (acme := runtime.tenant("acme")).session("s1").send("Hello.")
    items = await listed(acme.feed())
    with closing(sqlite3.connect(location)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert await asyncio.wait_for(listed(acme.feed()), 10) == items


async def test_a_tenants_feed_follows_only_its_own_events(runtime):
    feed = runtime.tenant("acme").feed(types=["noticed"], follow=True)
    first = asyncio.ensure_future(anext(feed))
    for tenant in "globex", "acme":
        await runtime.tenant(tenant).session("s1").emit("noticed", tenant)
    assert (await first).event.data == "acme"
    await feed.aclose()


async def test_children_and_forks_stay_in_their_tenant(runtime):
    session = runtime.tenant("acme").session("s1")
    await session.send(script(use("helper", input="Hello.")))
    assert (await session.fork("copy")).tenant == "acme"
    assert [each.tenant for each in await runtime.sessions()] == ["acme"] * 3


async def test_a_rate_limit_is_each_tenants_own(location):
    swarm = Swarm("s", [Agent("a", Puppet())], policies=[Policy.rate_limit(1)])
    async with Runtime(swarm, location, "inline") as runtime:
        views = runtime, runtime.tenant("acme"), runtime.tenant("globex")
        for status in "done", "refused":
            for each in views:
                assert (await each.session("s1", "ann").send("Hello.")).status == status


async def test_a_long_session_wakes_from_its_snapshot_in_its_tenant(location):
    async with Runtime(make(), location, "inline") as runtime:
        for number in range(110):
            await runtime.tenant("acme").session("s1", "ann").emit("tick", number)
        await runtime.tenant("acme").ban("ann")
    async with Runtime(make(), location, "inline") as runtime:
        assert (await runtime.tenant("acme").session("s1").send("Hello.")).status == "refused"


async def test_turns_and_timers_go_on_in_their_tenant_after_a_restart(location, gate):
    async with Runtime(make(), location, "inline", drain=0) as runtime:
        for tenant in "acme", "globex":
            session = runtime.tenant(tenant).session("s1")
            await session.schedule(script(f"Later, {tenant}."), after=3600)
            await session.start(script(held(gate, use("remember", text=tenant))))
        await arrival(gate, 2)
    gate.touch()
    clock = FakeClock()
    async with Runtime(make(), location, "inline", clock=clock) as runtime:

        async def has_finished():
            return not await runtime.sessions(status="running")

        await until(has_finished)
        await clock.advance(4000)
        for tenant in "acme", "globex":
            assert await runtime.tenant(tenant).state("shared").get() == [tenant]
            assert len(await runtime.tenant(tenant).session("s1").timers()) == 0
        assert {each.tenant for each in await runtime.sessions()} == {"acme", "globex"}


async def test_ten_thousand_tenants_cost_nothing_until_they_are_used(runtime):
    await runtime.tenant("first").session("s1").send("Hello.")
    before = threading.active_count(), len(await listed(runtime.feed()))
    views = [runtime.tenant(str(number)) for number in range(10_000)]
    assert (threading.active_count(), len(await listed(runtime.feed()))) == before
    tasks = len(asyncio.all_tasks())
    for each in views[:30]:
        await each.session("s1").send("Hello.")
    assert len(asyncio.all_tasks()) <= tasks + 2


# Hooks, adapters and subscriptions


class Ledger:
    """An adapter of any kind."""

    def __init__(self):
        self.asked, self.told = [], []

    def get(self, client, tenant):
        self.asked.append((tenant, client))

    def set(self, client, tenant):
        self.told.append((tenant, client))


def with_state(**hooks):
    @tool
    async def count(ctx: ToolContext) -> int:
        return await ctx.state("count").update(lambda count: count + 1)

    agent = Agent("a", Puppet(), tools=[count])
    return Swarm("s", [agent], states=[State("count", 0, "client")], hooks=hooks)


@pytest.mark.parametrize("kind", ["history", "state", "ban"])
async def test_an_adapter_is_told_the_tenant(location, kind):
    ledger = Ledger()
    async with Runtime(with_state(**{f"{kind}_adapter": ledger}), location, "inline") as runtime:
        for view in runtime, runtime.tenant("acme"):
            assert (await view.session("s1", "ann").send(script(use("count")))).status == "done"
            await view.ban("ann")
    assert {*ledger.asked} == {*ledger.told} == {(None, "ann"), ("acme", "ann")}


@pytest.mark.parametrize("kind", ["history", "state", "storage", "ban"])
@pytest.mark.parametrize("method", ["get", "set"])
async def test_an_adapter_that_takes_no_tenant_is_refused_in_one(location, kind, method):
    called = []
    adapter = {method: lambda client, ctx, **more: called.append(ctx.tenant)}
    async with Runtime(with_state(**{f"{kind}_adapter": adapter}), location, "inline") as runtime:
        acme = runtime.tenant("acme")
        session = acme.session("s1", "ann")
        for refused in session.send("Hello."), session.state("count").get(), acme.ban("ann"):
            with pytest.raises(ConfigurationError, match=f"{kind} adapter's {method} does not"):
                await refused
        assert await runtime.sessions() == []
        assert (await runtime.session("s1").send(script(use("count")))).status == "done"
    assert "acme" not in called


async def test_hooks_and_subscriptions_are_told_the_tenant(location):
    told, items = set(), []

    def default_agent(client, tenant, session):
        told.add((tenant, client, session))

    def on_event(event, ctx: TurnContext, tenant):
        told.add((tenant, ctx.client, ctx.session))

    hooks = {"default_agent": default_agent, "on_event": on_event}
    swarm = make(hooks=hooks, subscriptions=[Subscription("all", items.append, ["reply"])])
    async with Runtime(swarm, location, "inline") as runtime:
        for view in runtime, runtime.tenant("acme"):
            await view.session("s1", "ann").send("Hello.")
        await until(lambda: len(items) == 2)
    assert told == {(None, "ann", "s1"), ("acme", "ann", "s1")}
    assert {each.as_json()["tenant"] for each in items} == {None, "acme"}


async def test_one_tenants_failed_deliveries_hide_none_of_anothers(location, agents, monkeypatch):
    monkeypatch.setattr("swarmlog.actors.feed.status.MAX_LISTED", 2)
    swarm = make(subscriptions=[Subscription("crm", lambda item: 1 / 0, ["reply"])])
    async with Runtime(swarm, location, "inline", drain=0) as runtime:
        for tenant, id in ("acme", "s1"), ("acme", "s2"), ("acme", "s3"), ("globex", "s1"):
            await runtime.tenant(tenant).session(id).send("Hello.")

        async def all_have_failed():
            return (await runtime.subscriptions())[0].held_up_count == 4

        await until(all_have_failed)
    for tenant, count, ids in ("acme", 3, ["s1", "s2"]), ("globex", 1, ["s1"]):
        words = "subscriptions", "--json", "--tenant", tenant, "--store", location
        (shown,) = (await asyncio.to_thread(agents, *words)).json
        assert shown["held_up_count"] == count
        assert [(e["tenant"], e["session"]) for e in shown["held_up"]] == [(tenant, e) for e in ids]


# HTTP


async def test_a_caller_with_a_tenant_learns_nothing_of_the_others(runtime, places):
    await runtime.tenant("globex").session("only-there", "bob").send("Hello.")
    (theirs,) = await runtime.tenant("globex").pending()
    digest = (await places[2].main.send(places[2].remember)).files[0].digest
    app = create_app(runtime, identify=lambda _: Caller("mia", tenant="acme", operator=True))
    async with http_to(app) as http:
        for method, path, real in (
            ("GET", "/sessions/{}/messages", "only-there"),
            ("GET", "/sessions?client={}", "bob"),
            ("GET", "/sessions?tenant={}", "globex"),
            ("GET", "/pending?after={}", theirs.call_id),
            ("GET", "/sessions/s1/files/{}", digest),
            ("POST", "/sessions/filled%20s1/calls/{}/approve", theirs.call_id),
        ):
            known, unknown = [await http.request(method, path.format(e)) for e in (real, "0" * 24)]
            assert known.status_code == unknown.status_code
            assert known.text.replace(real, "0" * 24) == unknown.text
        assert (await http.get("/sessions?tenant=globex")).status_code == 403
        assert (await http.get("/sessions?tenant=acme")).status_code == 200
        assert (await http.get("/metrics")).status_code == 403
    assert await runtime.tenant("globex").pending() == [theirs]


@pytest.mark.parametrize("tenant", [None, "acme"])
async def test_a_client_reaches_only_its_own_tenant(runtime, places, tenant):
    async with http_to(
        create_app(runtime, identify=lambda _: Caller("ann", tenant=tenant))
    ) as http:
        for name in "sessions", "pending":
            assert {each["tenant"] for each in (await http.get(f"/{name}")).json()[name]} == {
                tenant
            }
        assert f"mark-of-{tenant}" in (await http.get("/sessions/s1/messages")).text
        assert (await http.get("/sessions/s1/messages?tenant=globex")).status_code == 403


async def test_the_tokens_holder_names_a_tenant(runtime, places):
    async with http_to(
        create_app(runtime, token="t"), headers={"Authorization": "Bearer t"}
    ) as http:
        assert len((await http.get("/pending")).json()["pending"]) == 3
        sent = await http.post("/sessions/new/messages?tenant=a/b&wait=false", json={"text": "Hi."})
        assert (await http.get(sent.headers["location"])).json()["text"] == "heard Hi."
        assert (await http.get("/sessions/new/messages")).status_code == 404
        assert (await http.get("/sessions?tenant=")).status_code == 400


async def test_a_hook_that_reads_the_parameter_gives_it_its_meaning(runtime):
    def identify(request):
        return Caller("ann", tenant=request.query_params["tenant"].lower())

    async with http_to(create_app(runtime, identify=identify)) as http:
        assert (
            await http.post("/sessions/s/messages?tenant=ACME", json={"text": "Hi."})
        ).is_success
    assert [each.tenant for each in await runtime.sessions()] == ["acme"]


# Tools that read the store


async def test_the_inspector_filters_by_tenant(places, location):
    store = InspectedStore(location)
    app = inspector(store, "t", lambda session, seq: command_lines(location, session, seq))
    async with http_to(app) as http:

        async def told(route, **query):
            response = await http.get(f"/api/{route}", params={"token": "t", **query})
            assert response.is_success, response.text
            return response.text

        everyone = await told("sessions", client="ann")
        assert all(each.mark in everyone for each in places)
        for place in places:
            where = {"session": "s1", "at": 4, "tenant": place.tenant or ""}
            texts = [await told(each, **where) for each in ("outline", "event", "state", "swarm")]
            if place.tenant:
                texts.append(await told("sessions", tenant=place.tenant))
                found = await told("sessions", q="mark-of", tenant=place.tenant)
                assert found.count('"match"') == found.count(f'"tenant": "{place.tenant}"') > 0
            assert [each for each in places if each.mark in "".join(texts)] == [place]
            assert '"calls"' in texts[3]  # The child is found.
        assert "--tenant acme" in await told("commands", session="s1", at=1, tenant="acme")
    await store.close()


async def test_a_recording_replays_in_its_tenant(location, tmp_path):
    swarm = make()
    swarm.default.instructions = lambda ctx: f"You work for {ctx.tenant}."
    async with Runtime(swarm, location, "inline") as runtime:
        session = runtime.tenant("acme").session("s1")
        await session.send(script(use("helper", input=script(use("remember", text="a")))))
        await (await session.fork("copy")).export(tmp_path / "copy.jsonl")
        await session.export(tmp_path / "s1.jsonl")
    assert "You work for acme." in (tmp_path / "s1.jsonl").read_text()
    for name in "s1", "copy":
        await asyncio.to_thread(assert_replays, swarm, tmp_path / f"{name}.jsonl")


async def test_an_evaluated_turn_runs_in_its_tenant(location, tmp_path):
    async def instructions(ctx: TurnContext):
        return f"{ctx.tenant} {await ctx.state('news').get()}"

    agent = Agent("a", Obedient(), instructions=instructions)
    swarm = Swarm("s", [agent], states=[State("news", "", "shared")])
    async with Runtime(swarm, location, "inline") as runtime:
        for tenant in "acme", "globex":
            await runtime.tenant(tenant).state("news").set(f"News of {tenant}.")
            await runtime.tenant(tenant).session("s1").send(script(ECHO))
        runs = tmp_path / "runs.db"
        report = await evaluate(swarm, location, to=runs)
        assert report.summary.sessions == 2
        for turn in report.turns:
            assert f"{turn.tenant} News of {turn.tenant}." in turn.after.text
        (only,) = (await evaluate(swarm, location, "s1", tenant="acme", to=runs)).turns
        assert (only.session, only.tenant) == ("s1", "acme")
        await runtime.erase(tenant="acme")
    assert b"acme" not in bytes_in(runs) and b"globex" in bytes_in(runs)


async def test_a_copy_and_a_table_keep_the_tenants(runtime, places, location, tmp_path, agents):
    await runtime.tenant("acme").erase("ann")
    await runtime.erase(tenant="globex")
    await runtime.tenant("acme").session("s1", "ann").send("Hello.")
    copy, table = tmp_path / "copy.db", tmp_path / "all.parquet"
    for words in (
        ("copy", location, copy),
        ("verify", "--store", copy),
        ("export", "--to", table, "--store", copy),
        ("export", "--to", tmp_path / "acme.parquet", "--store", copy, "--tenant", "acme"),
    ):
        assert (await asyncio.to_thread(agents, *words)).status == 0
    async with Runtime(make(), copy, "inline") as other:
        assert await other.tenant("acme").sessions() == await runtime.tenant("acme").sessions()
        assert await other.usage("tenant") == await runtime.usage("tenant")
    for path, tenants in (table, {None, "acme"}), (tmp_path / "acme.parquet", {"acme"}):
        assert {*pyarrow.parquet.read_table(path)["tenant"].to_pylist()} == tenants


async def test_commands_offer_the_next_one_within_the_tenant(location, agents):
    flags = "--app", "tests.tenants.app:swarm", "--store", location, "--no-stdin"
    asking = script(use("refund", text="a"))
    ran = await asyncio.to_thread(agents, "tell", asking, "--tenant", "acme", *flags)
    assert (await asyncio.to_thread(agents, *ran.offered("approve"))).status == 0
    for tenant in ("--tenant", "globex"), ():  # The latest session is not another tenant's.
        assert "New session" in (await asyncio.to_thread(agents, "tell", "Hi", *tenant, *flags)).err
    ran = await asyncio.to_thread(agents, "sessions", "--store", location)
    assert [line.split()[0] for line in ran.out.splitlines()] == ["TENANT", "-", "globex", "acme"]
    assert '"' not in ran.out  # An id is shown as it is typed.
    for tenant, status, left in ("", 1, 3), ("acme", 0, 2):
        erasing = "erase", "--tenant", tenant, "--yes", "--store", location
        assert (await asyncio.to_thread(agents, *erasing)).status == status
        ran = await asyncio.to_thread(agents, "sessions", "--json", "--store", location)
        assert len(ran.json) == left


async def test_a_command_that_lacks_the_tenant_says_so(runtime, location, agents):
    await runtime.tenant("acme").session("s1", "ann").send("Hello.")
    for words in ("log", "s1"), ("erase", "ann", "--yes"), ("erase", "--session", "s1", "--yes"):
        ran = await asyncio.to_thread(agents, *words, "--store", location)
        assert ran.status == 1 and "Tenant 'acme' has one" in ran.err
        ran = await asyncio.to_thread(agents, *words, "--store", location, "--tenant", "globex")
        assert ran.status == 1 and "acme" not in ran.err


# Erasure


def bytes_in(store):
    files = Path(store).parent.glob(f"{Path(store).name}*")
    return b"".join(each.read_bytes() for each in files if each.is_file())


@pytest.fixture
def stored_bytes(location):
    return lambda: bytes_in(location)


@pytest.mark.parametrize("clients_first", [False, True])
async def test_erasing_a_tenant_takes_all_of_it_down_to_the_bytes(
    runtime, tmp_path, stored_bytes, clients_first, monkeypatch
):
    monkeypatch.setattr(reports, "WORTH_STORING", 1)
    names = "tenant-to-go", "mark-to-go", "session-to-go", "client-to-go"
    going = Place(runtime, *names, tmp_path)
    staying = [Place(runtime, each, "mark-stays", "s1", "ann", tmp_path) for each in (None, "acme")]
    for each in going, *staying:
        await each.fill()
        for scope in "session", "client", "shared", "global":
            await each.main.projection(scope).get()
    await going.view.ban("banned-to-go")
    await going.view.session("banned-to-go").projection("client").get()
    (before,) = await runtime.usage([])
    assert all(as_bytes(each) in stored_bytes() for each in names)
    if clients_first:
        assert await runtime.erase(going.client, tenant=going.tenant) == 3
    assert await runtime.erase(tenant=going.tenant) == (0 if clients_first else 3)
    assert b"-to-go" not in stored_bytes()
    assert await runtime.usage([]) == [before]
    assert await going.view.usage([]) == await going.view.sessions() == []
    assert await going.view.state("unstored").get() == await going.view.state("shared").get() == []
    assert "mark-to-go" not in (await going.main.send(script(ECHO), surface="web")).text
    assert (await going.view.session("banned").send("Hello.")).status == "done"
    for each in staying:
        assert await each.main.call_tool("kept") == "mark-stays"


@pytest.mark.parametrize("step", ["_add_to_agent", "_named"], ids=["promoted", "retired"])
async def test_a_tool_that_changes_tier_meanwhile_brings_no_erased_tenant_back(
    runtime, stored_bytes, monkeypatch, step
):
    session, real = runtime.tenant("tenant-to-go").session("s1"), getattr(lifecycle, step)

    async def erasing(*arguments):
        found = await real(*arguments) if step == "_named" else None
        await runtime.erase(tenant="tenant-to-go")
        return found or await real(*arguments)

    monkeypatch.setattr("swarmlog.actors.session.cache.WATCH_SECONDS", 3600)
    monkeypatch.setattr(lifecycle, step, erasing)
    await session.forge(forged("mark-to-go", "kept"))
    await session.call_tool("kept")
    await at_rest(runtime)
    if step == "_named":
        with pytest.raises(SessionErased):
            await session.evict("kept")
    assert await runtime.sessions() == []
    assert b"-to-go" not in stored_bytes()


async def test_a_tenant_of_which_only_usage_is_left_is_erased_too(runtime, stored_bytes):
    await runtime.tenant("tenant-to-go").session("s1").send("Hello.")
    assert await runtime.tenant("tenant-to-go").erase("s1") == 1
    assert [row["calls"] for row in await runtime.tenant("tenant-to-go").usage()] == [1]
    assert await runtime.erase(tenant="tenant-to-go") == 0
    assert b"-to-go" not in stored_bytes()


async def test_other_erasures_stay_within_their_tenant(runtime, places):
    async def tenants():
        return {each.tenant for each in await runtime.sessions() if each.id == "s1"}

    acme = runtime.tenant("acme")
    with pytest.raises(InvalidRequest, match="Name the client"):
        await acme.erase()
    await runtime.erase("ann")
    assert await tenants() == {"acme", "globex"}
    assert await acme.erase(idle_for=timedelta(0)) == 2
    assert await tenants() == {"globex"}
    assert [each.event.scope for each in await listed(acme.feed(types=["erased"]))] == ["idle"]
    assert await listed(runtime.tenant("globex").feed(types=["erased"])) == []
    await runtime.erase(idle_for=timedelta(0))
    assert await tenants() == set()


@pytest.mark.parametrize("other", [("globex", "ann"), ("acme", "bob")])
async def test_an_idle_sessions_note_leaves_only_its_own_clients_memory(runtime, other):
    ann, view = runtime.tenant("acme").session("old", "ann"), runtime.tenant(other[0])
    idle, busy = (view.session(id, other[1]) for id in ("idle", "busy"))
    for session, note in (ann, "mark-equal"), (idle, "mark-idle"), (busy, "mark-equal"):
        await session.send(f"Note {note} please.", surface="web")
        await at_rest(runtime)
    await busy.schedule("Later.", after=3600)
    assert await busy.memory("client").read() == {"persona": ["mark-idle", "mark-equal"]}
    assert await runtime.erase(idle_for=timedelta(0)) == 2
    assert await busy.memory("client").read() == {"persona": ["mark-equal"]}
    assert await ann.memory("client").read() == {"persona": []}


@pytest.mark.ray
async def test_tenants_stay_apart_on_ray(store, tmp_path):
    async with Runtime(make(), store, session_actors=2) as runtime:
        found = [Place(runtime, each, f"mark-{each}", "s1", "ann", tmp_path) for each in "ab"]
        for each in found:
            await each.fill()
        for place, other in found, reversed(found):
            text = (await pickle.loads(pickle.dumps(place.main)).send(place.remember)).text
            assert place.mark in text and other.mark not in text
        assert await runtime.erase(tenant="a") == 3
        assert await found[0].view.state("unstored").get() == []
        assert await found[1].main.call_tool("kept") == "mark-b"
