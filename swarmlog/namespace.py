"""The calls that a runtime and each of its tenants share: sessions, lists, state and erasure."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from numbers import Integral, Real
from typing import Any

from swarmlog.actors.remote import call_with_retry
from swarmlog.actors.session.erasure import erase
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.session.retention import cutoff, erase_idle
from swarmlog.actors.state.access import Access
from swarmlog.actors.turn.bans import BanChange
from swarmlog.definitions.state_handles import HasState, StateAccess
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import InvalidRequest, StoreError, check_choice, quoted, suggestion
from swarmlog.events.feed import FeedItem, TypeFilter
from swarmlog.events.log import STATUSES, Log, SessionInfo, session_of, stream_name
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.events.tenants import qualified, sought, tenant_of
from swarmlog.pending import PendingQuery, pending_page
from swarmlog.projection_handle import ProjectionHandle
from swarmlog.projections.reply import Pending
from swarmlog.read_models.feed import checked_position, read_feed
from swarmlog.read_models.prices import GivenPrices, Prices
from swarmlog.read_models.usage import UsageRow, checked_groups, usage_rows
from swarmlog.read_models.values import projection_named, value_of
from swarmlog.runtime_ref import RuntimeRef
from swarmlog.sending import checked_id, optional_id
from swarmlog.session import AgentHandle, Session


class Namespace(HasState):
    """One tenant's ids and data or, for a `Runtime`, those that have no tenant.

    A runtime's lists, usage and feed cover all tenants too.
    """

    swarm: Swarm
    _ref: RuntimeRef
    _tenant: str | None = None

    def _store(self) -> AbstractContextManager[Log]:
        raise NotImplementedError

    def session(self, id: str, client: str | None = None) -> Session:
        """Return a handle on a session. This stores nothing, and the session need not exist.

        Args:
            client: The person whom the session serves. You can leave it out for an existing
                session. A new session without one uses its `id` as the client.
        """
        return Session(self._ref, self._given(id, "A session id"), client)

    def agent(self, name: str) -> AgentHandle:
        """Return a handle for asking one agent a single question.

        Its `await run(text, client=…)` takes the keywords of `Session.send`, and returns the
        `Reply` from a new session.
        """
        if name not in self.swarm.everyone:
            choices = suggestion(str(name), self.swarm.everyone)
            raise InvalidRequest(
                f"Swarm '{self.swarm.name}' has no agent {quoted(name)}. {choices}"
            )
        return AgentHandle(self._ref, self.swarm.name, name, self._tenant)

    async def ban(self, client: str, policy: str | None = None, reason: str | None = None) -> None:
        """Refuse all of this client's turns in this swarm, from the next one on."""
        await self._change_bans(client, True, policy, reason)

    async def unban(self, client: str, policy: str | None = None) -> None:
        """Lift the client's ban under that policy, or all of the client's bans if none is named."""
        await self._change_bans(client, False, policy, None)

    async def erase(
        self,
        client: str | None = None,
        session: str | None = None,
        *,
        idle_for: timedelta | None = None,
    ) -> int:
        """Delete for good all that the store holds of a client, or one session and its children.

        It reaches every swarm in the store, and gives the number of sessions that have gone.

        Args:
            idle_for: Instead, delete this swarm's sessions that have been at rest for so long.
        """
        client = None if client is None else self._given(client, "A client")
        session = None if session is None else self._given(session, "A session id")
        if idle_for is not None and (client or session):
            raise InvalidRequest("Give idle_for, or name a client or a session, but not both.")
        with self._store() as log:
            if idle_for is None:
                erased = await erase(log, client, session)
            else:
                erased = await erase_idle(log, cutoff(idle_for), self.swarm.name, self._tenant)
        return sum(session_of(each) is not None for each in erased)

    def projection(self, name: str) -> ProjectionHandle:
        """Return a handle on a `Projection` whose scope is "shared" or "global"."""
        if (projection := projection_named(self.swarm, name)).scope in ("session", "client"):
            raise InvalidRequest(
                f"Projection '{name}' has a value for each {projection.scope}. "
                f"Read it with runtime.session(id).projection({name!r})."
            )

        async def read() -> Any:
            with self._store() as log:
                return await value_of(log, self.swarm.name, projection, self._own(""))

        return ProjectionHandle(name, read)

    async def usage(
        self,
        by: Iterable[str] | str = "session",
        *,
        client: str | None = None,
        since: datetime | float | None = None,
        prices: GivenPrices | None = None,
    ) -> list[UsageRow]:
        """Sum up the tokens of this swarm's model calls, and their cost in dollars.

        It returns one dictionary for each group of calls. See `docs/guides/controlling-cost.md`.

        Args:
            by: What to group by: any of `session`, `client`, `tenant`, `agent`, `model`, `day`,
                `purpose` and `version`. Days are in local time. An empty list gives one total.
            since: Only the calls that were made since this time.
            prices: Your own prices. See `docs/guides/controlling-cost.md#prices`.
        """
        groups, priced = checked_groups(by), Prices(prices)
        start = since.timestamp() if isinstance(since, datetime) else since
        swarm, tenant, client = self.swarm.name, self._tenant, self._sought(client)
        with self._store() as log:
            return await usage_rows(
                log, groups, priced, swarm=swarm, tenant=tenant, client=client, since=start
            )

    async def sessions(
        self,
        *,
        client: str | None = None,
        status: str | None = None,
        since: datetime | float | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        """List this swarm's sessions, starting with the one that changed most recently."""
        swarm, tenant, client = self.swarm.name, self._tenant, self._sought(client)
        if status is not None:
            check_choice(status, STATUSES, "status")
        if not isinstance(since, datetime | Real | None):
            raise InvalidRequest(f"since must be a datetime or a Unix time, not {quoted(since)}.")
        if not isinstance(limit, Integral | None):
            raise InvalidRequest(f"limit must be a whole number, not {quoted(limit)}.")
        start = since.timestamp() if isinstance(since, datetime) else since
        with self._store() as log:
            found = await log.sessions(
                swarm=swarm, tenant=tenant, client=client, status=status, since=start, limit=limit
            )
        return [each.unqualified() for each in found]

    async def pending(
        self,
        *,
        client: str | None = None,
        kind: str | None = None,
        limit: int | None = None,
        after: Pending | str | None = None,
    ) -> list[Pending]:
        """List the calls that wait in this swarm, starting with the one that has waited longest.

        Args:
            kind: Lists only the calls with this `Pending.kind`.
            after: To get the next page, pass the last item of the previous page, or its `call_id`.
                That works even if the call has been answered since.
        """
        if isinstance(after, str):
            checked_id(after, "after")
        query = PendingQuery(self.swarm.name, self._sought(client), kind, tenant=self._tenant)
        with self._store() as log:
            return await pending_page(log, query, limit, after)

    def feed(
        self, after: int = 0, types: Iterable[str] | None = None, follow: bool = False
    ) -> AsyncIterator[FeedItem]:
        """Yield this swarm's events in order, starting after the position `after`.

        With `follow=True`, it then waits for new events. See `docs/guides/reading-the-feed.md`.
        """
        return self._feed(checked_position(after), TypeFilter(types), follow)

    async def _feed(self, after: int, picks: TypeFilter, follow: bool) -> AsyncIterator[FeedItem]:
        with self._store() as log:
            if self._tenant is not None:
                with suppress(StoreError):  # Without the index, the read is only slower.
                    await ProjectionTables(log).index_positions()
            async for item in read_feed(log, after, picks, follow, self.swarm.name, self._tenant):
                yield item

    async def _change_bans(
        self, client: str, banned: bool, policy: str | None, reason: str | None
    ) -> None:
        client = self._given(client, "A client")
        optional_id(policy, "A policy")
        optional_id(reason or None, "A reason")
        change, locate = BanChange(client, banned, policy, reason), self._ref.hosting().locate
        home = stream_name("bans", self.swarm.name, self._own(""))
        await call_with_retry(locate, home, SessionHost.change_bans, change)

    def _state_access(self) -> StateAccess:
        ref, tenant = self._ref, self._tenant
        return Access(
            lambda home: ref.hosting().locate(home), ref.types.states, None, None, tenant=tenant
        )

    def _given(self, id: str, subject: str) -> str:
        """An id that has a tenant can neither reach that one nor be taken for this one's."""
        if tenant_of(id) is not None:
            raise InvalidRequest(f"{subject} must be plain text. Name its tenant with tenant(id).")
        return self._own(checked_id(id, subject))

    def _own(self, id: str) -> str:
        return qualified(id, self._tenant)

    def _sought(self, client: str | None) -> str | None:
        return sought(optional_id(client, "A client"), self._tenant)


class Tenant(Namespace):
    """A handle on one business's sessions and data, which `Runtime.tenant` returns.

    It has the runtime's `session`, `sessions`, `agent`, `pending`, `state`, `storage`, `memory`,
    `projection`, `usage`, `feed`, `ban`, `unban` and `erase`. These reach only this tenant's data,
    and data of the scope `global`. See `docs/guides/serving-tenants.md`.
    """

    id: str
    """The tenant's id, as it was given."""

    def __init__(self, runtime: Namespace, id: str) -> None:
        self.id = self._tenant = checked_id(id, "A tenant")
        self.swarm, self._ref, self._runtime = runtime.swarm, runtime._ref, runtime

    def __repr__(self) -> str:
        return f"Tenant({self.id!r})"

    def _store(self) -> AbstractContextManager[Log]:
        return self._runtime._store()
