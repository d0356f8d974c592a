import asyncio

import pytest

from tests.inspector import desk, samples, support


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    """A store with the session `alice` of examples/support, and the samples."""
    store = support.record(tmp_path_factory.mktemp("inspected"))
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # It leaves pytest's alone.
        runner.run(samples.add_samples(store))
    return store


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    store = tmp_path_factory.mktemp("shop") / "log.db"
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(desk.fill(store))
    return store
