from tests.puppet import script, use
from tests.server.apps import error


async def test_only_operators_send_notices_and_see_timers(alice, boss):
    await alice.post("/sessions/s/messages", json={"text": "Hello"})
    for method, path in [
        ("POST", "notices"),
        ("POST", "timers"),
        ("GET", "timers"),
        ("DELETE", "timers/k"),
    ]:
        assert "operator" in error(await alice.request(method, f"/sessions/s/{path}"), 403)
    notice = {"json": {"text": "Delivered"}, "headers": {"Idempotency-Key": "k"}}
    assert "Name the client" in error(await boss.post("/sessions/s/notices", **notice), 400)
    for _ in "12":
        assert (await boss.post("/sessions/s/notices?client=alice", **notice)).json()["turn"] == 2
    for caller, notices in (alice, 0), (boss, 1):
        messages = (await caller.get("/sessions/s/messages")).json()["messages"]
        assert sum(each["role"] == "system" for each in messages) == notices


async def test_an_operator_sets_lists_and_cancels_a_timer(boss):
    timer = {"text": "Follow up", "key": "a/b", "cancel_on_message": True}
    for at, why in ("2099-01-01T10:00", "no time zone"), ("soon", "must be a time"):
        assert why in error(await boss.post("/sessions/s/timers", json=timer | {"at": at}), 400)
    error(await boss.get("/sessions/s/timers"), 404)
    made = await boss.post("/sessions/s/timers", json=timer | {"at": "2099-01-01T10:00+01:00"})
    assert made.json() == timer | {"due": "2099-01-01T09:00:00Z"}
    assert (await boss.get("/sessions/s/timers")).json() == {"timers": [made.json()]}
    assert (await boss.delete("/sessions/s/timers/a%2Fb")).status_code == 204
    assert (await boss.get("/sessions/s/timers")).json() == {"timers": []}


async def test_a_client_debounces_and_sees_its_own_queued_messages(alice, boss):
    first = await alice.post("/sessions/s/messages?wait=false", json={"text": "A", "debounce": 60})
    queued = (await alice.get("/sessions/s/messages?queued=true")).json()["messages"]
    assert [(each["text"], each["queued"]) for each in queued] == [("A", True)]
    assert (await alice.get("/sessions/s/messages")).json()["messages"] == []
    form = {"text": (None, "B"), "debounce": (None, "0.01")}
    reply = (await alice.post("/sessions/s/messages", files=form)).json()
    assert reply == (await alice.get(first.headers["location"])).json()
    assert "debounce" in error(
        await alice.post("/sessions/s/messages", json={"text": "C", "debounce": 61}), 400
    )


async def test_a_client_does_not_see_a_notice_that_waits(alice, boss):
    await alice.post("/sessions/s/messages", json={"text": script(use("whose"))})
    await boss.post("/sessions/s/notices?client=alice", json={"text": "Suspect"})
    assert "Suspect" in (await boss.get("/sessions/s/messages?queued=true")).text
    assert "Suspect" not in (await alice.get("/sessions/s/messages?queued=true")).text
