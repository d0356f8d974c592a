import pytest

from swarmlog import Runtime
from tests.tenants.app import make


@pytest.fixture
def location(store):
    return str(store)


@pytest.fixture
async def runtime(location):
    async with Runtime(make(), location, "inline", drain=5) as running:
        yield running
