"""The handles through which tools, hooks and callers reach state, storage and memory."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, Generic, Literal, NamedTuple, ParamSpec, Protocol, get_args

from typing_extensions import TypeVar

from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state_type import StateType
from swarmlog.events.errors import ConfigurationError, InvalidRequest, check_choice, quoted
from swarmlog.events.plain import to_plain
from swarmlog.events.sizes import Bounds, is_small

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", default=Any)
Handle = TypeVar("Handle", bound="_Handle")

Scope = Literal["session", "client", "shared", "global"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
_MAX_NAME_CHARS = 1024


def checked_scope(scope: Scope) -> Scope:
    check_choice(scope, SCOPES, "scope", ConfigurationError)
    return scope


def storable(value: object, subject: str) -> Any:
    try:
        return to_plain(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{subject} cannot be stored: {error}.") from None


class StateBounds(NamedTuple):
    value: Bounds
    upsert: Bounds
    query: Bounds

    @classmethod
    def of(cls, settings: Settings) -> "StateBounds":
        upsert, query = settings.bounds("max_batch_bytes"), settings.bounds("max_message_bytes")
        return cls(settings.value_bounds, upsert, query)


class StateAccess(Protocol):
    """How a handle reaches the actor that holds its value."""

    types: Mapping[str, StateType]
    """The types of the states that have one. Values pass through an access as plain data."""

    def begun(self, write: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]: ...

    async def bounds(self) -> StateBounds: ...

    async def get(self, name: str) -> Any: ...

    async def update(self, name: str, function: Callable[[Any], Any]) -> Any: ...

    async def set(self, name: str, value: Any) -> Any: ...

    async def merge(self, name: str, values: dict[str, Any]) -> Any: ...

    async def upsert(self, name: str, items: list[dict[str, Any]]) -> None: ...

    async def remove(self, name: str, ids: list[str | int] | None) -> None: ...

    async def items(self, name: str, id: str | int | None) -> list[dict[str, Any]]: ...

    async def search(
        self, name: str, query: str, limit: int | None, similarity: float | None, where: ItemFilter
    ) -> list[tuple[dict[str, Any], float]]: ...


def _write(
    method: Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]]:
    """Start a write when it is called, because a sync tool or hook cannot await it."""

    @wraps(method)
    def begin(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return self._access.begun(method(self, *args, **kwargs))

    return begin


class _Handle:
    def __init__(self, access: StateAccess, name: str) -> None:
        if not isinstance(name, str) or len(name) > _MAX_NAME_CHARS:
            raise InvalidRequest(
                f"The name of a state or storage is text of up to {_MAX_NAME_CHARS:,} characters, "
                f"not {quoted(name)}."
            )
        self._access, self._name = access, name

    async def _checked(self, value: T, subject: str) -> T:
        """Refuse a large value before it is copied or sent. The actor checks a small one."""
        if not is_small(value):
            (await self._access.bounds()).value.check(value, subject)
        return value

    async def _plain(self, value: object, subject: str) -> Any:
        return storable(await self._checked(value, subject), subject)


class StateKey(Generic[V]):
    """The base of `State`, which names a state and tells a type checker what it holds."""

    name: str


class StateHandle(_Handle, Generic[V]):
    async def get(self) -> V:
        """Give a copy of the value, as the state's `type` if it has one."""
        return self._typed(await self._access.get(self._name))

    @_write
    async def set(self, value: V) -> V:
        """Store a value. It raises if this tool or hook read a value that has changed since."""
        await self._checked(value, self._subject)
        return self._typed(await self._access.set(self._name, self._stored(value)))

    @_write
    async def update(self, function: Callable[[V], V | Awaitable[V]]) -> V:
        """Store and give `function(value)`. It runs again if another change gets in between."""
        if not callable(function):
            raise InvalidRequest(f"update of state '{self._name}' takes a function. Use set.")

        async def converting(plain: Any) -> Any:
            new = function(self._typed(plain))
            new = await new if inspect.isawaitable(new) else new
            return self._stored(await self._checked(new, self._subject))

        is_typed = self._name in self._access.types
        return self._typed(
            await self._access.update(self._name, converting if is_typed else function)
        )

    @property
    def _subject(self) -> str:
        return f"The value of state '{self._name}'"

    def _stored(self, value: object) -> Any:
        kind = self._access.types.get(self._name)
        return kind.plain(value, self._subject) if kind else storable(value, self._subject)

    def _typed(self, plain: Any) -> V:
        kind = self._access.types.get(self._name)
        value: V = kind.typed(plain) if kind else plain
        return value


