"""Where evaluations keep their runs, which erasure must reach: they quote clients' turns."""

from collections.abc import Collection
from pathlib import Path

from swarmlog.events import types as ev
from swarmlog.events.log import Log, session_of
from swarmlog.events.stores.locations import open_log

RUNS = "evaluation/"
TURNS = "evaluated/"
_ELSEWHERE = ".swarmlog/log.db"


def runs_path(log: Log | None) -> Path:
    """Beside a SQLite log. For a log that is no file, it is where the default log would have it."""
    path = Path(_ELSEWHERE if log is None or log.shared else log.title).resolve()
    return path.with_name(f"{path.stem}.evaluations.db")


def turn_stream(run: str, turn: int, session: str) -> str:
    return f"{TURNS}{run}/{turn}/{session}"


async def turn_streams(log: Log, sessions: Collection[str]) -> list[str]:
    """The streams of these sessions' turns, in every run that the store holds."""
    names = await log.streams(TURNS) if sessions else []
    return [each for each in names if each.split("/", 3)[3] in sessions]


async def erase_from_runs(
    log: Log, record: ev.Erased, client: str | None, streams: Collection[str]
) -> None:
    """Repeat an erasure of these streams of the log in the store of its runs, if it has one."""
    if not (path := runs_path(log)).is_file():
        return
    runs = await open_log(str(path))
    try:
        sessions = set(filter(None, map(session_of, streams)))
        await runs.erase(record, client, await turn_streams(runs, sessions))
    finally:
        await runs.close()
