"""Owners' locks on one machine: a locked file each, which the kernel frees when they die."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def _drop_inherited() -> None:
    """A child that a tool forks must not keep its dead parent looking alive."""
    while _held:
        _held.pop().file.close()


os.register_at_fork(after_in_child=_drop_inherited)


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
        # Under the folder's lock, so that no file is cleared between its creation and its lock.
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
