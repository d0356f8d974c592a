"""Cutting a migration into statements, so that it can say how far it has come."""

import logging
from collections.abc import Sequence

from swarmlog.events import ambient

logger = logging.getLogger("swarmlog.migration")

Step = str | tuple[str, ...]
"""SQL, in one or more parts. A part that holds `IN_SLICE` is run for each range of ids in turn."""
IN_SLICE = "BETWEEN :first AND :last"

_SLICES = 50
_LARGE = 10_000
"""From this many events on, a migration is announced by a warning, which is shown by default."""
_REPORT_SECONDS = 1.0


def statements(steps: Sequence[Step], last_id: int) -> list[str]:
    size = last_id // _SLICES + 1
    ranges = [f"BETWEEN {at + 1} AND {at + size}" for at in range(0, last_id, size)]
    found = []
    for step in steps:
        for part in [step] if isinstance(step, str) else step:
            is_sliced = IN_SLICE in part
            found += [part.replace(IN_SLICE, each) for each in ranges] if is_sliced else [part]
    return found


class MigrationProgress:
    """Announces the migration of a store that has events, and reports at most once a second."""

    def __init__(self, title: str, events: int) -> None:
        self._title, self._reported = title, ambient.monotonic()
        level = logging.WARNING if events >= _LARGE else logging.INFO
        logger.log(level, "Migrating the store %s, which has %s events.", title, f"{events:,}")

    def report(self, done: int, total: int) -> None:
        if (now := ambient.monotonic()) - self._reported >= _REPORT_SECONDS:
            self._reported = now
            logger.warning("Migrating the store %s: %d%% done.", self._title, 100 * done // total)
