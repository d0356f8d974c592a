import asyncio

import pytest

from swarmlog import Agent, Runtime, Swarm
from swarmlog.actors.feed import consumer, subscriptions
from swarmlog.cli.program import run


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(consumer, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(consumer, "SLOW_SECONDS", 0.05)
    for module in consumer, subscriptions:
        monkeypatch.setattr(module, "SCAN_SECONDS", 0.02)


@pytest.fixture
def location(store):
    return str(store)


@pytest.fixture
async def start(location):
    """Starts an inline runtime of a swarm with these subscriptions and keywords."""
    running = []

    async def start(*subscriptions, name="shop", agent=None, drain=0, **more):
        agents = [agent or Agent("clerk", "mock/chat")]
        swarm = Swarm(name, agents, subscriptions=subscriptions, **more)
        running.append(await Runtime(swarm, location, "inline", drain=drain).start())
        return running[-1]

    yield start
    for each in running:
        await each.close()


@pytest.fixture
def command(location, capfd):
    """Runs `agents subscriptions`, and gives its status, its output and its errors."""

    async def command(*arguments):
        capfd.readouterr()
        status = await asyncio.to_thread(run, ["subscriptions", *arguments, "--store", location])
        return status, *capfd.readouterr()

    return command
