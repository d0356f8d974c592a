"""Each provider's own rules, which the server enforces when it is asked for that provider."""

import asyncio
import json
import subprocess
import sys
from datetime import date

import pytest
from pydantic import BaseModel

from swarmlog import Agent, Runtime
from swarmlog.definitions.providers import RETIREMENTS
from swarmlog.definitions.purposes import DEFAULTS, PURPOSES, default_model
from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.providers.connections import Connections
from swarmlog.providers.failures import Rejected
from swarmlog.testing import assert_replays
from tests.providers import rules, streams
from tests.providers.conftest import clock, weather
from tests.providers.server import Call, Fail, Raw, Say, Seen, call
from tests.providers.streams import chunk
from tests.providers.vendors import VENDORS

COMPACT = {"compact": True, "keep_messages": 2}


@pytest.fixture
def protocol():
    return "anthropic"


@pytest.mark.parametrize("vendor", VENDORS)
async def test_each_provider_takes_a_history_that_another_began(server, talk, vendor):
    server.script(call("clock"), "Noon.")
    await (await talk("chat")).send("Time?")
    server.script(Say("Wait.", [call("weather", city="Oslo")], "Hm."), Say("Sun.", thinking="So."))
    server.script("Bye.")
    session = await talk(vendor)
    reply = await session.send("Weather?", options={"max_tokens": 99})
    assert (reply.text, reply.usage.total) == ("Sun.", 2 * (streams.READ + streams.WRITTEN))
    assert reply.usage.reasoning_tokens == 2 * streams.THOUGHT
    assert (await session.send("Thanks.")).text == "Bye."
    assert len(server.requests) == 5


