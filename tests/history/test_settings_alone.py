"""A check compares what the model is sent and what is decided."""

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, assert_replays
from tests.cli.conftest import agents

__all__ = ["agents"]


def agent(**settings):
    return Agent("a", ScriptedModel(["One.", "Two."]), settings=settings)


def test_a_setting_is_a_difference_only_where_it_changes_something(store, tmp_path, agents):
    with Runtime(agent(), store, "inline") as runtime:
        runtime.session("s").send_sync("first")
        runtime.session("s").send_sync("second")
    path = tmp_path / "s.jsonl"
    assert agents("export", "s", "--to", path, "--store", store).status == 0
    assert_replays(agent(retries=5, keep_messages=2, tool_timeout=1), path)
    with pytest.raises(AssertionError, match="in its context"):
        assert_replays(agent(keep_messages=0), path)
