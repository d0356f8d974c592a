"""The questions that a running call puts to the client. The call stays open while it waits."""

import asyncio
from collections.abc import Sequence
from typing import Any

from swarmlog.definitions.context import Question
from swarmlog.events.types import ToolResult


class Questions:
    """One attempt's questions. They are put one at a time, so the nth answer is the nth's."""

    def __init__(self) -> None:
        self._asked: list[tuple[Question, asyncio.Future[ToolResult]]] = []
        self._has_grown = asyncio.Event()

    async def ask(self, question: Question) -> ToolResult:
        answer: asyncio.Future[ToolResult] = asyncio.get_running_loop().create_future()
        self._asked.append((question, answer))
        self._has_grown.set()
        return await answer

    async def next(self, answers: Sequence[ToolResult], task: asyncio.Task[Any]) -> Question | None:
        """Hand over the answers so far. Return the next question, or None once the task ends."""
        for (_, waiting), answer in zip(self._asked, answers, strict=False):
            if not waiting.done():
                waiting.set_result(answer)
        while not task.done() and len(self._asked) <= len(answers):
            self._has_grown.clear()
            growing = asyncio.create_task(self._has_grown.wait())
            try:
                await asyncio.wait([task, growing], return_when=asyncio.FIRST_COMPLETED)
            finally:
                growing.cancel()
        return None if task.done() else self._asked[len(answers)][0]
