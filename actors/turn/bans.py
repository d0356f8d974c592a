"""Banning and unbanning, and keeping a user's own list of bans up to date."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from numbers import Number
from typing import NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary

from swarmlog.actors.aggregate import ban_stream
from swarmlog.actors.feed.hook_consumers import HookConsumers, Notice
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import adapter_fault, method
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.consumers import Delivery
from swarmlog.events.errors import ConfigurationError, InvalidRequest, suggestion
from swarmlog.events.failures import failing_as, with_code
from swarmlog.events.log import Append, Log, owner_name, read_all, split_stream_name, stream_name
from swarmlog.events.tenants import qualified
from swarmlog.events.values import new_id
from swarmlog.projections.bans import Bans, banning, fold_bans, unbanning
from swarmlog.tools.hook_calls import HookCaller, HookFailed

_LOCK_POLL_SECONDS = 0.05
_telling: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]
_telling = WeakValueDictionary()
"""Changes in one process queue here in their order, so that only one asks for the store's lock."""


def asked_policies(swarm: Swarm) -> list[str | None]:
    """The policies that a ban adapter is asked about."""
    return [*swarm.policies] or [None]


async def listed_clients(swarm: Swarm, caller: HookCaller, policy: str | None) -> list[str] | None:
    """The clients that the adapter lists under this policy, or None if it is not asked."""
    get = method(swarm.in_force.hooks.ban_adapter, "get")
    if not get or policy not in asked_policies(swarm):
        return None
    with failing_as("adapter"):
        answer = await caller.ask("The ban adapter's get", get, policy=policy, swarm=swarm.name)
    client = caller.context.client
    if isinstance(answer, str) and answer in ("", client):  # It answers for this client alone.
        return [client] if answer else []
    if not isinstance(answer, Iterable):  # A flag or a count is about this client too.
        return [client] if answer else []
    clients = list(answer)
    is_list = not (clients and isinstance(answer, str | bytes | Mapping))
    if not is_list or not all(map(_is_id, clients)):
        unclear = HookFailed(
            "The ban adapter's get must give clients' ids in a list, or True or False for one "
            "client: not rows, bytes, a dictionary, a reason, or a flag with a reason."
        )
        raise with_code("adapter", unclear)
    return [str(each) for each in clients]


async def bans_in_force(swarm: Swarm, caller: HookCaller, recorded: Bans) -> list[str | None]:
    """The policies under which the client is banned. An adapter that hears of bans decides."""
    banned = {each.policy: True for each in recorded}
    is_told = method(swarm.in_force.hooks.ban_adapter, "set") is not None
    for policy in asked_policies(swarm):
        if (clients := await listed_clients(swarm, caller, policy)) is not None:
            banned[policy] = caller.context.client in clients or (policy in banned and not is_told)
    return [policy for policy, holds in banned.items() if holds]


def _is_id(value: object) -> bool:
    """A database may keep its ids as numbers or UUIDs."""
    return isinstance(value, str | Number | UUID) and not isinstance(value, bool)


class BanChange(NamedTuple):
    client: str
    banned: bool
    policy: str | None
    reason: str | None


async def change_bans(log: Log, swarm: Swarm, consumers: HookConsumers, change: BanChange) -> None:
    """Store the change, and wait for the first attempt to tell the adapter."""
    client, banned, policy, reason = change
    stream, caller = ban_stream(log, swarm.name, client), _caller(swarm, client)
    if caller.context.tenant and (fault := adapter_fault(swarm.in_force.hooks)):
        raise ConfigurationError(fault)
    known = {*swarm.policies, *(each.policy or "" for each in await stream.refresh())} - {""}
    if policy is not None and swarm.policies and policy not in known:
        raise InvalidRequest(
            f"Swarm '{swarm.name}' has no policy {policy!r}. {suggestion(str(policy), known)}"
        )

    def telling(append: Append) -> AbstractContextManager[list[Append]]:
        return consumers.telling(ban_notices(log, swarm, append, lambda: caller))

    def changes(bans: Bans) -> list[ev.Event]:
        return banning(bans, client, policy, reason) if banned else unbanning(bans, policy, reason)

    stored = await stream.append(changes, telling=telling)
    if not method(swarm.in_force.hooks.ban_adapter, "set"):
        return
    # The adapter may hold a ban that the log does not, or lack one that it does.
    changed = {each.policy for each in stored if isinstance(each, ev.Ban | ev.Unban)}
    meant = [policy] if banned or policy else asked_policies(swarm)
    kind, missed = ev.Ban if banned else ev.Unban, []
    for name in meant:
        if name not in changed and await _may_disagree(swarm, caller, name, banned):
            missed.append(kind(client=str(client), policy=name, reason=reason))
    await stream.append(lambda _: missed, telling=telling)
    await consumers.catch_up([stream.name], caller.timeout)


