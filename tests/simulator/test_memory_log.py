"""The contract of `Log`, on the simulator's log."""

import pytest

from tests.events.test_consumers import *  # noqa: F403
from tests.events.test_lifecycle import *  # noqa: F403
from tests.events.test_log import *  # noqa: F403
from tests.simulator.memory_log import MemoryLog, MemoryStore

# No other process can open a store in memory.
del test_a_killed_process_loses_its_lock_and_nothing_that_it_stored  # noqa: F821


@pytest.fixture
def location():
    store = MemoryStore()
    yield store
    store.tables.db.close()


@pytest.fixture
def connect():
    async def opening(location, create=True):
        return MemoryLog(location)

    return opening


@pytest.fixture
def log(location):
    return MemoryLog(location)
