"""The periodic search for turns that have lost their owner, and for waits that have expired."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from swarmlog.events import ambient
from swarmlog.events.log import Log, runtime_of

logger = logging.getLogger("swarmlog")

SWEEP_SECONDS = 0.5
_AT_ONCE = 100


async def keep_sweeping(
    log: Log, swarm: str, runtime: str, others: bool, resume: Callable[[str], Awaitable[None]]
) -> None:
    """Resume this runtime's orphans and, with `others`, those of runtimes that have gone."""
    reported: set[str] = set()
    halted = others
    while True:
        failures: list[BaseException | None] = []
        try:
            sessions = await _find_stalled(log, swarm, runtime, others)
            if halted:  # This runtime's code may be what a halted workflow waits for.
                sessions += [session async for session, *_ in log.waiting(swarm, None, "code", 0)]
                halted = False
            for start in range(0, len(sessions), _AT_ONCE):
                some = map(resume, sessions[start : start + _AT_ONCE])
                failures += await asyncio.gather(*some, return_exceptions=True)
        except Exception as error:
            failures.append(error)
        messages = {str(failure) for failure in failures if failure}
        for message in messages - reported:
            logger.warning("A session could not be resumed: %s", message)
        reported = messages
        await asyncio.sleep(SWEEP_SECONDS)


async def _find_stalled(log: Log, swarm: str, runtime: str, others: bool) -> list[str]:
    found = await log.sessions(swarm=swarm, due=ambient.now()) if others else []
    for owner in await log.owners():
        theirs = runtime_of(owner)
        # A live runtime recovers its own turns, since only it can reach their running tools.
        ours_to_recover = theirs == runtime or (others and not await log.is_alive(theirs))
        if ours_to_recover and not await log.is_alive(owner):
            found += await log.sessions(swarm=swarm, owner=owner)
    return [each.id for each in found]
