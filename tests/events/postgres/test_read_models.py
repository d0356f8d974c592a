"""The contract of stored projections, on this folder's `location`."""

from tests.read_models.test_contract import *  # noqa: F403
