import pytest

from swarmlog.events.stores.locations import open_log


@pytest.fixture(params=["sqlite"])
def location(request, store):
    """An empty store of each kind, by the name that any process can open it under."""
    return {"sqlite": lambda: str(store)}[request.param]()


@pytest.fixture
async def connect():
    """Opens logs, and closes them after the test."""
    logs = []

    async def opening(location, create=True):
        logs.append(await open_log(str(location), create))
        return logs[-1]

    yield opening
    for log in logs:
        await log.close()


@pytest.fixture
async def log(connect, location):
    return await connect(location)
