import logging

from tests.puppet import of_type, script, use
from tests.server.apps import Listener, error

CARD = "4111111111111111"


async def say(client, text, **more):
    return (await client.post("/sessions/s/messages", json={"text": text, **more})).json()


async def shown(client, field="text", **query):
    page = (await client.get("/sessions/s/messages", params=query)).json()
    return [each.get(field) for each in page["messages"]]


async def test_a_client_edits_and_regenerates(alice):
    for text in ("one", "two", "three"):
        await say(alice, text)
    edit = {"json": {"text": "deux"}, "headers": {"Idempotency-Key": "k"}}
    reply = (await alice.post("/sessions/s/turns/2/edit", **edit)).json()
    assert (reply["turn"], reply["text"]) == (4, "heard deux")
    assert (await alice.post("/sessions/s/turns/2/edit", **edit)).json() == reply
    heard = await Listener().listen(alice, "/sessions/s/regenerate", method="POST")
    assert heard.text == "heard deux"
    assert await shown(alice) == ["one", "heard one", "deux", "heard deux"]
    assert await shown(alice, limit=3) == ["one", "heard one", "deux"]
    assert "replaced" in error(await alice.post("/sessions/s/turns/3/edit", json=edit["json"]), 400)
    assert "no turn 9" in error(await alice.post("/sessions/s/turns/9/edit", json={}), 404)


async def test_another_client_can_do_none_of_it(alice, bob, runtime):
    await say(alice, "one")
    events = await runtime.session("s").events()
    for path, body in [("regenerate", {}), ("turns/1/edit", {"text": "x"})]:
        error(await bob.post(f"/sessions/s/{path}", json=body), 404)
        error(await bob.post(f"/sessions/new/{path}", json=body), 404)
    error(await bob.post("/sessions/s/turns/1/feedback", json={"score": 0}), 404)
    assert await runtime.session("s").events() == events


async def test_a_client_cannot_pay_twice_by_regenerating(alice, ledger):
    await say(alice, script(use("pay", ledger=ledger)))
    (call,) = (await alice.post("/sessions/s/regenerate")).json()["pending"]
    error(await alice.post(f"/sessions/s/calls/{call['call_id']}/approve"), 403)


async def test_a_client_rates_only_in_its_own_name(alice, boss, runtime):
    await say(alice, "one")
    path = "/sessions/s/turns/1/feedback"
    assert (await alice.post(path, json={"score": 0, "comment": "No."})).status_code == 200
    assert (await boss.post(path, json={"score": 0.5, "by": "qa"})).status_code == 200
    error(await alice.post(path, json={"score": 1, "by": "qa"}), 403)
    assert "from 0 to 1" in error(await alice.post(path, json={"score": 5}), 400)
    stored = await of_type(runtime.session("s"), "feedback")
    assert [(e.by, e.score, e.comment) for e in stored] == [("alice", 0, "No."), ("qa", 0.5, None)]


async def test_metadata_comes_as_json_or_in_a_form_and_goes_to_operators(alice, boss):
    await say(alice, "one", metadata={"n": 1})
    form = {"data": {"metadata": '{"n": 2}'}, "files": {"files": ("a.txt", b"Tea")}}
    await alice.post("/sessions/s/messages", **form)
    assert await shown(boss, "metadata") == [{"n": 1}, None, {"n": 2}, None]
    assert await shown(alice, "metadata") == [None] * 4
    form["data"]["metadata"] = "{"
    assert "metadata" in error(await alice.post("/sessions/s/messages", **form), 400)


async def test_all_of_a_clients_text_is_transformed(alice, runtime, store, caplog):
    caplog.set_level(logging.DEBUG, "swarmlog")
    await runtime.configure(transform_input=lambda text: text.replace(CARD, "[card]"))
    await alice.post("/sessions/s/messages", files={"files": ("a.txt", CARD.encode())})
    for verb, body in [("answer", {"result": CARD}), ("deny", {"reason": CARD})]:
        (call,) = (await say(alice, script(use("ask_browser", question=CARD))))["pending"]
        assert (
            await alice.post(f"/sessions/s/calls/{call['call_id']}/{verb}", json=body)
        ).is_success
    await runtime.configure(transform_input=lambda text: {}[text])
    refused = await alice.post("/sessions/s/messages", json={"text": CARD})
    assert error(refused, 400) == "The hook transform_input failed. Nothing was stored."
    stored = b"".join(each.read_bytes() for each in store.parent.iterdir() if each.is_file())
    assert b"[card]" in stored and CARD.encode() not in stored and CARD not in caplog.text
