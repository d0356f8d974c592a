"""State and storage, as a swarm declares them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Optional, TypeVar, overload

from pydantic import PydanticUserError

from swarmlog.definitions.checks import check_count, check_name, check_type, listed, tool_name
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.embedder import Embedder
from swarmlog.definitions.hooks import parameters_of
from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state_handles import Scope, StateKey, V, checked_scope, storable
from swarmlog.definitions.state_type import StateType
from swarmlog.definitions.tool import Tool
from swarmlog.events.errors import ConfigurationError, InvalidRequest, quoted

T = TypeVar("T")

_SEARCHES = "searched_storage"


class State(StateKey[V]):
    """Declares a value that swarmlog keeps for you. See `docs/guides/keeping-state.md`.

    Args:
        default: The value until something changes it.
        scope: Who shares the value. The default is `session`, but you must name a scope if the
            swarm has a `state_adapter`.
        persist: False keeps the value out of the log, so that a restart loses it. By default, the
            setting `persist` decides.
        type: Any type that pydantic can write as JSON, such as `Decimal` or a model. Values are
            checked against this type, and are returned as it. If `default` is None, the value may
            also be None. Without a type, values are returned as plain data.
        version: The version of the value's shape. Increase it when you change that shape.
        migrate: A sync or async function of `(value, from_version)`, which converts an older value
            to the current shape. It gets the value as plain data.
    """

    @overload
    def __init__(
        self: "State[T | None]",
        name: str,
        default: None = None,
        scope: Scope | None = None,
        persist: bool | None = None,
        *,
        type: type[T],
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "State[T]",
        name: str,
        default: object,
        scope: Scope | None = None,
        persist: bool | None = None,
        *,
        type: type[T],
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        default: object = None,
        scope: Scope | None = None,
        persist: bool | None = None,
        *,
        type: object = None,
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
    ) -> None: ...
    def __init__(
        self,
        name: str,
        default: object = None,
        scope: Scope | None = None,
        persist: bool | None = None,
        *,
        type: Any = None,
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
    ) -> None:
        self.name = check_name(name, "state")
        check_count(version, f"The version of state '{name}'")
        check_type(migrate, Callable | None, f"migrate of state '{name}'", "a function")
        self.version, self.migrate = version, migrate
        check_type(persist, bool | None, f"persist of state '{name}'", "True or False")
        self.type: StateType | None = None
        try:
            if type is not None:
                self.type = StateType(name, Optional[type] if default is None else type)  # noqa: UP045
            self.default = self.plain(default, f"The default of state '{name}'")
        except (PydanticUserError, TypeError, SyntaxError):
            raise ConfigurationError(
                f"The type of state '{name}' must be one that pydantic can write as JSON, "
                f"not {quoted(type)}."
            ) from None
        except InvalidRequest as error:
            if self.type is None:
                raise
            raise ConfigurationError(str(error)) from None
        self.scope = checked_scope("session" if scope is None else scope)
        self.is_scope_given, self.persist = scope is not None, persist

    def plain(self, value: object, subject: str) -> Any:
        """The value as it is stored."""
        return self.type.plain(value, subject) if self.type else storable(value, subject)

    def obstacle(self, stored: int) -> str | None:
        """Why a value that was written under that version cannot be used, if it cannot."""
        about = f"State '{self.name}' is stored at version {stored}, and the code has"
        if stored > self.version:
            return f"{about} the older version {self.version}. Deploy the newer code again."
        if stored < self.version and not self.migrate:
            return f"{about} version {self.version} with no migration. Give State(migrate=)."
        return None

    @classmethod
    def built_in(cls, name: str, default: Any, scope: Scope, persist: bool | None) -> "State":
        """Make a state for swarmlog's own use. Its name has a colon, which users' names cannot."""
        state = cls("built-in", default, scope, persist)
        state.name = name
        return state


class Storage:
    """Declares a collection of items that can be searched by meaning.

    Each item is a dictionary with an `id`. See `docs/guides/keeping-state.md#storage`.

    Args:
        index: Which text of an item is searched: a field's name, a list of names, or a function
            that returns the item's text or texts. By default, all of its text fields together.
        embedder: An `Embedder`, or just the model's name or the function. Only `search` needs one.
        scope: Who shares the items. The default is `session`, but you must name a scope if the
            swarm has a `storage_adapter`.
        persist: False keeps the items out of the log, so that a restart loses them. By default, the
            setting `persist` decides.
    """

    def __init__(
        self,
        name: str,
        index: str | Sequence[str] | Callable[..., Any] | None = None,
        embedder: Embedder | str | Callable[[list[str]], Any] | None = None,
        scope: Scope | None = None,
        persist: bool | None = None,
    ) -> None:
        self.name = check_name(name, "storage")
        check_type(persist, bool | None, f"persist of storage '{name}'", "True or False")
        subject = f"The index of storage '{name}'"
        self.index: tuple[str, ...] | Callable[..., Any] | None
        if index is None or callable(index):
            self.index = index
        else:
            self.index = tuple(listed(index, str, subject, "fields' names, or a function"))
        if self.index == () or inspect.iscoroutinefunction(index):
            raise ConfigurationError(f"{subject} must name a field, or be a sync function.")
        self.embedder = embedder if isinstance(embedder, Embedder | None) else Embedder(embedder)
        self.scope = checked_scope("session" if scope is None else scope)
        self.is_scope_given, self.persist = scope is not None, persist

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        where: Mapping[str, Any] | Callable[..., Any] | None = None,
    ) -> Tool[..., Any]:
        """Return a `read_only` tool with which the model searches this storage.

        The storage must also be listed in the swarm's `storages`.

        Args:
            name: The tool's name. By default, `search_` and the storage's name.
            where: The field values that an item must have to be found, or a sync or async function
                of the `ToolContext` that returns them for each call. The model can neither see nor
                change this filter.
        """
        if self.embedder is None:
            raise ConfigurationError(f"Storage '{self.name}' needs an embedder to be a tool.")
        storage, given = self.name, {} if where is None else where
        if not callable(given):
            try:
                ItemFilter.of(given, storage)
            except InvalidRequest as error:
                raise ConfigurationError(str(error)) from None
        elif sum(each.default is each.empty for each in parameters_of(given)) > 1:
            raise ConfigurationError(f"The where of storage '{storage}' can take only a context.")

        # It is sync so that a sync `where` runs in the call's own thread. Its result is awaited.
        def search(ctx: ToolContext, query: str) -> Any:
            """Search.

            Args:
                query: What to look for, in plain words.
            """
            if not callable(given):
                return _found(ctx, storage, query, given)
            return _found(ctx, storage, query, given(ctx) if parameters_of(given) else given())

        vars(search)[_SEARCHES] = storage
        about = f"Search '{storage}' by meaning. Gives the best matches first."
        name = tool_name(f"search_{storage}") if name is None else name
        made = Tool(search, name=name, description=description or about, read_only=True)
        made.takes_context = callable(given)  # Only through that can it see `deps`.
        return made

    def check_indexed(self, item: dict[str, Any]) -> None:
        """Refuse an item that has no indexed field, which most likely is a misspelt name."""
        if self.embedder and isinstance(self.index, tuple) and item.keys().isdisjoint(self.index):
            raise InvalidRequest(
                f"Item {item['id']!r} of storage '{self.name}' has no field "
                f"{' or '.join(map(repr, self.index))}, which the index names."
            )


async def _found(ctx: ToolContext, storage: str, query: str, where: Any) -> list[dict[str, Any]]:
    where = await where if inspect.isawaitable(where) else where
    if where is None:  # A look-up that has missed must not open the whole storage.
        raise InvalidRequest(
            f"The where of storage '{storage}' returned None. Return {{}} to search every item."
        )
    return [*await ctx.storage(storage).search(query, where=where)]


def is_built_in(name: str) -> bool:
    return ":" in name


def is_persisted(of: State | Storage, settings: Settings) -> bool:
    usual = settings.persist_memory if of.name.startswith("memory:") else settings.persist
    return usual if of.persist is None else of.persist


def check_scopes(kind: str, declared: Iterable[State | Storage], adapter: object) -> None:
    for each in declared:
        if adapter is not None and not each.is_scope_given:
            raise ConfigurationError(
                f"The {kind} '{each.name}' needs a scope, since the swarm has a {kind}_adapter. An "
                "adapter is keyed by client, so in the default scope two sessions of one client "
                'would overwrite each other. Give scope="client" or "shared", or "session" if the '
                "adapter takes `session` and keeps them apart."
            )


def check_search_tools(agent: str, tools: Iterable[object], storages: Iterable[str]) -> None:
    for each in tools:
        storage = getattr(getattr(each, "function", None), _SEARCHES, None)
        if isinstance(storage, str) and storage not in storages:
            raise ConfigurationError(
                f"Agent '{agent}' searches storage '{storage}', which its swarm does not have. "
                "List it in Swarm(storages=)."
            )
