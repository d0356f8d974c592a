import pytest

from tests.cli.conftest import agents
from tests.features.forging.smithy import running

__all__ = ["agents"]


@pytest.fixture
def requests(tmp_path_factory):
    """Apart from the store, since the judges' requests hold the source."""
    return tmp_path_factory.mktemp("requests") / "requests"


@pytest.fixture
async def runtime(store, requests):
    async with running(store, requests=requests, self_improvement={}) as started:
        yield started


@pytest.fixture
def session(runtime):
    return runtime.session("s")
