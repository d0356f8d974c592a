"""The handle through which callers read a projection."""

from collections.abc import Awaitable, Callable
from typing import Any


class ProjectionHandle:
    """Made by `Session.projection` and `Runtime.projection`."""

    def __init__(self, name: str, read: Callable[[], Awaitable[Any]]) -> None:
        self.name, self._read = name, read

    def __repr__(self) -> str:
        return f"ProjectionHandle({self.name!r})"

    async def get(self) -> Any:
        """The value, with every event that was stored before this call."""
        return await self._read()
