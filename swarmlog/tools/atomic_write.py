"""Writing a file whole or not at all. Everything here blocks."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Write a file durably, with any missing folders. By default, it keeps its mode."""
    if mode is None and path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path, mode or 0o666) as file:
        _write(file, data, mode)
    sync_folder(path.parent)


@contextmanager
def atomic_writer(path: Path, mode: int, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is synced and renamed to `path` if the block succeeds.

    Readers see the old file or the new one, also after a crash. The umask applies to `mode`.
    """
    temporary = path.with_name(f".swarmlog-{secrets.token_hex(8)}.tmp")
    try:
        with _synced(temporary, mode) as file:
            yield file
        if not overwrite:  # Another program may have taken the name meanwhile.
            create(path, mode).close()
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_synced(path: Path, data: bytes, mode: int | None) -> None:
    """Write a new file and sync it, for a caller that renames several files together."""
    with _synced(path, mode or 0o666) as file:
        _write(file, data, mode)


def create(path: Path, mode: int) -> BinaryIO:
    """Open a new file, or raise `FileExistsError`."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _synced(path: Path, mode: int) -> Iterator[BinaryIO]:
    with create(path, mode) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _write(file: BinaryIO, data: bytes, exact_mode: int | None) -> None:
    file.write(data)
    if exact_mode is not None:
        file.flush()  # A write after the chmod would clear a setuid bit.
        os.fchmod(file.fileno(), exact_mode)
