"""One tenant can use up neither the runtime nor the others' money."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from swarmlog import Agent, Overloaded, Runtime, SessionErased
from swarmlog.actors.fair_queue import COMMITS_AT_ONCE
from swarmlog.events.tenants import tenant_of_stream
from swarmlog.server import Caller, create_app
from swarmlog.testing import ScriptedModel
from tests.puppet import arrival, held, said, script, until, use
from tests.tenants.app import make
from tests.tenants.surface import listed
from tests.tenants.test_tenants import http_to

WAYS = {
    "send": lambda session, text: session.send(text),
    "start": lambda session, text: session.start(text),
    "stream": lambda session, text: listed(session.stream(text)),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_flood_is_refused_and_the_others_go_on(location, gate, way):
    async with Runtime(make(settings={"max_tenant_turns": 3}), location, "inline") as runtime:
        loud = [runtime.tenant("loud").session(str(each)) for each in range(10)]
        sending = [asyncio.create_task(WAYS[way](each, script(held(gate)))) for each in loud]
        await arrival(gate, 3)
        for refused in [*sending[3:], WAYS[way](loud[9], "Again.")]:
            with pytest.raises(Overloaded, match=r"3 turns under way \(max_tenant_turns\)"):
                await refused
        assert len(await runtime.sessions()) == 3
        for other in runtime.tenant("quiet"), runtime:
            assert (await other.session("0").send("Hello.")).status == "done"
        gate.touch()
        await asyncio.gather(*sending[:3], *(each.wait() for each in loud[:3]))
        for each in loud:
            await WAYS[way](each, "Hello.")
            await each.wait()


async def test_by_default_a_tenant_is_refused_before_the_runtime_is_full(location, gate):
    async with Runtime(make(), location, "inline", max_busy=20, drain=0) as runtime:
        for number in range(2):
            await runtime.tenant("loud").session(str(number)).start(script(held(gate)))
        app = create_app(runtime, identify=lambda _: Caller("ann", tenant="loud"))
        async with http_to(app) as http:
            refused = await http.post("/sessions/s/messages", json={"text": "Hello."})
            assert refused.status_code == 429 and "max_tenant_turns" in refused.text
            await runtime.configure(max_tenant_turns=3)
            assert (await http.post("/sessions/s/messages", json={"text": "Hello."})).is_success


async def test_a_turn_counts_while_it_runs_though_its_caller_has_gone(location, gate):
    async with Runtime(make(settings={"max_tenant_turns": 1}), location, "inline") as runtime:
        acme = runtime.tenant("acme")
        assert (await acme.session("waits").send(script(use("refund", text="a")))).pending
        sending = asyncio.create_task(acme.session("runs").send(script(held(gate))))
        await arrival(gate)
        sending.cancel()
        await asyncio.wait([sending])
        with pytest.raises(Overloaded):
            await acme.session("third").send("Hello.")
        gate.touch()


async def test_messages_keep_their_order_while_the_store_is_asked(location):
    async with Runtime(make(settings={"max_tenant_turns": 4}), location, "inline") as runtime:
        session = runtime.tenant("acme").session("s1")
        for _ in range(3):
            await session.start("Earlier.")
            await session.wait()
        await asyncio.gather(*map(session.send, "abcd"))
        assert [text for role, text in await said(session) if role == "user"][3:] == [*"abcd"]


async def test_a_floods_backlog_is_not_ahead_of_another_tenants_commit(monkeypatch):
    async def slow_append(*appends):
        writing.append(tenant_of_stream(appends[0].stream))
        await disk.wait()
        await append(*appends)

    writing, disk = [], asyncio.Event()
    async with Runtime(Agent("desk", "mock/echo"), ":memory:", "inline") as runtime:
        log = (await runtime._ref.hosting().locate("")).host.log
        append = log.append
        monkeypatch.setattr(log, "append", slow_append)
        ids = map(str, range(2 * COMMITS_AT_ONCE))
        loud = asyncio.gather(*(runtime.tenant("loud").session(id).send("Hi.") for id in ids))
        await until(lambda: len(writing) >= COMMITS_AT_ONCE)
        quiet = asyncio.create_task(runtime.tenant("quiet").session("s1").send("Hi."))
        await until(lambda: "quiet" in writing)
        ahead = writing.count("loud")
        disk.set()
        assert {each.status for each in (*await loud, await quiet)} == {"done"}
        assert ahead == COMMITS_AT_ONCE


async def test_a_follower_behind_its_tenants_backlog_is_told_of_an_erasure(location):
    async with Runtime(Agent("desk", "mock/echo"), location, "inline") as runtime:
        await (session := runtime.tenant("loud").session("s1")).send("Hi.")
        host = (await runtime._ref.hosting().locate("")).host
        commits = host._context.tenant_commits.of("loud")
        async with AsyncExitStack() as backlog:
            for _ in range(COMMITS_AT_ONCE):
                await backlog.enter_async_context(commits)
            following = asyncio.create_task(listed(session.follow(2)))
            await until(lambda: commits._waiters)
            await runtime.tenant("loud").erase("s1")
            await host.notice_erasures()
        with pytest.raises(SessionErased):
            await following


async def test_a_tenant_that_waits_for_a_slow_model_is_not_held_back():
    async def reply(request):
        await everyone.wait()
        return "Hello."

    everyone = asyncio.Barrier(2 * COMMITS_AT_ONCE)
    async with Runtime(Agent("desk", ScriptedModel(reply)), ":memory:", "inline") as runtime:
        sessions = [runtime.tenant("large").session(str(each)) for each in range(everyone.parties)]
        replies = await asyncio.gather(*(each.send("Hi.") for each in sessions))
        assert {each.text for each in replies} == {"Hello."}


@pytest.mark.parametrize("loud, quiet", [("loud", "quiet"), ("loud", None), (None, "quiet")])
async def test_tenants_get_an_agents_max_concurrency_by_turns(loud, quiet):
    async def reply(request):
        asked.append(request.messages[-1].text)
        await free.wait()
        return "Hello."

    asked, free = [], asyncio.Event()
    agent = Agent("desk", ScriptedModel(reply), max_concurrency=1)
    async with Runtime(agent, ":memory:", "inline") as runtime:
        sessions = []
        for number, tenant in enumerate([loud] * 10 + [quiet]):
            sessions.append((runtime.tenant(tenant) if tenant else runtime).session(str(number)))
            await sessions[-1].start(str(tenant))
        await runtime.session("later").add_message("By now, all have asked for a slot.")
        assert len(asked) == 1
        free.set()
        await asyncio.gather(*(each.wait() for each in sessions))
    assert asked.index(str(quiet)) == 2


async def test_a_tenants_budget_caps_all_its_clients_and_outlasts_their_erasure(location):
    async with Runtime(make(settings={"tenant_token_budget": 20}), location, "inline") as runtime:
        acme = runtime.tenant("acme")
        for client in "ann", "bob":
            assert (await acme.session(client).send("Hello.")).status == "done"
        await acme.erase("ann")
        reply = await acme.session("cy").send("Hello.")
        assert "has used 20 tokens, and its budget is 20 (tenant_token_budget)" in reply.error
        assert (await acme.session("cy").events())[-1].code == "tenant_budget"
        for other in runtime.tenant("globex"), runtime, runtime, runtime:
            assert (await other.session("cy").send("Hello.")).status == "done"
        await runtime.configure(tenant_token_budget=30)
        assert (await acme.session("cy").send("Hello.")).status == "done"


async def test_a_tenants_budget_holds_for_an_agent_with_nothing_but_a_model():
    agent = Agent("plain", ScriptedModel(lambda _: "Hello."), settings={"tenant_token_budget": 1})
    async with Runtime(agent, ":memory:", "inline") as runtime:
        acme = runtime.tenant("acme")
        assert (await acme.session("ann").send("Hello.")).status == "done"
        assert "(tenant_token_budget)" in ((await acme.session("bob").send("Hello.")).error or "")


async def test_a_clients_budget_is_each_tenants_own(location):
    async with Runtime(make(settings={"client_token_budget": 10}), location, "inline") as runtime:
        for status in "done", "failed":
            for view in runtime.tenant("acme"), runtime, runtime.tenant("globex"):
                assert (await view.session(status, "ann").send("Hello.")).status == status
