"""Appends that wait together commit together, so that one sync to disk serves them all."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class GroupCommit(Generic[T]):
    """`write` commits a group, and gives each member's refusal or None. If it raises, all fail."""

    def __init__(self, write: Callable[[list[T]], Awaitable[Sequence[Exception | None]]]) -> None:
        self._write = write
        self._waiting: list[tuple[T, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._writer is None or self._writer.done()

    def submit(self, item: T) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = loop.create_future()
        self._waiting.append((item, done))
        if self.is_idle:
            self._writer = loop.create_task(self._write_waiting())
        return done

    async def flush(self) -> None:
        if self._writer and not self._writer.done():
            await asyncio.shield(self._writer)  # Others wait on it too.

    async def _write_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                refusals = await self._write([item for item, _ in group])
            except Exception as error:
                refusals = [error] * len(group)
            for (_, done), refusal in zip(group, refusals, strict=True):
                if done.cancelled():
                    continue
                if refusal is None:
                    done.set_result(None)
                else:
                    done.set_exception(refusal)
