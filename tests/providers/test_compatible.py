"""Servers that only nearly follow a protocol, and the quirks of those in the table."""

import json

import pytest

from swarmlog import Usage
from tests.providers.server import KEY, Fail, Raw, Say, call
from tests.providers.streams import chunk

A, B = '{"city": "A"}', '{"city": "B"}'
WEATHER_A, WEATHER_B, CLOCK = ("weather", {"city": "A"}), ("weather", {"city": "B"}), ("clock", {})


@pytest.fixture
def protocol():
    return "chat"


def part(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


CALLS = {
    "no index": ([part("weather", A[:5], id="a"), part(None, A[5:])], [WEATHER_A]),
    "no index or id": ([part("weather", A), part("weather", B)], [WEATHER_A, WEATHER_B]),
    "no index, id or arguments": ([part("clock"), part("weather", A)], [CLOCK, WEATHER_A]),
    "ids alone, interleaved": (
        [
            part("weather", id="a"),
            part("weather", id="b"),
            part(None, A, id="a"),
            part(None, B, id="b"),
        ],
        [WEATHER_A, WEATHER_B],
    ),
    "indexes alone, interleaved": (
        [
            part("weather", index=1),
            part("weather", index=2),
            part(None, A, index=1),
            part(None, B, index=2),
        ],
        [WEATHER_A, WEATHER_B],
    ),
    "index always 0": (
        [part("clock", "", index=0, id="a"), part("weather", A, index=0, id="b")],
        [CLOCK, WEATHER_A],
    ),
    "index always 0, no id": (
        [
            part("weather", index=0),
            part(None, A, index=0),
            part("weather", index=0),
            part(None, B, index=0),
        ],
        [WEATHER_A, WEATHER_B],
    ),
    "one id for all": (
        [part("weather", A, id="a"), part("weather", B, id="a")],
        [WEATHER_A, WEATHER_B],
    ),
    "a new id each time": (
        [part("weather", A[:5], index=0, id="a"), part("weather", A[5:], index=0, id="b")],
        [WEATHER_A],
    ),
    "repeated name": (
        [part("weather", each, index=0, id="a") for each in ("", A[:5], A[5:], "")],
        [WEATHER_A],
    ),
    "name in pieces": ([part("wea", index=0), part("ther", A, index=0)], [WEATHER_A]),
    "arguments as an object": ([part("weather", {"city": "A"}, index=0, id=7)], [WEATHER_A]),
    "arguments encoded twice": ([part("weather", json.dumps(A), index=0)], [WEATHER_A]),
    "empty arguments first": (
        [part("weather", "{}", index=0), part(None, A, index=0)],
        [WEATHER_A],
    ),
    "the whole call again": ([part("weather", A, index=0, id="a")] * 2, [WEATHER_A]),
    "an empty fragment": ([part("weather", A, index=0), {"index": 1}], [WEATHER_A]),
    "braces in the arguments": (
        [part("weather", '{"city": "{}', index=0), part(None, '{}"}', index=0)],
        [("weather", {"city": "{}{}"})],
    ),
}


async def calls_made(session):
    events = await session.events()
    return [(each.tool, each.arguments) for each in events if each.type == "tool-call"]


@pytest.mark.parametrize("case", CALLS)
async def test_calls_are_put_together(server, talk, case):
    fragments, meant = CALLS[case]
    server.script(Raw([*[chunk(tool_calls=[each]) for each in fragments], chunk("stop")]), "Done.")
    session = await talk(settings={"max_tool_calls": 5})
    assert (await session.send("Go.")).text == "Done."
    assert await calls_made(session) == meant


WHOLE = {"choices": [{"message": {"content": "Hello."}}]}
TEXTS = {
    "no [DONE]": [chunk(content="Hello."), chunk("stop")],
    "no finish_reason": [chunk(content="Hello."), "[DONE]"],
    "a finish_reason of calls": [chunk("tool_calls", content="Hello.", tool_calls=None)],
    "an early finish_reason": [chunk("stop", content="Hel"), chunk("STOP", content="lo.")],
    "content as a list": [
        chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]),
        chunk("stop", content=[{"type": "text", "text": "Hel"}, "lo."]),
    ],
    "reasoning": [chunk(reasoning_content="Hm.", content=None), chunk("stop", content="Hello.")],
    "empty events": ["", "null", {}, {"choices": None}, chunk("stop", content="Hello.")],
    "a null delta": [
        chunk(content="Hello."),
        {"choices": [{"delta": None, "finish_reason": "eos"}]},
    ],
    "the message again": [chunk(content="Hello."), WHOLE, "[DONE]"],
    "one document": WHOLE,
    "a stream called JSON": f"data: {json.dumps(chunk('stop', content='Hello.'))}\n\n",
}


