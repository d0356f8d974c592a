"""Banning and unbanning, and keeping a user's own list of bans up to date."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from numbers import Number
from uuid import UUID
from weakref import WeakValueDictionary

from swarmlog.actors.aggregate import ban_stream
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import method
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.failures import failing_as, with_code
from swarmlog.events.log import Log, read_all, stream_name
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
        answer = await caller.decide("The ban adapter's get", get, policy=policy, swarm=swarm.name)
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


async def change_bans(
    log: Log, swarm: Swarm, client: str, banned: bool, policy: str | None, reason: str | None
) -> None:
    stream = ban_stream(log, swarm.name, client)
    known = {*swarm.policies, *(each.policy or "" for each in await stream.refresh())} - {""}
    if policy is not None and swarm.policies and policy not in known:
        raise InvalidRequest(
            f"Swarm '{swarm.name}' has no policy {policy!r}. {suggestion(str(policy), known)}"
        )
    changes = await stream.append(
        lambda bans: (
            banning(bans, client, policy, reason) if banned else unbanning(bans, policy, reason)
        )
    )
    context = TurnContext("", client, "", None, swarm=swarm.name)
    caller = HookCaller(context, swarm.in_force.settings.tool_timeout)
    changed = {each.policy for each in changes if isinstance(each, ev.Ban | ev.Unban)}
    # The adapter may hold a ban that the log does not, or lack one that it does.
    meant = [policy] if banned or policy else asked_policies(swarm)
    await tell_ban_adapter(log, swarm, caller, banned, changed, meant)


async def tell_ban_adapter(
    log: Log,
    swarm: Swarm,
    caller: HookCaller,
    banned: bool,
    changed: set[str | None],
    meant: Iterable[str | None] = (),
) -> None:
    if not (tell := method(swarm.in_force.hooks.ban_adapter, "set")):
        return
    client = caller.context.client
    async with _list_locked(log, swarm.name):
        for policy in dict.fromkeys([*changed, *meant]):
            clients = await listed_clients(swarm, caller, policy)
            if policy not in changed and (clients is None or (client in clients) == banned):
                continue
            if clients is None:
                clients = await _recorded_clients(log, swarm.name, policy)
            clients = [each for each in clients if each != client] + [client] * banned
            about = {"policy": policy, "swarm": swarm.name, "client": client, "banned": banned}
            await caller.notify("The ban adapter's set", tell, clients=clients, **about)


@asynccontextmanager
async def _list_locked(log: Log, swarm: str) -> AsyncIterator[None]:
    """An adapter's list is read, changed and given back, so two changes at once would lose one."""
    async with _telling.setdefault((asyncio.get_running_loop(), swarm), asyncio.Lock()):
        while not (lock := await log.try_lock(stream_name("bans", swarm, ""))):
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()


async def _recorded_clients(log: Log, swarm: str, policy: str | None) -> list[str]:
    return [
        ban.client
        for stream in await log.streams(stream_name("bans", swarm, ""))
        for ban in fold_bans((), await read_all(log, stream))
        if ban.policy == policy
    ]
