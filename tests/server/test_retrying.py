"""`POST /sessions/{id}/retry`."""

from tests.puppet import fail, lines, once, script, use
from tests.server.apps import error

RETRY = "/sessions/s/retry"


async def failed(client, *replies):
    reply = await client.post("/sessions/s/messages", json={"text": script(*replies)})
    assert reply.json()["status"] == "failed"


async def test_a_failed_turn_goes_on_from_where_it_stopped(alice, bob, ledger, tmp_path):
    await failed(alice, use("pay", ledger=ledger), once(tmp_path / "once", fail("Down."), "Paid."))
    error(await bob.post(RETRY), 404)
    for _ in range(2):
        reply = (await alice.post(RETRY)).json()
        assert (reply["turn"], reply["status"], reply["text"]) == (1, "done", "Paid.")
    assert len(lines(ledger)) == 1


async def test_a_client_does_not_learn_why_it_failed_again(alice, boss):
    await failed(alice, fail("Our key is wrong."))
    assert (await alice.post(RETRY)).json()["error"] == "The turn failed."
    assert "Our key is wrong." in (await boss.post(RETRY)).json()["error"]


async def test_a_banned_client_cannot_retry(runtime, alice, boss, ledger):
    await failed(alice, once(ledger, fail("Down."), "Up."))
    await runtime.ban("alice")
    error(await alice.post(RETRY), 403)
    assert (await boss.post(RETRY)).json()["text"] == "Up."


async def test_a_client_cannot_retry_a_call_that_code_made(runtime, alice):
    await runtime.session("s", "alice").call_tool("look")
    error(await alice.post(RETRY), 403)


async def test_a_client_that_an_adapter_bans_cannot_retry(runtime, alice, ledger):
    await failed(alice, once(ledger, fail("Down."), "Up."))
    listed = ["alice"]
    await runtime.configure(ban_adapter={"get": lambda: listed})
    error(await alice.post(RETRY), 403)
    listed.clear()
    assert (await alice.post(RETRY)).json()["text"] == "Up."
