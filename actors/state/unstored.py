"""An access for checks that must not count, as a quota would count a message."""

from collections.abc import Callable
from functools import partial
from typing import Any

from swarmlog.actors.state.access import Access
from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.state_handles import StateBounds
from swarmlog.tools import user_code


class UnstoredAccess(Access):
    """Reads through another access, and stores no change."""

    def __init__(self, real: Access) -> None:
        super().__init__(real._locate, real.types, real._session, real._client, real._loop)
        self._real = real

    async def bounds(self) -> StateBounds:
        return await self._real.bounds()

    async def items(self, name: str, id: str | int | None) -> list[dict[str, Any]]:
        return await self._real.items(name, id)

    async def search(
        self, name: str, query: str, limit: int | None, similarity: float | None, where: ItemFilter
    ) -> list[tuple[dict[str, Any], float]]:
        return await self._real.search(name, query, limit, similarity, where)

    async def upsert(self, name: str, items: list[dict[str, Any]]) -> None:
        pass

    async def remove(self, name: str, ids: list[str | int] | None) -> None:
        pass

    async def _value(self, name: str) -> Any:
        return await self._real.get(name)

    async def _change(self, name: str, function: Callable[[Any], Any], expected: Any = None) -> Any:
        return await user_code.call(partial(function, await self._value(name)))
