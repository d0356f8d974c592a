"""A new session that starts as a copy of another, up to some event. It needs only the log."""

from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.definitions.settings import Settings
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, SessionErased
from swarmlog.events.log import (
    ANYWHERE,
    Append,
    Conflict,
    Gone,
    Log,
    read_pages,
    session_stream,
)
from swarmlog.events.references import blobs_named
from swarmlog.events.tenants import beside
from swarmlog.events.types.base import new_commit_id
from swarmlog.projections.session import fold
from swarmlog.projections.snapshot import SNAPSHOT_EVERY, Unsaved, to_snapshot
from swarmlog.projections.state import Horizon, OpenCall, SessionState

_NOT_RUN = "The session was forked, and this call did not run."
_BEGUN = "The session was forked while this call ran. It may or may not have taken effect."


async def fork(
    log: Log,
    source: str,
    new: str,
    at: int | None,
    incarnation: int,
    horizon: Horizon | None = None,
) -> int:
    """Give the `seq` of the last event that was copied. A repeat of the call is harmless.

    Args:
        horizon: How much of the past the fork's snapshot keeps. By default, the default window.
    """
    stream, target = session_stream(source), session_stream(beside(source, new))
    if (entry := await log.entry(stream)) is None:
        raise InvalidRequest(f"There is no session '{source}'.")
    at = entry.head if at is None else at
    if type(at) is not int or not 1 <= at <= entry.head:
        raise InvalidRequest(f"There is no event {at!r}: session '{source}' has 1 to {entry.head}.")
    empty = SessionState(*(horizon or Settings().window))
    try:
        events = await _copies(log, stream, at, entry.incarnation)
        digests = {digest for event in events for digest in blobs_named(event)}
        blobs = [Blob(digest, await log.blob(digest)) for digest in digests]
        unit = UnitOfWork(fold(empty, events), ambient.now(), new_commit_id())
        unit.add(ev.Forked(source=str(source)))
        for event in (*_closing(unit.state), *_without_background(unit.base)):
            unit.add(event)
        events += unit.events
        (unsaved := Unsaved()).add(events)
        is_long = len(events) >= SNAPSHOT_EVERY or unsaved.is_much
        snapshot = unsaved.saved(to_snapshot(unit.state)) if is_long else None
        await log.append(
            # This fails if the source has been erased, so that no copy of it outlives that.
            Append(stream, ANYWHERE, incarnation=entry.incarnation),
            Append(
                target, 0, events, blobs, unit.state.summary(), snapshot, incarnation=incarnation
            ),
        )
    except Gone:
        raise SessionErased(f"Session '{source}' was erased while it was being forked.") from None
    except Conflict:
        if await log.incarnations([target]) != {target: incarnation}:
            raise InvalidRequest(f"There is a session '{new}' already. Use another id.") from None
    return at


async def _copies(log: Log, stream: str, at: int, incarnation: int) -> list[ev.Event]:
    """Nothing past `at` is read, so a damaged session can be forked before the damage."""
    events = [
        each async for page in read_pages(log, stream, 0, incarnation, end=at) for each in page
    ]
    events[0] = events[0].model_copy(update={"parent": None})  # The fork of a child serves no call.
    return events


def _closing(state: SessionState) -> list[ev.Event]:
    """A workflow's calls end before it does. A queued message is never said to the model."""
    ended = ev.TurnEnded(status="cancelled")
    calls = sorted(enumerate(state.turn.calls), key=lambda each: -each[0] * bool(each[1].call.step))
    changes: list[ev.Event] = [_cancelled(call) for _, call in calls]
    changes += [ended] if state.turn.is_open else []
    for _ in state.queue:
        changes += [ev.TurnStarted(owner="", agent=state.agent or state.turn.agent), ended]
    return changes


def _without_background(state: SessionState) -> list[ev.Event]:
    """The model has been promised a notice, which in the fork would never come."""
    events: list[ev.Event] = []
    for each in state.background:
        results = [_cancelled(call) for call in reversed(each.turn.calls)]
        if ended := results[-1] if results else each.result:
            text = f"Call {ended.call_id} of {each.call.tool} is no longer pending. {ended.content}"
            events += *results, ev.Message(role="system", text=text, agent=each.call.agent)
    return events


def _cancelled(call: OpenCall) -> ev.ToolResult:
    return ev.ToolResult(
        call_id=call.call.call_id,
        outcome="cancelled",
        content=_BEGUN if call.started else _NOT_RUN,
        waited=call.waiting is not None,
        handoff=call.call.handoff,
        step=call.call.step,
        background=call.in_background,
        withdrawn=call.in_background,
    )
