import asyncio
import json

import httpx2
import pytest

from swarmlog import Agent, ConfigurationError, Policy, Runtime
from swarmlog.server import Caller, create_app
from tests.puppet import Puppet, fail, lines, of_type, script, use
from tests.server.apps import SSE, Listener, error, identify, shop

SEND = "/sessions/s/messages"


async def say(client, *replies, session="s"):
    response = await client.post(f"/sessions/{session}/messages", json={"text": script(*replies)})
    assert response.status_code == 200, response.text
    return response.json()


def call_path(reply):
    return f"/sessions/{reply['session']}/calls/{reply['pending'][0]['call_id']}"


async def test_on_every_route_anothers_session_is_one_that_is_not_there(runtime, alice, bob):
    reply = await say(alice, use("receipt"), use("ask_browser", question="?"))
    real = {"turn": 1, "key": "k", "call_id": reply["pending"][0]["call_id"], **reply["files"][0]}
    before = await runtime.session("s").events()
    paths = (await bob.get("/openapi.json")).json()["paths"]
    routes = [(method, path) for path in paths if "{session}" in path for method in paths[path]]
    assert len(routes) >= 20
    absent = (await bob.get("/sessions/nobodys/messages")).json()
    for method, path in routes:
        body = {"text": "hi"} if path.endswith("messages") else {"result": 1}
        response = await bob.request(method, path.format(session="s", **real), json=body)
        assert (response.status_code, response.json()) == (404, absent), path
    assert (await bob.get("/sessions")).json() == {"sessions": []}
    assert (await bob.get("/pending")).json() == {"pending": []}
    for path in ("/sessions", "/pending"):
        error(await bob.get(f"{path}?client=alice"), 403)
    error(await bob.post("/sessions/t/messages?client=alice", json={"text": "hi"}), 403)
    await say(bob, use("ask_browser", question="?"), session="own")
    error(await bob.get(f"/sessions/own/files/{real['digest']}"), 404)
    error(await bob.post(f"/sessions/own/calls/{real['call_id']}/deny"), 404)
    assert await runtime.session("s").events() == before


async def test_of_two_clients_who_race_for_an_id_one_finds_nothing(alice, bob):
    for id in range(5):
        sends = [
            each.post(f"/sessions/{id}/messages", json={"text": "hi"}) for each in (alice, bob)
        ]
        assert sorted(each.status_code for each in await asyncio.gather(*sends)) == [200, 404]


async def test_another_swarms_session_is_not_there_even_for_an_operator(store, boss):
    async with Runtime(Agent("other", Puppet()), store, "inline") as other:
        await other.session("s", "boss").send("hi")
    error(await boss.get(SEND), 404)


async def test_the_runtimes_own_sessions_can_be_neither_taken_nor_read(runtime, alice, boss):
    reply = await say(alice, use("helper", input=script(use("ask_browser", question="?"))))
    ran = await runtime.agent("clerk").run(script(use("ask_browser", question="?")), "alice")
    [child] = {each.id for each in await runtime.sessions()} - {"s", ran.session}
    for id in (child, ran.session, f"child-{'0' * 24}", f"run-{'0' * 24}"):
        assert "runtime's own" in error(
            await alice.post(f"/sessions/{id}/messages", json={"text": "hi"}), 400
        )
        error(await alice.get(f"/sessions/{id}/messages"), 404)
    assert (await boss.get(f"/sessions/{child}/messages")).status_code == 200
    assert [each["id"] for each in (await alice.get("/sessions")).json()["sessions"]] == ["s"]
    assert (await alice.get("/pending")).json()["pending"] == reply["pending"]
    assert (await alice.post(f"{call_path(reply)}/answer", json={"result": 1})).is_success
    assert (await say(alice, "Fine.", session="run-1"))["text"] == "Fine."


async def test_a_client_answers_its_own_external_tools(runtime, alice):
    reply = await say(alice, use("ask_browser", question="Where?"))
    assert reply["pending"][0]["arguments"] == {"question": "Where?"}
    for result in ({"page": 1}, "too late"):
        answered = await alice.post(f"{call_path(reply)}/answer", json={"result": result})
        assert answered.json()["status"] == "done"
    [stored] = await of_type(runtime.session("s"), "tool-result")
    assert (stored.content, stored.by) == ('{"page": 1}', "alice")


