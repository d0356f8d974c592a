"""What is particular to Mistral, DeepSeek and Ollama."""

import pytest
from pydantic import BaseModel

from swarmlog import Agent, ConfigurationError, Embedder, Runtime
from swarmlog.definitions.providers import endpoint
from tests.providers.server import Raw, call
from tests.providers.streams import chunk


@pytest.fixture
def protocol():
    return "mistral"


async def test_mistral_gets_its_seed_and_a_reply_between_a_result_and_a_message(server, talk):
    server.script(call("clock"), Raw({"message": "No."}, 400), "Noon.")
    session = await talk(options={"seed": 7})
    assert (await session.send("Time?")).status == "failed"
    assert (await session.send("Well?")).text == "Noon."
    *_, asked, result, between, said = server.bodies[-1]["messages"]
    assert (result["role"], between["role"], said["role"]) == ("tool", "assistant", "user")
    assert asked["tool_calls"][0]["id"] == result["tool_call_id"] == "M0000x000"
    assert server.bodies[0]["random_seed"] == 7


async def test_mistral_gets_its_thinking_back_among_the_content(server, talk):
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    answer = {"type": "text", "text": "Noon."}
    asks = {"index": 0, "id": "abcdefghi", "function": {"name": "clock", "arguments": "{}"}}
    server.script(
        Raw([chunk("tool_calls", content=[thought("Look.")], tool_calls=[asks])]),
        Raw([chunk(content=[thought("H")]), chunk("stop", content=[thought("m."), answer])]),
        "Bye.",
    )
    assert (await (await talk()).send("Time?")).text == "Noon."
    assert (await (await talk()).send("Thanks.")).text == "Bye."
    replies = [e["content"] for e in server.bodies[-1]["messages"] if e["role"] == "assistant"]
    assert replies == [[thought("Look.")], [thought("Hm."), answer]]


async def test_mistral_gets_each_signed_block_of_thinking_back_by_itself(server, talk):
    def thought(text, **signed):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **signed}

    pieces = thought("H"), thought("m.", signature="c2ln"), thought("So.")
    server.script(
        Raw([*(chunk(content=[each]) for each in pieces), chunk("stop", content="Noon.")])
    )
    server.script("Bye.")
    await (await talk()).send("Time?")
    await (await talk()).send("Thanks.")
    (reply,) = (e["content"] for e in server.bodies[-1]["messages"] if e["role"] == "assistant")
    assert reply[:2] == [thought("Hm.", signature="c2ln"), thought("So.")]


class Order(BaseModel):
    id: int


@pytest.mark.parametrize("vendor", ["mistral", "deepseek", "ollama"])
async def test_structured_output_takes_one_request(server, talk, vendor):
    server.script('{"id": 4}')
    assert (await (await talk(vendor, tools=[])).send("Order?", output=Order)).output == Order(id=4)
    assert ("response_format" in server.bodies[0]) == (vendor != "deepseek")


async def test_a_reply_that_deepseek_had_no_room_to_finish_is_asked_for_again(server, talk):
    cut = chunk({"content": "Ha"})
    cut["choices"][0]["finish_reason"] = "insufficient_system_resource"
    server.script(Raw([cut, "[DONE]"]), "Whole.")
    assert (await (await talk("deepseek")).send("Hi.")).text == "Whole."


async def test_deepseek_is_also_known_by_its_name_at_an_address(server, talk):
    server.default = "Fine."
    url = server.url.removesuffix("v1") + "as/deepseek/v1"
    session = await talk(model="openai/deepseek-flash", options={"base_url": url})
    server.script("Hello.")
    for _ in range(2):
        assert (await session.send("Hi.", settings={"max_tool_calls": 2})).status == "done"
    assert server.bodies[1]["messages"][2]["reasoning_content"] == ""


async def test_ollama_needs_no_key(server, store, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://").removesuffix("/v1"))
    server.script("Hello.")
    async with Runtime(Agent("a", "ollama/qwen3:8b"), store, "inline") as runtime:
        assert (await runtime.session("s").send("Hi.")).text == "Hello."
    assert server.bodies[0]["model"] == "qwen3:8b"
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("gpu", "http://gpu:11434/v1"),
        ("gpu:80/", "http://gpu:80/v1"),
        ("https://ollama.com", "https://ollama.com/v1"),
    ],
)
def test_ollamas_host_may_be_written_as_for_ollama(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert endpoint("ollama/m", {}).url == url


@pytest.mark.parametrize("provider", ["deepseek", "bedrock", "vertex"])
def test_a_provider_without_embeddings_is_refused(provider):
    with pytest.raises(ConfigurationError, match="no provider of embeddings"):
        Embedder(f"{provider}/m")
