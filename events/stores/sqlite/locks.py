"""The file locks around a SQLite store, which the operating system frees when a process dies.

`CommitLock` and `UsageLocks` keep the store safe where SQLite's own locks do not. SQLite uses POSIX
locks, and a process loses all of its POSIX locks on a file when it closes any descriptor of that
file, as a tool that merely reads the store does. These locks belong to their own descriptors, so
they survive that. `FileLocks` has a locked file for each owner, which shows that it is alive.
"""

import errno
import fcntl
import hashlib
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

    @contextmanager
    def held(self, patience: float) -> Iterator[None]:
        deadline, pause = time.monotonic() + patience, 0.0001
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked") from None
            time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
        try:
            yield
        finally:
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


_held: set["FileLock"] = set()


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = path.open("wb")
        fcntl.flock(self.file, fcntl.LOCK_EX)
        _held.add(self)

    def release(self) -> None:
        _held.discard(self)
        self._path.unlink(missing_ok=True)
        self.file.close()


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Wait for, and hold, the lock on a file or folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class FileLocks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def hold(self, owner: str) -> FileLock:
        self.folder.mkdir(exist_ok=True)
        # The folder's lock keeps a new file from being cleared before it has been locked.
        with exclusively(self.folder):
            for path in self.folder.iterdir():
                if not _is_locked(path):
                    path.unlink(missing_ok=True)
            return FileLock(self._path(owner))

    def try_lock(self, name: str) -> FileLock | None:
        self.folder.mkdir(exist_ok=True)
        with exclusively(self.folder):
            return None if self.is_alive(name) else FileLock(self._path(name))

    def is_alive(self, owner: str) -> bool:
        return _is_locked(self._path(owner))

    def is_any_alive(self) -> bool:
        return any(map(_is_locked, self.folder.glob("*")))

    def _path(self, owner: str) -> Path:
        # Owners' names are read from the log, so they are never used as paths.
        return self.folder / hashlib.sha256(owner.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _drop_inherited() -> None:
    """A child that a tool forks must neither keep its dead parent's locks nor release them."""
    global _registry
    inherited, _registry = _registry, _Registry()
    for file in list(inherited.files):
        file.close()
    while _held:
        _held.pop().file.close()


os.register_at_fork(after_in_child=_drop_inherited)
