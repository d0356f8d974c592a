"""Locks that keep a SQLite store safe where SQLite's own do not.

SQLite uses POSIX locks, and a process loses all of its POSIX locks on a file when it closes any
descriptor of that file. A tool that merely reads the store does so. The locks here belong to their
own descriptors, so they survive that.
"""

import errno
import fcntl
import os
import sqlite3
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

# While a connection is open in WAL mode, SQLite holds read locks on these bytes of these files.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
_LONGEST_PAUSE = 0.005


class CommitLock:
    """Lets one connection at a time commit or checkpoint, across all processes.

    It stands in for SQLite's write lock when that is lost. It also avoids the WAL-reset bug of
    SQLite up to 3.51.2, in which a commit is lost if another process checkpoints meanwhile.
    """

    def __init__(self, store: Path) -> None:
        self._file = _open(f"{store}-wal")  # SQLite itself never locks this file.

    def acquire(self, patience: float) -> None:
        deadline, pause = time.monotonic() + patience, 0.0001
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked") from None
            time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class UsageLocks:
    """Show other processes that this one has the store open, so that none deletes its WAL.

    The connections of a process share them, because closing a descriptor would drop the POSIX locks
    of the connections that stay open.
    """

    def __init__(self, key: tuple[int, int]) -> None:
        self._key, self._users = key, 0
        self._files: dict[str, FileIO] = {}

    @classmethod
    def join(cls, store: Path) -> "UsageLocks":
        """Call this before connecting to the store, and close the connections in `leaving`."""
        about = store.stat()
        key = about.st_dev, about.st_ino
        with _registry.lock:
            locks = _registry.stores.setdefault(key, cls(key))
            locks._users += 1
        return locks

    def take(self, store: Path) -> None:
        """Call this only in WAL mode. In any other, these locks would keep all writers out."""
        with _registry.lock:
            for suffix, span in _IN_USE.items():
                if suffix not in self._files:
                    self._files[suffix] = _open(f"{store}{suffix}")
                    _lock_span(self._files[suffix], fcntl.F_RDLCK, *span)

    @contextmanager
    def leaving(self) -> Iterator[None]:
        with _registry.lock, ExitStack() as afterwards:
            self._users -= 1
            if not self._users and _registry.stores.get(self._key) is self:
                del _registry.stores[self._key]
                # The last connection can then checkpoint and remove the WAL as it closes.
                for suffix, file in self._files.items():
                    afterwards.enter_context(file)
                    _lock_span(file, fcntl.F_UNLCK, *_IN_USE[suffix])
            yield


class _Registry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stores: dict[tuple[int, int], UsageLocks] = {}
        self.files: weakref.WeakSet[FileIO] = weakref.WeakSet()


_registry = _Registry()


def _open(path: str) -> FileIO:
    _registry.files.add(file := FileIO(path))
    return file


def _lock_span(file: FileIO, kind: int, start: int, length: int) -> None:
    """Set an open-file-description lock, on a system that has them."""
    if (command := getattr(fcntl, "F_OFD_SETLK", None)) is None:
        return
    if sys.platform == "linux":
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
    else:
        request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    try:
        fcntl.fcntl(file, command, request)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise


def _drop_inherited() -> None:
    """A child that a tool forks must neither keep its dead parent's locks nor release them."""
    global _registry
    inherited, _registry = _registry, _Registry()
    for file in list(inherited.files):
        file.close()


os.register_at_fork(after_in_child=_drop_inherited)
