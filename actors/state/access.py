"""The client of the state service, by which any process reads and changes state and storage."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from swarmlog.actors.feed.hook_consumers import being_told
from swarmlog.actors.remote import Locate, call_with_retry, on_loop
from swarmlog.actors.state.backends import Kind, StateRef
from swarmlog.actors.state.reads import ExpectedState, Reads
from swarmlog.actors.state.service import StateService, call_service
from swarmlog.definitions.item_filter import ItemFilter
from swarmlog.definitions.state_handles import StateBounds, storable
from swarmlog.definitions.state_type import StateType
from swarmlog.events import ambient
from swarmlog.events.codec import pack
from swarmlog.events.errors import InvalidRequest, SessionErased
from swarmlog.events.stores.group_commit import GroupCommit
from swarmlog.events.tenants import tenant_of, tenant_prefix
from swarmlog.events.values import new_id
from swarmlog.projections.scope_state import HeldChange, Versioned
from swarmlog.tools import user_code

T = TypeVar("T")
Function = Callable[[Any], Any]


@dataclass
class _Update:
    function: Function
    ref: StateRef
    expected: ExpectedState | None = None
    result: Any = None


_queues: dict[tuple[asyncio.AbstractEventLoop, str, StateRef], GroupCommit[_Update]] = {}
"""A process's updates of one state are written together, so that only processes race."""


_updating: ContextVar[list[str] | None] = ContextVar("updating", default=None)


async def _applied(function: Function, value: Any, ref: StateRef) -> Any:
    """Apply an update and check its result, so that a bad value fails no other in its group."""
    subject, token = f"The value of state '{ref.name}'", _updating.set(names := [ref.name])
    try:
        with user_code.guarded():
            new = function(copy.deepcopy(value))
            new = await new if inspect.isawaitable(new) else new
            ref.bounds.value.check(new, subject)
            new = storable(new, subject)
    finally:
        _updating.reset(token)
        names.clear()  # Tasks that it started have a copy of the context.
    ref.bounds.value.check(new, subject)  # An object's size may show only once it is plain.
    return new


