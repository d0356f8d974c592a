"""The contract of `Log`, on this folder's `location`."""

from tests.events.test_consumers import *  # noqa: F403
from tests.events.test_lifecycle import *  # noqa: F403
from tests.events.test_log import *  # noqa: F403
from tests.events.test_positions import *  # noqa: F403
