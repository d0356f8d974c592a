import pytest

from tests.cli.conftest import agents, folder  # noqa: F401
from tests.events.conftest import connect  # noqa: F401
from tests.providers.server import server  # noqa: F401


@pytest.fixture
async def log(connect, store):  # noqa: F811
    return await connect(store)
