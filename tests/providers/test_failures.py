import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from swarmlog.definitions.model import ProviderError
from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.providers.connections import Connections
from tests.providers.server import KEY, Fail, Raw, Say

ONCE = {"provider_retries": 0}


@pytest.mark.parametrize("cut", ["connection", "stream"])
async def test_half_an_answer_is_taken_back_and_asked_again(server, talk, cut, monkeypatch):
    monkeypatch.setattr("swarmlog.providers.retries.FIRST_PAUSE", 0.2)
    server.script(Say("wrong wrong wrong wrong", cut=cut), "Right.")
    session = await talk()
    chunks = [chunk async for chunk in session.stream("Hi.", "messages")]
    assert [each.content for each in chunks if each.type == "discard"] == ["wrong wrong"]
    assert [each.text for each in await session.history()] == ["Hi.", "Right."]


async def test_a_rate_limit_is_waited_out_once(server, talk):
    times = []

    def at(reply):
        return lambda _: times.append(time.monotonic()) or reply

    server.script(at(Fail(429, headers={"Retry-After": "1"})), at("Hello."))
    assert (await (await talk()).send("Hi.")).text == "Hello."
    assert len(server.requests) == 2
    assert times[1] - times[0] >= 1


async def test_a_refused_key_is_named_and_not_tried_again(server, talk, protocol):
    server.default = Fail(401, f"Incorrect key {KEY}, that is sk-test-****cdef.")
    session = await talk()
    reply = await session.send("Hi.")
    variable = {"messages": "ANTHROPIC", "responses": "OPENAI", "chat": "GROQ"}[protocol]
    assert reply.error.endswith(
        f"401: Incorrect key [hidden], that is [hidden]. Check the key in {variable}_API_KEY."
    )
    assert len(server.requests) == 1
    assert "the option api_key" in (await session.send("Hi.", options={"api_key": "k"})).error
    assert "No key was sent" in (await session.send("Hi.", options={"base_url": server.url})).error


async def test_only_our_retries_are_made_and_a_failed_turn_can_go_on(server, talk):
    server.script(Fail(500), Fail(529), Fail(503, "Busy."), "Hello.")
    session = await talk(settings={"provider_retries": 2})
    assert "503: Busy." in (await session.send("Hi.")).error
    assert len(server.requests) == 3
    assert (await session.retry()).text == "Hello."


async def test_a_silent_server_times_out(server, talk):
    server.default = lambda _: asyncio.sleep(60)
    session = await talk(settings={"model_timeout": 0.1, "provider_retries": 0})
    assert "No reply came within 0.1 s" in (await session.send("Hi.")).error


async def test_an_address_where_nothing_listens_is_named(talk):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unheard.getsockname()[1]}"
        reply = await (await talk(options={"base_url": f"http://{host}"}, settings=ONCE)).send(
            "Hi."
        )
    assert f"The connection to {host} failed" in reply.error


@pytest.mark.parametrize(
    ("protocol", "model", "successor"),
    [
        ("messages", "anthropic/claude-3-opus-20240229", "anthropic/claude-opus-5-5"),
        ("responses", "openai/gpt-4", "openai/gpt-5.4"),
        ("responses", "openai/gpt-4o-mini-2024-07-18", "openai/gpt-5.4-mini"),
    ],
)
async def test_a_retired_model_is_not_swapped_but_its_successor_named(
    server, talk, model, successor
):
    server.script(Fail(404, "No such model."))
    reply = await (await talk(model=model)).send("Hi.")
    assert reply.error.endswith(f"Its successor is '{successor}'.")
    assert [body["model"] for body in server.bodies] == [model.partition("/")[2]]


@pytest.fixture
async def error_of(server, protocol, monkeypatch):
    connections, name = Connections(), server.model(protocol, monkeypatch)["model"]

    async def error_of(reply):
        server.script(reply)
        request = ModelRequest("guide", name, "", [ModelMessage("user", "Hi.")])
        with pytest.raises(ProviderError) as caught:
            await connections.model(name, {}).complete(request, lambda _: None)
        return caught.value

    yield error_of
    await connections.close()


def inside(**error):
    return Raw([{"type": "error", "error": {"message": "Oops", **error}}])


async def test_which_errors_are_transient(error_of):
    transient = [
        *map(Fail, (408, 409, 429, 500, 502, 529)),
        Raw("<html>Bad gateway</html>", 502, "text/html"),
        Raw([]),
        Raw('{"cut'),
        inside(type="overloaded_error"),
        inside(code=502),
        Raw({"error": {"code": 429, "message": "Slow down"}}),
    ]
    lasting = [
        *map(Fail, (400, 402, 403, 404, 413, 422, 501)),
        Fail(429, kind="insufficient_quota"),
        Fail(500, headers={"x-should-retry": "false"}),
        Raw("<html>Welcome</html>", 200, "text/html"),
        inside(type="invalid_request_error"),
        inside(code=402),
    ]
    for reply in transient + lasting:
        assert (await error_of(reply)).transient == (reply in transient), reply


async def test_errors_are_one_short_line_in_the_servers_words(error_of):
    for body in [{"error": {"message": "No\nway"}}], {"error": "No way"}, {"message": "No way"}:
        listed = Raw(str(body).replace("'", '"'), 400)
        assert str(await error_of(listed)).endswith("error 400: No way.")
    assert len(str(await error_of(Fail(400, "long" * 100_000)))) < 1100


async def test_retry_after_in_every_form(error_of):
    async def wait(name, value):
        return (await error_of(Fail(429, headers={name: value}))).retry_after

    assert await wait("retry-after", "2.5") == 2.5
    assert await wait("retry-after-ms", "250") == 0.25
    assert 3000 < await wait("retry-after", formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert await wait("retry-after", formatdate(0, usegmt=True)) == 0
    assert [await wait("retry-after", each) for each in ("nan", "-1", "soon")] == [None] * 3


@pytest.mark.parametrize("protocol", ["responses"])
async def test_a_failed_response(error_of):
    for code, transient in ("server_error", True), ("invalid_prompt", False):
        fields = {"code": code, "message": "Oops"}
        for event in (
            {"type": "response.failed", "response": {"error": fields}},
            {"type": "error", **fields},
        ):
            error = await error_of(Raw([event]))
            assert (error.transient, "Oops" in str(error)) == (transient, True)


@pytest.mark.parametrize("protocol", ["messages"])
async def test_a_reply_that_escaped_its_schema_is_thrown_away_and_counted(server, talk):
    body = {"content": [{"type": "text", "text": "{"}], "stop_reason": "schema_enforcement_failed"}
    server.script(Raw(body | {"usage": {"output_tokens": 1000}}), "Hello.")
    reply = await (await talk()).send("Hi.")
    assert (reply.text, reply.usage.output_tokens > 1000) == ("Hello.", True)
