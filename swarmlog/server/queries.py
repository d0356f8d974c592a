"""A query parameter that nothing reads is refused, since its sender counts on an effect."""

from collections.abc import Iterator
from typing import Any

from fastapi.dependencies.models import Dependant
from starlette.datastructures import QueryParams
from starlette.requests import Request

from swarmlog.events.errors import InvalidRequest


class WatchedQuery(QueryParams):
    """Notes which parameters the `identify` hook reads, for those are no route's to refuse."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.scope["query_string"])
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> str:
        self.read.add(key)
        return super().__getitem__(key)

    def getlist(self, key: Any) -> list[str]:
        self.read.add(key)
        return super().getlist(key)


def watch_query(request: Request) -> None:
    if request.scope["query_string"]:
        request._query_params = WatchedQuery(request)


def check_query(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    query, taken = request.query_params, sorted({*_names(request.scope["route"].dependant)})
    read = {*query.read} if isinstance(query, WatchedQuery) else set()
    for name in query:
        if name not in taken and name not in read:
            known = f"It takes: {', '.join(taken)}." if taken else "It takes none."
            raise InvalidRequest(f"This route has no query parameter {name[:100]!r}. {known}")
        if name in taken and len(query.getlist(name)) > 1:
            raise InvalidRequest(f"The query parameter {name!r} is given twice.")


def _names(dependant: Dependant) -> Iterator[str]:
    yield from (each.alias for each in dependant.query_params)
    for each in dependant.dependencies:
        yield from _names(each)
