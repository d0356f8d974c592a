import asyncio
from urllib.parse import quote, unquote

import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

from swarmlog import Agent, Runtime, StoreError
from swarmlog.server import create_app
from tests.puppet import arrival, held, lines, of_type, script, use
from tests.server.apps import error, identify, shop

SEND = "/sessions/s/messages"


async def test_a_repeated_key_gives_the_first_reply_and_runs_nothing(alice, ledger):
    message = {"text": script(use("pay", ledger=ledger), "Paid.")}
    first, again = [
        await alice.post(SEND, json=message, headers={"Idempotency-Key": "k"}) for _ in "12"
    ]
    assert (first.json()["text"], first.json()["status"]) == ("Paid.", "done")
    assert again.json() == first.json() and len(lines(ledger)) == 1


async def test_an_accepted_turn_is_found_at_its_location(alice, gate):
    accepted = await alice.post(f"{SEND}?wait=false", json={"text": script(held(gate, "Late."))})
    assert (accepted.status_code, accepted.json()) == (202, {"session": "s", "turn": 1})
    location = accepted.headers["Location"]
    assert (await alice.get(f"{location}?wait=false")).status_code == 202
    gate.touch()
    await alice.post(SEND, json={"text": "more"})
    for query in ("", "?wait=false"):
        assert (await alice.get(location + query)).json()["text"] == "Late."
    assert "no turn 3" in error(await alice.get("/sessions/s/turns/3"), 404)


async def test_a_client_that_goes_away_does_not_cancel_its_turn(alice, gate):
    sending = asyncio.create_task(alice.post(SEND, json={"text": script(held(gate, "Kept."))}))
    await arrival(gate)
    sending.cancel()
    await asyncio.wait([sending])
    await alice.get("/health")
    gate.touch()
    assert (await alice.get("/sessions/s/turns/1")).json()["text"] == "Kept."


async def test_busy_overloaded_and_cancelled(runtime, alice, gate):
    await runtime.configure(max_queued=0)
    await alice.post(f"{SEND}?wait=false", json={"text": script(held(gate))})
    error(await alice.post(SEND, json={"text": "hi", "on_busy": "reject"}), 409)
    overloaded = await alice.post(SEND, json={"text": "hi"})
    assert "max_queued" in error(overloaded, 429) and overloaded.headers["Retry-After"] == "1"
    assert (await alice.post("/sessions/s/cancel")).json()["status"] == "cancelled"


@pytest.mark.parametrize("prefix", ["", "/api/é x"])
async def test_ids_are_any_text_also_where_the_app_is_mounted(runtime, serve, prefix):
    app = create_app(runtime, identify=identify)
    if prefix:
        inner, app = app, FastAPI()
        app.mount(prefix, inner)
    alice = await serve(app, "alice")
    ids = ["a/b", "a%2Fb", "x/messages", "/", "é 🙂?#&", 'a\r\nX-Evil: "1"\n', "../up", "\x00"]
    if prefix:  # Starlette's own mount matches no path with a line feed.
        ids = [id.replace("\n", "") for id in ids]
    for id in ids:
        path = f"{quote(prefix)}/sessions/{quote(id, safe='')}/messages"
        accepted = await alice.post(f"{path}?wait=false", json={"text": "hi"})
        assert accepted.status_code == 202, (id, accepted.text)
        assert accepted.json()["session"] == id and "X-Evil" not in accepted.headers
        assert (await alice.get(accepted.headers["Location"])).json()["text"] == "heard hi"
    listed = (await alice.get(f"{prefix}/sessions")).json()["sessions"]
    assert [each["id"] for each in listed] == ids[::-1]
    assert "UTF-8" in error(await alice.get(f"{prefix}/sessions/%FF/messages"), 400)
    assert "1,024" in error(await alice.get(f"{prefix}/sessions/{'x' * 1025}/messages"), 400)


async def test_files_go_up_with_a_message_and_come_down_again(alice):
    files = [("files", ("é.txt", b"one")), ("files", ("b.csv", b"a,b\n1,2\n"))]
    reply = await alice.post(SEND, data={"text": "read"}, files=files)
    assert "one" in reply.json()["text"]
    sent = (await alice.get(SEND)).json()["messages"][0]["files"]
    assert [each["name"] for each in sent] == ["é.txt", "b.csv"]
    assert (await alice.get(f"/sessions/s/files/{sent[1]['digest']}")).content == b"a,b\n1,2\n"
    alone = await alice.post(f"{SEND}?wait=false", files={"files": ("c.txt", b"three")})
    assert (await alice.get(alone.headers["Location"])).json()["status"] == "done"
    assert (await alice.get(SEND)).json()["messages"][2]["files"][0]["name"] == "c.txt"


async def test_a_download_is_an_attachment_whose_name_stays_text(alice):
    making = use("make", name='é"; x=y.html', text="<script>1</script>")
    [file] = (await alice.post(SEND, json={"text": script(making)})).json()["files"]
    assert (await alice.get(SEND)).json()["messages"][-1]["files"] == [file]
    got = await alice.get(f"/sessions/s/files/{file['digest']}")
    assert got.text == "<script>1</script>"
    kind, plain, exact = got.headers["Content-Disposition"].split("; ")
    assert (kind, plain) == ("attachment", 'filename="___ x_y.html"')
    assert unquote(exact) == f"filename*=UTF-8''{file['name']}"
    assert got.headers["Content-Type"] == "application/octet-stream"
    assert got.headers["X-Content-Type-Options"] == "nosniff"


