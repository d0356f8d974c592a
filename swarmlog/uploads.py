"""Reading the files that a caller attaches, in the caller's process."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from swarmlog.actors.requests import Upload
from swarmlog.events.errors import InvalidRequest
from swarmlog.files.refusals import check_size, refused
from swarmlog.sending import MAX_ID_CHARS, checked_id

MAX_FILES = 100
LIGHT_BYTES = 4 * 2**20


class Source(NamedTuple):
    """A file that has not been read yet."""

    name: str
    size: int | None
    """None for a pipe or the like."""
    read: Callable[[int], bytes]
    """Gives at most that many bytes."""


def sources_of(files: Any) -> list[Source]:
    if files is None:
        return []
    is_one = isinstance(files, str | bytes | os.PathLike) or hasattr(files, "read")
    is_several = isinstance(files, Iterable) and not (is_one or _is_pair(files))
    if isinstance(files, Mapping):
        files = files.items()
    given = list(islice(files, MAX_FILES + 1)) if is_several else [files]
    if len(given) > MAX_FILES:
        raise InvalidRequest(f"A message can have at most {MAX_FILES} files.")
    return [_source(each) for each in given]


def are_light(sources: list[Source]) -> bool:
    """Whether reading them costs less than asking for the limit would."""
    return (
        sum(LIGHT_BYTES + 1 if each.size is None else each.size for each in sources) <= LIGHT_BYTES
    )


def uploads_of(sources: list[Source], limit: int) -> tuple[Upload, ...]:
    for name, size, _ in sources:
        check_size(name, size or 0, limit)
    uploads = []
    for name, _, read in sources:
        with _naming(name):
            uploads.append(Upload(name, read(limit + 1)))
        check_size(name, len(uploads[-1].data), limit)
    return tuple(uploads)


def _is_pair(file: Any) -> bool:
    is_two = isinstance(file, tuple | list) and len(file) == 2
    return (
        is_two and isinstance(file[0], str) and isinstance(file[1], bytes | bytearray | memoryview)
    )


def _source(file: Any) -> Source:
    if _is_pair(file):
        name, data = checked_id(file[0], "A file's name"), bytes(file[1])
        return Source(name, len(data), lambda _: data)
    if isinstance(file, str | os.PathLike):
        return _of_path(os.fsdecode(file))
    if not hasattr(file, "read"):
        raise InvalidRequest(
            f"A file must be a path, an open file or a pair of a name and bytes, not "
            f"{type(file).__name__}."
        )
    path = getattr(file, "name", None)
    name = Path(path).name if isinstance(path, str | os.PathLike) else "file"
    with _naming(name):
        size = file.seek(0, os.SEEK_END) if getattr(file, "seekable", bool)() else None
    return Source(name, size, partial(_read_open, getattr(file, "buffer", file), size is not None))


def _of_path(typed: str) -> Source:
    path = Path(os.path.expanduser(typed))
    with _naming(typed[:MAX_ID_CHARS]):
        found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise refused(typed, "it is a folder." if path.is_dir() else "it is no ordinary file.")

    def read(most: int) -> bytes:
        with path.open("rb") as file:
            return _read_open(file, False, most)

    return Source(path.name, found.st_size, read)


def _read_open(file: Any, rewind: bool, most: int) -> bytes:
    if rewind:
        file.seek(0)
    data = bytearray()
    while len(data) < most and (more := file.read(min(most - len(data), 2**20))):
        data += more.encode() if isinstance(more, str) else more
    return bytes(data)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise refused(name, "there is no such file.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise refused(name, f"{str(cause).rstrip('.')}.") from None
