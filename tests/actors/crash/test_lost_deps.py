"""`deps` and keys are never stored. A turn that has lost them does not go on without them."""

import asyncio

import pytest

from swarmlog import (
    Agent,
    InvalidRequest,
    Policy,
    Runtime,
    SessionBusy,
    Swarm,
    ToolContext,
    tool,
)
from swarmlog.actors.session.driver import Driver
from tests.bank import through
from tests.history.taping import replays
from tests.providers.server import KEY, Server, call, server
from tests.puppet import Puppet, arrival, held, lines, note, outcomes, pass_gate, script, until, use

__all__ = ["server"]
PATHS = ["", "junior", "senior junior"]


@tool(approval=True)
def invoices(ctx: ToolContext, ledger: str) -> None:
    note(ledger, ctx.deps)


@tool(approval=True)
async def ping(gate: str = "") -> str:
    if gate:
        await pass_gate(gate)
    return "pong"


@tool(read_only=True)
async def search(ctx: ToolContext, ledger: str, gate: str) -> None:
    note(ledger, ctx.deps)
    await pass_gate(gate)


def office(policies=(), instructions="", **hooks):
    tools = [invoices, ping, search]
    junior = Agent("junior", Puppet(), tools=tools)
    senior = Agent("senior", Puppet(), tools=[junior.as_tool()])
    children = [junior.as_tool(), senior.as_tool()]
    clerk = Agent("clerk", Puppet(), tools=[*tools, *children], instructions=instructions)
    return Swarm("office", [clerk], hooks=hooks, policies=policies, settings={"max_tool_calls": 2})


def running(swarm, store):
    return Runtime(swarm, store, "inline", drain=0)


async def waiting(swarm, store, *replies):
    async with running(swarm, store) as runtime:
        return (await runtime.session("s").send(script(*replies), deps="acme")).pending


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("way", ["retry", "wait"])
async def test_the_turn_fails_before_the_tool_and_keeps_its_approval(store, ledger, path, way):
    (pending,) = await waiting(office(), store, through(path, use("invoices", ledger=ledger)))
    async with running(office(), store) as runtime:
        session = runtime.session("s")
        for reply in (await session.approve(pending.call_id), await session.retry()):
            assert (reply.status, "load_deps" in reply.error, lines(ledger)) == ("failed", True, [])
    async with running(office(), store) as runtime:
        reply = await getattr(runtime.session("s"), way)(deps="acme")
        assert (reply.status, lines(ledger)) == ("done", ["acme"])
    await replays(office(), store)


async def test_the_loss_is_reported_plainly_and_is_not_logged_as_a_bug(store, ledger, caplog):
    (pending,) = await waiting(office(), store, use("invoices", ledger=ledger))
    async with running(office(), store) as runtime:
        reply = await runtime.session("s").approve(pending.call_id)
    assert (reply.error[:16], caplog.text) == ("The turn's deps ", "")


@pytest.mark.parametrize("path", PATHS)
async def test_load_deps_rebuilds_them(store, ledger, path):
    swarm = office(load_deps=lambda ctx: f"acme of {ctx.session}")
    (pending,) = await waiting(swarm, store, through(path, use("invoices", ledger=ledger)))
    async with running(swarm, store) as runtime:
        assert (await runtime.session("s").approve(pending.call_id)).status == "done"
        (pending,) = (
            await runtime.session("s").send(script(use("invoices", ledger=ledger)))
        ).pending
        await runtime.session("s").approve(pending.call_id)
    assert lines(ledger) == ["acme of s", "None"]
    await replays(swarm, store)


@pytest.mark.parametrize(
    ("hook", "cause"), [(lambda: 1 / 0, "ZeroDivision"), (lambda: None, "None")]
)
async def test_a_load_deps_that_fails_loses_no_approval(store, ledger, hook, cause):
    (pending,) = await waiting(office(), store, use("invoices", ledger=ledger))
    async with running(office(load_deps=hook), store) as runtime:
        assert cause in (await runtime.session("s").approve(pending.call_id)).error
        await runtime.configure(load_deps=lambda: "acme")
        assert ((await runtime.session("s").retry()).status, lines(ledger)) == ("done", ["acme"])


@pytest.mark.parametrize("path", PATHS)
async def test_what_takes_no_context_goes_on(store, path):
    (pending,) = await waiting(office(), store, through(path, use("ping")))
    async with running(office(validate_output=lambda text: None), store) as runtime:
        assert (await runtime.session("s").approve(pending.call_id)).status == "done"


@pytest.mark.parametrize("kind", ["instructions", "hook", "policy"])
async def test_no_deciding_function_runs_without_them(store, ledger, kind):
    def noting(result):
        return lambda ctx: note(ledger, ctx.deps) or result

    swarm = {
        "instructions": lambda: office(instructions=noting("Serve.")),
        "hook": lambda: office(validate_output=noting(None)),
        "policy": lambda: office([Policy("p", check_output=noting(True))]),
    }[kind]()
    (pending,) = await waiting(swarm, store, use("ping"))
    async with running(swarm, store) as runtime:
        assert (await runtime.session("s").approve(pending.call_id)).status == "failed"
        assert (await runtime.session("s").retry(deps="acme")).status == "done"
    assert set(lines(ledger)) == {"acme"}