async def test_history_comes_in_pages(alice):
    for text in "ab":
        await alice.post(SEND, json={"text": text})
    first = (await alice.get(f"{SEND}?limit=3")).json()
    rest = (await alice.get(f"{SEND}?after={first['messages'][-1]['seq']}")).json()
    assert (first["more"], rest["more"]) == (True, False)
    texts = [each["text"] for each in first["messages"] + rest["messages"]]
    assert texts == ["a", "heard a", "b", "heard b"]


async def test_bad_bodies_get_a_cause_and_store_nothing(runtime, alice):
    as_json = {"headers": {"Content-Type": "application/json"}}
    for given, status, cause in [
        *(
            ({"json": {"text": "hi", name: {}}}, 400, name)
            for name in ("options", "settings", "model", "deps", "surface")
        ),
        ({"data": {"text": "hi", "model": "x"}, "files": {"files": b"1"}}, 400, "model"),
        ({"data": {"text": "hi"}, "files": {"file": b"1"}}, 400, "named `files`"),
        ({"json": {"text": " "}}, 400, "empty"),
        ({"json": {"text": 1}}, 400, "text"),
        ({"json": ["hi"]}, 400, "object"),
        ({"json": {"text": "x" * (2**20 + 1)}}, 400, "max_message_bytes"),
        ({"content": b"[" * 100_000, **as_json}, 400, "nests"),
        ({"content": b"\xff", **as_json}, 400, "UTF-8"),
        ({"data": {"text": "hi"}}, 415, "Content-Type"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"json": {"text": "hi"}, "headers": {"Idempotency-Key": ""}}, 400, "key"),
        ({"json": {"text": "hi"}, "params": {"wait": "soon"}}, 400, "wait"),
    ]:
        assert cause in error(await alice.post(SEND, **given), status)
    assert await runtime.sessions() == []
    marked = await alice.post(SEND, content=b'\xef\xbb\xbf{"text": "\\ud83d"}', **as_json)
    assert marked.json()["text"] == "heard \ufffd"


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"X-User: a\r\nContent-Length: 1001\r\n\r\n", b"413"),
        (b"X-User: a\r\nTransfer-Encoding: chunked\r\n\r\n3e9\r\n" + b"x" * 1001, b"413"),
        (b"Content-Length: 10\r\n\r\n", b"401"),
    ],
    ids=["declared", "chunked", "unknown caller"],
)
@pytest.mark.parametrize("kind", [b"application/json", b"multipart/form-data; boundary=b"])
async def test_a_body_is_refused_before_its_end(runtime, serve, rest, status, kind):
    url = (await serve(create_app(runtime, identify=identify, max_body_bytes=1000))).base_url
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(b"POST /sessions/s/messages HTTP/1.1\r\nHost: h\r\nContent-Type: " + kind)
    writer.write(b"\r\n" + rest)
    assert (await reader.readline()).split()[1] == status
    writer.close()


async def test_markers_are_off_unless_the_swarm_turns_them_on(runtime, alice):
    assert (await alice.post(SEND, json={"text": "[debug] a"})).json()["text"] == "heard [debug] a"
    own = runtime.session("s", "alice")
    assert (await own.send("[debug] from code", settings={"debug_markers": True})).notes
    for path in ("/sessions/s/turns/2", "/sessions/s/turns/2/stream"):
        assert "[debug]" not in (await alice.get(path)).text
    await runtime.configure(debug_markers=True)
    assert (await alice.post(SEND, json={"text": "[debug] a"})).json()["notes"]
    assert '"type": "debug"' in (await alice.get("/sessions/s/turns/3/stream")).text
    asks = [each.ask for each in await of_type(runtime.session("s"), "turn-started")]
    assert [each.surface for each in asks] == ["web", None, "web"]


async def test_the_servers_own_troubles_are_told_only_to_operators(
    runtime, alice, boss, monkeypatch, caplog
):
    async def broken(**_):
        raise StoreError("/srv/log.db is damaged")

    monkeypatch.setattr(runtime._log, "sessions", broken)
    assert "/srv" not in error(await alice.get("/sessions"), 503)
    assert "/srv" in error(await boss.get("/sessions"), 503) and "/srv" in caplog.text
    await runtime.close()
    closed = await alice.post(SEND, json={"text": "hi"})
    assert error(closed, 503) and closed.headers["Retry-After"]
    error(await alice.get("/health"), 503)


async def test_a_missing_key_is_the_servers_fault(store, serve):
    agent = Agent("a", "openai/gpt-5.4-mini", options={"base_url": None})
    local = await serve(create_app(Runtime(agent, store, "inline")))
    response = await local.post(SEND, json={"text": "hi"})
    assert "OPENAI" not in error(response, 500)
    assert response.json()["error"]["type"] == "configuration_error"


async def test_an_app_on_its_own_starts_and_closes_its_runtime(store):
    runtime = Runtime(shop(), store, "inline")
    app = create_app(runtime)
    async with app.router.lifespan_context(app):
        assert await runtime.sessions() == []
    assert runtime._ref.closed


async def test_metrics_hold_nothing_that_a_caller_chose(alice, boss):
    await alice.post("/sessions/se%22cret/messages", json={"text": script(use("whose"))})
    error(await alice.get("/secret"), 404)
    error(await alice.request("SECRET", "/sessions"), 405)
    error(await alice.get("/metrics"), 403)
    report = (await boss.get("/metrics")).text
    samples = {
        (each.name, *sorted(each.labels.values())): each.value
        for family in text_string_to_metric_families(report)
        for each in family.samples
    }
    assert samples["swarmlog_http_requests_total", "/sessions/{session}/messages", "200", "POST"]
    assert samples["swarmlog_sessions", "waiting"] == 1
    assert "cret" not in report.lower()