USER, REPLY = {"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}
TOOLS = [{"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}}]
STRAY = REPLY | {"reasoning_details": [{"id": "other"}]}


@pytest.mark.parametrize(
    ("vendor", "wrong"),
    [
        ("openai", {"max_tokens": 9}),
        ("openai", {"model": "gpt-5.4", "tools": TOOLS}),
        ("azure", {"model": "gpt-5.6", "tools": TOOLS}),
        ("groq", {"messages": [USER | {"name": "ann"}]}),
        ("groq", {"messages": [USER, REPLY | {"reasoning_content": "Hm."}, USER]}),
        ("openrouter", {"messages": [USER, STRAY, USER]}),
        ("deepseek", {"messages": [USER, REPLY, USER], "tools": TOOLS}),
        ("deepseek", {"seed": 1}),
        ("mistral", {"seed": 1}),
        ("mistral", {"stream_options": {"include_usage": True}}),
        ("ollama", {"tools": TOOLS, "parallel_tool_calls": False}),
    ],
)
def test_the_server_refuses_what_the_provider_does(vendor, wrong):
    right = {"model": "m", "stream": True, "messages": [USER]}
    assert not rules.fault(Seen("chat", "", {}, right, 0, vendor), {})
    assert rules.fault(Seen("chat", "", {}, right | wrong, 0, vendor), {})


def test_the_server_takes_a_temperature_only_under_anthropics_older_version():
    said = [{"role": "user", "content": [{"type": "text", "text": "Hi."}]}]
    body = {"model": "m", "stream": True, "messages": said, "max_tokens": 9, "temperature": 0}
    assert not rules.fault(Seen("messages", "", {"anthropic-version": "2023-06-01"}, body, 0), {})
    assert rules.fault(Seen("messages", "", {"anthropic-version": "2026-10-21"}, body, 0), {})


@pytest.mark.parametrize("make", [Agent, Agent.assistant])
async def test_a_default_agent_and_its_summaries_get_replies(server, store, monkeypatch, make):
    server.model("anthropic", monkeypatch)
    server.default = "Fine."
    async with Runtime(make("a", settings=COMPACT), store, "inline") as runtime:
        assert [(await runtime.session("s").send("Hi.")).text for _ in range(3)] == ["Fine."] * 3
    assert {body["model"] for body in server.bodies} == {"claude-sonnet-4-6", "claude-haiku-4-5"}
    assert {body["temperature"] for body in server.bodies} == {0.1}


async def test_only_a_request_that_samples_leaves_the_sdks_version(server, talk):
    server.default = "Fine."
    session = await talk()
    for options in {}, {"temperature": 0.7}, {"top_k": 5}, {"extra_body": {"top_p": 0.5}}:
        assert (await session.send("Hi.", options=options)).text == "Fine."
    versions = [each.headers["anthropic-version"] for each in server.requests]
    assert versions == ["2026-10-21", *["2023-06-01"] * 3]


async def test_a_refused_temperature_is_left_out_only_if_it_was_ours(server, talk):
    server.default = lambda seen: Fail(400, "temperature") if "temperature" in seen.body else "Hi."
    session = await talk(model=None)
    assert (await session.send("Hi.")).text == "Hi."
    assert "temperature" in (await session.send("Hi.", options={"temperature": 0.7})).error


async def test_a_fallback_does_without_a_temperature_that_it_refuses(server, talk):
    server.script(Fail(404), Fail(400, "temperature is unsupported"), Fail(404), "Hello.")
    others = ["anthropic/new", "anthropic/claude-sonnet-5-5"]
    session = await talk(options={"temperature": 0.7}, fallback=others)
    assert (await session.send("Hi.")).text == "Hello."
    assert ["temperature" in body for body in server.bodies] == [True, True, False, False]


@pytest.mark.parametrize(
    ("thinking", "cap"),
    [
        ({"type": "enabled", "budget_tokens": 8000}, 12_096),
        ({"type": "adaptive"}, 20_096),
        ({"type": "disabled"}, 4096),
    ],
)
async def test_the_default_cap_allows_for_thinking(server, talk, thinking, cap):
    server.script("Hello.")
    assert (await (await talk(model=None, options={"thinking": thinking})).send("Hi.")).text
    assert server.bodies[0]["max_tokens"] == cap


@pytest.mark.parametrize("vendor", ["anthropic", "openai", "deepseek"])
async def test_thinking_that_fills_the_cap_is_one_error_and_is_counted(server, talk, vendor):
    server.script(Say(thinking="Hm, hm", stop="length"), "Hello.")
    session = await talk(vendor)
    reply = await session.send("Hi.")
    assert (reply.status, reply.usage.output_tokens) == ("failed", streams.WRITTEN)
    assert "max_tokens" in reply.error
    assert (await session.retry()).text == "Hello."


def message(id, text, phase=None):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": id, "role": "assistant", "phase": phase, "content": content}


def item_events(items, done, final, tells_phase=True):
    """`done` and `final` are the places of the items that are given whole in each way."""
    for index, item in enumerate(items):
        kept = ("type", "id", "call_id", "name", "phase" if tells_phase else "")
        begun = {name: item[name] for name in kept if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        about = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            text = item["content"][0]["text"]
            yield about | {"type": "response.output_text.delta", "delta": text}
        else:
            kind = "response.function_call_arguments.delta"
            yield about | {"type": kind, "delta": item["arguments"]}
        if index in done:
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": {"output": [items[at] for at in final]}}


SUBSETS = [(), (0,), (1,), (0, 1)]


class Place(BaseModel):
    title: str


@pytest.mark.parametrize("tells_phase", [True, False])
async def test_commentary_is_no_part_of_the_final_answer(server, talk, tells_phase):
    answer = '{"title": "Oslo"}'
    items = [message("a", "Let me see.", "commentary"), message("b", answer, "final_answer")]
    server.default = Raw([*item_events(items, (0, 1), (0, 1), tells_phase)])
    session = await talk("openai")
    assert (await session.send("Where?", output=Place)).output == Place(title="Oslo")
    chunks = [each async for each in session.stream("Where?", "messages")]
    assert chunks[-1].reply.text == answer
    assert not tells_phase or "".join(each.text for each in chunks) == answer
    await session.send("Thanks.")
    assert [each.get("phase") for each in server.bodies[-1]["input"][-3:-1]] == [
        "commentary",
        "final_answer",
    ]


async def test_items_are_whole_whichever_events_are_skipped(server, monkeypatch):
    name, connections = server.model("openai", monkeypatch)["model"], Connections()
    request = ModelRequest("guide", name, "", [ModelMessage("user", "Hi.")])
    texts = [message("a", "One."), message("b", "Two.")]
    calls = [
        {"type": "function_call", "id": id, "call_id": f"c{id}", "name": id, "arguments": "{}"}
        for id in "ab"
    ]
    for done in SUBSETS:
        for final in SUBSETS:
            server.script(*(Raw([*item_events(each, done, final)]) for each in (texts, calls)))
            shown, model = [], connections.model(name, {})
            assert (await model.complete(request, shown.append)).text == "One.\n\nTwo."
            assert "".join(shown) == "One.\n\nTwo."
            made = (await model.complete(request, shown.append)).calls
            assert made == (("a", "{}", "ca"), ("b", "{}", "cb")), (done, final)
    events = [*item_events([texts[0], calls[0]], (0, 1), ())]
    events[-1]["response"]["output"] = [texts[0] | {"id": "new"}, calls[0] | {"id": "newer"}]
    server.script(Raw(events))
    renamed = await model.complete(request, shown.append)
    assert (renamed.text, len(renamed.calls)) == ("One.", 1)
    await connections.close()


async def test_azure_speaks_responses_at_an_address_from_the_options_too(server, talk):
    server.script(call("clock"), "Noon.")
    url = server.url.replace("/v1", "/as/azure/v1")
    assert (await (await talk("azure", options={"base_url": url})).send("Time?")).text == "Noon."
    assert {each.protocol for each in server.requests} == {"responses"}


async def test_a_deployment_without_responses_gets_chat_completions(server, talk):
    server.script(
        Fail(400, "This model is not supported by Responses API."), call("clock"), "Noon."
    )
    assert (await (await talk("azure", model="azure/llama")).send("Time?")).text == "Noon."
    assert [each.protocol for each in server.requests] == ["responses", "chat", "chat"]


FAILED_CALL = {"code": "tool_use_failed", "message": "Wrong.", "failed_generation": "town=Oslo"}


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("weather", town="Oslo"), "town"),
        (Call("weather", "{oops"), "{oops"),
        (Raw([chunk(content="Half"), {"error": FAILED_CALL}]), "town=Oslo"),
        (Raw([chunk("function_call_filter: MALFORMED_FUNCTION_CALL")]), "malformed"),
    ],
)
async def test_a_call_that_the_provider_refuses_is_corrected(server, talk, store, reply, told):
    server.script(reply, call("weather", city="Oslo"), "Sunny.")
    assert (await (await talk("groq")).send("Weather?")).text == "Sunny."
    assert told in server.bodies[1]["messages"][-1]["content"]
    agent = Agent("guide", VENDORS["groq"].model, instructions="Be brief.", tools=[weather, clock])
    recording = store.with_name("alice.jsonl")
    export = ["export", "alice", "--store", store, "--to", recording]
    await asyncio.to_thread(
        subprocess.run, [sys.executable, "-m", "swarmlog.cli", *export], check=True
    )
    assert_replays(agent, recording)


async def test_openrouters_long_ids_agree_with_its_reasoning(server, talk):
    def look_up_the_latest_forecast() -> str:
        return "Sun."

    same = Call("look_up_the_latest_forecast", "{}", "same")
    server.script(same, same, "Sun.")
    model = "openrouter/google/gemini-3.8-flash"
    session = await talk("openrouter", model=model, tools=[look_up_the_latest_forecast])
    assert (await session.send("Weather?")).text == "Sun."
    first, second = (each for each in server.bodies[2]["messages"] if "tool_calls" in each)
    assert len(first["tool_calls"][0]["id"]) > 40
    assert second["reasoning_details"][0]["id"] == second["tool_calls"][0]["id"]
    assert "cache_control" not in json.dumps(server.bodies)


async def test_claude_is_asked_to_cache_through_openrouter(server, talk):
    server.script(call("clock"), "Noon.", "Bye.")
    session = await talk("openrouter", instructions="Be brief. " * 300)
    assert (await session.send("Time?")).usage.cached_tokens == 2 * streams.CACHED
    marked = [each["role"] for each in server.bodies[1]["messages"] if "cache_control" in str(each)]
    assert marked == ["system", "tool"]
    assert not (await session.send("Thanks.", options={"prompt_cache": False})).usage.cached_tokens


@pytest.mark.parametrize("raw", ["Bad schema", '{"error": {"message": "Bad schema"}}'])
@pytest.mark.parametrize("status", [200, 400])
async def test_the_cause_behind_openrouter_is_shown(server, talk, raw, status):
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}
    server.script(Raw({"error": error}, status))
    assert (await (await talk("openrouter")).send("Hi.")).error.endswith("error: Bad schema.")


