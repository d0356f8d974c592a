"""Keeping count of what a run writes, without walking its folders unless there is cause."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

_LEAST = 4096
"""The least size that a file counts for, so that a flood of empty ones is seen."""


class DiskWatch:
    """Watches the free space. When much has gone, a walk shows whether the run took it."""

    def __init__(self, folders: list[str], most: int) -> None:
        self._folders, self._most = folders, most
        self._began = time.time() - 0.02  # Files are stamped from a coarser clock.
        self._free = self._measure()
        self._lost = self._found = 0
        self._walk: Iterator[int] | None = None

    def _measure(self) -> list[int]:
        disks = map(os.statvfs, self._folders)
        return [free for it in disks for free in (it.f_bfree * it.f_frsize, it.f_ffree * _LEAST)]

    def is_over(self, pids: list[int], seconds: float) -> bool:
        """Look for at most `seconds`. The next call goes on where this one stopped."""
        before, self._free = self._free, self._measure()
        self._lost += max(0, *(old - new for old, new in zip(before, self._free, strict=True)))
        if self._walk is None:
            if self._found + 2 * self._lost < self._most:  # Twice, as others free space too.
                return False
            self._walk, self._lost, self._found = self._sizes(pids), 0, 0
        deadline = time.monotonic() + seconds
        for size in self._walk:
            self._found += size
            if self._found >= self._most or time.monotonic() > deadline:
                return self._found >= self._most
        self._walk = None
        return False

    def _sizes(self, pids: list[int]) -> Iterator[int]:
        seen = set()
        for about in self._files(pids):
            if about is None:
                yield self._most
            elif (
                about.st_ctime < self._began
                or (about.st_dev, about.st_ino) in seen
                or about.st_size > self._most
            ):
                yield 0
            else:
                seen.add((about.st_dev, about.st_ino))
                yield max(about.st_blocks * 512, _LEAST)

    def _files(self, pids: list[int]) -> Iterator[os.stat_result | None]:
        """None stands for a new folder that cannot be looked into, and may hold anything."""
        for pid in pids:
            with suppress(OSError):
                for name in os.listdir(f"/proc/{pid}/fd"):
                    about = os.stat(f"/proc/{pid}/fd/{name}")
                    if stat.S_ISREG(about.st_mode) and not about.st_nlink:
                        yield about
        folders = [(folder, False) for folder in self._folders]
        while folders:
            folder, is_new = folders.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        with suppress(FileNotFoundError):
                            yield (about := entry.stat(follow_symlinks=False))
                            if stat.S_ISDIR(about.st_mode):
                                folders.append((entry.path, about.st_ctime >= self._began))
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:
                if is_new:
                    yield None
