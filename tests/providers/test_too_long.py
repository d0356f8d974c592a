"""A refusal for length is told apart from every other, so that the request can be shrunk."""

import json
import pickle
from contextlib import nullcontext

import pytest

from swarmlog import Agent, Settings
from swarmlog.definitions.choice import Choice
from swarmlog.definitions.model import ProviderError
from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.providers.connections import Connections
from swarmlog.providers.retries import ModelJob, complete_with_retries
from tests.providers.server import PROTOCOLS, Fail, Raw
from tests.providers.streams import chunk
from tests.providers.vendors import VENDORS


@pytest.fixture
async def asked(server, monkeypatch):
    """Gives the reply's text, or the error as it arrives from an agent's actor."""
    connections = Connections()

    async def asked(vendor, text="Hi.", fallback=()):
        agent = Agent("guide", **server.model(vendor, monkeypatch))
        request = ModelRequest("guide", agent.model, "", [ModelMessage("user", text)])
        choice = Choice(agent.model, agent.options, fallback)
        job = ModelJob.of(request, choice, Settings(provider_retries=0))
        try:
            return (
                await complete_with_retries(agent, connections, job, lambda _: None, nullcontext())
            ).completion.text
        except ProviderError as error:
            return pickle.loads(pickle.dumps(error))

    yield asked
    await connections.close()


@pytest.mark.parametrize("vendor", [*PROTOCOLS, *VENDORS])
async def test_each_providers_refusal_is_known(server, asked, vendor):
    server.context_limit, server.default = 1000, "Hello."
    assert (await asked(vendor, "word " * 1000)).too_long
    assert await asked(vendor) == "Hello."


async def test_other_ways_to_refuse_for_length(server, asked):
    raw = json.dumps({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}})
    for refusal in (
        Raw("<html>Request Entity Too Large</html>", 413, "text/html"),
        Fail(400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10"),
        Fail(400, "Input is too long for requested model."),
        Fail(400, "Invalid 'messages[1].content': string too long. Expected at most 1048576."),
        Fail(400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        Fail(429, "Request too large for gpt on tokens per min (TPM): Limit 8, Requested 9."),
        Fail(500, "Context size has been exceeded."),
        Raw([{"error": {"code": "context_length_exceeded", "message": "No."}}]),
        Raw({"error": {"code": 400, "message": "Provider error", "metadata": {"raw": raw}}}),
        Raw([chunk("model_context_window_exceeded")]),
    ):
        server.script(refusal)
        assert (await asked("chat")).too_long, refusal


async def test_refusals_that_a_shorter_request_would_meet_too(server, asked):
    for refusal in (
        Fail(400, "max_tokens: 99999 > 64000, which is the maximum allowed number of tokens"),
        Fail(400, "The maximum value for `max_tokens` is less than the `context_window`"),
        Fail(400, "Invalid 'tools[0].function.description': string too long."),
        Fail(429, "Too many tokens, please wait before trying again."),
        Fail(429, "This would exceed your rate limit. Reduce the prompt length, or try later."),
        Fail(500, "context deadline exceeded"),
    ):
        server.script(refusal)
        assert not (await asked("chat")).too_long, refusal


async def test_a_full_window_is_a_refusal_only_if_nothing_was_written(server, asked):
    full = {"stop_reason": "model_context_window_exceeded"}
    server.script(Raw(full | {"content": [{"type": "thinking", "thinking": "Hm"}]}))
    assert (await asked("messages")).too_long
    server.script(Raw(full | {"content": [{"type": "text", "text": "Half"}]}))
    assert await asked("messages") == "Half"


async def test_a_fallback_gets_its_chance_and_its_failure_hides_nothing(server, asked):
    server.script(Fail(413), "Hello.", Fail(413), Fail(503))
    assert await asked("chat", fallback=("groq/large",)) == "Hello."
    assert (await asked("chat", fallback=("groq/large",))).too_long


async def test_no_file_is_left_out_for_length_without_a_record(server, talk):
    server.default = "Fine."
    session = await talk()
    await session.send("Read.", files=("a.txt", b"word\n" * 2000))
    server.context_limit = 1500
    assert (await session.send("And?")).text == "Fine."
    events = [event.type for event in await session.events()]
    assert events.count("model-requested") == len(server.requests)
