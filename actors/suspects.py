"""Work that may have killed its process runs one piece at a time, so that a death has one culprit.

A suspect is a turn, a call or a delivery whose process has died twice under it without progress.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol

MAX_HOLD_SECONDS = 60.0
"""After so long the next suspect goes ahead, since the slow one may be waiting for it."""
_GATHER_SECONDS = 0.25
"""The suspects of a new process arrive within about so long of each other."""
_POLL_SECONDS = 0.02


class Mark(Protocol):
    @property
    def stream(self) -> str:
        """The stream whose turn, call or event the suspect is at work on."""

    async def __call__(self, suspected: bool) -> None:
        """Store whether a death of this process is to count against the suspect."""


class SuspectLock:
    """A lock that is held by a key, so that one call can take it and another release it."""

    def __init__(self) -> None:
        self.holder: Hashable | None = None
        self._lock = asyncio.Lock()
        self._waiting: set[Hashable] = set()

    @property
    def is_wanted(self) -> bool:
        return self.holder is not None or bool(self._waiting)

    async def acquire(self, key: Hashable) -> None:
        while key in self._waiting:  # A caller that has since died has left it a place in line.
            await asyncio.sleep(_POLL_SECONDS)
        if self.holder == key:
            return
        self._waiting.add(key)
        try:
            await self._lock.acquire()
        finally:
            self._waiting.remove(key)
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

    Other work goes on beside a suspect, and may be what kills the process. So on its last try,
    where a death would fail it, a suspect has the process to itself.
    """

    def __init__(self) -> None:
        self._lock = SuspectLock()
        self._gate = SuspectLock()
        """Held while the mark is moved, and throughout a last try. All work passes it to start."""
        self._marked: Mark | None = None
        self._is_last_try = False
        self._running: set[asyncio.Task[Any] | None] = set()
        """The tasks that may be running users' code."""

    @property
    def is_any_at_work(self) -> bool:
        """Whether a suspect runs users' code or is about to, and does not merely keep its mark."""
        return self._lock.is_wanted

    def is_at_work_on(self, streams: Collection[str]) -> bool:
        return bool(self._lock.holder and self._marked and self._marked.stream in streams)

    async def enter(self, suspect: Mark | None = None, is_last_try: bool = False) -> None:
        """Wait until this task may run users' code, for a suspect or for other work."""
        task = asyncio.current_task()
        if suspect:
            await self._admit(suspect, is_last_try)
        elif self._marked or self._gate.is_wanted:
            self.leave()
            await self._gate.acquire(task)
            try:
                if self._is_last_try or not self._lock.is_wanted:
                    await self._unmark()
            finally:
                self._gate.release(task)
        self._running.add(task)

    def leave(self) -> None:
        self._running.discard(task := asyncio.current_task())
        self._gate.release(task)
        self._lock.release(task)

    @asynccontextmanager
    async def other_work(self) -> AsyncIterator[None]:
        """Surround users' code that belongs to no turn's step."""
        await self.enter()
        try:
            yield
        finally:
            self.leave()

    def aside(self) -> AbstractAsyncContextManager[None]:
        """Surround a wait for a model, another process or a child, so that others may run."""
        if (task := asyncio.current_task()) not in self._running:
            return nullcontext()
        return _Aside(self, self._marked if self._lock.holder is task else None, self._is_last_try)

    async def _admit(self, suspect: Mark, is_last_try: bool) -> None:
        self._running.discard(task := asyncio.current_task())
        await self._lock.acquire(task)
        await self._gate.acquire(task)
        if self._marked != suspect:
            await self._unmark()
        with suppress(TimeoutError):  # The work that is running may itself wait at the gate.
            async with asyncio.timeout(MAX_HOLD_SECONDS / 2):
                while is_last_try and self._running:
                    await asyncio.sleep(_POLL_SECONDS)
        self._marked, self._is_last_try = suspect, is_last_try
        await suspect(True)
        if not is_last_try:
            self._gate.release(task)

    async def _unmark(self) -> None:
        if self._marked:
            await self._marked(False)
        self._marked = None


@dataclass(slots=True)
class _Aside:
    """Every model call passes through here, and a generator would cost several times as much."""

    suspects: Suspects
    suspect: Mark | None
    is_last_try: bool

    async def __aenter__(self) -> None:
        self.suspects.leave()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            await self.suspects.enter(self.suspect, self.is_last_try)
