"""Models by purpose, and compaction, which has one of its own."""

import json

import pytest

from swarmlog import Agent, Swarm
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.definitions.purposes import DEFAULTS
from tests.actors.swarms.desk import texts
from tests.providers.server import KEY, PROTOCOLS, Fail, Say
from tests.puppet import of_type

COMPACT = {"compact": True, "keep_messages": 2}


@pytest.fixture
def everywhere(server, monkeypatch):
    """Every provider is this server."""
    server.default = "Fine."
    for provider in PROVIDERS.values():
        if provider.url_variable and provider.needs_key:
            monkeypatch.setenv(provider.url_variable, server.url)
            monkeypatch.setenv(provider.key_variables[0], KEY)
    return server


async def talk(runtime, turns=3, session="s"):
    return [(await runtime.session(session).send(f"m{n}")).raise_for_status() for n in range(turns)]


def models(server):
    return [each["model"] for each in server.bodies]


async def test_an_agent_with_no_model_has_the_default_row(everywhere, start):
    await talk(await start(Agent("a", settings=COMPACT)))
    sonnet = "claude-sonnet-4-6"
    assert models(everywhere) == [sonnet, sonnet, "claude-haiku-4-5", sonnet]
    assert {(each["max_tokens"], each["temperature"]) for each in everywhere.bodies} == {
        (4096, 0.1)
    }


@pytest.mark.parametrize("provider", sorted(DEFAULTS.keys() - {"anthropic", "mock"}))
async def test_switching_the_provider_switches_every_purpose(everywhere, start, provider):
    runtime = await start(Agent("a", options={"api_key": "for-anthropic"}, settings=COMPACT))
    await runtime.configure(active_provider=provider)
    await talk(runtime)
    assert models(everywhere)[1:3] == [DEFAULTS[provider].chat, DEFAULTS[provider].small]
    assert "for-anthropic" not in str(everywhere.requests)


async def test_a_pinned_purpose_stays_and_gets_no_key_of_another_provider(everywhere, start):
    settings = COMPACT | {"active_provider": "openai", "purposes": {"summarization": "groq/tiny"}}
    await talk(await start(Agent("a", options={"api_key": "own"}, settings=settings)))
    sent = [(each.body["model"], each.headers["authorization"]) for each in everywhere.requests]
    assert sent[1:3] == [("gpt-5.4", "Bearer own"), ("tiny", f"Bearer {KEY}")]


async def test_precedence_is_call_agent_purpose_provider(everywhere, start):
    agents = [Agent("plain", options={"api_key": "own"}), Agent("named", "groq/agent")]
    runtime = await start(Swarm("s", agents, settings={"purposes": {"chat": "groq/purpose"}}))
    await runtime.agent("named").run("hi", model="groq/call")
    await runtime.agent("named").run("hi")
    await runtime.agent("plain").run("hi")
    assert models(everywhere) == ["call", "agent", "purpose"]
    assert everywhere.requests[-1].headers["authorization"] == "Bearer own"


async def test_a_purpose_uses_the_agents_address_and_falls_back_on_its_model(server, start):
    options = {"base_url": server.url, "api_key": "own"}
    server.script("1", "2", Fail(404, "No such model."), "The gist.", "3")
    await talk(
        await start(Agent("a", "anthropic/claude-sonnet-5-5", options=options, settings=COMPACT))
    )
    assert models(server)[2:4] == ["claude-haiku-4-5", "claude-sonnet-5-5"]
    assert "temperature" not in server.bodies[3]
    assert all("own" in str(each.headers) for each in server.requests)
    assert "The gist." in str(server.bodies[-1]["system"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_providers_accept_a_compacted_conversation(server, start, monkeypatch, protocol):
    server.default = Say("Fine.", thinking="Hm.")
    replies = await talk(
        await start(Agent("a", **server.model(protocol, monkeypatch), settings=COMPACT)), 6
    )
    assert replies[2].usage.output_tokens == 2 * replies[1].usage.output_tokens
    assert "m0" not in json.dumps(server.bodies[-1])


async def test_a_summary_that_fails_costs_no_turn_and_is_made_in_the_next(everywhere, start):
    everywhere.script("1", "2", Fail(400), Fail(400), "3", "The gist.", "4")
    replies = await talk(await start(Agent("a", settings=COMPACT)), 4)
    assert [each.text for each in replies] == ["1", "2", "3", "4"]
    assert "m0" in json.dumps(everywhere.bodies[-2])


async def test_each_message_is_in_sight_or_in_the_summary_until_a_flush(runtime, session, seen):
    await runtime.configure(compact=True, keep_messages=6)
    for number in range(14):
        await session.send(f"m{number}")
        shown = {*seen.last["system"].split(), *texts(seen.last)}
        assert shown >= {f"m{each}" for each in range(number)}
    assert (len(texts(seen.last)), len(await of_type(session, "summarized"))) == (7, 3)
    await session.flush()
    await session.send("afresh")
    assert (seen.last["system"], texts(seen.last)) == ("", ["afresh"])


async def test_a_long_past_is_summarized_in_parts_from_its_start(start, seen):
    runtime = await start(policies=[], settings={"keep_messages": 0})
    for number in range(120):
        await runtime.session("s").send(f"m{number} {'.' * 1000}")
    await runtime.session("s").send("next", settings={"compact": True})
    words = [each for each in seen.last["system"].split() if each[1:].isdigit()]
    assert words == [f"m{number}" for number in range(120)]
    assert len(await of_type(runtime.session("s"), "summarized")) == 3


async def test_what_a_history_filter_hides_is_not_summarized(start, seen):
    hooks = {"history_filter": lambda message: "m1" not in message.text}
    await talk(await start(settings=COMPACT, hooks=hooks), 7)
    assert "m0 m2" in seen.last["system"]
    assert "m1" not in json.dumps(seen.all[2:])