async def test_an_approval_needs_an_operator(runtime, alice, boss, ledger):
    path = call_path(await say(alice, use("pay_approved", ledger=ledger)))
    for verb in ("approve", "deny", "answer"):
        error(await alice.post(f"{path}/{verb}", json={"result": "paid"}), 403)
    [seen], [whole] = [(await each.get("/pending")).json()["pending"] for each in (alice, boss)]
    assert (seen["arguments"], whole["arguments"]) == ({}, {"ledger": str(ledger)})
    assert (await boss.post(f"{path}/approve")).json()["status"] == "done"
    assert (await of_type(runtime.session("s"), "call-approved"))[0].by == "boss"
    path = call_path(await say(alice, use("pay_approved", ledger=ledger)))
    assert (await boss.post(f"{path}/deny", json={"reason": "Twice."})).json()["status"] == "done"
    assert "Twice." in (await of_type(runtime.session("s"), "tool-result"))[-1].content
    assert len(lines(ledger)) == 1


async def test_a_client_cannot_speak_for_a_human_operator(runtime, alice, boss):
    await runtime.session("s", "alice").go_to("human")
    path = call_path(await say(alice))
    error(await alice.post(f"{path}/answer", json={"result": "Refund granted."}), 403)
    assert (await boss.post(f"{path}/answer", json={"result": "No."})).json()["text"] == "No."


async def test_tools_get_the_clients_deps_and_never_the_approvers(runtime, alice, boss):
    await boss.post(f"{call_path(await say(alice, use('whose')))}/approve")
    [result] = await of_type(runtime.session("s"), "tool-result")
    assert result.content == "{'token': 'alice'}"


async def test_a_client_sees_the_conversation_and_not_its_workings(runtime, alice, boss):
    await say(alice, use("make", name="a.txt", text="a"), fail("key sk-1 is wrong"))
    session = runtime.session("s", "alice")
    await session.add_message("Offer no discount.")
    await session.call_tool("make", {"name": "internal.txt", "text": "b"})
    digest = (await of_type(session, "file-created"))[-1].file.data
    await session.add_message("Anything else?", "assistant")

    async def all_seen(client):
        messages = (await client.get(SEND)).json()["messages"][1:]
        seen = [json.dumps(messages), (await client.post("/sessions/s/cancel")).text]
        for path in ("turns/1", "turns/1/stream", "turns/2", "turns/2/stream"):
            seen.append((await client.get(f"/sessions/s/{path}")).text)
        return " ".join(seen)

    theirs, whole = await all_seen(alice), await all_seen(boss)
    for secret in ("sk-1", "discount", "own words", '"text": "a"', "internal.txt"):
        assert secret in whole and secret not in theirs
    assert "The turn failed." in theirs and "on_tool_end" in theirs
    error(await alice.get(f"/sessions/s/files/{digest}"), 404)
    assert (await boss.get(f"/sessions/s/files/{digest}")).text == "b"


async def test_a_refused_answer_and_its_policy_are_not_shown(store, serve):
    policy = Policy("secrecy", check_output=lambda text: "recipe" not in text)
    app = create_app(Runtime(shop(policies=[policy]), store, "inline"), identify=identify)
    message = {"text": script("The recipe is")}
    listener = await Listener().listen(await serve(app, "a"), SEND, method="POST", json=message)
    assert listener.events[-1]["reply"]["status"] == "refused"
    assert "recipe" not in str(listener.events) and "secrecy" not in str(listener.events)


