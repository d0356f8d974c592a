from tests.server.apps import error


async def test_only_operators_start_tools_and_send_signals(alice, boss):
    signal = {"json": {"name": "paid", "value": [1]}, "headers": {"Idempotency-Key": "k"}}
    error(await boss.post("/sessions/s/signals", **signal), 404)
    await alice.post("/sessions/s/messages", json={"text": "Hello"})
    assert "operator" in error(await alice.post("/sessions/s/signals", **signal), 403)
    assert "operator" in error(await alice.post("/sessions/s/calls", json={"tool": "x"}), 403)
    assert "operator" in error(await alice.post("/sessions/s/calls/x/cancel"), 403)
    assert "no background call 'x'" in (await boss.post("/sessions/s/calls/x/cancel")).text
    assert (await boss.post("/sessions/s/signals", **signal)).json()["status"] == "done"
    call = {"json": {"tool": "missing"}, "headers": {"Idempotency-Key": "k"}}
    for _ in "12":
        reply = (await boss.post("/sessions/s/calls?client=alice", **call)).json()
        assert reply["turn"] == 2 and "no tool 'missing'" in reply["error"]