class Completed(Coroutine[Any, Any, T]):
    """A coroutine that already has its value, and does not warn if it is never awaited."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self._value

    def send(self, value: Any) -> NoReturn:
        raise StopIteration(self._value)

    def throw(self, error: Any, *_: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        pass


class Access:
    """Reads and changes the states and storages that one session, or the swarm, can reach.

    Args:
        loop: The only event loop on which `locate` works, if it does not work on all.
        incarnation: Gives the session's incarnation, for a tool or hook that must not outlive it.
        tenant: Whose shared values are meant, if there is no session to say so.

    Each tool call and each step's hooks have their own access, which refuses a stale write. A
    caller's access lasts as long as its handle, which may be any time, so it tracks no reads.
    """

    def __init__(
        self,
        locate: Locate,
        types: Mapping[str, StateType],
        session: str | None,
        client: str | None,
        loop: asyncio.AbstractEventLoop | None = None,
        incarnation: Callable[[], int | None] | None = None,
        tenant: str | None = None,
    ) -> None:
        self._tenant = tenant or tenant_of(session)
        self.types, self._incarnation = types, incarnation
        self._reads = Reads() if incarnation else None
        self._locate, self._session, self._client, self._loop = locate, session, client, loop

    def begun(self, write: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Return the write to be awaited, or run it now in the thread of a sync tool or hook."""
        can_await = self._loop is None or user_code.current_loop()
        return write if can_await else Completed(asyncio.run(write))

    async def bounds(self) -> StateBounds:
        return await self._call_at(self._session or "state/", StateService.bounds)

    async def get(self, name: str) -> Any:
        value = await self._value(name)
        if self._reads:
            self._reads.states[name] = copy.deepcopy(value)
        return value

    async def update(self, name: str, function: Function) -> Any:
        return await self._change(name, function)

    async def set(self, name: str, value: Any) -> Any:
        return await self._replace(name, lambda _: value, None)

    async def merge(self, name: str, values: dict[str, Any]) -> Any:
        return await self._replace(name, lambda old: old | values, list(values))

    async def upsert(self, name: str, items: list[dict[str, Any]]) -> None:
        ref, reads = await self._resolve("storage", name, writing=True), self._reads
        expected = reads.expected_items(name, [each["id"] for each in items]) if reads else None
        await self._call(ref, StateService.upsert, items, new_id(), expected)
        if reads:
            reads.upserted(name, items)

    async def remove(self, name: str, ids: list[str | int] | None) -> None:
        ref, reads = await self._resolve("storage", name, writing=True), self._reads
        expected = reads.expected_items(name, ids) if reads else None
        await self._call(ref, StateService.remove, ids, new_id(), expected)
        if reads:
            reads.removed(name, ids)

    async def items(self, name: str, id: str | int | None) -> list[dict[str, Any]]:
        items = await self._call(await self._resolve("storage", name), StateService.items, id)
        if self._reads and id is None:
            self._reads.listed(name, items)
        elif self._reads:
            self._reads.read_items(name, items, id)
        return items

    async def search(
        self, name: str, query: str, limit: int | None, similarity: float | None, where: ItemFilter
    ) -> list[tuple[dict[str, Any], float]]:
        ref = await self._resolve("storage", name)
        found = await self._call(ref, StateService.search, query, limit, similarity, where)
        if self._reads:
            self._reads.read_items(name, [item for item, _ in found], None)
        return found

    async def _value(self, name: str) -> Any:
        return (await self._call(await self._resolve("state", name), StateService.get)).value

    async def _replace(self, name: str, function: Function, keys: Collection[str] | None) -> Any:
        """Apply a function that overwrites these keys, or the whole value, unless it is stale."""
        if not (self._reads and (expected := self._reads.expected_state(name, keys))):
            return await self.update(name, function)

        def checked(value: Any) -> Any:
            expected.check(value)
            return function(value)

        return await self._change(name, checked, expected)

    async def _change(
        self, name: str, function: Function, expected: ExpectedState | None = None
    ) -> Any:
        if outer := _updating.get():  # It might wait for itself, and may run more than once.
            raise InvalidRequest(
                f"The function that updates state '{outer[0]}' cannot change a state."
            )
        ref = await self._resolve("state", name, writing=True)
        value = await self._on_loop(lambda: self._update(_Update(function, ref, expected)))
        if self._reads and name in (read := self._reads.states):  # Its own change is not stale.
            new, keys = copy.deepcopy(value), expected.keys if expected else None
            read[name] = new if keys is None else read[name] | {key: new[key] for key in keys}
        return value

    async def _update(self, update: _Update) -> Any:
        ref = update.ref._replace(requesters=frozenset())
        key = asyncio.get_running_loop(), (await self._locate(ref.scope_id)).id, ref
        queue = _queues.setdefault(key, GroupCommit(self._write))
        try:
            await queue.submit(update)
        finally:
            if queue.is_idle and _queues.get(key) is queue:
                del _queues[key]
        return update.result

    async def _write(self, group: list[_Update]) -> list[Exception | None]:
        requesters = frozenset(requester for each in group for requester in each.ref.requesters)
        try:
            return await self._write_as_one(group[0].ref._replace(requesters=requesters), group)
        except SessionErased as error:
            if all(each.ref.requesters == requesters for each in group):
                return [error] * len(group)
        return [(await self._write([each]))[0] for each in group]  # Some sessions may be left.

    async def _write_as_one(self, ref: StateRef, group: list[_Update]) -> list[Exception | None]:
        while True:
            version, before, _ = await self._call(ref, StateService.get)
            value, refusals = before, list[Exception | None]()
            for update in group:
                try:
                    value = await _applied(update.function, value, ref)
                except Exception as error:
                    refusals.append(error)
                else:
                    update.result = copy.deepcopy(value)
                    refusals.append(None)
            is_same = all(refusals) or (version and pack(value) == pack(before))
            if is_same or await self._call(ref, StateService.put, value, version, new_id()):
                return refusals

    async def _resolve(self, kind: Kind, name: str, writing: bool = False) -> StateRef:
        who = self._session, self._client, self._incarnation and self._incarnation()
        scope_id = self._session or f"{tenant_prefix(self._tenant)}{kind}/{name}"
        ref = await self._call_at(
            scope_id, StateService.resolve, kind, name, *who, writing, self._tenant
        )
        if receiver := being_told.get():
            ref = ref._replace(being_told=receiver)
        # A fork reads the original until its first write, which copies that.
        if not (original := ref.original) or await self._call(ref, StateService.has):
            return ref
        if not await self._call(original, StateService.has):
            return ref
        if not writing:
            return original
        await self._call(ref, StateService.start_as, await self._call(original, StateService.copy))
        return ref

    async def _call(self, ref: StateRef, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        return await self._call_at(ref.scope_id, method, ref, *args)

    async def _call_at(self, scope_id: str, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        return await self._on_loop(
            lambda: call_with_retry(self._locate, scope_id, call_service, method, *args)
        )

    async def _on_loop(self, work: Callable[[], Awaitable[T]]) -> T:
        return await (on_loop(self._loop, work) if self._loop else work())


class _Pending(NamedTuple):
    ref: StateRef
    base: Versioned
    """The stored value that the functions started from."""
    value: Any
    """The value that the functions gave."""
    functions: list[Function]


class ToolAccess(Access):
    """Holds back a call's changes to its session's state, which commit with its result.

    Args:
        calls: Gives the accesses of this agent's calls whose results are not stored yet.
    """

    def __init__(
        self,
        locate: Locate,
        types: Mapping[str, StateType],
        session: str,
        client: str,
        incarnation: int | None,
        calls: Callable[[], Iterable["ToolAccess"]],
    ) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(locate, types, session, client, loop, lambda: incarnation)
        self._calls = calls
        self._held: dict[str, _Pending] = {}
        self._holding = asyncio.Lock()
        self.seconds_reapplying = 0.0
        self.is_void = False
        """Whether the call was cut off, so that its changes will never commit."""

    async def _value(self, name: str) -> Any:
        if held := self._held.get(name):
            return copy.deepcopy(held.value)
        return await super()._value(name)

    def changes(self) -> tuple[HeldChange, ...]:
        held = self._held.items()
        return tuple(HeldChange(name, it.base.version, it.value, it.ref.shape) for name, it in held)

    async def reapply(self, moved: dict[str, Versioned]) -> None:
        """Apply the call's updates afresh, to states that have changed meanwhile."""
        async with self._holding:
            began = ambient.monotonic()
            for name, base in moved.items():
                held, value = self._held[name], base.value
                for function in held.functions:
                    value = await _applied(function, value, held.ref)
                self._held[name] = held._replace(base=base, value=value)
            self.seconds_reapplying += ambient.monotonic() - began

    async def _update(self, update: _Update) -> Any:
        ref = update.ref
        if ref.scope != "session" or ref.original or not ref.is_stored:
            return await super()._update(update)
        async with self._holding:
            if not (held := self._held.get(ref.name)):
                base = await self._call(ref, StateService.get)
                held = _Pending(ref, base, base.value, [])
            value = await _applied(update.function, held.value, ref)
            if update.expected:
                self._check_concurrent_calls(held, update.expected)
            held.functions.append(update.function)
            self._held[ref.name] = held._replace(value=value)
            return copy.deepcopy(value)

    def _check_concurrent_calls(self, own: _Pending, expected: ExpectedState) -> None:
        """Refuse a write that conflicts with another open call's, before either commits."""
        name, version = own.ref.name, own.base.version
        for call in self._calls():
            held = None if call is self or call.is_void else call._held.get(name)
            if not held or (held.ref, held.base.version) != (own.ref, version):
                continue
            if expected.digest_of(held.value) != expected.digest_of(held.base.value):
                raise expected.stale()
