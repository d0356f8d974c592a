"""The contract of stored projections, on the simulator's log."""

from tests.read_models.test_contract import *  # noqa: F403
from tests.simulator.test_memory_log import connect, location, log  # noqa: F401
