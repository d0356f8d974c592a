"""A turn waits for a provider that is down."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from swarmlog import Agent, Runtime
from swarmlog.events import ambient
from swarmlog.providers import retries
from tests.providers.server import Fail
from tests.providers.test_connections import until


@pytest.fixture
def protocol():
    return "chat"


@pytest.fixture
def clock(monkeypatch):
    """Pauses between tries take no real time, and move this clock instead."""
    clock = SimpleNamespace(now=0.0, pauses=[])

    async def sleep(seconds):
        clock.pauses.append(seconds)
        clock.now += seconds

    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.5)
    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=sleep, timeout=asyncio.timeout))
    with ambient.replaced(SimpleNamespace(time=time.time, monotonic=lambda: clock.now)):
        yield clock


def models(server):
    return [body["model"] for body in server.bodies]


async def test_a_minute_of_outage_fails_no_turn(server, talk, clock, caplog):
    server.default = lambda _: Fail(503) if clock.now < 60 else "Hello."
    assert (await (await talk()).send("Hi.")).text == "Hello."
    assert clock.now <= 70
    assert len(set(clock.pauses)) == len(clock.pauses) < 20
    assert caplog.text.count("No model answers") == 1


@pytest.mark.parametrize(("settings", "end"), [({}, 120), ({"provider_patience": 7}, 7)])
async def test_patience_runs_out(server, talk, clock, settings, end):
    server.default = Fail(503, "Busy.")
    assert "503: Busy." in (await (await talk(settings=settings)).send("Hi.")).error
    assert clock.now == pytest.approx(end)


async def test_patience_counts_from_the_first_failure(server, talk, clock):
    def slowly(_):
        clock.now += 500
        return Fail(504)

    server.script(slowly, "Hello.")
    assert (await (await talk()).send("Hi.")).text == "Hello."


async def test_fallbacks_are_asked_in_each_round(server, talk, clock):
    def reply(seen):
        if seen.body["model"] == "gone":
            return Fail(404)
        return "Hello." if seen.body["model"] == "spare" and clock.now > 30 else Fail(503)

    server.default = reply
    session = await talk(fallback=["groq/gone", "groq/spare"])
    assert (await session.send("Hi.")).text == "Hello."
    assert models(server)[:3] == ["llama", "gone", "spare"]
    assert models(server)[3:] == ["llama", "spare"] * (models(server).count("llama") - 1)


async def test_a_number_of_retries_replaces_patience(server, talk, clock):
    server.default = Fail(503)
    session = await talk(fallback="groq/spare", settings={"provider_retries": 1})
    assert (await session.send("Hi.")).status == "failed"
    assert models(server) == ["llama", "llama", "spare", "spare"]


async def test_a_wait_that_one_model_asks_for_holds_no_other_back(server, talk, clock):
    server.script(Fail(429, headers={"retry-after": "90"}), Fail(503), Fail(503), "Hello.")
    assert (await (await talk(fallback="groq/spare")).send("Hi.")).text == "Hello."
    assert (models(server), clock.now < 5) == (["llama", "spare", "spare", "spare"], True)


async def test_a_wait_is_obeyed_only_within_the_patience(server, talk, clock):
    server.script(*[Fail(429, headers={"retry-after": "90"})] * 2)
    assert (await (await talk()).send("Hi.")).status == "failed"
    assert (len(server.requests), 90 <= clock.now < 100) == (2, True)


async def test_a_summary_uses_the_agents_fallback_too(server, talk, clock):
    server.default = lambda seen: "Fine." if seen.body["model"] == "spare" else Fail(503)
    session = await talk(fallback="groq/spare", settings={"compact": True, "keep_messages": 2})
    for _ in range(3):
        await session.send("Hi.")
    assert "summarized" in [event.type for event in await session.events()]
    assert not clock.pauses


@pytest.mark.parametrize("runtime", ["inline", "ray"])
async def test_a_waiting_turn_frees_its_slot_and_can_be_cancelled(server, store, runtime):
    server.script(Fail(429, headers={"retry-after": "110"}), "Hello.")
    agent = Agent("guide", "openai/m", options={"base_url": server.url}, max_concurrency=1)
    async with Runtime(agent, store, runtime) as running, asyncio.timeout(90):
        await running.session("ann").start("Hi.")
        await until(lambda: server.requests)
        assert (await running.session("bob").send("Hi.")).text == "Hello."
        assert (await running.session("ann").cancel()).status == "cancelled"
    assert len(server.requests) == 2
