"""`GET /feed`."""

import json

from tests.server.apps import error


def items_in(text):
    blocks = [
        dict(line.split(": ", 1) for line in each.splitlines()) for each in text.split("\n\n")
    ]
    found = [(each["id"], json.loads(each["data"])) for each in blocks if "data" in each]
    assert all(id == str(item["position"]) for id, item in found)
    return [item for _, item in found]


async def test_an_operator_gets_the_items_and_goes_on_after_the_last_event_id(runtime, boss):
    session = runtime.session("s", client="ann")
    for text in ("one", "two\n\nid: 1 \ud83d"):
        await session.emit("said", text)
    first, second = items_in((await boss.get("/feed?follow=false&types=said,reply")).text)
    assert (first["client"], second["event"]["data"]) == ("ann", "two\n\nid: 1 \ud83d")
    headers, text = {"Last-Event-ID": str(first["position"])}, ""
    async with boss.stream("GET", "/feed?after=0&types=said", headers=headers) as response:
        await session.emit("said", "three")
        async for more in response.aiter_text():
            if "three" in (text := text + more) and text.endswith("\n\n"):
                break
    assert [each["event"]["data"] for each in items_in(text)] == [second["event"]["data"], "three"]


async def test_a_client_and_a_bad_request_are_refused(alice, boss):
    assert "operator" in error(await alice.get("/feed"), 403)
    assert "Did you mean 'message'" in error(await boss.get("/feed?types=mesage"), 400)
    assert "Last-Event-ID" in error(await boss.get("/feed", headers={"Last-Event-ID": "x"}), 400)
    assert "after" in error(await boss.get("/feed?after=-1"), 400)
