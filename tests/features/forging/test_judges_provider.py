"""Code and conversations go only to providers that the user has named."""

import json

import pytest

from swarmlog import Agent, Runtime, SwarmlogError
from swarmlog.definitions.purposes import current
from swarmlog.testing import ScriptedModel
from tests.features.forging.smithy import ON, add, doubling, used
from tests.providers.server import server
from tests.providers.vendors import VENDORS

__all__ = ["server"]

YES = json.dumps({"approved": True, "confidence": 1, "reason": "Fine."})
SMALL, LARGE = (current(f"openai/{each}")[7:] for each in ("gpt-4o-mini", "gpt-4o"))


@pytest.fixture
def models(server, monkeypatch):
    """Every provider has a key and an address, so nothing but the rule keeps a request away."""
    server.default = YES
    return {vendor: server.model(vendor, monkeypatch) for vendor in VENDORS}


def asked(server):
    return [f"{each.vendor}: {each.body['model']}" for each in server.requests]


async def promote(store, model, **config):
    agent = Agent("a", **model, tools=[add], emergent=ON | config)
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        await session.forge(doubling())
        await used(session, "double")
        await session.promote("double")


@pytest.mark.parametrize(
    ("vendor", "judge", "reviewer"),
    [
        ("openai", SMALL, LARGE),
        ("anthropic", "claude-haiku-4-5", "claude-sonnet-4-6"),
        ("groq", "openai/gpt-oss-20b", "openai/gpt-oss-120b"),
        ("azure", "gpt-5.6", "gpt-5.6"),
        ("llamacpp", "qwen3", "qwen3"),
    ],
)
async def test_default_judges_are_the_agents_providers(
    server, models, store, vendor, judge, reviewer
):
    await promote(store, models[vendor])
    assert asked(server) == [f"{vendor}: {each}" for each in (judge, reviewer, reviewer)]


async def test_a_model_in_the_process_is_its_own_judge(server, models, store):
    await promote(store, {"model": ScriptedModel(lambda _: YES)})
    assert not server.requests


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"judge_model": "groq/j"}, ["groq: j"] * 3),
        ({"judge_model": "gpt-5.4"}, ["openai: gpt-5.4", *[f"openai: {LARGE}"] * 2]),
        ({"promotion_judge_model": "groq/p"}, ["anthropic: claude-haiku-4-5", *["groq: p"] * 2]),
        ({"promotion_judge_model": "groq/p", "judge_options": {"api_key": "k"}}, ["groq: p"] * 3),
    ],
)
async def test_one_named_judge_brings_in_no_other_provider(server, models, store, config, expected):
    await promote(store, models["anthropic"], **config)
    assert asked(server) == expected


async def test_a_key_for_no_named_judge_goes_nowhere(server, models, store):
    with pytest.raises(SwarmlogError, match="Set judge_model"):
        await promote(store, models["anthropic"], judge_options={"api_key": "whose"})
    assert not server.requests


@pytest.mark.parametrize(
    ("vendor", "model"),
    [
        ("llamacpp", "openai/qwen3"),
        ("llamacpp", "openai/gpt-oss-20b"),
        ("openrouter", "openrouter/mistralai/mistral-large"),
    ],
)
async def test_a_gateway_is_asked_for_no_other_makers_model(server, models, store, vendor, model):
    settings = {"compact": True, "keep_messages": 2}
    agent = Agent.assistant("a", **models[vendor] | {"model": model}, settings=settings)
    async with Runtime(agent, store, "inline") as runtime:
        for _ in range(3):
            await runtime.session("s").send("Remember that I like tea.")
    assert len(server.requests) > 3
    assert set(asked(server)) == {f"{vendor}: {model.partition('/')[2]}"}
