"""Erasing the sessions that have been at rest for a while."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from swarmlog.actors.session.erasure import SHORT_HASH, Traces, keep_usage, record_of
from swarmlog.actors.session.evaluation_store import erase_from_runs
from swarmlog.events import ambient
from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.events.log import (
    Append,
    Conflict,
    Gone,
    Log,
    Redaction,
    SessionHead,
    session_stream,
    stream_name,
)
from swarmlog.events.tenants import tenant_of
from swarmlog.events.types.sessions import hashed

_AT_REST = ("done", "cancelled", "refused", "failed")


def cutoff(idle_for: object) -> float:
    if not isinstance(idle_for, timedelta) or idle_for < timedelta(0):
        raise InvalidRequest(
            "idle_for must be a timedelta of 0 or more, such as timedelta(days=90), "
            f"not {quoted(idle_for)}."
        )
    return ambient.now() - idle_for.total_seconds()


async def idle_sessions(
    log: Log, before: float, swarm: str | None, tenant: str | None = None
) -> list[SessionHead]:
    """Sessions go or stay together with their children, so all of them must be at rest."""
    children = defaultdict[str | None, list[SessionHead]](list)
    for each in await log.session_heads(swarm):
        if tenant in (None, tenant_of(each.id)):
            children[each.summary.parent].append(each)
    idle: list[SessionHead] = []
    for root in children.pop(None, ()):
        family = [root]
        for member in family:  # The list grows by each member's children.
            family += children.pop(member.id, ())
        idle += family if all(_is_idle(each, before) for each in family) else ()
    return idle


def _is_idle(session: SessionHead, before: float) -> bool:
    summary = session.summary
    has_work = session.is_waiting or summary.owner is not None or summary.deadline is not None
    return session.updated <= before and summary.status in _AT_REST and not has_work


async def erase_idle(
    log: Log, before: float, swarm: str | None, tenant: str | None = None
) -> list[str]:
    """Give the names of the streams that have gone.

    The erasure checks that each session still ends where it did, so one that wakes meanwhile stays.
    """
    while True:
        await keep_usage(log)
        idle = await idle_sessions(log, before, swarm, tenant)
        ids = [each.id for each in idle]
        clients = {stream_name("client", each.summary.swarm, each.summary.client) for each in idle}
        traces = Traces(log, ids, None, [*await log.heads(clients)])
        hashes = tuple(hashed(id)[:SHORT_HASH] for id in ids)
        record = record_of("idle", None, tenant).model_copy(update={"sessions": hashes})
        checks = [
            Append(session_stream(each.id), each.head, incarnation=each.incarnation)
            for each in idle
        ]
        redactions = [*(Redaction(each, ()) for each in checks), *await traces.redactions()]
        with suppress(Conflict, Gone):
            erased = await log.erase(record, None, [each.stream for each in checks], redactions)
            if erased:
                await erase_from_runs(log, record, None, erased)
                await traces.warn()
            return erased
