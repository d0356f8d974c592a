import uuid

import pytest

from swarmlog import Runtime
from tests.actors.state.pantry import SCOPES, pantry


@pytest.fixture(scope="package", params=["inline", "ray"])
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def shared_store(kind, tmp_path_factory):
    return tmp_path_factory.mktemp(kind) / "log.db"


@pytest.fixture(scope="package")
def runtime(kind, shared_store):
    with Runtime(pantry(), shared_store, kind, session_actors=2) as running:
        yield running


@pytest.fixture(scope="package")
def neighbour(runtime, shared_store):
    """Another runtime on the same store."""
    with Runtime(pantry(), shared_store, "inline", resume=False) as running:
        yield running


@pytest.fixture
async def session(runtime):
    await runtime.state("shared").set(0)
    await runtime.storage("shared").clear()
    return runtime.session(uuid.uuid4().hex)


@pytest.fixture(params=SCOPES)
def scope(request):
    return request.param


@pytest.fixture
async def configure(runtime):
    """For one test."""
    before = {}

    async def change(**changes):
        for name in changes:
            layer = (
                runtime.swarm.hooks
                if hasattr(runtime.swarm.hooks, name)
                else runtime.swarm.settings
            )
            before.setdefault(name, getattr(layer, name))
        await runtime.configure(**changes)

    yield change
    await runtime.configure(**before)
