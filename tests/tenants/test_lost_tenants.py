"""An id carries its tenant, which text operations drop. That must never open another namespace."""

from enum import Enum

import pytest

from swarmlog import Agent, InvalidRequest, Runtime, State, Swarm, ToolContext
from swarmlog.actors.state.access import Access
from swarmlog.events.log import Append, session_stream
from swarmlog.events.tenant_log import OutsideTenant, log_for
from swarmlog.events.tenants import qualified, tenant_of_stream
from swarmlog.features.forging import inventory
from swarmlog.features.graphs.builtin import PLANNING
from swarmlog.features.graphs.graph import GraphOptions, GraphRunner
from swarmlog.server import Caller, create_app
from swarmlog.testing import ScriptedModel
from tests.features.graphs.project import plan, whole
from tests.puppet import ECHO, script
from tests.tenants.app import forged, make
from tests.tenants.surface import Place
from tests.tenants.test_tenants import http_to


async def tenants_with_streams(runtime):
    with runtime._store() as log:
        return set(map(tenant_of_stream, await log.streams()))


@pytest.mark.parametrize("tenant", [None, "globex", "acme/x"])
async def test_a_sessions_log_refuses_all_that_is_not_its_tenants(runtime, tenant):
    with runtime._store() as whole_log:
        log = log_for(whole_log, qualified("s1", "acme"))
        stream = session_stream(client := qualified("s1", tenant))
        own = session_stream(qualified("s1", "acme"))
        assert await log.read(own) == []
        for reach in (
            lambda: log.read(stream),
            lambda: log.heads([own, stream]),
            lambda: log.find_all("key"),
            lambda: log.streams(""),
            lambda: log.tokens("desk", client),
            lambda: log.append(Append(own, 0), Append(stream, 0)),
        ):
            with pytest.raises(OutsideTenant):
                await reach()
        assert not any(hasattr(log, each) for each in ("sessions", "scan", "erase"))


async def test_a_feature_that_loses_the_tenant_fails_and_reads_nothing(runtime, monkeypatch):
    await runtime.session("s1").forge(forged("secret", "kept"))
    await runtime.session("s1").call_tool("kept")
    await runtime.session("s1").promote("kept")
    monkeypatch.setattr(inventory, "qualified", lambda name, _: name)
    async with Runtime(make(), runtime._deployment.store, "inline") as restarted:
        reply = await restarted.tenant("acme").session("s1").send(script(ECHO))
    assert reply.status == "failed" and "secret" not in reply.text


async def test_a_clients_state_stays_in_the_tenant_of_the_session(runtime):
    hosting, types = runtime._ref.hosting(), runtime._ref.types.states
    access = Access(hosting.locate, types, qualified("new", "acme"), "ann")
    await access.upsert("client", [{"id": 1, "text": "Hello."}])
    assert await tenants_with_streams(runtime) == {"acme"}


async def test_a_tenant_writes_no_stream_outside_itself(runtime, tmp_path):
    await Place(runtime, "acme", "mark", "s1", "ann", tmp_path).fill()
    assert await tenants_with_streams(runtime) == {"acme"}


async def test_a_tenants_tool_still_reaches_the_scope_global():
    async def count(ctx: ToolContext) -> int:
        return await ctx.state("calls").update(lambda calls: calls + 1)

    agent = Agent("desk", "mock/echo", tools=[count])
    swarm = Swarm("desk", [agent], states=[State("calls", 0, "global")])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        for number, tenant in enumerate(("acme", "globex"), 1):
            assert await runtime.tenant(tenant).session("s1").call_tool("count") == number


async def test_no_given_id_brings_a_tenant_with_it(runtime):
    id = qualified("ann", "acme")
    for view in runtime, runtime.tenant("globex"):
        for use in lambda id, view=view: view.session(id).send("Hello."), view.ban, view.erase:
            with pytest.raises(InvalidRequest, match="must be plain text"):
                await use(id)
    await runtime.session("s1", id).send("Hello.")
    assert await tenants_with_streams(runtime) == {None}


class Id(str, Enum):  # noqa: UP042
    """Unlike a `StrEnum`, it is formatted as its name."""

    TENANT = "acme"
    SESSION = "s1"
    CLIENT = "ann"


async def test_members_of_an_enum_are_ids_by_their_values(runtime):
    await runtime.tenant(Id.TENANT).session(Id.SESSION, Id.CLIENT).send("Hello.")
    assert (await runtime.session(Id.SESSION, Id.CLIENT).send("Hello.")).session == "s1"
    app = create_app(runtime, identify=lambda _: Caller(Id.CLIENT, tenant=Id.TENANT))
    async with http_to(app) as http:
        sent = await http.post("/sessions/s1/messages", json={"text": "Again."})
        assert sent.json()["turn"] == 2
    found = {(each.tenant, each.id, each.client) for each in await runtime.sessions()}
    assert found == {("acme", "s1", "ann"), (None, "s1", "ann")}
    assert await runtime.erase(tenant=Id.TENANT) == 1


async def test_a_tenant_makes_no_plan_for_the_common_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ScriptedModel(lambda _: plan(whole("a.txt", "A tenant's words.")))
    agent = Agent("planner", model, tools=[GraphRunner(PLANNING, GraphOptions(), None)])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        reply = await runtime.tenant("acme").session("s1").send("Write a file.")
        assert "cannot make a plan" in reply.error
        assert await tenants_with_streams(runtime) == {"acme"}
        assert (await runtime.session("s1").send("Write a file.")).status == "done"


async def test_erasing_a_tenant_takes_values_that_are_in_no_stream(runtime):
    await (state := runtime.tenant("acme").state("unstored")).set(["Secret."])
    await runtime.erase(tenant="acme")
    assert await state.get() == []