async def change_bans_alone(log: Log, swarm: Swarm, change: BanChange) -> None:
    """For a process with no runtime. What the adapter does not take is left to the next one."""
    owner = owner_name(new_id(), 0)
    consumers = HookConsumers(
        log, swarm.name, owner, lambda *_: partial(tell_stored_ban, log, swarm)
    )
    async with AsyncExitStack() as stack:
        if method(swarm.in_force.hooks.ban_adapter, "set"):
            stack.callback((await log.hold(owner)).release)
            stack.push_async_callback(consumers.close, 0)
        await change_bans(log, swarm, consumers, change)


def ban_notices(
    log: Log, swarm: Swarm, append: Append, caller: Callable[[], HookCaller]
) -> list[Notice]:
    async def tell(event: ev.Ban | ev.Unban, _: Delivery) -> None:
        await _tell_adapter(log, swarm, caller().observing(), event)

    return [
        Notice("ban_adapter", append.stream, each.seq, partial(tell, each))
        for each in append.events
        if isinstance(each, ev.Ban | ev.Unban) and method(swarm.in_force.hooks.ban_adapter, "set")
    ]


async def tell_stored_ban(log: Log, swarm: Swarm, due: Delivery) -> None:
    for event in await log.read(due.stream, due.seq - 1, 1):
        assert isinstance(event, ev.Ban | ev.Unban)
        await _tell_adapter(log, swarm, _caller(swarm, split_stream_name(due.stream)[1]), event)


def _caller(swarm: Swarm, client: str) -> HookCaller:
    context = TurnContext("", client, "", None, swarm=swarm.name)
    return HookCaller(context, swarm.in_force.settings.tool_timeout)


async def _may_disagree(swarm: Swarm, caller: HookCaller, policy: str | None, banned: bool) -> bool:
    try:
        clients = await listed_clients(swarm, caller, policy)
    except HookFailed:
        return True
    return clients is not None and (caller.context.client in clients) != banned


async def _tell_adapter(
    log: Log, swarm: Swarm, caller: HookCaller, event: ev.Ban | ev.Unban
) -> None:
    if not (tell := method(swarm.in_force.hooks.ban_adapter, "set")):
        return
    client, policy, banned = event.client, event.policy, isinstance(event, ev.Ban)
    prefix = stream_name("bans", swarm.name, qualified("", caller.context.tenant))
    async with _list_locked(log, prefix):
        if (clients := await listed_clients(swarm, caller, policy)) is None:
            clients = await _recorded_clients(log, prefix, policy)
        clients = [each for each in clients if each != client] + [client] * banned
        about = {"policy": policy, "swarm": swarm.name, "client": client, "banned": banned}
        await caller.deliver("The ban adapter's set", tell, clients=clients, **about)


@asynccontextmanager
async def _list_locked(log: Log, name: str) -> AsyncIterator[None]:
    """An adapter's list is read, changed and given back, so two changes at once would lose one."""
    async with _telling.setdefault((asyncio.get_running_loop(), name), asyncio.Lock()):
        while not (lock := await log.try_lock(name)):
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()


async def _recorded_clients(log: Log, prefix: str, policy: str | None) -> list[str]:
    return [
        ban.client
        for stream in await log.streams(prefix)
        for ban in fold_bans((), await read_all(log, stream))
        if ban.policy == policy
    ]
