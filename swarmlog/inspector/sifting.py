"""Which sessions may hold a phrase, from one pass over a SQLite store.

Reading 100,000 streams one by one takes twenty times as long. The pass may name too many, so
whatever it finds is read again through the log, which checks it.
"""

import asyncio
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

from swarmlog.events.errors import StoreError
from swarmlog.events.stores.sqlite.file import SqliteFile

# The types `message` and `message-queued` stand in their events as they are, and so does the text.
_MESSAGES = "SELECT stream, CAST(data AS BLOB) FROM events WHERE instr(data, x'6d657373616765')"


def folded(text: str) -> str:
    """A pasted phrase matches whatever its case, and wherever its lines were broken."""
    return " ".join(text.casefold().split())


async def sift(location: str, sought: str) -> set[str] | None:
    """The streams, or None if every one must be read: in another kind of store, or past damage."""
    if "://" in location:
        return None
    unwanted = threading.Event()
    try:
        return await asyncio.to_thread(_scan, Path(location), sought, unwanted)
    except (sqlite3.Error, StoreError):
        return None
    finally:
        unwanted.set()


def _scan(path: Path, sought: str, unwanted: threading.Event) -> set[str]:
    with closing(SqliteFile(path, create=False)) as file:
        db = file.reader
        db.set_progress_handler(unwanted.is_set, 100_000)
        messages = db.execute(_MESSAGES)
        ids = {id for id, data in messages if sought in folded(data.decode(errors="replace"))}
        streams = db.execute("SELECT id, CAST(name AS BLOB) FROM streams")
        return {name.decode(errors="surrogatepass") for id, name in streams if id in ids}
