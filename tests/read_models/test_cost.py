import json
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices import data, data_snapshot, types

from swarmlog import Agent, InvalidRequest, Runtime, Usage
from swarmlog.cli.commands import usage as usage_command
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.events import types as ev
from swarmlog.read_models import prices
from swarmlog.read_models.prices import TIERS, Prices
from tests.actors.swarms.test_budgets import family
from tests.read_models.test_contract import add_events

NOW = datetime(2026, 12, 1, tzinfo=UTC)
SONNET, GPT = "anthropic/claude-sonnet-4-6", "openai/gpt-5.4"
OURS = {"mock/scripted": {"input": 1000, "output": 5000, "cached": 100}}


def library_cost(model, used, when=NOW):
    provider, _, name = model.partition("/")
    counts = genai_prices.Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cache_read_tokens=used.cached_tokens,
        cache_write_tokens=used.cache_write_tokens,
        output_reasoning_tokens=used.reasoning_tokens,
    )
    price = genai_prices.calc_price(
        counts, name, provider_id=provider, genai_request_timestamp=when
    )
    return pytest.approx(float(price.total_price))


def used(tokens):
    parts = {"cached_tokens": 300, "cache_write_tokens": 200, "reasoning_tokens": 20}
    return Usage(input_tokens=tokens, output_tokens=50, **parts)


@pytest.mark.parametrize("tokens", [1000, 200_000, 200_001, 272_000, 272_001])
def test_a_call_costs_what_the_library_says(tokens):
    for model in (SONNET, GPT, "gemini/gemini-2.5-pro", "azure/gpt-4o", "openrouter/openai/gpt-4o"):
        cost = Prices().cost(model, used(tokens), NOW.timestamp())
        assert cost > 0 and cost == library_cost(model, used(tokens))


def test_the_price_is_that_of_the_calls_day():
    before, after = datetime(2025, 6, 9, 23, tzinfo=UTC), datetime(2025, 6, 10, tzinfo=UTC)
    costs = [Prices().cost("openai/o3", used(1000), each.timestamp()) for each in (before, after)]
    assert costs == [library_cost("openai/o3", used(1000), each) for each in (before, after)]
    assert costs[0] > costs[1]


def test_every_provider_is_known_and_every_tier_is_kept_apart():
    for name in PROVIDERS.keys() - {"mock", "ollama"}:
        for model in data_snapshot.find_provider_by_id(data.providers, name).models:
            dated = model.prices if isinstance(model.prices, list) else [model]
            for price in (each for one in dated for each in vars(one.prices).values()):
                if isinstance(price, types.TieredPrices):
                    assert {tier.start for tier in price.tiers} <= set(TIERS)


def test_a_table_that_the_app_has_updated_is_not_used(monkeypatch):
    monkeypatch.setattr(data_snapshot, "_custom_snapshot", data_snapshot.DataSnapshot([], True))
    prices._bundled_rates.cache_clear()
    assert Prices().cost(SONNET, Usage(input_tokens=1000), NOW.timestamp()) == 0.003


async def test_sums_keep_tiers_apart_and_say_what_they_lack(store, log, checkpoints):
    sizes = [150_000, 150_000, 300_000] * 5
    calls = [ev.ModelReplied(agent="a", model=GPT, usage=used(each)) for each in sizes]
    unknown = ev.ModelReplied(agent="a", model="openai/our-own", usage=used(1000))
    await add_events(log, "s", *calls, unknown, time=NOW.timestamp())
    await add_events(log, "elsewhere", unknown, swarm="other")
    due = pytest.approx(sum(library_cost(GPT, used(each)).expected for each in sizes))
    async with Runtime(Agent("shop", "mock/echo"), store, "inline") as runtime:
        rows = await runtime.usage(by=["client", "model"])
        assert [(r["client"], r["model"], r["cost"], r["unpriced_calls"]) for r in rows] == [
            ("ann", GPT, due, 0),
            ("ann", "openai/our-own", None, 1),
        ]
        (total,) = await runtime.usage(by=[])
        assert (total["calls"], total["cost"], total["unpriced_calls"]) == (16, due, 1)
        free = {GPT: {"input": 0, "output": 0}, "our-own": {"input": 1, "output": 0}}
        assert [row["cost"] for row in await runtime.usage("model", prices=free)] == [0, 0.001]


async def test_children_summaries_and_forks_are_counted_once(store, checkpoints):
    async with Runtime(family(compact=True, keep_messages=1), store, "inline") as runtime:
        await runtime.session("a", "ann").send("ask hi")
        await runtime.session("a").fork("f")
        await runtime.session("f").fork("g")
        moment = datetime.now()
        await runtime.session("g").send("hi")
        rows = await runtime.usage(["session", "purpose"], prices=OURS)
        assert [(r["session"], r["purpose"], r["calls"], r["cost"]) for r in rows] == [
            ("a", "chat", 3, 0.339),
            ("g", "chat", 1, 0.113),
            ("g", "summarization", 1, 0.113),
        ]
        assert [row["calls"] for row in await runtime.usage("client", since=moment)] == [2]
        assert await runtime.usage(client="bob") == []


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"by": ["models"]}, "Did you mean 'model'"),
        ({"since": "2h"}, "datetime"),
        ({"prices": [1]}, "dictionary"),
        ({"prices": {"m": 3}}, "per million"),
        ({"prices": {"m": {"input": 1}}}, "need both"),
        ({"prices": {"m": {"input": 1, "output": -1}}}, "0 or more"),
        ({"prices": {"m": {"input": 1, "outptu": 1}}}, "Did you mean 'output'"),
    ],
)
async def test_mistakes_are_named(mistake, words):
    async with Runtime(Agent("a", "mock/echo"), ":memory:", "inline") as runtime:
        with pytest.raises(InvalidRequest, match=words):
            await runtime.usage(**mistake)


def test_the_command_groups_by_several_and_marks_a_partial_cost(agents, store, checkpoints):
    with Runtime(family(), store, "inline") as runtime:
        runtime.session("a", "ann").send_sync("hi")
    with Runtime(family(), store, "inline", "mock/echo") as runtime:
        runtime.session("b", "bob").send_sync("hi")
    (file := store.with_name("prices.json")).write_text(json.dumps(OURS), "utf-8-sig")
    ran = agents("usage", "--store", store, "--by", "client", "--by", "model", "--prices", file)
    rows = {line.split()[0]: line.split() for line in ran.out.splitlines()}
    assert rows["CLIENT"][:2] == ["CLIENT", "MODEL"]
    assert [rows[each][-1] for each in ("ann", "bob", "(all)")] == [
        "$0.1130",
        "unknown",
        "$0.1130+",
    ]
    assert "No price is known for mock/echo" in ran.err
    assert "nowhere.json" in agents("usage", "--store", store, "--prices", "nowhere.json").error(2)


def test_the_plain_table_has_the_heaviest_sessions(agents, store, checkpoints, monkeypatch):
    monkeypatch.setattr(usage_command, "_HEAVIEST", 2)
    with Runtime(family(), store, "inline") as runtime:
        for session in "aabbbcdcccc":
            runtime.session(session).send_sync("hi")
    ran = agents("usage", "--store", store)
    rows = [line.split()[:2] for line in ran.out.splitlines()[1:]]
    assert rows == [["c", "5"], ["b", "3"], ["(all)", "11"]] and "--by session" in ran.err
    assert len(agents("usage", "--store", store, "--by", "session").out.splitlines()) == 6
    assert len(agents("usage", "--store", store, "--json").json) == 4
