"""Work that may have killed its process runs one piece at a time, so that a death has one culprit.

A suspect is a turn, a call or a delivery whose process has died twice under it without progress.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

MAX_HOLD_SECONDS = 60.0
"""After so long the next suspect goes ahead, since the slow one may be waiting for it."""
_GATHER_SECONDS = 0.25
"""The suspects of a new process arrive within about so long of each other."""

Mark = Callable[[bool], Awaitable[None]]
"""Stores whether a death of this process is to count against a suspect."""


class SuspectLock:
    """A lock that is held by a key, so that one call can take it and another release it."""

    def __init__(self) -> None:
        self.holder: Hashable | None = None
        self._lock = asyncio.Lock()
        self._waiting = 0

    @property
    def is_wanted(self) -> bool:
        return self.holder is not None or self._waiting > 0

    async def acquire(self, key: Hashable) -> None:
        if self.holder == key:
            return
        self._waiting += 1
        try:
            await self._lock.acquire()
        finally:
            self._waiting -= 1
        self.holder = key
        self._expiry = asyncio.get_running_loop().call_later(MAX_HOLD_SECONDS, self.release, key)

    def release(self, key: Hashable) -> None:
        if self.holder == key and key is not None:
            self.holder = None
            self._expiry.cancel()
            self._lock.release()

    async def until_unwanted(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while self.is_wanted:
            await asyncio.sleep(_GATHER_SECONDS)


class Suspects:
    """The suspects of one session host, or of one subscription's. Each task serves at most one.

    The last suspect to have run stays marked until other work starts. So a turn that is alone in a
    process which keeps dying is given up, even if it only waits for its model.
    """

    def __init__(self) -> None:
        self._lock = SuspectLock()
        self._marked: Mark | None = None

    @property
    def has_marked(self) -> bool:
        return self._marked is not None

    async def enter(self, suspect: Mark | None) -> None:
        """Wait until this task may run users' code, for a suspect or for other work."""
        task = asyncio.current_task()
        if suspect is None:
            self._lock.release(task)
            if self._marked is None or self._lock.is_wanted:
                return
        await self._lock.acquire(task)
        try:
            if self._marked and self._marked != suspect:
                await self._marked(False)
            self._marked = suspect
            if suspect:
                await suspect(True)
        finally:
            if suspect is None:
                self._lock.release(task)

    def leave(self) -> None:
        if self._lock.holder is not None:
            self._lock.release(asyncio.current_task())

    def aside(self) -> AbstractAsyncContextManager[None]:
        """Surround a wait for a model, another process or a child, so that others may run."""
        holder = self._lock.holder
        return _Aside(self, self._marked if holder and holder is asyncio.current_task() else None)


@dataclass(slots=True)
class _Aside:
    """Every model call passes through here, and a generator would cost several times as much."""

    suspects: Suspects
    suspect: Mark | None

    async def __aenter__(self) -> None:
        self.suspects.leave()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.suspect is None and not self.suspects.has_marked:
            return
        if kind is None or issubclass(kind, Exception):
            await self.suspects.enter(self.suspect)
