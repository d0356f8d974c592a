"""Subscriptions, hooks and adapters, on this folder's `location`."""

from tests.actors.feed.conftest import command, hasty, start  # noqa: F401
from tests.actors.feed.test_subscriptions import *  # noqa: F403
from tests.actors.feed.test_told import *  # noqa: F403
