"""All that the simulator takes from swarmlog beyond its public names."""

import sqlite3
from types import SimpleNamespace
from unittest.mock import patch

from swarmlog import Runtime, StoreError
from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.feed.status import statuses
from swarmlog.actors.feed.subscriptions import SubscriptionHost
from swarmlog.actors.hosts.sweep import keep_sweeping
from swarmlog.actors.remote import ActorLost, call_with_retry
from swarmlog.actors.session.cache import Capacity
from swarmlog.actors.session.host import SessionHost
from swarmlog.definitions.model import ProviderError
from swarmlog.events import ambient
from swarmlog.events.codec import encode
from swarmlog.events.errors import Outage
from swarmlog.events.log import CHILD, owner_name, read_all, session_of
from swarmlog.events.stores.consumer_tables import ConsumerTables
from swarmlog.events.stores.locations import open_log
from swarmlog.events.stores.revisions import REVISION
from swarmlog.events.stores.sqlite import log as sqlite_log
from swarmlog.events.stores.sqlite import schema
from swarmlog.history.check import check
from swarmlog.projections.loading import request_at
from swarmlog.read_models import values
from swarmlog.recording import recording_of

__all__ = [
    "CHILD",
    "ActorLost",
    "Outage",
    "ProviderError",
    "ambient",
    "encode",
    "owner_name",
    "request_at",
    "session_of",
]


class MemoryTables:
    """The real tables and transactions, in a SQLite database that has no file and no thread."""

    def __init__(self):
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        schema.migrate(self.db, 0)

    def write(self, appends):
        request = [(each, [encode(event) for event in each.events]) for each in appends]
        try:
            (refusal,) = sqlite_log.write(self.db, [request])
        except sqlite3.Error as error:
            raise StoreError(f"The simulated store cannot be written: {error}.") from error
        if refusal:
            raise refusal

    def transact(self, work):
        return sqlite_log.transact(self.db, work)

    def delete(self, *what):
        return sqlite_log.delete(self.db, *what)


class TableReader(ConsumerTables):
    """The reading half of a log, for a subclass that has `query`."""

    revision = REVISION
    _MARKS_A_FORK = schema.MARKS_A_FORK

    async def _query(self, query, *values, stream=None):
        return await self.query(query, values)

    async def _may_write(self):
        return True

    async def _transact(self, work):
        return await self.transact(work)


class HostedRuntime(Runtime):
    """The public API, over a log and a hosting that the simulator supplies."""

    def __init__(self, swarm, log, hosting):
        super().__init__(swarm, ":memory:", "inline")
        self._log, self._ref.open = log, hosting


async def start_agent_host(swarm, agent, log, id, hosting):
    host = AgentHost(swarm, agent, id, hosting.locate)
    await host.start(log)
    return host


async def start_session_host(swarm, log, id, hosting, idle_timeout):
    host = SessionHost(swarm, log, id, hosting, Capacity(idle_timeout, 100, 100))
    await host.start()
    return host


async def start_subscription_host(swarm, name, log, id):
    host = SubscriptionHost(swarm, name, id, log)
    await host.start()
    return host


async def close_subscription_host(remote, drain):
    await remote.call(SubscriptionHost.drain, drain)
    await remote.call(SubscriptionHost.close)


async def has_lag(log):
    return any(each.lag for each in await statuses(log))


def hosted_agents(swarm):
    return [*swarm.hosted]


async def close_session_host(remote, drain):
    await remote.call(SessionHost.close, drain)


async def close_agent_host(remote):
    fault = await remote.call(AgentHost.close)
    assert fault is None, fault


async def sweep(swarm, log, runtime, hosting):
    async def resume(session):
        await call_with_retry(hosting.locate, session, SessionHost.resume, session)

    await keep_sweeping(log, swarm.name, runtime, True, resume)


def folding_without_threads():
    async def call(function):
        return function()

    return patch.object(values, "user_code", SimpleNamespace(call=call))


async def projected(log, projection, whose):
    return await values.value_of(log, "shop", projection, whose)


async def sessions_in(log):
    return {session_of(each): await read_all(log, each) for each in await log.streams("session/")}


async def read_sessions(store):
    log = await open_log(store)
    try:
        return await sessions_in(log)
    finally:
        await log.close()


async def replay_difference(swarm, log, session, deps):
    """What `agents replay --check` would report, or None."""
    return (await check(swarm, await recording_of(log, session), deps=deps)).difference
