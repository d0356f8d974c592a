"""`runtime` is shared, and runs a test on both runtimes. `start` gives a test an inline one.

After each test that uses either, replay must give every request just as the model saw it.
"""

import time

import pytest

from swarmlog import Hooks, Runtime, Settings
from tests.actors.swarms.desk import Notes, Seen, desk, fresh, replayed
from tests.providers.server import server

__all__ = ["server"]


@pytest.fixture(scope="package", params=["inline", "ray"])
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def folder(kind, tmp_path_factory):
    return tmp_path_factory.mktemp(kind)


@pytest.fixture(scope="package")
def shared(kind, folder):
    swarm = desk(folder / "requests")
    with Runtime(swarm, folder / "log.db", kind, session_actors=2, drain=0) as running:
        yield running


async def check_replay(store, seen, since=0):
    recorded = await replayed(store, since)
    for request in seen.all:
        assert request in recorded


@pytest.fixture
async def runtime(shared, folder):
    seen, since = Seen(folder / "requests"), time.time()
    yield shared
    await shared.configure(**dict(Hooks()))
    await shared.configure(**dict(Settings()))
    await check_replay(folder / "log.db", seen, since)


@pytest.fixture
def session(runtime):
    return fresh(runtime)


@pytest.fixture
def seen(request, tmp_path):
    is_shared = "runtime" in request.fixturenames
    return Seen((request.getfixturevalue("folder") if is_shared else tmp_path) / "requests")


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path / "notes")


@pytest.fixture
async def start(store, tmp_path):
    """Takes a swarm, or else the desk's keywords."""
    running, seen = [], Seen(tmp_path / "requests")

    async def start(swarm=None, **more):
        swarm = swarm or desk(tmp_path / "requests", **more)
        running.append(await Runtime(swarm, store, "inline", drain=0).start())
        return running[-1]

    yield start
    for each in running:
        await each.close()
    await check_replay(store, seen)