@pytest.mark.parametrize("case", TEXTS)
async def test_text_is_understood(server, talk, case):
    server.script(Raw(TEXTS[case]))
    reply = await (await talk()).send("Hi.")
    assert (reply.text, reply.error, reply.usage) == ("Hello.", None, Usage())


async def test_a_character_cut_between_chunks_is_joined(server, talk):
    server.script(Raw([chunk(content="\ud83d"), chunk("stop", content="\ude00")]))
    assert (await (await talk()).send("Hi.")).text == "😀"


DOCUMENTS = {
    "chat": {"choices": [{"message": {"content": None, "tool_calls": [part("weather", A)]}}]},
    "messages": {"content": [{"type": "tool_use", "name": "weather", "input": {"city": "A"}}]},
    "responses": {"output": [{"type": "function_call", "name": "weather", "arguments": A}]},
}


@pytest.mark.parametrize("protocol", DOCUMENTS)
async def test_a_call_in_one_document(server, talk, protocol):
    server.script(Raw(DOCUMENTS[protocol]), "Done.")
    session = await talk()
    assert (await session.send("Go.")).text == "Done."
    assert await calls_made(session) == [WEATHER_A]


async def test_errors_inside_a_stream_are_retried(server, talk):
    half = chunk(content="Wrong")
    server.script(Raw([half, {"error": {"code": 502, "message": "Upstream"}}]))
    server.script(Raw([half, chunk("error"), "[DONE]"]), Raw([half, "{broken"]), "Right.")
    assert (await (await talk()).send("Hi.")).text == "Right."


async def test_fields_that_a_server_refuses_are_left_out(server, talk):
    def picky(seen):
        for field in "stream_options", "parallel_tool_calls":
            if field in seen.body:
                return Fail(422, f"Unknown field '{field}'.")
        return Fail(400, "Use 'max_completion_tokens'.") if "max_tokens" in seen.body else "Hello."

    server.default = picky
    session = await talk(options={"max_tokens": 9}, settings={"provider_retries": 0})
    assert (await session.send("Hi.")).text == "Hello."
    assert server.bodies[-1]["max_completion_tokens"] == 9
    assert len(server.requests) == 4
    assert (await session.send("Hi.")).text == "Hello."
    assert len(server.requests) == 5
    server.default = Fail(400, "Unknown field 'stream_options'.")
    assert (await session.send("Hi.")).status == "failed"
    assert len(server.requests) == 6


async def test_a_field_that_was_not_the_cause_is_sent_again(server, talk):
    server.script(*[Fail(400, "Too long: {'stream_options': ...}")] * 2, "Hello.")
    session = await talk()
    assert [(await session.send("Hi.")).status for _ in range(2)] == ["failed", "done"]
    assert ["stream_options" in each for each in server.bodies] == [True, False, True]


NO_PATH = [
    Raw("404 page not found", 404, "text/plain"),
    Raw("", 404),
    Raw({"detail": "Method Not Allowed"}, 405),
    Fail(404, "Invalid URL (POST /v1/responses)"),
]


