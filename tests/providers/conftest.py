import pytest

from swarmlog import Agent, Runtime
from tests.providers.server import PROTOCOLS, server

__all__ = ["server"]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("swarmlog.providers.retries.FIRST_PAUSE", 0.01)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


def weather(city: str) -> str:
    """Tell a city's weather."""
    return f"Sunny in {city}."


def clock() -> str:
    return ""


@pytest.fixture
async def talk(server, protocol, store, monkeypatch):
    """Gives the session of a new inline runtime, after closing the last one: a restart."""
    running = []

    async def start(protocol=protocol, **keywords):
        while running:
            await running.pop().close()
        defaults = {"instructions": "Be brief.", "tools": [weather, clock]}
        agent = Agent("guide", **defaults | server.model(protocol, monkeypatch) | keywords)
        running.append(await Runtime(agent, store, "inline").start())
        return running[0].session("alice")

    yield start
    while running:
        await running.pop().close()
