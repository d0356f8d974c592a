"""The managers' queue, the operators' desk and a session's stream, over HTTP."""

import asyncio

import pytest

from swarmlog import Runtime, SwarmlogError
from tests.actors.conversations.refunds import do, shop
from tests.puppet import lines, of_type, until
from tests.server.apps import Listener, error

STREAM = "/sessions/s/stream"


@pytest.fixture
async def runtime(store, stack):
    return await stack.enter_async_context(Runtime(shop(), store, "inline", drain=0))


async def send(client, text, session="s"):
    return (await client.post(f"/sessions/{session}/messages", json={"text": text})).json()


async def pending(client, **query):
    return (await client.get("/pending", params=query)).json()


async def test_a_backend_pages_corrects_and_names_who_decided(runtime, alice, bob, boss, ledger):
    await runtime.session("s", "alice").send(do("refund", ledger=ledger))
    await send(bob, do("locate"), "t")
    first = await pending(boss, limit=1)
    (call,) = first["pending"]
    assert (call["client"], call["arguments"]) == ("alice", {"ledger": str(ledger)})
    rest = await pending(boss, after=call["call_id"])
    assert rest == await pending(boss, kind="external") == await pending(bob)
    assert [each["arguments"] for each in (await pending(alice))["pending"]] == [{}]
    error(await bob.get("/pending", params={"after": call["call_id"]}), 400)
    path = f"/sessions/s/calls/{call['call_id']}/approve"
    error(await alice.post(path), 403)
    error(await boss.post(path, json={"arguments": {"amount": 1}}), 400)
    body = {"arguments": call["arguments"] | {"amount": 5}, "by": "ann"}
    error(await boss.post(path, json=body | {"by": ""}), 400)
    assert (await boss.post(path, json=body)).json()["decision"] == "approved"
    assert lines(ledger) == ["5"]
    assert (await of_type(runtime.session("s"), "call-approved"))[0].by == "ann"
    path = f"/sessions/t/calls/{rest['pending'][0]['call_id']}/answer"
    error(await bob.post(path, json={"result": "Oslo", "by": "ann"}), 403)
    assert (await bob.post(path, json={"result": "Oslo"})).json()["decision"] == "answered"


async def test_only_an_operator_speaks_takes_over_and_hands_back(alice, boss, ledger):
    await send(alice, do("refund_now", ledger=ledger))
    for route, body in ("say", {"text": "Hello."}), ("agent", {"agent": "human"}):
        error(await alice.post(f"/sessions/s/{route}", json=body), 403)
        error(await boss.post(f"/sessions/none/{route}", json=body), 404)
        assert (await boss.post(f"/sessions/s/{route}", json=body)).is_success
    (question,) = (await pending(boss, kind="operator"))["pending"]
    path = f"/sessions/s/calls/{question['call_id']}/answer"
    await boss.post(path, json={"result": "Done.", "then": "back"})
    assert (await send(alice, "Thanks."))["agent"] == "desk"
    messages = (await alice.get("/sessions/s/messages")).json()["messages"]
    assert [each["text"] for each in messages[1:3]] == ["Hello.", "Done."]


async def test_a_stream_tells_another_window_of_dropped_turns(runtime, alice):
    for text in ("One", "Two"):
        await send(alice, text)
    await alice.post("/sessions/s/turns/1/edit", json={"text": "Un"})
    window = Listener()
    await window.listen(alice, STREAM, lambda: window.types.count("reply") == 3)
    assert window.types[-3:] == ["dropped", "text", "reply"]
    assert window.events[-3] == {"type": "dropped", "turn": 3, "first_turn": 1}


async def test_a_turn_is_found_while_its_message_is_in_the_inbox(runtime, alice, ledger):
    with pytest.raises(SwarmlogError, match="waits"):
        await runtime.session("s", "alice").call_tool("refund_now", {"ledger": str(ledger)})
    turn = (await runtime.session("s", "alice").notify("Delivered")).turn
    found = await alice.get(f"/sessions/s/turns/{turn}")
    assert (turn, found.status_code, found.json()["status"]) == (2, 200, "waiting")


async def test_one_stream_has_all_turns_and_resumes_at_any_event(runtime, alice, boss, ledger):
    session, whole = runtime.session("s", client="alice"), Listener()
    await send(alice, do("refund", ledger=ledger))

    def is_complete(listener):
        return any(each.get("content") == "Bye." for each in listener.events)

    listening = asyncio.create_task(whole.listen(alice, STREAM, lambda: is_complete(whole)))
    await until(lambda: "reply" in whole.types)
    await session.say("One moment.", by="ann")
    await session.call_tool("pay_now", {"ledger": str(ledger), "amount": 77})
    await session.approve((await runtime.pending())[0].call_id)
    await send(alice, do("refund_now", ledger=ledger))
    await session.approve((await runtime.pending())[0].call_id)
    await session.say("Bye.", by="ann")
    await listening
    replies = [each["reply"] for each in whole.events if each["type"] == "reply"]
    assert [(each["turn"], each["status"]) for each in replies] == [
        *((1, "done"), (3, "done"), (4, "waiting"), (4, "done"))
    ]
    for turn, reply in {each["turn"]: each for each in replies}.items():
        texts = [e["text"] for e in whole.events if e["type"] == "text" and e["turn"] == turn]
        assert "".join(texts) == reply["text"]
    assert {"type": "said", "turn": 1, "content": "One moment."} in whole.events
    assert "pay_now" not in str(whole.events) and "Paid 77" not in str(whole.events)

    data = b""
    async with alice.stream("GET", STREAM) as response:
        async for piece in response.aiter_bytes():
            if b"Bye." in (data := data + piece) and data.endswith(b"\n\n"):
                break
    blocks = data.split(b"\n\n")[:-1]
    (first := Listener()).feed(data)
    for count in range(1, len(blocks)):
        (listener := Listener()).feed(b"".join(each + b"\n\n" for each in blocks[:count]))
        await listener.listen(alice, STREAM, lambda each=listener: is_complete(each))
        assert listener.events == first.events
    seen = Listener()
    await seen.listen(boss, STREAM, lambda: is_complete(seen))
    assert "Paid 77" in str(seen.events) and seen.events[-1]["by"] == "ann"
    for wrong in ("x", whole.id.replace("4-", "9-", 1)):
        error(await alice.get(STREAM, headers={"Last-Event-ID": wrong}), 400)
