"""The state service, which reads and writes the states and storages that a session host serves."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar
from weakref import WeakSet

from swarmlog.actors.aggregate import Aggregate
from swarmlog.actors.feed.hook_consumers import HookConsumers, Notice
from swarmlog.actors.state.adapters import adapter_for, starting_value, tell_adapter
from swarmlog.actors.state.backends import (
    Kind,
    MemoryBackend,
    ScopeCache,
    StateBackend,
    StateRef,
    StateWrite,
    StreamBackend,
    shared_stream,
)
from swarmlog.actors.state.migration import migrated
from swarmlog.actors.state.reads import ExpectedItems
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import adapter_fault, method
from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.state import State, Storage, is_built_in, is_persisted
from swarmlog.definitions.state_handles import StateBounds
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import pack, unpack
from swarmlog.events.consumers import Delivery
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    StaleWrite,
    quoted,
    suggestion,
)
from swarmlog.events.log import Append, DuplicateKey, Log, session_stream, stream_name
from swarmlog.events.sizes import measure
from swarmlog.events.tenants import tenant_of_stream
from swarmlog.events.values import new_id
from swarmlog.projections.scope_state import Item, Items, ScopeState, Versioned, fold_scope_state
from swarmlog.tools.hook_calls import HookCaller

if TYPE_CHECKING:
    from swarmlog.vector_search.embedding import Embedding, EmbeddingContext
    from swarmlog.vector_search.index import Index

P = ParamSpec("P")
T = TypeVar("T")

_SHARED = ("shared", "global")


class Identity(NamedTuple):
    client: str
    incarnation: int | None
    parent: str | None
    in_fork: bool


class SessionSource(StateBackend, Protocol):
    """The session host. It is the backend of the values that a session's own stream stores."""

    async def identify(
        self, session: str, client: str | None, incarnation: int | None, writing: bool = False
    ) -> Identity: ...

    async def notice_erasures(self) -> None: ...


