from contextlib import AsyncExitStack

import pytest

from swarmlog import Runtime
from swarmlog.server import create_app
from tests.server.apps import client_of, identify, served, shop


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def runtime(store, stack):
    return await stack.enter_async_context(Runtime(shop(), store, "inline", drain=0))


@pytest.fixture
def serve(stack):
    async def serve(app, user=None):
        address = await stack.enter_async_context(served(app))
        return await stack.enter_async_context(client_of(address, user))

    return serve


@pytest.fixture
async def alice(runtime, serve):
    return await serve(create_app(runtime, identify=identify), "alice")


@pytest.fixture
async def bob(alice, stack):
    return await stack.enter_async_context(client_of(alice.base_url, "bob"))


@pytest.fixture
async def boss(alice, stack):
    return await stack.enter_async_context(client_of(alice.base_url, "boss"))