async def test_with_only_a_token_its_holder_is_an_operator(runtime, serve):
    client = await serve(create_app(runtime, token="s3cret"))
    for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é".encode()):
        refused = await client.get("/sessions", headers={"Authorization": given})
        assert error(refused, 401) and refused.headers["WWW-Authenticate"] == "Bearer"
    assert (await client.get("/health")).json() == {"status": "ok"}
    client.headers.update({"Authorization": "bearer s3cret", "Host": "shop.example"})
    reply = await client.post(f"{SEND}?client=alice", json={"text": script(use("whose"))})
    assert (await client.post(f"{call_path(reply.json())}/approve")).json()["status"] == "done"
    await say(client, session="t")
    assert [each.client for each in await runtime.sessions()] == ["t", "alice"]
    assert "another client" in error(await client.post(f"{SEND}?client=b", json={"text": "a"}), 400)


async def test_a_token_and_a_hook_must_both_pass(runtime, serve):
    client = await serve(create_app(runtime, token="t", identify=identify))
    bearer, user = {"Authorization": "Bearer t"}, {"X-User": "alice"}
    asked = [await client.get("/sessions", headers=each) for each in (bearer, user, bearer | user)]
    assert [each.status_code for each in asked] == [401, 401, 200]


async def test_a_hook_that_goes_wrong_lets_nobody_in(runtime, serve):
    async def hook(request):
        return {
            "text": lambda: "alice",
            "truthy": lambda: Caller("alice", operator="no"),
            "nobody": lambda: Caller(None),
        }[request.query_params["as"]]()

    client = await serve(create_app(runtime, identify=hook))
    for way, status in (("text", 500), ("truthy", 500), ("nobody", 400), ("hidden", 500)):
        assert "hidden" not in error(await client.get(f"/sessions?as={way}"), status)


async def test_with_neither_it_is_one_local_client(runtime, serve):
    app = create_app(runtime)
    local = await serve(app)
    await runtime.session("alices", "alice").send("hi")
    error(await local.get("/sessions/alices/messages"), 404)
    error(await local.post(f"{call_path(await say(local, use('whose')))}/approve"), 403)
    for host in ("localhost", "LOCALHOST:8000", "[::1]:80", "127.0.0.2"):
        assert (await local.get("/metrics", headers={"Host": host})).status_code == 200
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", ""):
        error(await local.get("/sessions", headers={"Host": host}), 403)
    from_afar = httpx2.ASGITransport(app, client=("192.0.2.1", 1))  # In process: nothing is sent.
    async with httpx2.AsyncClient(transport=from_afar) as remote:
        error(await remote.get("http://localhost/sessions"), 403)


@pytest.mark.parametrize("hook", [None, identify])
async def test_only_listed_origins_may_call(runtime, serve, hook):
    app = create_app(runtime, identify=hook, origins=["HTTPS://Shop.example:443/"])
    client = await serve(app, "alice")
    for origin in ("https://evil.example", "null", "http://localhost:1", "http://shop.example"):
        error(await client.post(SEND, json={"text": "hi"}, headers={"Origin": origin}), 403)
    assert await runtime.sessions() == []
    own = {"Origin": str(client.base_url).rstrip("/")}
    assert (await client.post(SEND, json={"text": "hi"}, headers=own)).is_success
    listed = {"Origin": "https://shop.example"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-user"}
    for response in (
        await client.options(SEND, headers=listed | asking),
        await client.post(SEND, json={"text": "hi"}, headers=listed | SSE),
    ):
        assert response.is_success
        assert response.headers["Access-Control-Allow-Origin"] == listed["Origin"]


async def test_a_listed_origin_may_use_every_routes_method(runtime, serve):
    app = create_app(runtime, identify=identify, origins=["https://shop.example"])
    client = await serve(app, "alice")
    methods = {method.upper() for path in app.openapi()["paths"].values() for method in path}
    assert "DELETE" in methods
    for method in methods:
        asking = {"Origin": "https://shop.example", "Access-Control-Request-Method": method}
        assert (await client.options("/sessions/s/timers/k", headers=asking)).is_success


@pytest.mark.parametrize(
    "given",
    [
        {"token": ""},
        {"token": "a b"},
        {"origins": ["*"]},
        {"identify": 1},
        {"max_body_bytes": 0},
        {"max_body_bytes": True},
    ],
)
def test_wrong_arguments_are_refused(store, given):
    with pytest.raises(ConfigurationError):
        create_app(Runtime(shop(), store, "inline"), **given)
