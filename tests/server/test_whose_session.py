"""What reaches a session that a client can read, and what a client sees of forks."""

import pytest

from swarmlog import InvalidRequest, Runtime, State, Storage
from swarmlog.events import types as ev
from swarmlog.events.log import Append, session_stream
from swarmlog.events.values import TurnOptions
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from tests.puppet import script, use
from tests.server.apps import error, shop

SEND = "/sessions/s/messages"
ADDITIONS = {
    "send": lambda session: session.send("Your card is 4242."),
    "start": lambda session: session.start("Your card is 4242."),
    "stream": lambda session: anext(session.stream("Your card is 4242.")),
    "add_message": lambda session: session.add_message("Your card is 4242.", "assistant"),
    "call_tool": lambda session: session.call_tool("look"),
    "go_to": lambda session: session.go_to("human"),
    "flush": lambda session: session.flush(),
    "state": lambda session: session.state("own").set(4242),
    "clients_state": lambda session: session.state("clients").set(4242),
    "storage": lambda session: session.storage("cards").upsert({"id": 4242}),
}


@pytest.fixture
async def runtime(store, stack):
    states = [State("own"), State("clients", scope="client"), State("all", scope="shared")]
    swarm = shop(states=states, storages=[Storage("cards")])
    return await stack.enter_async_context(Runtime(swarm, store, "inline", drain=0))


@pytest.mark.parametrize("add", ADDITIONS.values(), ids=ADDITIONS)
async def test_code_adds_to_a_clients_session_only_by_naming_the_client(runtime, bob, add):
    await bob.post(SEND, json={"text": "hi"})
    before = await runtime.session("s").events()
    with pytest.raises(InvalidRequest, match="client="):
        await add(runtime.session("s"))
    with pytest.raises(InvalidRequest, match="another client"):
        await add(runtime.session("s", "customer-17"))
    assert await runtime.session("s").events() == before
    await add(await runtime.session("s").fork("t"))
    await add(runtime.session("s", "bob"))


async def test_reading_and_answering_need_no_client(runtime, bob, ledger):
    await bob.post(SEND, json={"text": script(use("pay_approved", ledger=ledger))})
    (call,), session = await runtime.pending(), runtime.session("s")
    assert (await session.approve(call.call_id)).status == "done"
    assert await session.history() and await session.state("own").get() is None
    await session.state("all").set(1)


async def test_an_operator_names_the_client_too(runtime, bob, boss):
    await bob.post(SEND, json={"text": "hi"})
    assert "?client=" in error(await boss.post(SEND, json={"text": "4242"}), 400)
    assert (await boss.post(f"{SEND}?client=bob", json={"text": "hi"})).is_success
    assert (await boss.post("/sessions/t/messages?client=bob", json={"text": "hi"})).is_success
    assert (await bob.post("/sessions/t/messages", json={"text": "hi"})).is_success
    assert (await runtime.session("t").send("The backend opened this one.")).turn == 3


@pytest.mark.parametrize("surface", ["web", None])
async def test_a_session_with_no_mark_is_a_clients_if_it_began_on_the_web(runtime, surface):
    started = ev.TurnStarted(owner="", agent="clerk", ask=TurnOptions(key="k", surface=surface))
    events = [ev.SessionCreated(swarm="shop", client="bob"), started, ev.TurnEnded(status="done")]
    events = [each.stamped(seq, 1.0, int(seq > 1), 0) for seq, each in enumerate(events, 1)]
    summary = fold(SessionState(0), events).summary()
    await runtime._log.append(Append(session_stream("s"), 0, events, summary=summary))
    if surface:
        with pytest.raises(InvalidRequest, match="client="):
            await runtime.session("s").send("hi")
    assert (await runtime.session("s", "bob" if surface else None).send("hi")).turn == 2


async def test_a_fork_is_not_there_for_a_client(runtime, alice, boss):
    await alice.post("/sessions/own/messages", json={"text": script(use("receipt"))})
    fork = await runtime.session("own").fork("s")
    await fork.send(script(use("ask_browser", question="?")))
    (call,), before = await runtime.pending(), await fork.events()
    (file,) = [each.file for each in before if each.type == "file-created"]
    places = {"session": "s", "turn": 1, "call_id": call.call_id, "digest": file.data}
    places |= {"key": "reminder", "name": "airline"}
    absent = (await alice.get("/sessions/nobodys/messages")).json()
    for path, methods in (await alice.get("/openapi.json")).json()["paths"].items():
        for method in methods if "{session}" in path else ():
            response = await alice.request(method, path.format(**places))
            assert (response.status_code, response.json()) == (404, absent), path
    assert [each["id"] for each in (await alice.get("/sessions?limit=1")).json()["sessions"]] == [
        "own"
    ]
    assert (await alice.get("/pending")).json() == {"pending": []}
    assert await fork.events() == before
    assert (await boss.get(SEND)).is_success and (await boss.get("/pending")).json()["pending"]
