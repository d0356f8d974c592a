"""Writing a file for the user: whole, never over another unasked, and never over a store."""

import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import InvalidRequest, SwarmlogError
from swarmlog.events.stores.locations import locate_store
from swarmlog.events.stores.sqlite.schema import APPLICATION_ID
from swarmlog.tools.atomic_write import atomic_writer, create

_COMPANION = re.compile(r"(.+)-(wal|shm|journal|owners)")
_WAL_STARTS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", struct.pack("=I", 3007000))
"""How SQLite's `-wal` and `-shm` files begin, under whatever name a hard link gives them."""


class PathTaken(InvalidRequest):
    """The path that you want to write to already holds a file or a store."""


@contextmanager
def saving(
    path: Path, settings: Settings | None = None, *, force: bool = False, source: str | None = None
) -> Iterator[BinaryIO]:
    """The file is written beside its place and then renamed, so that no half of it is ever there.

    Args:
        settings: Their `skip_rename` is for file systems that cannot rename.
        force: Whether a file that exists is replaced.
        source: The store that the content is from. Only its readers may read the file.
    """
    try:
        _check_not_a_store(path, source)
        if _is_stream(path):
            with path.open("ab") as file:
                yield file
            return
        place = Path(os.path.realpath(path))
        if place.exists() and not (force and place.is_file()):
            raise FileExistsError
        writing = _in_place if settings and settings.skip_rename else atomic_writer
        with writing(place, _mode(place, source), overwrite=force) as file:
            yield file
    except FileExistsError:
        way_out = "Name a file." if path.is_dir() else "Name another, or replace it with --force."
        raise PathTaken(f"{path} exists. {way_out}") from None
    except OSError as error:
        raise InvalidRequest(f"{path} cannot be written: {error.strerror or error}.") from error


def _check_not_a_store(path: Path, source: str | None = None) -> None:
    """The stores in use are known by their paths, even before they exist, and others by content."""
    place, in_use = Path(os.path.realpath(path)), {source}
    with suppress(SwarmlogError):
        in_use.add(locate_store(None))
    companions = [each for each in (place, place.parent) if _COMPANION.fullmatch(each.name)]
    for each in place, *(part.with_name(part.name.rpartition("-")[0]) for part in companions):
        if str(each) in in_use or _is_store(each):
            what = "the store itself" if each == place else f"a part of the store {each}"
            raise PathTaken(f"{path} is {what}. Name another file.")


def is_companion(path: Path) -> bool:
    """Whether its name is that of a file which SQLite or swarmlog keeps beside some store."""
    found = _COMPANION.fullmatch(path.name)
    return found is not None and _is_store(path.with_name(found[1]))


def _is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(72)
    if not header.startswith(b"SQLite format 3\0"):
        return header.startswith(_WAL_STARTS)
    # Until the first checkpoint, a store's mark is only in its WAL.
    has_wal = path.with_name(f"{path.name}-wal").exists()
    return has_wal or int.from_bytes(header[68:]) == APPLICATION_ID


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe, a terminal or standard output, where writing replaces nothing."""
    with suppress(OSError):
        return path.is_fifo() or path.is_char_device() or os.path.samestat(path.stat(), os.fstat(1))
    return False


def _mode(place: Path, source: str | None) -> int:
    """No wider than that of the store, or of the file that it replaces."""
    mode = stat.S_IMODE(place.stat().st_mode) & 0o666 if place.exists() else 0o666
    if source is not None:
        mode &= os.stat(source).st_mode if os.path.isfile(source) else 0o600
    return mode | 0o600


@contextmanager
def _in_place(place: Path, mode: int, *, overwrite: bool) -> Iterator[BinaryIO]:
    is_new = not (overwrite and place.exists())
    if not is_new and place.stat().st_mode & 0o066 & ~mode:
        place.chmod(mode)
    with create(place, mode) if is_new else place.open("wb") as file:
        try:
            yield file
            file.flush()
        except BaseException:
            if is_new:
                place.unlink()
            raise
