"""Where evaluations keep their runs, which erasure must reach: they quote clients' turns."""

import json
import logging
from collections.abc import Collection
from pathlib import Path

from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import NoStore, StoreError
from swarmlog.events.log import Log, session_of
from swarmlog.events.stores.locations import open_log
from swarmlog.events.tenants import qualified, split_tenant, tenant_of, tenant_prefix
from swarmlog.tools.workspace import data_folder

logger = logging.getLogger("swarmlog")

RUNS = "evaluation/"
TURNS = "evaluated/"
_ELSEWHERE = ".swarmlog/log.db"


def runs_path(log: Log | None) -> Path:
    """Beside a SQLite log. For a log that is no file, it is where the default log would have it."""
    path = Path(_ELSEWHERE if log is None or log.shared else log.title).resolve()
    return path.with_name(f"{path.stem}.evaluations.db")


def _list_path(log: Log) -> Path:
    """The file that names the log's other stores of runs. An evaluation never writes to the log."""
    if log.shared:
        return data_folder() / "evaluations" / f"{Blob.of(log.title).digest[:16]}.txt"
    return runs_path(log).with_suffix(".txt")


def _stores(log: Log) -> list[Path]:
    listed = path.read_text().splitlines() if (path := _list_path(log)).is_file() else []
    beside = [] if log.shared else [runs_path(log)]
    return [*beside, *(Path(json.loads(each)) for each in listed if each.endswith('"'))]


def list_for_erasure(log: Log, runs: Path) -> None:
    try:
        if runs not in _stores(log):
            (path := _list_path(log)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(f"\n{json.dumps(str(runs))}")
    except OSError as error:
        logger.warning("An erasure in %s will not reach %s: %s", log.title, runs, error)


def turn_stream(run: str, turn: int, session: str) -> str:
    return f"{tenant_prefix(tenant_of(session))}{TURNS}{run}/{turn}/{session}"


def session_of_turn(stream: str) -> str:
    tenant, name = split_tenant(stream)
    return qualified(name.split("/", 3)[3], tenant)


async def all_turn_streams(log: Log) -> list[str]:
    return await log.aggregates(TURNS.removesuffix("/"))


async def turn_streams(log: Log, sessions: Collection[str]) -> list[str]:
    """The streams of these sessions' turns, in every run that the store holds."""
    names = await all_turn_streams(log) if sessions else []
    return [each for each in names if session_of_turn(each) in sessions]


async def erase_from_runs(
    log: Log,
    record: ev.Erased,
    client: str | None,
    streams: Collection[str],
    tenant: str | None = None,
) -> None:
    """Repeat an erasure of these streams of the log in each store of its runs."""
    sessions = set(filter(None, map(session_of, streams)))
    failures = []
    for path in filter(Path.is_file, _stores(log)):
        try:
            await _erase_turns(path, record, client, sessions, tenant)
        except NoStore:
            continue
        except StoreError as error:
            failures.append(str(error))
    if failures:
        raise StoreError(
            f"The log's part is erased, but evaluated turns may stay. {' '.join(failures)} "
            "Delete that store of evaluations, or mend it and erase again."
        )


async def _erase_turns(
    path: Path, record: ev.Erased, client: str | None, sessions: Collection[str], tenant: str | None
) -> None:
    """Only evaluated turns go, since the file may also hold another app's sessions."""
    runs = await open_log(str(path), create=False)
    try:
        streams = await turn_streams(runs, sessions)
        if client is not None and await runs.sessions(limit=1):
            streams += [
                e for e in await all_turn_streams(runs) if await runs.client_of(e) == client
            ]
            client = None
        if tenant is not None:
            streams += await runs.aggregates(TURNS.removesuffix("/"), tenant)
        if streams or client is not None:
            await runs.erase(record, client, set(streams))
    finally:
        await runs.close()
