"""The states and storages that have their home in one session host."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar
from weakref import WeakSet

from swarmlog.actors.state.adapters import starting_value, tell_adapter
from swarmlog.actors.state.backends import (
    Bounds,
    Command,
    Kind,
    MemoryBackend,
    Place,
    ScopeCache,
    StateBackend,
    StreamBackend,
)
from swarmlog.actors.state.reads import ExpectedItems
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.state import State, Storage, is_built_in, is_persisted
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob, pack, unpack
from swarmlog.events.errors import InvalidRequest, StaleWrite, suggestion
from swarmlog.events.log import DuplicateKey, Log, session_stream, stream_name
from swarmlog.projections.scope_state import Item, Items, ScopeState, Versioned
from swarmlog.tools.hook_calls import HookCaller

if TYPE_CHECKING:
    from swarmlog.actors.state.embedding import Embedding, Terms
    from swarmlog.actors.state.index import Index

P = ParamSpec("P")
T = TypeVar("T")


class Identity(NamedTuple):
    client: str
    incarnation: int | None
    parent: str | None
    in_fork: bool


class Sessions(Protocol):
    def backend(self, place: Place) -> StateBackend: ...

    async def identify(
        self, session: str, client: str | None, incarnation: int | None, writing: bool = False
    ) -> Identity: ...

    async def notice_erasures(self) -> None: ...


class StateService:
    def __init__(self, swarm: Swarm, log: Log, sessions: Sessions) -> None:
        self._log, self._sessions = log, sessions
        self.rooms: dict[str, ScopeCache] = {}
        self._erased: WeakSet[ScopeCache] = WeakSet()
        self._embeddings: dict[str, Embedding] = {}
        self.configure(swarm)

    async def close(self) -> None:
        for each in list(self._embeddings.values()):
            await each.close()

    def configure(self, swarm: Swarm) -> None:
        self._swarm = swarm
        self._settings, self._hooks = swarm.in_force
        self._bounds = Bounds(self._settings.max_result_bytes, self._settings.max_nesting)

    def homes(self) -> list[str]:
        return [room.home for room in self.rooms.values()]

    def let_go(self, idle_since: float, most: int) -> None:
        """Forget the rooms that are long unused, or too many. Shared ones are few, and stay."""
        excess = len(self.rooms) - most
        leaving: list[str] = []
        for home, room in self.rooms.items():  # least recently used first
            if room.scope != "shared" and not room.writing.locked():
                if len(leaving) >= excess and room.used > idle_since:
                    break
                leaving.append(home)
        for home in leaving:
            del self.rooms[home]

    def forget(self, is_erased: Callable[[ScopeCache], bool]) -> None:
        for key in [key for key, room in self.rooms.items() if is_erased(room)]:
            self._erased.add(self.rooms.pop(key))

    async def place(
        self,
        kind: Kind,
        name: str,
        session: str | None,
        client: str | None,
        incarnation: int | None,
        writing: bool,
    ) -> Place:
        """A tool or hook gives the `origin` of its session, which it may outlive."""
        of, swarm = self._declared(kind, name), self._swarm.name
        is_stored, home = is_persisted(of, self._settings), stream_name(kind, swarm, name)
        place = Place(kind, name, of.scope, home, None, is_stored, self._bounds)
        if session is None:
            if of.scope == "shared":
                return place
            raise InvalidRequest(
                f"The {kind} '{name}' has the scope '{of.scope}'. Reach it through a session."
            )
        who = await self._sessions.identify(
            session, client, incarnation, writing and of.scope != "shared"
        )
        own = _in_session(place, session, who)
        if of.scope == "session":
            return own
        if of.scope == "client":
            home = stream_name("client", swarm, who.client)
            place = place._replace(home=home, client=who.client, through=own.through)
        if not who.in_fork:
            return place
        while who.parent:  # A fork's children share its copy.
            session, who = who.parent, await self._sessions.identify(who.parent, None, None)
        return _in_session(place, session, who)._replace(original=place)

    async def has(self, place: Place) -> bool:
        """Whether it has left its default. No adapter is asked."""
        return _is_known(place, await self._enter(place)[1].read())

    async def copy(self, place: Place) -> ev.Change:
        if place.kind == "state":
            return ev.StateChanged(
                name=place.name, value=(await self.get(place)).value, loaded=True
            )
        return ev.ItemsUpserted(name=place.name, items=await self.items(place, None), loaded=True)

    async def start_as(self, place: Place, start: ev.Change) -> None:
        await self._write(place, lambda kept: [] if _is_known(place, kept) else [start])

    async def get(self, place: Place) -> Versioned:
        state = self._swarm.states[place.name]
        found = (await self._read(place)).states.get(place.name, Versioned(0, state.default))
        return found._replace(value=_copied(found.value))

    async def put(self, place: Place, value: Any, version: int, key: str) -> bool:
        """False if the state is no longer at that version."""
        change = ev.StateChanged(name=place.name, value=_copied(value), key=key)

        def command(kept: ScopeState) -> list[ev.Event]:
            if place.is_stored and kept.version(place.name) < version:
                raise place.erased()
            return [change] * (kept.version(place.name) == version)

        return await self._write(place, command) or await self._was_stored(place, key)

    async def upsert(
        self, place: Place, items: list[dict[str, Any]], key: str, expected: ExpectedItems | None
    ) -> None:
        if not items:
            return
        for item in items:
            self.check_size(item, f"Item {item['id']!r} of storage '{place.name}'")
            self._swarm.storages[place.name].check_indexed(item)
        await self._sessions.notice_erasures()
        await self._read(place)
        room, index, blobs = self._enter(place)[0], self._index(place), []
        if index:
            latest = {item["id"]: Item(item) for item in items}
            embedded = await index.embed(list(latest.values()), self._terms(place))
            if self._settings.persist_embeddings and place.is_stored and embedded.vectors:
                blobs.append(await index.blob(embedded))
            await self._sessions.notice_erasures()  # Embedding may have taken long.
        if room in self._erased:
            raise place.erased()
        vectors = blobs[0].digest if blobs else None
        change = ev.ItemsUpserted(name=place.name, items=items, key=key, vectors=vectors)
        await self._write_items(place, lambda _: [change], key, expected, blobs)
        if index:
            await index.follow(partial(self._items, place), embedded)

    async def remove(
        self, place: Place, ids: list[str | int] | None, key: str, expected: ExpectedItems | None
    ) -> None:
        def command(kept: ScopeState) -> list[ev.Event]:
            held = kept.items(place.name)
            is_change = held.layers if ids is None else any(map(held.get, ids))
            return [ev.ItemsRemoved(name=place.name, ids=ids, key=key)] if is_change else []

        await self._read(place)
        await self._write_items(place, command, key, expected)
        if index := self._enter(place)[0].indexes.get(place.name):
            await index.follow(partial(self._items, place))

    async def items(self, place: Place, id: str | int | None) -> list[dict[str, Any]]:
        held = await self._items(place)
        chosen = held.values() if id is None else [held.get(id)]
        return list(_copied([each.fields for each in chosen if each]))

    async def search(
        self, place: Place, query: str, limit: int | None, similarity: float | None
    ) -> list[tuple[dict[str, Any], float]]:
        settings = self._settings
        if not (index := self._index(place)):
            raise InvalidRequest(
                f"Storage '{place.name}' has no embedder, so it cannot be searched."
            )
        if len(query.encode("utf-8", "surrogatepass")) > (most := settings.max_message_bytes):
            raise InvalidRequest(f"The query is over {most:,} bytes (max_message_bytes).")
        if similarity is None:
            similarity = settings.search_similarity
        found = await index.search(
            partial(self._items, place),
            query,
            limit or settings.search_pool,
            -1 if similarity is None else similarity,
            self._terms(place),
        )
        return [(_copied(item.fields), score) for item, score in found]

    def check_size(self, value: Any, subject: str) -> None:
        self._bounds.check(value, subject)

    def _declared(self, kind: Kind, name: str) -> State | Storage:
        declared = self._swarm.states if kind == "state" else self._swarm.storages
        if not isinstance(name, str) or name not in declared:
            names = [each for each in declared if not is_built_in(each)]
            raise InvalidRequest(
                f"Swarm '{self._swarm.name}' has no {kind} {name!r}. {suggestion(str(name), names)}"
            )
        return declared[name]

    def _index(self, place: Place) -> "Index | None":
        storage = self._swarm.storages[place.name]
        if storage.embedder is None:
            return None
        from swarmlog.actors.state.embedding import Embedding  # These bring numpy in.
        from swarmlog.actors.state.index import Index

        if place.name not in self._embeddings:
            self._embeddings[place.name] = Embedding(storage.embedder, place.name)
        indexes = self._enter(place)[0].indexes
        if place.name not in indexes:
            indexes[place.name] = Index(storage, self._embeddings[place.name], self._log)
        return indexes[place.name]

    def _terms(self, place: Place) -> "Terms":
        from swarmlog.actors.state.embedding import Terms

        return Terms(self._settings, self._hooks, self._caller(place))

    async def _items(self, place: Place) -> Items:
        return (await self._read(place)).items(place.name)

    async def _read(self, place: Place) -> ScopeState:
        is_known = partial(_is_known, place)
        if not place.is_stored:  # What is stored finds out from its own stream.
            await self._sessions.notice_erasures()
        room, backend = self._enter(place)
        adapter = getattr(self._hooks, f"{place.kind}_adapter")
        if is_known(kept := await backend.read()) or adapter is None:
            return kept
        async with room.writing:
            if not is_known(await backend.read()):
                of = self._declared(place.kind, place.name)
                caller = self._caller(place.original or place)
                if start := await starting_value(self._hooks, caller, of):
                    await backend.write(lambda kept: [] if is_known(kept) else [start])
        return await backend.read()

    async def _write_items(
        self,
        place: Place,
        command: Command,
        key: str,
        expected: ExpectedItems | None,
        blobs: Sequence[Blob] = (),
    ) -> None:
        def checked(kept: ScopeState) -> Sequence[ev.Event]:
            if (changes := command(kept)) and expected:
                expected.check(kept.items(place.name), isinstance(changes[0], ev.ItemsRemoved))
            return changes

        try:
            await self._write(place, checked, blobs)
        except StaleWrite:
            if not await self._was_stored(place, key):
                raise

    async def _was_stored(self, place: Place, key: str) -> bool:
        """A caller that has lost its actor asks again, and meets its own change."""
        stream = session_stream(place.home) if place.scope == "session" else place.home
        return await self._log.find(stream, ev.change_key(key)) is not None

    async def _write(self, place: Place, command: Command, blobs: Sequence[Blob] = ()) -> bool:
        """Whether there was anything to write."""
        if place.through and not place.is_stored:  # No commit will check it.
            incarnations = await self._log.incarnations([stream for stream, _ in place.through])
            if not place.through <= incarnations.items():
                raise place.erased()
        room, backend = self._enter(place)
        adapter = getattr(self._hooks, f"{place.kind}_adapter")
        told_by_session = place.scope == "session" and place.is_stored
        tells = adapter and not told_by_session and not place.in_fork
        async with room.writing:
            with suppress(DuplicateKey):  # The caller lost its actor, and has asked again.
                changes = await backend.write(command, blobs)
                for change in changes if tells else ():
                    assert isinstance(change, ev.Change)
                    await tell_adapter(
                        self._hooks, self._caller(place), change, await backend.read()
                    )
                return bool(changes)
        return True

    def _enter(self, place: Place) -> tuple[ScopeCache, StateBackend]:
        key = session_stream(place.home) if place.scope == "session" else place.home
        room = self.rooms.pop(key) if key in self.rooms else ScopeCache(self._log, place)
        self.rooms[key] = room
        room.used = ambient.monotonic()
        stored = (
            StreamBackend(self._log, room.stream, place)
            if room.stream
            else self._sessions.backend(place)
        )
        return room, stored if place.is_stored else MemoryBackend(stored, room)

    def _caller(self, place: Place) -> HookCaller:
        session = place.home if place.scope == "session" else ""
        context = TurnContext(session, place.client or "", "", None, swarm=self._swarm.name)
        return HookCaller(context, self._settings.tool_timeout)


def _in_session(place: Place, session: str, who: Identity) -> Place:
    through = frozenset(
        [] if who.incarnation is None else [(session_stream(session), who.incarnation)]
    )
    return place._replace(
        scope="session", home=session, client=who.client, through=through, in_fork=who.in_fork
    )


def _is_known(place: Place, kept: ScopeState) -> bool:
    return place.name in (kept.states if place.kind == "state" else kept.storages)


def _copied(plain: Any) -> Any:
    """Several times as fast as `deepcopy`."""
    return unpack(pack(plain))


class Host(Protocol):
    state_service: StateService


async def keep(
    host: Host,
    method: Callable[Concatenate[StateService, P], Awaitable[T]],
    *args: P.args,
    **_: P.kwargs,
) -> T:
    """Call a method of a session host's keeper."""
    return await method(host.state_service, *args, **_)