@pytest.mark.parametrize("refusal", NO_PATH)
async def test_openai_base_url_may_have_chat_completions_alone(server, talk, refusal):
    server.script(refusal, call("clock"), "Noon.")
    assert (await (await talk("responses")).send("Time?")).text == "Noon."
    assert [each.protocol for each in server.requests] == ["responses", "chat", "chat"]


async def test_an_unknown_model_is_not_taken_for_a_missing_protocol(server, talk):
    server.script(Fail(404, "The model 'x' was not found."))
    assert "Check the address" not in (await (await talk("responses")).send("Hi.")).error
    assert len(server.requests) == 1


@pytest.mark.parametrize("change", [("/v1", ""), ("/v1", "/v1/chat/completions")])
async def test_a_wrong_path_is_said_to_be(server, talk, change):
    session = await talk(options={"base_url": server.url.replace(*change)})
    assert "most end in /v1" in (await session.send("Hi.")).error


HELLO = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hello."}}
BLOCK = {"type": "content_block_start", "content_block": {"type": "text"}}
ENDED = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
WORDS = {"type": "response.output_text.delta", "delta": "Hello."}


@pytest.mark.parametrize(
    ("protocol", "events"),
    [
        ("messages", [BLOCK, HELLO, ENDED]),
        ("messages", [HELLO | {"index": 0}, {"type": "message_stop"}]),
        ("messages", [BLOCK | {"index": 1}, HELLO, ENDED]),
        ("responses", [WORDS, {"type": "response.completed", "response": {"output": []}}]),
        ("responses", [WORDS, {"type": "response.completed"}]),
    ],
)
async def test_a_stream_may_skip_its_formalities(server, talk, protocol, events):
    server.script(Raw(events))
    reply = await (await talk()).send("Hi.")
    assert (reply.text, reply.error) == ("Hello.", None)


async def test_gemini_gets_its_signature_back_and_a_stand_in_for_others(server, talk):
    extra = {"google": {"thought_signature": "c2ln"}}
    server.script(call("clock"), "Noon.")
    await (await talk()).send("Time?")
    server.script(Raw([chunk("stop", tool_calls=[part("clock", extra_content=extra)])]), "Noon.")
    session = await talk(model="gemini/gemini-3-flash", options={"base_url": server.url})
    assert (await session.send("And now?")).text == "Noon."
    messages = server.bodies[-1]["messages"]
    foreign, own = [
        each["tool_calls"][0]["extra_content"] for each in messages if "tool_calls" in each
    ]
    assert own == extra != foreign


async def test_openrouters_reasoning_goes_back_whole(server, talk):
    block = {"type": "reasoning.text", "index": 0}
    bits = [block | {"text": "Ask "}, block | {"text": "it."}, block | {"signature": "c2ln"}]
    events = [chunk(reasoning_details=[each]) for each in bits]
    server.script(Raw([*events, chunk("tool_calls", tool_calls=[part("clock")])]), "Noon.")
    await (await talk(model="openrouter/a/b", options={"base_url": server.url})).send("Time?")
    assert server.bodies[1]["model"] == "a/b"
    whole = block | {"text": "Ask it.", "signature": "c2ln"}
    assert server.bodies[1]["messages"][2]["reasoning_details"] == [whole]


async def test_azure_takes_the_address_that_its_portal_shows(server, talk, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    server.script(Say("Hello."))
    await (await talk(model="azure/my-deployment", options={"max_tokens": 9})).send("Hi.")
    [seen] = server.requests
    assert seen.path == "/openai/v1/responses"
    assert (seen.body["model"], seen.body["max_output_tokens"]) == ("my-deployment", 9)


async def test_cohere_is_not_sent_what_it_refuses(server, talk):
    server.script("Hello.")
    await (await talk(model="cohere/command-a", options={"base_url": server.url})).send("Hi.")
    assert server.bodies[0].keys() == {"model", "stream", "messages", "tools"}
