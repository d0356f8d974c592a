from types import SimpleNamespace

import pytest

from swarmlog import Runtime
from swarmlog.server import create_app
from tests.server.chat.clients import Watched, identify, sdk, shop


@pytest.fixture
def open_shop(store, stack, serve):
    """Serves a shop. It gives the runtime, the model, a plain HTTP client and OpenAI's."""

    async def open_shop(app=(), swarm=None, **more):
        model = Watched()
        runtime = Runtime(swarm or shop(model, **more), store, "inline", drain=0)
        await stack.enter_async_context(runtime)
        http = await serve(create_app(runtime, **{"identify": identify} | dict(app)))

        def client(key, **more):
            stack.push_async_callback((made := sdk(http.base_url, key, **more)).close)
            return made

        return SimpleNamespace(
            runtime=runtime, model=model, http=http, client=client, alice=client("alice")
        )

    return open_shop


@pytest.fixture
async def it(open_shop):
    return await open_shop()
