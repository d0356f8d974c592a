"""Options, output schemas and the shape of a history."""

import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.providers.connections import Connections
from tests.providers.server import Fail, Raw, Say, call

FORMAT = {"messages": "output_config", "responses": "text", "chat": "response_format"}
IN_PROMPT = "fit this JSON Schema"


class Place(BaseModel):
    title: str
    kind: Literal["city", "town"] = "city"


class Forecast(BaseModel):
    places: list[Place]
    capital: Place | None = Field(default=None, description="If there is one.")
    rain: int = Field(ge=0, le=100)


class Tree(BaseModel):
    rain: int
    branches: list["Tree"] = []


class Table(BaseModel):
    rain: int
    by_day: dict[str, int] = {}


class Loose(BaseModel):
    rain: int
    pair: tuple[int, str] = (1, "a")
    anything: Any = None


async def test_a_schema_is_enforced_by_the_provider_and_its_bounds_here(server, talk, protocol):
    server.script('{"places": [], "rain": 101}', '{"places": [{"title": "Oslo"}], "rain": 5}')
    reply = await (await talk(tools=[])).send("Rain?", output=Forecast)
    assert reply.output == Forecast(places=[Place(title="Oslo")], rain=5)
    shape = json.dumps(server.bodies[0][FORMAT[protocol]])
    assert all(each in shape for each in ('"title"', '"town"', "If there is one.", "maximum"))


@pytest.mark.parametrize("output", [Tree, Table, Loose])
async def test_other_schemas_go_in_the_prompt(server, talk, protocol, output):
    server.script('{"rain": 5}')
    assert (await (await talk(tools=[])).send("Rain?", output=output)).output == output(rain=5)
    assert FORMAT[protocol] not in server.bodies[0]
    assert IN_PROMPT in json.dumps(server.bodies[0])


async def test_so_does_one_that_the_provider_refuses(server, talk, protocol):
    server.script(Fail(400, "This model does not support response_format with a schema."))
    server.script('{"title": "Oslo"}')
    assert (await (await talk(tools=[])).send("Where?", output=Place)).output.title == "Oslo"
    assert [FORMAT[protocol] in body for body in server.bodies] == [True, False]
    assert IN_PROMPT in json.dumps(server.bodies[1])


async def test_a_schema_leaves_room_for_tools(server, talk, protocol):
    server.script(Say(calls=[call("clock")], thinking="Hm."), '{"title": "Oslo"}')
    assert (await (await talk()).send("Where?", output=Place)).output.title == "Oslo"
    assert (FORMAT[protocol] in server.bodies[0]) == (protocol != "chat")


async def test_thinking_is_not_sent_after_a_prompt_that_a_schema_changed(server, talk):
    server.script(Say("Hello.", thinking="Hm."), Say('{"rain": 5}', thinking="So."), "Bye.")
    session = await talk()
    await session.send("Hi.")
    assert (await session.send("Rain?", output=Tree)).error is None
    assert (await session.send("Thanks.")).text == "Bye."


async def test_options_reach_the_wire_under_its_own_names(server, talk, protocol):
    server.script("Hello.")
    options = {"max_tokens": 50, "temperature": 0, "top_p": 0.5, "reasoning_effort": "low"}
    extra = {"stop": "END", "extra_body": {"metadata": {"user_id": "a"}}}
    older = {"model": "anthropic/claude-sonnet-4-6"} if protocol == "messages" else {}
    await (await talk(options=options | extra, **older)).send("Hi.")
    own = {
        "messages": {
            "max_tokens": 50,
            "output_config": {"effort": "low"},
            "stop_sequences": ["END"],
        },
        "responses": {"max_output_tokens": 50, "reasoning": {"effort": "low"}},
        "chat": {"max_tokens": 50, "reasoning_effort": "low", "stop": ["END"]},
    }[protocol]
    expected = own | {"temperature": 0, "top_p": 0.5, "metadata": {"user_id": "a"}}
    assert {name: server.bodies[0].get(name) for name in expected} == expected


@pytest.mark.parametrize("protocol", ["responses"])
async def test_options_that_responses_lacks_still_have_their_effect(server, talk):
    server.script("one two three four", "one two", "Hello.")
    session = await talk(options={"stop": ["o th", "four"], "frequency_penalty": 0})
    chunks = [chunk async for chunk in session.stream("Count.", "messages")]
    assert "".join(each.text for each in chunks) == chunks[-1].reply.text == "one tw"
    assert (await session.send("Count.")).text == "one two"
    await session.send("Hi.", options={"seed": 0, "max_tokens": 9})
    assert [each.protocol for each in server.requests] == ["responses", "responses", "chat"]
    assert (server.bodies[2]["seed"], server.bodies[2]["max_completion_tokens"]) == (0, 9)


@pytest.mark.parametrize("protocol", ["messages"])
async def test_blocks_go_back_in_the_order_in_which_they_came(server, talk):
    blocks = [
        {"type": "redacted_thinking", "data": "b25l"},
        {"type": "text", "text": "First. "},
        {"type": "tool_use", "id": "toolu_1", "name": "clock", "input": {}},
        {"type": "redacted_thinking", "data": "dHdv"},
        {"type": "text", "text": "Second."},
    ]
    server.script(Raw({"content": blocks}), "Noon.")
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    await (await talk(options={"thinking": thinking})).send("Time?")
    assert server.bodies[1]["thinking"] == thinking
    assert server.bodies[1]["messages"][1]["content"] == blocks


async def test_any_order_of_roles_is_taken(server, protocol, monkeypatch):
    roles = "assistant", "system", "user", "user", "assistant", "assistant", "system", "assistant"
    messages = [ModelMessage(role, f"Number {at}.") for at, role in enumerate(roles)]
    messages[4:4] = [ModelMessage("assistant", ""), ModelMessage("user", " ")]
    connections, name = Connections(), server.model(protocol, monkeypatch)["model"]
    server.script("Hello.")
    request = ModelRequest("guide", name, "", messages)
    assert (await connections.model(name, {}).complete(request, lambda _: None)).text == "Hello."
    await connections.close()
    places = [json.dumps(server.bodies[0]).index(f"Number {at}.") for at in range(len(roles))]
    assert places == sorted(places)
