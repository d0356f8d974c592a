import time
from datetime import date, datetime

import pytest

import swarmlog
from swarmlog import Runtime
from swarmlog.cli.reading import opened
from swarmlog.events.log import Append, Summary, read_all, session_stream
from swarmlog.events.types import Forked
from swarmlog.read_models.prices import Prices
from swarmlog.read_models.usage import usage_rows
from tests.actors.swarms.test_budgets import family
from tests.cli.conftest import agents

__all__ = ["agents"]


@pytest.fixture
def midway(store):
    """Fills the store, and gives the time before the last turn, which makes a summary."""
    with Runtime(family(compact=True, keep_messages=1), store, "inline") as runtime:
        runtime.session("a", "ann").send_sync("ask hi")
        runtime.session("b", "bob").send_sync("hi")
        moment = time.time()
        runtime.session("a").send_sync("hi")
    return datetime.fromtimestamp(moment).isoformat()


def test_every_call_is_counted_once_however_it_is_grouped(agents, store, midway):
    def calls(by, *more):
        rows = agents("usage", "--store", store, "--json", "--by", by, *more).json
        assert all(row["total_tokens"] == 100 * row["calls"] for row in rows)
        return [(row[by], row["calls"]) for row in rows]

    assert calls("session") == [("a", 5), ("b", 1)]
    assert calls("client") == [("ann", 5), ("bob", 1)]
    assert calls("agent") == [("parent", 5), ("child", 1)]
    assert calls("model") == [("mock/scripted", 6)]
    assert calls("day") == [(date.today().isoformat(), 6)]
    assert calls("purpose") == [("chat", 5), ("summarization", 1)]
    assert calls("agent", "--client", "bob") == [("parent", 1)]
    assert calls("session", "--since", midway) == [("a", 2)]
    assert calls("session", "--client", "nobody") == []


def test_the_table_ends_with_the_sum(agents, store, midway):
    rows = [line.split() for line in agents("usage", "--store", store).out.splitlines()]
    assert rows[0] == ["SESSION", "CALLS", "INPUT", "CACHED", "OUTPUT", "TOTAL", "COST"]
    assert rows[-1] == ["(all)", "6", "540", "180", "60", "600", "unknown"]


def test_mistakes_are_named_and_no_store_is_made(agents, store):
    assert "Did you mean 'model'" in agents("usage", "--store", store, "--by", "models").error(2)
    assert str(store) in agents("usage", "--store", store).error()
    assert not store.exists()


async def test_what_a_fork_has_copied_is_not_counted_again(midway, store):
    async with opened(str(store), writing=True) as log:
        copied = await read_all(log, session_stream("b"))
        events = [*copied, Forked(source="b").stamped(len(copied) + 1, time.time(), 1, 1)]
        await log.append(
            Append(session_stream("c"), 0, events, (), Summary("family", "bob", "done", fork=True))
        )
        rows = await usage_rows(log, ["session"], Prices(), client="bob")
        assert [each["session"] for each in rows] == ["b"]


def test_the_version_is_the_packages(agents):
    assert agents("--version") == (0, f"swarmlog {swarmlog.__version__}\n", "")
    assert "--version" in agents("--help").out
