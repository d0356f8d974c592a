"""Opening and migrating a SQLite store, without ever touching a file that is not ours."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from swarmlog.events.errors import DiskFull, NoStore, StoreError
from swarmlog.events.stores.revisions import EXIT_SECONDS, REVISION, check_format, still_in_use
from swarmlog.events.stores.sqlite.locks import CommitLock, FileLocks, UsageLocks, exclusively
from swarmlog.events.stores.sqlite.schema import APPLICATION_ID, is_restored, migrate, revision_of
from swarmlog.events.stores.tables import START_BYTES

BUSY_SECONDS = 60
_KEPT_WAL_BYTES = 2**24
"""Without this limit, the WAL would keep the size of the largest commit."""
_INDEX_BYTES = 2**15
"""The least size of the WAL's index, which SQLite must create before it reads in WAL mode."""
_READERS_PATIENCE = 0.25


class SqliteFile:
    """An open store: a connection to read with, one to write with, and the locks on the file."""

    def __init__(self, path: Path, create: bool) -> None:
        """A caller that means to write passes `create`."""
        self._path = path
        self.revision = 0
        self._lacks_room = False
        self._connections: list[sqlite3.Connection] = []
        self._commit_lock: CommitLock | None = None
        self.owners = FileLocks(path.with_name(f"{path.name}-owners"))
        if not path.exists():
            if not create:
                raise NoStore.at(path)
            path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for its lock when it switches to WAL, so one process opens at a time.
        with exclusively(path.parent):
            if not path.exists():
                _create_file(path)
            self._usage = UsageLocks.join(path)
            try:
                self._open(create)
            except BaseException:
                self.close()
                raise

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Every commit and checkpoint is made inside this, by one thread."""
        with self.prepare_to_write().held(BUSY_SECONDS):
            try:
                yield self._writer
            except sqlite3.Error as error:
                if is_for_lack_of_room(error):
                    _shrink_wal(self._writer)
                raise

    def prepare_to_write(self) -> CommitLock:
        """Migrate the store if its format is older, unless a runtime of that format is using it."""
        if self._lacks_room:
            raise _full(self._path)
        deadline = time.monotonic() + EXIT_SECONDS
        while self._commit_lock is None or self.revision < REVISION:
            with exclusively(self._path.parent):
                self.revision = revision_of(self._writer, str(self._path))
                if self.revision == REVISION or not self.owners.is_any_alive():
                    self._upgrade()
                    continue
            if time.monotonic() > deadline:
                raise still_in_use(str(self._path))
            time.sleep(0.05)
        return self._commit_lock

    def is_free_to_write(self) -> bool:
        """Whether a write would not wait, convert a backup or change another user's store."""
        path = self._path
        if self._commit_lock is None and not (
            is_writable(path)
            and not self._lacks_room
            and path.stat().st_uid == os.geteuid()
            and self.revision == REVISION
            and self._writer.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        ):
            return False
        with suppress(sqlite3.OperationalError), self.prepare_to_write().held(_READERS_PATIENCE):
            return True
        return False

    def close(self) -> None:
        with self._usage.leaving():
            for db in self._connections:
                db.close()
        if self._commit_lock:
            self._commit_lock.close()

    def _open(self, create: bool) -> None:
        path = self._path
        if _is_new(path) and not create:
            raise not_ours(path)
        self._lacks_room = _lacks_room_to_open(path)
        if create and self._lacks_room:
            raise _full(path)
        writable = is_writable(path) and not self._lacks_room
        if create and not writable:
            raise StoreError(f"The store {path} cannot be written: it or its folder is read-only.")
        for _ in range(2):
            mode = "mode=rw" if writable else _read_only_mode(path)
            self._connections.append(_connect(path, mode))
        self.reader, self._writer = self._connections
        self.reader.create_function("start_of_event", 1, self._start_of_event)
        self.revision = revision_of(self._writer, str(path))
        if not self.revision:  # The folder is still locked, so no reader finds the file empty.
            self._upgrade()
        elif self._writer.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            self._usage.take(path)

    def _start_of_event(self, row: int | None) -> bytes | None:
        if row is None:
            return None
        with self.reader.blobopen("events", "data", row, readonly=True) as data:
            return data.read(START_BYTES)

    def _upgrade(self) -> None:
        """Put the store into WAL mode and today's format. The caller holds the folder's lock."""
        db = self._writer
        # A copy made by VACUUM INTO has lost WAL mode.
        if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise sqlite3.OperationalError("it is read-only, or its disk does not allow WAL mode")
        db.execute("PRAGMA user_version").fetchall()  # The first read creates the WAL's files.
        self._usage.take(self._path)
        self._commit_lock = self._commit_lock or CommitLock(self._path)
        if self.revision < REVISION or is_restored(db):
            with self._commit_lock.held(BUSY_SECONDS):
                migrate(db, self.revision, str(self._path))
            self.revision = REVISION