class StateService:
    def __init__(
        self, swarm: Swarm, log: Log, sessions: SessionSource, consumers: HookConsumers
    ) -> None:
        self._log, self._sessions, self._consumers = log, sessions, consumers
        self.caches: dict[str, ScopeCache] = {}
        self._erased: WeakSet[ScopeCache] = WeakSet()
        self.embeddings: dict[str, Embedding] = {}
        self.configure(swarm)

    async def close(self) -> None:
        for each in list(self.embeddings.values()):
            await each.close()

    def configure(self, swarm: Swarm) -> None:
        self._swarm = swarm
        self._settings, self._hooks = swarm.in_force
        self._bounds = StateBounds.of(self._settings)
        self._adapter_fault = adapter_fault(self._hooks)

    def scope_ids(self) -> list[str]:
        return [cache.scope_id for cache in self.caches.values()]

    def evict(self, idle_since: float, most: int) -> None:
        """Drop the caches that are long unused, or too many."""
        excess = len(self.caches) - most
        leaving: list[str] = []
        for scope_id, cache in self.caches.items():  # least recently used first
            if not (_stays(cache) or cache.writing.locked()):
                if len(leaving) >= excess and cache.used > idle_since:
                    break
                leaving.append(scope_id)
        for scope_id in leaving:
            del self.caches[scope_id]

    def forget(self, is_erased: Callable[[ScopeCache], bool]) -> None:
        for key in [key for key, cache in self.caches.items() if is_erased(cache)]:
            self._erased.add(self.caches.pop(key))

    async def resolve(
        self,
        kind: Kind,
        name: str,
        session: str | None,
        client: str | None,
        incarnation: int | None,
        writing: bool,
        tenant: str | None = None,
    ) -> StateRef:
        """Find whose value is meant. A tool or hook may outlive its session's `incarnation`."""
        of, swarm = self._declared(kind, name), self._swarm.name
        if tenant is not None and self._adapter_fault:
            raise ConfigurationError(self._adapter_fault)
        is_stored, is_shared = is_persisted(of, self._settings), of.scope in _SHARED
        scope_id = shared_stream(kind, swarm, name, of.scope, tenant)
        ref = StateRef(kind, name, of.scope, scope_id, None, is_stored, self._bounds)
        if isinstance(of, State):
            ref = ref._replace(shape=of.version)
        if session is None:
            if is_shared:
                return ref
            raise InvalidRequest(
                f"The {kind} '{name}' has the scope '{of.scope}'. Reach it through a session."
            )
        who = await self._sessions.identify(session, client, incarnation, writing and not is_shared)
        own = _in_session(ref, session, who)
        if of.scope == "session":
            return own
        if of.scope == "client":
            scope_id = stream_name("client", swarm, who.client)
            ref = ref._replace(scope_id=scope_id, client=who.client, requesters=own.requesters)
        elif of.scope == "shared" and tenant is not None:  # No write may outlast the tenant.
            ref = ref._replace(requesters=own.requesters)
        if not who.in_fork:
            return ref
        while who.parent:  # A fork's children share its copy.
            session, who = who.parent, await self._sessions.identify(who.parent, None, None)
        return _in_session(ref, session, who)._replace(original=ref)

    async def bounds(self) -> StateBounds:
        return self._bounds

    async def has(self, ref: StateRef) -> bool:
        """Whether a value has been written. No adapter is asked."""
        return ref.has_value(await self._open(ref)[1].read_state(ref))

    async def copy(self, ref: StateRef) -> ev.Change:
        if ref.kind == "state":
            value = (await self.get(ref)).value
            return ev.StateChanged(name=ref.name, value=value, shape=ref.shape, loaded=True)
        return ev.ItemsUpserted(name=ref.name, items=await self.items(ref, None), loaded=True)

    async def start_as(self, ref: StateRef, start: ev.Change) -> None:
        await self._write(StateWrite(ref, start))

    async def get(self, ref: StateRef) -> Versioned:
        state = self._swarm.states[ref.name]
        default = Versioned(0, state.default, state.version)
        while (found := (await self._read(ref)).states.get(ref.name, default)).shape != ref.shape:
            await self._migrate(ref, state)
        return found._replace(value=_copied(found.value))

    async def _migrate(self, ref: StateRef, state: State) -> None:
        async with self._open(ref)[0].migrating:
            found = (await self._read(ref)).states.get(ref.name)
            if found and found.shape != ref.shape:
                value = await migrated(state, found, self._settings)
                await self.put(ref, value, found.version, new_id())

    async def put(self, ref: StateRef, value: Any, version: int, key: str) -> bool:
        """Store the value. Return False if the state is no longer at that version."""
        change = ev.StateChanged(name=ref.name, value=_copied(value), shape=ref.shape, key=key)
        return await self._write(StateWrite(ref, change, version)) or await self._was_stored(
            ref, key
        )

    async def upsert(
        self, ref: StateRef, items: list[dict[str, Any]], key: str, expected: ExpectedItems | None
    ) -> None:
        if not items:
            return
        self._bounds.upsert.check(items, f"The upsert to storage '{ref.name}'")
        together, most = measure(items), self._settings.value_bounds
        is_any_over = together.bytes > most.size or together.nesting > self._settings.max_nesting
        for item in items:
            if is_any_over:
                most.check(item, f"Item {quoted(item['id'])} of storage '{ref.name}'")
            self._swarm.storages[ref.name].check_indexed(item)
        await self._sessions.notice_erasures()
        await self._read(ref)
        cache, index, blobs = self._open(ref)[0], self._index(ref), []
        if index:
            latest = {item["id"]: Item(item) for item in items}
            embedded = await index.embed(list(latest.values()), self._embedding_context(ref))
            if self._settings.persist_embeddings and ref.is_stored and embedded.vectors:
                blobs.append(await index.blob(embedded))
            await self._sessions.notice_erasures()  # Embedding may have taken long.
        if cache in self._erased:
            raise ref.erased()
        vectors = blobs[0].digest if blobs else None
        change = ev.ItemsUpserted(name=ref.name, items=items, key=key, vectors=vectors)
        await self._write_items(StateWrite(ref, change, expected=expected, blobs=blobs), key)
        if index:
            await index.follow(partial(self._items, ref), embedded)

    async def remove(
        self, ref: StateRef, ids: list[str | int] | None, key: str, expected: ExpectedItems | None
    ) -> None:
        await self._read(ref)
        change = ev.ItemsRemoved(name=ref.name, ids=ids, key=key)
        await self._write_items(StateWrite(ref, change, expected=expected), key)
        if index := self._open(ref)[0].indexes.get(ref.name):
            await index.follow(partial(self._items, ref))

    async def items(self, ref: StateRef, id: str | int | None) -> list[dict[str, Any]]:
        held = await self._items(ref)
        chosen = held.values() if id is None else [held.get(id)]
        return list(_copied([each.fields for each in chosen if each]))

    async def search(
        self,
        ref: StateRef,
        query: str,
        limit: int | None,
        similarity: float | None,
        where: ItemFilter,
    ) -> list[tuple[dict[str, Any], float]]:
        settings = self._settings
        if not (index := self._index(ref)):
            raise InvalidRequest(f"Storage '{ref.name}' has no embedder, so it cannot be searched.")
        self._bounds.query.check(query, "The query")
        if similarity is None:
            similarity = settings.search_similarity
        found = await index.search(
            partial(self._items, ref),
            query,
            limit or settings.search_pool,
            -1 if similarity is None else similarity,
            where,
            self._embedding_context(ref),
        )
        return [(_copied(item.fields), score) for item, score in found]

    async def tell_stored_change(self, due: Delivery) -> None:
        """Tell the adapter of a change in a client's or the swarm's stream, from the log."""
        log, current = self._log, ScopeState()
        client = await log.client_of(due.stream) or ""
        for change in await log.read(due.stream, due.seq - 1, 1):
            assert isinstance(change, ev.Change)
            if not isinstance(change, ev.StateChanged):  # Later changes only make these newer.
                stream = Aggregate(log, due.stream, current, fold_scope_state, ScopeState)
                current = await stream.refresh()
            await tell_adapter(
                self._hooks, self._caller_for(due.stream, "", client), change, current
            )

    def _telling(
        self, ref: StateRef, stream: Aggregate[ScopeState], append: Append
    ) -> AbstractContextManager[Sequence[Append]]:
        def notice(adapter: str, change: ev.Change) -> Notice:
            after = fold_scope_state(stream.state, append.events)

            async def tell(_: Delivery) -> None:
                await tell_adapter(self._hooks, self._caller(ref), change, after)

            return Notice(adapter, append.stream, change.seq, tell)

        changes = (each for each in append.events if isinstance(each, ev.Change))
        return self._consumers.telling(
            [
                notice(adapter, each)
                for each in changes
                if (adapter := adapter_for(self._hooks, each))
            ]
        )

    def _declared(self, kind: Kind, name: str) -> State | Storage:
        declared = self._swarm.states if kind == "state" else self._swarm.storages
        if not isinstance(name, str) or name not in declared:
            names = [each for each in declared if not is_built_in(each)]
            raise InvalidRequest(
                f"Swarm '{self._swarm.name}' has no {kind} {name!r}. {suggestion(str(name), names)}"
            )
        return declared[name]

    def _index(self, ref: StateRef) -> "Index | None":
        storage = self._swarm.storages[ref.name]
        if storage.embedder is None:
            return None
        from swarmlog.vector_search.embedding import Embedding  # These bring numpy in.
        from swarmlog.vector_search.index import Index

        if ref.name not in self.embeddings:
            self.embeddings[ref.name] = Embedding(storage.embedder, ref.name)
        indexes = self._open(ref)[0].indexes
        if ref.name not in indexes:
            indexes[ref.name] = Index(storage, self.embeddings[ref.name], self._log)
        return indexes[ref.name]

    def _embedding_context(self, ref: StateRef) -> "EmbeddingContext":
        from swarmlog.vector_search.embedding import EmbeddingContext

        return EmbeddingContext(self._settings, self._hooks, self._caller(ref))

    async def _items(self, ref: StateRef) -> Items:
        return (await self._read(ref)).items(ref.name)

    async def _read(self, ref: StateRef) -> ScopeState:
        if not ref.is_stored:  # A stored value learns of an erasure from its stream.
            await self._sessions.notice_erasures()
        cache, backend = self._open(ref)
        adapter = getattr(self._hooks, f"{ref.kind}_adapter")
        if ref.has_value(current := await backend.read_state(ref)) or adapter is None:
            return current
        await self._wait_for_changes(ref, adapter)
        async with cache.writing:
            if not ref.has_value(await backend.read_state(ref)):
                of = self._declared(ref.kind, ref.name)
                caller = self._caller(ref.original or ref)
                if start := await starting_value(self._hooks, caller, of, self._bounds):
                    if isinstance(start, ev.StateChanged):
                        start = start.model_copy(update={"shape": ref.shape})
                    await backend.write_state(StateWrite(ref, start))
        return await backend.read_state(ref)

    async def _wait_for_changes(self, ref: StateRef, adapter: object) -> None:
        """An adapter that has yet to hear of the client's changes would start from an old value."""
        name, client = f"{ref.kind}_adapter", (ref.original or ref).client
        is_asked = method(adapter, "get") and not is_built_in(ref.name)
        if client and is_asked and method(adapter, "set") and ref.being_told != name:
            askers, seconds = dict(ref.requesters), self._settings.tool_timeout
            await self._consumers.wait_for_changes(name, client, seconds, askers)

    async def _write_items(self, write: StateWrite, key: str) -> None:
        try:
            await self._write(write)
        except StaleWrite:
            if not await self._was_stored(write.ref, key):
                raise

    async def _was_stored(self, ref: StateRef, key: str) -> bool:
        """Whether the change is in the log already, as when a caller retries after a lost actor."""
        return await self._log.find(ref.stream, ev.change_key(key)) is not None

    async def _write(self, write: StateWrite) -> bool:
        """Store the change, tell the adapter, and return whether it was made."""
        ref, change = write.ref, write.change
        if ref.requesters and not ref.is_stored:  # No commit will check them.
            incarnations = await self._log.incarnations([stream for stream, _ in ref.requesters])
            if not ref.requesters <= incarnations.items():
                raise ref.erased()
        cache, backend = self._open(ref)
        async with cache.writing:
            try:
                is_made = await backend.write_state(write)
            except DuplicateKey:  # The caller lost its actor, and has asked again.
                return True
            if is_made and not (ref.is_stored or ref.in_fork) and adapter_for(self._hooks, change):
                current = await backend.read_state(ref)
                await tell_adapter(self._hooks, self._caller(ref), change, current, is_stored=False)
        if cache.stream and not ref.being_told:
            await self._consumers.catch_up([ref.stream])
        return is_made

    def _open(self, ref: StateRef) -> tuple[ScopeCache, StateBackend]:
        key = ref.stream
        cache = self.caches.pop(key) if key in self.caches else ScopeCache(self._log, ref)
        self.caches[key] = cache
        cache.used = ambient.monotonic()
        stored: StateBackend = self._sessions
        if cache.stream:
            stored = StreamBackend(cache.stream, partial(self._telling, ref, cache.stream))
        return cache, stored if ref.is_stored else MemoryBackend(stored, cache)

    def _caller(self, ref: StateRef) -> HookCaller:
        session = ref.scope_id if ref.scope == "session" else ""
        return self._caller_for(ref.stream, session, ref.client or "")

    def _caller_for(self, stream: str, session: str, client: str) -> HookCaller:
        tenant = tenant_of_stream(stream)
        context = TurnContext(session, client, "", None, tenant=tenant, swarm=self._swarm.name)
        return HookCaller(context, self._settings.tool_timeout)


def _stays(cache: ScopeCache) -> bool:
    """Shared values are few, except tenants'. Those stay only if the store does not have them."""
    return cache.scope in _SHARED and (cache.tenant is None or any(cache.unstored))


def _in_session(ref: StateRef, session: str, who: Identity) -> StateRef:
    requesters = [] if who.incarnation is None else [(session_stream(session), who.incarnation)]
    return ref._replace(
        scope="session",
        scope_id=session,
        client=who.client,
        requesters=frozenset(requesters),
        in_fork=who.in_fork,
    )


def _copied(plain: Any) -> Any:
    """Copy plain data, several times as fast as `deepcopy`."""
    return unpack(pack(plain))


class HasStateService(Protocol):
    state_service: StateService


async def call_service(
    host: HasStateService,
    method: Callable[Concatenate[StateService, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Call a method of a session host's state service."""
    return await method(host.state_service, *args, **kwargs)
