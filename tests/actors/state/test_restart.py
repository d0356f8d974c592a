import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from swarmlog import Runtime
from tests.actors.state.pantry import SCOPES, pantry, plus_one


async def fill_and_die(store):
    async with Runtime(pantry(settings={"persist_embeddings": True}), store, "inline") as runtime:
        session = runtime.session("alice")
        for scope in SCOPES:
            await session.memory(scope).write(scope=scope)
            for number in range(210):
                await session.state(scope).update(plus_one)
                await session.storage(scope).upsert({"id": number % 3, "text": f"tea {number}"})
            await session.storage(scope).remove(1)
        os.kill(os.getpid(), signal.SIGKILL)


async def test_all_comes_back_after_a_kill_with_or_without_snapshots(store):
    command = [sys.executable, "-m", __name__, store]
    assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -signal.SIGKILL
    for snapshots in 4, 0:
        async with Runtime(pantry(), store, "inline") as runtime:
            session = runtime.session("alice")
            for scope in SCOPES:
                assert await session.state(scope).get() == 210
                assert await session.memory(scope).read() == {"scope": scope}
                items = [{"id": 0, "text": "tea 207"}, {"id": 2, "text": "tea 209"}]
                assert await session.storage(scope).list() == items
                assert await session.storage(scope).search("209", 1) == items[1:]
        with closing(sqlite3.connect(store)) as db, db:
            assert db.execute("DELETE FROM snapshots").rowcount == snapshots


if __name__ == "__main__":
    asyncio.run(fill_and_die(sys.argv[1]))