@pytest.mark.parametrize(
    ("vendor", "field"), [("deepseek", "reasoning_content"), ("groq", "reasoning")]
)
async def test_reasoning_goes_back_also_where_it_led_to_no_call(server, talk, vendor, field):
    server.script(Say("Hello.", thinking="A greeting."), "Bye.")
    await (await talk(vendor)).send("Hi.")
    await (await talk(vendor)).send("Thanks.")
    assert server.bodies[1]["messages"][2][field] == "A greeting."


async def test_reasoning_stays_out_for_a_server_that_refuses_it(server, talk):
    server.script(Say("Hello.", thinking="Hm."), Fail(400, "'reasoning_content' is unsupported"))
    server.default = "Bye."
    session = await talk("chat")
    assert [(await session.send("Hi.")).text for _ in range(3)] == ["Hello.", "Bye.", "Bye."]
    assert ["reasoning_content" in str(each) for each in server.bodies[1:]] == [True, False, False]


def test_gemini_gives_its_wait_in_the_body():
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "8s"}]
    assert Rejected([{"error": {"code": 429, "details": details}}], 429).retry_after == 8


@pytest.mark.parametrize(
    ("vendor", "model"), [(vendor, model) for vendor in rules.ENDS for model in rules.ENDS[vendor]]
)
async def test_each_ended_model_names_a_successor_that_answers(server, talk, vendor, model):
    last_day, successor = RETIREMENTS[f"{vendor}/{model}"]
    assert last_day == rules.ENDS[vendor][model]
    server.default = "Hello."
    if last_day < date.today():
        assert (
            successor in (await (await talk(vendor, model=f"{vendor}/{model}")).send("Hi.")).error
        )
    assert (await (await talk(vendor, model=successor)).send("Hi.")).text == "Hello."


def test_no_default_model_has_ended():
    defaults = {default_model(provider, purpose) for provider in DEFAULTS for purpose in PURPOSES}
    assert all(RETIREMENTS[each][0] >= date.today() for each in defaults & RETIREMENTS.keys())