def wipe(db: sqlite3.Connection) -> None:
    """Leave nothing that was deleted in the file or its WAL.

    `secure_delete` would not do: a page that is split or rebuilt keeps copies of rows in its gaps.
    """
    db.execute("VACUUM")
    deadline = time.monotonic() + BUSY_SECONDS
    # SQLite waits for readers and writers by itself, but not for another process's checkpoint.
    while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("another program keeps a transaction open")
        time.sleep(0.01)


def check_room(path: Path, size: int) -> None:
    """Refuse a commit that would fill the disk, and so stop all other sessions too.

    Its bytes go to the WAL, which can be freed only once they are in the file as well.
    """
    if (free := shutil.disk_usage(path).free) < 2 * size:
        raise DiskFull(
            f"The store {path} cannot be written: its disk is full. A commit needs "
            f"{2 * size:,} bytes, and {free:,} are free."
        )


def is_for_lack_of_room(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def _shrink_wal(db: sqlite3.Connection) -> None:
    """Give back the room that a failed commit has taken. It waits for no reader."""
    with suppress(sqlite3.Error):
        db.execute("PRAGMA busy_timeout = 0")
        try:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")


def _lacks_room_to_open(path: Path) -> bool:
    """Whether the store is closed and whole in its file, on a disk too full for a WAL's index."""
    is_closed = not _size_of(path, "-wal") and _size_of(path, "-shm") < _INDEX_BYTES
    return is_closed and shutil.disk_usage(path).free < _INDEX_BYTES


def _size_of(path: Path, suffix: str) -> int:
    with suppress(FileNotFoundError):
        return path.with_name(path.name + suffix).stat().st_size
    return 0


def _full(path: Path) -> DiskFull:
    return DiskFull(f"The store {path} cannot be written: its disk is full. Free some space.")


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def not_ours(path: Path) -> StoreError:
    return StoreError(f"{path} is not a swarmlog store. Name another file.")


def _create_file(path: Path) -> None:
    path.touch(0o600)
    ignore = path.with_name(".gitignore")
    if path.parent.name == ".swarmlog" and not ignore.exists():
        ignore.write_text("*\n")  # Conversations are not to be committed.


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{mode}"
    db = sqlite3.connect(
        uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    db.execute("PRAGMA synchronous = FULL")
    db.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")
    db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
    return db


def _read_only_mode(path: Path) -> str:
    """The mode in which SQLite neither recovers nor checkpoints a file, nor starts a WAL for it."""
    has_wal = path.with_name(f"{path.name}-wal").exists() and not _lacks_room_to_open(path)
    return "mode=ro" if has_wal else "mode=ro&immutable=1"


def _is_new(path: Path) -> bool:
    """Whether the file is still to be made a store. Raises if it is foreign or newer."""
    # SQLite takes a file of one byte for an empty database.
    if not path.is_file() or path.stat().st_size == 1:
        raise not_ours(path)
    with closing(_connect(path, _read_only_mode(path))) as db:
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if is_restored(db):
            return False
    if (application, version, tables) == (0, 0, 0):
        return True
    if application != APPLICATION_ID:
        raise not_ours(path)
    check_format(str(path), version)
    return False