class MemoryHandle(_Handle):
    """The session's dictionary. Called with a scope, it gives that of the client or the swarm."""

    def __init__(self, access: StateAccess, scope: Scope = "session") -> None:
        super().__init__(access, f"memory:{checked_scope(scope)}")

    def __call__(self, scope: Scope = "session") -> "MemoryHandle":
        return MemoryHandle(self._access, scope)

    async def read(self) -> dict[str, Any]:
        return dict(await self._access.get(self._name))

    @_write
    async def write(
        self, /, values: Mapping[str, Any] | None = None, **more: Any
    ) -> dict[str, Any]:
        """Merge values into the memory, and return all of it."""
        if not isinstance(values, Mapping | None):
            raise InvalidRequest(f"Memory takes a dictionary, not {type(values).__name__}.")
        new = await self._plain({**(values or {}), **more}, "The memory")
        return dict(await self._access.merge(self._name, new))


class Found(dict[str, Any]):
    """An item, with its cosine similarity to the query as `score`."""

    score: float


def _several(given: Any) -> Iterable[Any]:
    is_one = isinstance(given, Mapping | str | bytes) or hasattr(given, "model_dump")
    return given if isinstance(given, Iterable) and not is_one else [given]


def checked_items(given: Any, storage: str) -> list[dict[str, Any]]:
    subject = f"An item of storage '{storage}'"
    items = storable(list(_several(given)), subject)
    for item in items:
        if not isinstance(item, dict) or type(item.get("id")) not in (str, int):
            raise InvalidRequest(
                f"{subject} must be a dictionary with an 'id', which is text or an integer."
            )
    return list(items)


class StorageHandle(_Handle):
    @_write
    async def upsert(self, items: Any) -> None:
        """Add or replace one item, or a list of them in one commit."""
        if isinstance(items := _several(items), Iterator) or not is_small(items):
            bounds = (await self._access.bounds()).upsert
            items = bounds.taken(items, f"The upsert to storage '{self._name}'")
        await self._access.upsert(self._name, checked_items(items, self._name))

    @_write
    async def remove(self, id: str | int) -> None:
        await self._access.remove(self._name, [await self._checked_id(id)])

    @_write
    async def clear(self) -> None:
        await self._access.remove(self._name, None)

    async def get(self, id: str | int) -> dict[str, Any] | None:
        found = await self._access.items(self._name, await self._checked_id(id))
        return next(iter(found), None)

    async def search(
        self,
        query: str,
        limit: int | None = None,
        similarity: float | None = None,
        *,
        where: Mapping[str, Any] | None = None,
    ) -> list[Found]:
        """The best matches first. The defaults are `search_pool` and `search_similarity`.

        Args:
            where: Only the items whose fields equal these values are ranked. A list gives several
                values, of which the field must equal one.
        """
        if not isinstance(query, str) or not query.strip():
            raise InvalidRequest(
                f"A search of storage '{self._name}' needs some text as its query."
            )
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidRequest(f"limit must be a whole number, 1 or more, not {quoted(limit)}.")
        is_cosine = isinstance(similarity, int | float) and -1 <= similarity <= 1
        if similarity is not None and (not is_cosine or isinstance(similarity, bool)):
            raise InvalidRequest(
                f"similarity must be a number from -1 to 1, not {quoted(similarity)}."
            )
        if not is_small(query):
            (await self._access.bounds()).query.check(query, "The query")
        only = await self._checked({} if where is None else where, "The where of a search")
        found, wanted = [], ItemFilter.of(only, self._name)
        for item, score in await self._access.search(self._name, query, limit, similarity, wanted):
            found.append(Found(item))
            found[-1].score = score
        return found

    async def list(self) -> list[dict[str, Any]]:
        return await self._access.items(self._name, None)

    async def _checked_id(self, id: str | int) -> str | int:
        if type(id) not in (str, int):
            raise InvalidRequest(f"An item's id is text or an integer, not {type(id).__name__}.")
        return await self._checked(id, "An item's id")


class HasState:
    """The access to state, storage and memory that contexts and session handles share."""

    __slots__ = ()

    def _state_access(self) -> StateAccess:
        raise NotImplementedError

    def state(self, name: str | StateKey[V]) -> StateHandle[V]:
        """Return a handle on a `State`. See `docs/guides/keeping-state.md#state-and-memory`."""
        return StateHandle(self._state_access(), name.name if isinstance(name, StateKey) else name)

    def storage(self, name: str) -> StorageHandle:
        """Return a handle on a `Storage`. See `docs/guides/keeping-state.md#storage`."""
        return StorageHandle(self._state_access(), name)

    @property
    def memory(self) -> MemoryHandle:
        """A handle on the built-in dictionary.

        See `docs/guides/keeping-state.md#state-and-memory`.
        """
        return MemoryHandle(self._state_access())
