"""No route ignores a field."""

import pytest

from swarmlog.server import Caller, create_app
from swarmlog.server.routes import router
from tests.puppet import lines, script, use
from tests.server.apps import error

SEND = "/sessions/s/messages"
ROUTES = [(min(each.methods), each.path) for each in router.routes]


@pytest.fixture
async def places(alice, ledger):
    reply = await alice.post(SEND, json={"text": script(use("pay_approved", ledger=ledger))})
    call_id = reply.json()["pending"][0]["call_id"]
    return {"session": "s", "turn": 1, "call_id": call_id, "digest": "0" * 64}


@pytest.mark.parametrize(("method", "path"), ROUTES)
async def test_every_route_refuses_what_it_does_not_read(runtime, boss, places, method, path):
    before, url = await runtime.session("s").events(), path.format(**places)
    valid = {"messages": {"text": "hi"}, "answer": {"result": 1}}.get(url.split("/")[-1], {})
    valid = valid if method == "POST" else {}
    assert "amount" in error(await boss.request(method, f"{url}?amount=1", json=valid), 400)
    assert "amount" in error(await boss.request(method, url, json=valid | {"amount": 1}), 400)
    assert await runtime.session("s").events() == before


@pytest.mark.parametrize(
    "body",
    [{"data": {"amount": 1}}, {"files": {"amount": (None, "1")}}, {"content": b" " * 9999 + b"1"}],
)
async def test_an_approval_takes_no_body_of_any_type(boss, places, ledger, body):
    url = "/sessions/s/calls/{call_id}/approve".format(**places)
    error(await boss.post(url, **body), 400)
    assert not lines(ledger)
    assert (await boss.post(url, json={})).json()["status"] == "done"


async def test_nothing_is_given_twice(alice):
    twice = {
        "content": b'{"text": "a", "text": "b"}',
        "headers": {"Content-Type": "application/json"},
    }
    assert "twice" in error(await alice.post(SEND, **twice), 400)
    assert "twice" in error(await alice.post(f"{SEND}?wait=1&wait=0", json={"text": "a"}), 400)
    assert "model" in error(await alice.post(SEND, files={"model": (None, "x")}), 400)
    assert (await alice.post(SEND, json={"text": "text"})).status_code == 200


async def test_a_stranger_is_turned_away_first(runtime, serve):
    stranger = await serve(create_app(runtime, token="secret"))
    error(await stranger.post("/sessions/s/cancel?a=1", json={"a": 1}), 401)


async def test_a_parameter_that_the_hook_reads_is_not_ignored(runtime, serve):
    app = create_app(runtime, identify=lambda request: Caller(request.query_params.get("user")))
    client = await serve(app)
    assert (await client.get("/sessions?user=ann&limit=1")).status_code == 200
    assert "other" in error(await client.get("/sessions?user=ann&other=1"), 400)
