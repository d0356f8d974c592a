import shutil
from pathlib import Path

from swarmlog import Agent, Swarm
from swarmlog.evaluation import evaluate
from swarmlog.events.stores.locations import open_log

OLD = Path(__file__).parents[1] / "fixtures" / "v1" / "log.db"


async def test_a_store_of_format_1_is_evaluated_and_not_migrated(store):
    shutil.copy(OLD, store)
    log = await open_log(str(store), create=False)
    names = {each.swarm for each in await log.sessions()}
    await log.close()
    reports = [await evaluate(Swarm(name, [Agent("any", "mock/echo")]), store) for name in names]
    assert sum(each.summary.turns for each in reports) > 5
    assert not [e.after.error for report in reports for e in report.turns if e.verdict == "failed"]
    assert store.read_bytes() == OLD.read_bytes()
