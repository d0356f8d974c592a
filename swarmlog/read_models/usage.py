"""The report of model calls: their tokens and their cost, summed by any of `GROUPS`."""

import math
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from datetime import date
from operator import add, mul
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, StoreError, quoted, suggestion
from swarmlog.events.feed import Damage, FeedPage
from swarmlog.events.log import Log, session_of, session_stream
from swarmlog.events.stores.projection_schema import COUNTS
from swarmlog.events.stores.projection_tables import (
    QUARTER,
    USAGE,
    CallKind,
    Insert,
    ProjectionTables,
    UsageSum,
)
from swarmlog.events.tenants import beside, is_sought, unqualified
from swarmlog.read_models import reports
from swarmlog.read_models.feed import is_ours
from swarmlog.read_models.prices import DAY, Prices, rounded, tier_of

GROUPS = ("tenant", "session", "client", "agent", "model", "day", "purpose", "version")
UsageRow = dict[str, Any]
_BILLED = ev.ModelReplied, ev.ModelConsulted, ev.ReplyDropped


async def _calls_in(log: Log, page: FeedPage) -> list[tuple[int, UsageSum]]:
    """A child's call counts under the session that its client talks to, and a copy not at all."""
    calls, roots = [], dict[str, str]()
    for item in page.items:
        call, session = item.event, session_of(item.stream)
        if isinstance(call, _BILLED) and session and not item.copied:
            if parent := beside(session, item.parent):
                session = roots[parent] = roots.get(parent) or await _root_of(log, parent)
            purpose = call.purpose if isinstance(call, ev.ModelConsulted) else "chat"
            tier = tier_of(call.usage.input_tokens)
            rest = purpose, tier, call.app_version or "", item.tenant
            kind = CallKind(item.swarm or "", call.agent, call.model, *rest)
            client = beside(session, item.client)
            counts = [1, *(getattr(call.usage, name) for name in COUNTS)]
            calls.append((item.position, UsageSum(session, client, call.time, kind, counts)))
    return calls


async def _root_of(log: Log, session: str) -> str:
    entry = await log.entry(session_stream(session))
    parent = entry and entry.summary and entry.summary.parent
    return await _root_of(log, parent) if parent else session


async def _rows(log: Log, page: FeedPage) -> list[Insert]:
    return ProjectionTables(log).add_calls(await _calls_in(log, page))


REPORT = reports.Report(
    USAGE, frozenset({"model-replied", "model-consulted", "reply-dropped"}), _rows
)


def checked_groups(by: Iterable[str] | str) -> list[str]:
    names = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    for name in names:
        if str(name)[:100].strip().lower() not in GROUPS:
            raise InvalidRequest(
                f"Usage cannot be summed by {quoted(name)}. {suggestion(str(name), GROUPS)}"
            )
    return list(dict.fromkeys(name.strip().lower() for name in names))


async def usage_rows(
    log: Log,
    by: Sequence[str],
    prices: Prices,
    *,
    swarm: str | None = None,
    tenant: str | None = None,
    client: str | None = None,
    since: float | None = None,
    sessions: Collection[str] | None = None,
    warns: bool = True,
) -> list[UsageRow]:
    """A row for each group, the most tokens first. By day, the days are in their order."""
    if "tenant" not in by and (tenant is not None or "session" in by or "client" in by):
        by = [*by, "tenant"]  # An id means nothing without its tenant.
    totals: dict[tuple[str | None, ...], _Total] = {}
    errors: list[StoreError] = []
    async for sums, damage in _sums(log, by, tenant, client, _start(since), sessions):
        errors += (
            d.error for d in damage if is_ours(d, swarm, tenant) and is_sought(client, d.client)
        )
        for each in sums:
            if swarm in (None, each.kind.swarm):
                key = tuple(_group(each, name) for name in by)
                (totals.get(key) or totals.setdefault(key, _Total())).add(each, prices)
    if warns:
        reports.warn_of("Usage", errors)
    rows = [dict(zip(by, key, strict=True)) | total.fields() for key, total in totals.items()]
    return sorted(
        rows,
        key=lambda row: (row.get("day"), -row["total_tokens"], [row[name] or "" for name in by]),
    )


async def heaviest_sessions(
    log: Log, count: int, tenant: str | None, client: str | None, since: float | None
) -> set[str] | None:
    """Sessions among which are the `count` with the most tokens, or None for all of them."""
    tables, end = ProjectionTables(log), await reports.catch_up(log, REPORT)
    after = (await tables.checkpoint(USAGE)).position
    if not after or end - after > reports.WORTH_STORING:
        return None
    if len(found := set(await tables.heaviest(count, _start(since), client, tenant))) < count:
        return None
    async for page in reports.pages(log, REPORT, after, end):
        found.update(call.session or "" for _, call in await _calls_in(log, page))
    return found


def _start(since: float | None) -> float:
    if since is None:
        return 0.0
    if isinstance(since, bool) or not isinstance(since, int | float) or not math.isfinite(since):
        raise InvalidRequest(f"since must be a datetime or a Unix time, not {quoted(since)}.")
    return min(max(float(since), 0.0), 1e15)


async def _sums(
    log: Log,
    by: Sequence[str],
    tenant: str | None,
    client: str | None,
    since: float,
    sessions: Collection[str] | None,
) -> AsyncIterator[tuple[list[UsageSum], list[Damage]]]:
    tables, end, after = ProjectionTables(log), await reports.catch_up(log, REPORT), 0
    if tables.exist:
        after, stored = await tables.usage(
            by_session="session" in by,
            by_client="client" in by,
            period=QUARTER if "day" in by else DAY,
            since=since,
            tenant=tenant,
            client=client,
            sessions=sessions,
        )
        yield stored, []
    async for page in reports.pages(log, REPORT, after, end):
        calls = [
            call
            for _, call in await _calls_in(log, page)
            if call.time >= since
            and is_sought(client, call.client)
            and tenant in (None, call.kind.tenant)
            if sessions is None or call.session in sessions
        ]
        yield calls, page.damage


def _group(calls: UsageSum, name: str) -> str | None:
    if name == "day":
        return date.fromtimestamp(calls.time).isoformat()
    found: str | None = getattr(calls if name in ("session", "client") else calls.kind, name)
    return found and unqualified(found)


class _Total:
    def __init__(self) -> None:
        self._counts = [0] * (1 + len(COUNTS))
        self._cost, self._unpriced = 0.0, 0

    def add(self, calls: UsageSum, prices: Prices) -> None:
        self._counts = [*map(add, self._counts, calls.counts)]
        if rates := prices.rates(calls.kind.model, calls.time, calls.kind.tier):
            self._cost += sum(map(mul, rates, calls.counts))
        else:
            self._unpriced += calls.counts[0]

    def fields(self) -> UsageRow:
        row: UsageRow = dict(zip(("calls", *COUNTS), self._counts, strict=True))
        row["total_tokens"] = row["input_tokens"] + row["output_tokens"]
        row["cost"] = rounded(self._cost) if self._unpriced < row["calls"] else None
        return row | {"unpriced_calls": self._unpriced}
