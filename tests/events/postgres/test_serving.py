import asyncio

import httpx
import pytest

from swarmlog import Agent, Runtime, StoreError
from swarmlog.server import create_app, process
from tests.events.postgres.server import sql
from tests.puppet import until


async def test_a_server_that_was_taken_for_dead_fails_its_health_check_and_ends(location):
    runtime, said = Runtime(Agent("a", "mock/echo"), location, "inline"), []
    app = create_app(runtime)
    with process.listen("127.0.0.1", 0, False) as listener:
        serving = asyncio.create_task(process.Server(app, runtime, said.append).run_on(listener))
        await until(lambda: said)
        sql(location, "UPDATE swarmlog.holders SET died = now()")
        with pytest.raises(StoreError, match="took it for dead"):
            await serving
    async with Runtime(runtime.swarm, location, "inline") as again:
        transport = httpx.ASGITransport(create_app(again))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            assert (await client.get("/health")).status_code == 200
            sql(location, "UPDATE swarmlog.holders SET died = now()")
            await until(again._log.lost.done)
            assert (await client.get("/health")).status_code == 503
