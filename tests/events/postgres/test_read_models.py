"""The contract of stored projections, on this folder's `location`."""

from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.read_models import reports
from tests.read_models.test_contract import *  # noqa: F403
from tests.read_models.test_contract import add_events, replied, tokens_by


async def test_a_reader_that_may_not_write_folds_in_memory(log, connect, location, monkeypatch):
    monkeypatch.setattr(reports, "WORTH_STORING", 1)
    await add_events(log, "s", replied(3))
    await log.last_position()
    option = "options=-cdefault_transaction_read_only%3Don"
    reader = await connect(f"{location}{'&' if '?' in location else '?'}{option}", create=False)
    assert await tokens_by(reader, "client") == [("ann", 3)]
    assert (await ProjectionTables(log).checkpoint("usage")).position == 0
