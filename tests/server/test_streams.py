import asyncio

from swarmlog import Agent, Runtime
from swarmlog.definitions.model import Completion
from swarmlog.server import create_app, streams
from tests.puppet import arrival, fail, held, once, script, until, use
from tests.server.apps import SSE, Listener, error, identify, shop

SEND, STREAM = "/sessions/s/messages", "/sessions/s/turns/1/stream"


async def start(client, *replies):
    assert (await client.post(f"{SEND}?wait=false", json={"text": script(*replies)})).is_success


def steps(listener):
    return [each for each in listener.events if each["type"] not in ("text", "discard")]


async def test_a_drop_at_any_byte_ends_with_exactly_the_full_text(alice, boss, tmp_path, gate):
    broken = once(tmp_path / "once", fail("lost", True, say="Wro🙂ng"), ["Lo\n\nok. ", use("look")])
    await start(alice, broken, held(gate, "Hal🙂f and\r whole.", say="Hal🙂f"))
    data, whole = b"", Listener()
    async with boss.stream("GET", STREAM) as response:
        async for piece in response.aiter_bytes():
            data += piece
            if b"Hal" in data:
                gate.touch()
    whole.feed(data)
    assert whole.text == "Lo\n\nok. \n\nHal🙂f and\r whole." and "discard" in whole.types
    rests = {}
    for cut in range(len(data)):
        listener = Listener()
        listener.feed(data[:cut])
        if listener.id not in rests:
            rests[listener.id] = (await boss.get(STREAM, headers=listener.headers)).content
        listener.feed(rests[listener.id])
        assert (listener.text, steps(listener)) == (whole.text, steps(whole))
    assert len(rests) == len(whole.events)
    assert (await boss.get(STREAM, headers=whole.headers)).status_code == 204


async def test_a_reader_that_drops_after_every_piece_is_sent_nothing_twice(store, serve):
    pieces, listener = ["One ", "two ", "\ud83d", "\ude42", " three"], Listener()

    class InStep:
        async def complete(self, request, on_text):
            for count, piece in enumerate(pieces, 1):
                on_text(piece)
                await until(lambda count=count: len(listener.events) >= count)
            return Completion("".join(pieces))

    local = await serve(create_app(Runtime(Agent("a", InStep()), store, "inline")))
    sending = {"json": {"text": "hi"}, "method": "POST", "headers": {"Idempotency-Key": "k"}}
    while "reply" not in listener.types:
        count = len(listener.events)
        await listener.listen(local, SEND, lambda n=count: len(listener.events) > n, **sending)
    assert listener.text == "One two 🙂 three" == listener.events[-1]["reply"]["text"]
    assert listener.types == ["text", "text", "text", "discard", "text", "reply"]


async def test_text_that_died_with_a_server_is_taken_back_by_the_next(
    runtime, alice, store, serve, gate, tmp_path
):
    second = once(tmp_path / "once", held(gate, say="A long first try"), "Another.")
    await start(alice, ["Kept. ", use("look")], second)
    listener = Listener()
    listening = asyncio.create_task(listener.listen(alice, STREAM))
    await until(lambda: listener.text == "Kept. \n\nA long first try")
    await runtime.close()
    await listening
    assert (await alice.get(STREAM, headers=listener.headers)).text == streams.RETRY
    alice = await serve(create_app(Runtime(shop(), store, "inline"), identify=identify), "alice")
    await listener.listen(alice, STREAM)
    assert listener.text == "Kept. \n\nAnother."
    assert [each["type"] for each in steps(listener)] == ["on_tool_start", "on_tool_end", "reply"]


async def test_a_stream_ends_at_a_wait_and_its_reconnect_gets_the_rest(alice, boss, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.01)
    await start(alice, ["Asking. ", use("whose")], "Done.")
    listener = await Listener().listen(alice, STREAM)
    [pending] = listener.events[-1]["reply"]["pending"]
    async with alice.stream("GET", STREAM, headers=listener.headers) as response:
        pieces, data = response.aiter_bytes(), b""
        while b": keep-alive" not in data:
            data += await anext(pieces)
        assert "swarmlog_http_streams 1.0" in (await boss.get("/metrics")).text
        await boss.post(f"/sessions/s/calls/{pending['call_id']}/approve")
        listener.feed(data + b"".join([each async for each in pieces]))
    assert listener.text == "Asking. \n\nDone."
    replies = [each["reply"]["status"] for each in listener.events if "reply" in each]
    assert replies == ["waiting", "done"]


async def test_a_stream_holds_only_its_own_turn(alice, gate):
    await start(alice, held(gate, "First.", say="Fir"))
    await start(alice, "Second.")
    await arrival(gate)
    second = asyncio.create_task(Listener().listen(alice, "/sessions/s/turns/2/stream"))
    first = Listener()
    await first.listen(alice, STREAM, lambda: first.text)
    gate.touch()
    assert (await second).text == "Second."
    assert (await first.listen(alice, STREAM)).text == "First."


async def test_a_turn_of_many_pages_resumes(runtime, boss):
    await runtime.configure(max_model_calls=100)
    await start(boss, *([f"{number} ", use("look")] for number in range(60)))
    data, whole, late = (await boss.get(STREAM)).content, Listener(), Listener()
    whole.feed(data)
    late.feed(data[: len(data) * 9 // 10])
    await late.listen(boss, STREAM)
    assert late.text == "".join(f"{number} \n\n" for number in range(60)) + "done"
    assert steps(late) == steps(whole) and "discard" not in late.types


async def test_a_reader_that_goes_away_leaves_nothing_open(alice, boss, gate):
    await start(alice, held(gate, say="Half"))
    listener = Listener()
    await listener.listen(alice, STREAM, lambda: listener.text)

    async def is_closed():
        return "swarmlog_http_streams 0.0" in (await boss.get("/metrics")).text

    await until(is_closed)
    gate.touch()
    assert (await alice.get("/sessions/s/turns/1")).json()["status"] == "done"


async def test_an_id_that_cannot_be_resumed_from_is_refused(runtime, alice):
    listener = await Listener().listen(alice, SEND, method="POST", json={"text": "hi"})
    again = await alice.post(SEND, json={"text": "hi"}, headers=SSE | listener.headers)
    assert "Idempotency-Key" in error(again, 400)
    assert len(await runtime.session("s").history()) == 2
    error(await alice.get(STREAM, headers={"Last-Event-ID": "7"}), 400)
    error(await alice.get("/sessions/s/turns/2/stream", headers=listener.headers), 400)