async def test_a_tool_that_was_cut_off_does_not_start_again_without_them(store, ledger, gate):
    async with running(office(), store) as runtime:
        await runtime.session("s").start(
            script(use("search", ledger=ledger, gate=gate)), deps="acme"
        )
        await arrival(gate)
    gate.touch()
    async with running(office(), store) as runtime:
        assert (await runtime.session("s").wait()).status == "failed"
        assert (await runtime.session("s").retry(deps="acme")).status == "done"
    assert lines(ledger) == ["acme", "acme"]


async def test_deps_that_come_just_as_a_step_fails_without_them_are_used(store, gate, monkeypatch):
    swarm, catch_up = office(validate_output=lambda ctx: None), Driver._catch_up

    async def let_the_step_fail_first(driver):
        monkeypatch.setattr(Driver, "_catch_up", catch_up)
        gate.touch()
        await until(lambda: driver._lock._waiters)
        await catch_up(driver)

    async with running(swarm, store) as runtime:
        await runtime.session("s").start(script(held(gate)), deps="acme")
        await arrival(gate)
    async with running(swarm, store) as runtime:
        await arrival(gate, 2)
        monkeypatch.setattr(Driver, "_catch_up", let_the_step_fail_first)
        assert (await runtime.session("s").wait(deps="acme")).status == "done"


async def test_a_sibling_that_runs_is_not_cut_off(store, ledger, gate):
    calls = [use("ping", gate=gate), use("invoices", ledger=ledger)]
    first, second = await waiting(office(), store, calls)
    async with running(office(), store) as runtime:
        session = runtime.session("s")
        replies = asyncio.gather(session.approve(first.call_id), session.approve(second.call_id))
        await arrival(gate)
        gate.touch()
        assert ({each.status for each in await replies}, await outcomes(session)) == (
            {"failed"},
            ["ok"],
        )
        assert ((await session.retry(deps="acme")).status, lines(ledger)) == ("done", ["acme"])


@pytest.mark.parametrize("path", PATHS)
async def test_a_new_message_closes_the_calls_that_were_kept(store, ledger, path):
    (pending,) = await waiting(office(), store, through(path, use("invoices", ledger=ledger)))
    async with running(office(), store) as runtime:
        session = runtime.session("s")
        await session.approve(pending.call_id)
        with pytest.raises(SessionBusy):
            await session.add_message("A note.")
        fork = await session.fork("fork")
        for each in (session, fork):
            assert (await each.send("Hello.", on_busy="reject")).text == "heard Hello."
    assert lines(ledger) == []
    await replays(office(), store)


@pytest.fixture
def tenant():
    with Server() as own:
        yield own


def paying(server, monkeypatch, child="messages"):
    junior = Agent("junior", **server.model(child, monkeypatch), tools=[ping])
    return Agent("clerk", **server.model("messages", monkeypatch), tools=[ping, junior.as_tool()])


@pytest.mark.parametrize("in_child", [False, True])
async def test_a_lost_key_fails_the_turn(store, server, tenant, monkeypatch, in_child):
    options = {"api_key": f"{KEY}-tenant", "base_url": tenant.url}
    asking = [call("junior", input="Ping.")] * in_child
    tenant.script(*asking, call("ping"), *["Done."] * (1 + in_child))
    async with running(paying(server, monkeypatch), store) as runtime:
        (pending,) = (await runtime.session("s").send("Ping.", options=options)).pending
    async with running(paying(server, monkeypatch), store) as runtime:
        session = runtime.session("s")
        assert "api_key" in (await session.approve(pending.call_id)).error
        with pytest.raises(InvalidRequest, match="base_url"):
            await session.retry(options=options | {"base_url": server.url})
        assert (await session.retry(options=options)).text == "Done."
    assert server.requests == []
    assert all(options["api_key"] in str(each.headers) for each in tenant.requests)


async def test_a_key_follows_no_child_to_another_provider(store, server, monkeypatch):
    server.script(call("junior", input="Hello."), "Hello.", "Done.")
    async with running(paying(server, monkeypatch, "responses"), store) as runtime:
        reply = await runtime.session("s").send("Ask.", options={"api_key": "sk-tenant"})
    assert (reply.text, server.requests[1].headers["authorization"]) == ("Done.", f"Bearer {KEY}")


@pytest.mark.parametrize("second", ["messages", "responses"])
async def test_a_key_beside_an_address_follows_every_hand_off_there(
    store, server, tenant, monkeypatch, second
):
    first = Agent("first", **server.model("messages", monkeypatch), handoffs=["second"])
    swarm = Swarm("desk", [first, Agent("second", **server.model(second, monkeypatch))])
    tenant.script(call("transfer_to_second"), "Done.")
    async with running(swarm, store) as runtime:
        options = {"api_key": "sk-tenant", "base_url": tenant.url}
        assert (await runtime.session("s").send("Ask.", options=options)).text == "Done."
    keys = [each.headers.get("authorization") for each in tenant.requests]
    assert keys == ["Bearer sk-tenant"] * 2
    assert server.requests == []


@pytest.mark.parametrize("address", [{}, {"base_url": None}])
async def test_a_key_follows_no_hand_off_to_another_provider(store, server, monkeypatch, address):
    first = Agent("first", **server.model("messages", monkeypatch), handoffs=["second"])
    swarm = Swarm("desk", [first, Agent("second", **server.model("responses", monkeypatch))])
    server.script(call("transfer_to_second"), "Done.")
    async with running(swarm, store) as runtime:
        reply = await runtime.session("s").send("Ask.", options={"api_key": "sk-tenant"} | address)
    assert (reply.text, server.requests[1].headers["authorization"]) == ("Done.", f"Bearer {KEY}")
