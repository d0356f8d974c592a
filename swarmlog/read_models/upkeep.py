"""A runtime keeps the stored projections near the end of the log, so that reading one is quick.

Nothing depends on it: a reader folds whatever is left.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from swarmlog.definitions.projection import Projection
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import StoreError, SwarmlogError
from swarmlog.events.log import Log
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.read_models import forged_tools, reports, search_index, usage
from swarmlog.read_models.values import folded

logger = logging.getLogger("swarmlog")

REPORTS = (usage.REPORT, forged_tools.REPORT, search_index.REPORT)
IDLE_SECONDS = 2.0
_REST = 30
"""After a step, the upkeep rests this many times as long as it took, which leaves turns the CPU."""


@asynccontextmanager
async def upkeep(log: Log, swarm: Swarm) -> AsyncIterator[None]:
    shared = [each for each in swarm.projections.values() if each.scope in ("shared", "global")]
    if len(shared) < len(swarm.projections):
        await ProjectionTables(log).index_positions()
    jobs = [partial(_step_reports, log), *(partial(_fold, log, swarm, each) for each in shared)]
    tasks = [asyncio.create_task(_repeat(job)) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            if not (loop := task.get_loop()).is_closed():  # A runtime may be closed from any loop.
                loop.call_soon_threadsafe(task.cancel)


async def _step_reports(log: Log) -> bool:
    end, is_behind = await log.last_position(), False
    for report in REPORTS:
        try:
            is_behind |= await reports.step(log, report, end)
        except StoreError:  # Whoever reads that report is told.
            logger.debug("The report %r is held up.", report.name, exc_info=True)
    return is_behind


async def _fold(log: Log, swarm: Swarm, projection: Projection) -> bool:
    await folded(log, swarm.name, projection)
    return False


async def _repeat(job: Callable[[], Awaitable[bool]]) -> None:
    """The job says whether it has more to do."""
    pause, reported = IDLE_SECONDS, ""
    while True:
        await asyncio.sleep(pause)
        began, has_more = time.monotonic(), False
        try:
            has_more = await job()
        except StoreError:  # An outage is reported by the turns that it holds up.
            pass
        except SwarmlogError as error:
            if reported != (reported := str(error)):
                logger.warning("%s", error)
        pause = max(min(_REST * (time.monotonic() - began), 60), 0 if has_more else IDLE_SECONDS)
