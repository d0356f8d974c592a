"""From the name of a store to its log."""

import os
import re
from pathlib import Path

from swarmlog.events.errors import ConfigurationError, StoreError
from swarmlog.events.log import Log
from swarmlog.events.stores.sqlite.log import SqliteLog

MEMORY = ":memory:"
_POSTGRES = "postgresql://"


def locate_store(store: str | os.PathLike[str] | None) -> str:
    """The store that is meant, under a name that means the same in any working folder.

    A URL may hold a password, so no message repeats it: a log's `title` is safe to show.
    """
    choices = f"the path of a SQLite file, '{MEMORY}' or a {_POSTGRES} URL"
    if not isinstance(store, str | os.PathLike | None) or "\0" in str(store):
        raise ConfigurationError(f"store must be {choices}.")
    name = os.fspath(store or os.environ.get("AGENTS_STORE") or ".swarmlog/log.db")
    scheme, is_url, rest = name.strip().partition("://")
    if is_url and scheme.lower() in ("postgresql", "postgres"):
        return _POSTGRES + rest
    if is_url and re.fullmatch(r"[\w+.:-]+", scheme):
        raise StoreError(f"A {scheme}:// store is not supported. Name {choices}.")
    # What `Path` leaves of a URL, and libpq's other form, would become a file's name.
    if is_url or re.search(r"^postgres(ql)?:/|(^|\s)(host|dbname|password)\s*=", name):
        raise ConfigurationError(f"store must be {choices}, and a URL must be given as text.")
    return name if name == MEMORY else str(Path(name).expanduser().resolve())


async def open_log(location: str, create: bool = True, expendable: bool = False) -> Log:
    """Without `create`, the store must exist, and may be read-only.

    A store of an older format is migrated at once with `create`, and else by the first write.

    Args:
        expendable: Whether this process is replaced when it ends. If so, it ends as soon as it
            has lost its locks or cannot confirm them, which stops its tools.
    """
    if not location.startswith(_POSTGRES):
        return await SqliteLog.open(Path(location), create)
    try:
        from swarmlog.events.stores.postgres.log import PostgresLog
    except ImportError as error:
        raise StoreError(
            "A PostgreSQL store needs psycopg. In a clone of swarmlog, run: "
            'pip install ".[postgres]"'
        ) from error
    return await PostgresLog.open(location, create, expendable)
