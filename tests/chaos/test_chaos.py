"""A short run of `make chaos`, and proof that its checker can fail."""

import asyncio
import json

import pytest

from swarmlog import Runtime
from tests.actors.cluster.namespace import isolated
from tests.chaos.app import swarm
from tests.chaos.clients import load
from tests.chaos.ledger import Ledger
from tests.chaos.run import WEIGHTS
from tests.events.postgres.server import Server, binaries
from tests.markers import needs
from tests.puppet import until
from tests.simulator.bugs import planted
from tests.simulator.checker import violations
from tests.simulator.internals import read_sessions


@pytest.mark.timeout(1500)
@pytest.mark.ray
@pytest.mark.postgres
def test_the_promises_hold_through_a_fault_of_each_kind(tmp_path):
    binaries()
    run = isolated(tmp_path, "-m", "tests.chaos.run", "1", str(len(WEIGHTS)), "300", timeout=1400)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["broken"] == [], run.stdout
    assert report["faults"].keys() == WEIGHTS.keys()
    assert report["turns"]["done"] > 100 and report["resumes"]["crash"]


@pytest.fixture
@needs("postgres")
def database():
    with Server() as server:
        yield server.database()


async def broken_by_two_writers(database, folder, enough):
    """The same clients, with no fault, on two inline runtimes that share a few sessions."""
    ledger = Ledger(folder)
    one, other = (Runtime(swarm(ledger), database, "inline", drain=0) for _ in "ab")
    async with one, other:
        loads = [load(one, ledger, "a", 1, sessions=8), load(other, ledger, "b", 1, sessions=8)]
        running = asyncio.gather(*loads, return_exceptions=True)
        try:
            await enough(ledger, running)
        finally:
            (folder / "stop").touch()
            running.cancel()
    return {name for name, _ in violations(await read_sessions(database), ledger)}


async def test_the_checker_passes_two_writers(database, tmp_path):
    async def all_done(ledger, running):
        await until(lambda: len(ledger.read("asked")) > 100)
        (tmp_path / "stop").touch()
        assert await running == [None, None]

    assert await broken_by_two_writers(database, tmp_path, all_done) == set()


async def test_the_checker_fails_them_once_a_bug_is_planted(database, tmp_path):
    async def harm_done(ledger, _):
        async def seen():  # An unfinished run has open turns anyway, but never a wrong outcome.
            return "outcome" in dict(violations(await read_sessions(database), ledger))

        await until(seen)

    with planted("own_timeout_is_an_error"):
        assert "outcome" in await broken_by_two_writers(database, tmp_path, harm_done)
