"""Serving those who wait for a reply, or follow a session as it goes.

Followers pull from a cursor. So a slow one holds nothing here, and one that has lost its actor
goes on at another.
"""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from swarmlog.actors.session import told_hooks
from swarmlog.actors.session.driver import Driver
from swarmlog.actors.session.notes import Note, notes_on
from swarmlog.actors.turn.core.planning import refusal_error
from swarmlog.actors.turn.core.steps import may_join
from swarmlog.events import types as ev
from swarmlog.events.log import read_pages
from swarmlog.events.masking import known_secrets
from swarmlog.events.values import TurnOptions
from swarmlog.projections.reply import Reply, reply_from, reply_of
from swarmlog.projections.state import SessionState

POLL_SECONDS = 20
PAGE = 200
_SOUGHT = ("turn-started", "turn-ended", "message-queued", "message", "tool-call")
_NOTED = (
    ev.ModelRequested
    | ev.ModelReplied
    | ev.ModelConsulted
    | ev.ToolCall
    | ev.CallWaiting
    | ev.ToolResult
)
_UNUSED = {ev.SessionCreated, ev.SetupChanged, ev.InputPassed}
_STEPS = {ev.ModelReplied, ev.ToolStarted, ev.ToolResult, ev.AgentChanged}
_BOUNDS = {ev.TurnStarted, ev.ModelRequested, ev.ToolCall}
"""These give a chunk only if they take back text."""


class Accepted(NamedTuple):
    turn: int
    after: int
    """A `seq` that comes before all of the turn's events, or 0 if it is to be searched for."""
    received: int | None = None
    """The `seq` of a message for the inbox. Its `turn` is only the one that it is meant for."""

    @classmethod
    def of(cls, event: ev.Event) -> "Accepted":
        """From the event that stored the message."""
        return cls(
            event.turn, event.seq - 1, event.seq if type(event) is ev.MessageReceived else None
        )

    @classmethod
    def last(cls, state: SessionState) -> "Accepted":
        if state.inbox and not (state.queue and state.queue[-1].seq > state.inbox[-1].seq):
            return cls.of(state.inbox[-1])
        return cls(state.last_accepted, 0)


class Cursor(NamedTuple):
    seq: int
    attempt: str = ""
    """Which attempt at a reply the follower has text of."""
    offset: int = 0
    incarnation: int | None = None
    """The stream's incarnation, since an erased session's id may be used again."""
    shows_text: bool = False
    """Whether the follower passes text in flight on to its client."""
    is_first: bool = False
    skips_steps: bool = False
    """Whether the follower of one turn shows nothing of its tool calls and nodes."""


class Update(NamedTuple):
    events: list[ev.Event]
    replies: dict[int, Reply]
    """By the `seq` of the event at which a turn ended or began to wait."""
    text: str
    """New text of the reply in flight, which comes after the events."""
    cursor: Cursor
    at_rest: bool
    notes: Sequence[Note] = ()
    calls: Sequence[ev.ToolCall] = ()
    """Earlier calls that these events are about."""
    follows_text: bool = False
    """Whether a new follower starts in a turn that has given the client some text already."""


async def wait_for_reply(driver: Driver, accepted: Accepted) -> Reply:
    while True:
        turn = await _located(driver, accepted)
        if reply := turn if isinstance(turn, Reply) else await _reply(driver, turn):
            await told_hooks.catch_up(driver.ctx)
            return reply
        await driver.settled.wait()


async def _located(driver: Driver, accepted: Accepted) -> Accepted | Reply:
    """The turn that has a message from the inbox or is next to get it, or the message's refusal."""
    if not (seq := accepted.received):
        return accepted
    state = driver.state
    if waiting := next((each for each in state.inbox if each.seq == seq), None):
        is_for_next = not (state.is_idle or may_join(state.turn, waiting.ask))
        return Accepted(state.turn.number + is_for_next, 0)
    taken = await driver.journal.log.find(driver.journal.stream, ev.received_key(seq))
    if not isinstance(taken, ev.Refused):  # A fork has dropped its inbox, and finds no event.
        return Accepted(taken.turn if taken else min(accepted.turn, state.turn.number), 0)
    return Reply(
        text=taken.message or "",
        agent=state.turn.agent,
        status="refused",
        error=refusal_error(state, taken),
        pending=[],
        turn=taken.turn,
        session=driver.ctx.session,
    )


async def _reply(driver: Driver, accepted: Accepted) -> Reply | None:
    if accepted.turn >= driver.state.turn.number:
        return await _reply_in(driver, driver.state, accepted)
    return await _reply_from(driver, accepted.turn, await _events_of(driver, accepted))


async def _reply_in(driver: Driver, state: SessionState, accepted: Accepted) -> Reply | None:
    reply = reply_of(driver.ctx.session, state, accepted.turn)
    if not (reply and state.turn.ask.marker and accepted.turn == state.turn.number):
        return reply
    events = [each for each in await _events_of(driver, accepted) if each.seq <= state.seq]
    return await _reply_from(driver, accepted.turn, events)


async def _reply_from(driver: Driver, turn: int, events: list[ev.Event]) -> Reply | None:
    reply = reply_from(driver.ctx.session, turn, events, driver.state)
    if reply and (notes := await _notes(driver, events, {each.seq for each in events})):
        return reply.model_copy(update={"notes": [each.line for each in notes]})
    return reply


async def _notes(driver: Driver, turn: list[ev.Event], seqs: Collection[int]) -> list[Note]:
    if not (ask := _ask_in(turn)) or not ask.marker:
        return []
    secrets: list[str] = []
    for agent in driver.ctx.setups.swarm.everyone.values():
        headers = agent.options.get("extra_headers", {})
        secrets += [agent.options.get("api_key", ""), *headers.values()]
    log, stream = driver.journal.log, driver.journal.stream
    return await notes_on(log, stream, turn, seqs, ask.marker == "debug", known_secrets(secrets))


def _ask_in(turn: list[ev.Event]) -> TurnOptions | None:
    asks = (each.ask for each in turn if isinstance(each, ev.TurnStarted | ev.MessageQueued))
    return next(filter(None, asks), None)


async def _notes_at(driver: Driver, events: list[ev.Event]) -> list[Note]:
    notes: list[Note] = []
    current = driver.state.turn
    if not current.ask.marker and all(each.turn == current.number for each in events):
        return notes
    for number in dict.fromkeys(each.turn for each in events if isinstance(each, _NOTED)):
        if number == current.number and not current.ask.marker:
            continue
        own = [each for each in events if each.turn == number]
        if (ask := _ask_in(own)) and not ask.marker:
            continue
        after = await _start_of(driver, number, own[0].seq)
        turn = await _events_of(driver, Accepted(number, after))
        notes += await _notes(driver, turn, {each.seq for each in own})
    return notes


async def _searched(driver: Driver, after: int, end: int) -> list[ev.Event]:
    """The events that a search backwards looks at. Large values of state are not among them."""
    return await driver.journal.log.read(driver.journal.stream, after, end - after, types=_SOUGHT)


async def _earlier_calls(driver: Driver, events: list[ev.Event]) -> list[ev.ToolCall]:
    """A follower may have come after a call was made, and before it ended."""
    wanted = {each.call_id for each in events if isinstance(each, ev.ToolStarted | ev.ToolResult)}
    wanted -= {each.call_id for each in events if isinstance(each, ev.ToolCall)}
    calls: list[ev.ToolCall] = []
    before, count = events[0].seq - 1 if events else 0, 8
    while before > 0 and len(calls) < len(wanted):
        after = max(0, before - count)
        page = await _searched(driver, after, before)
        calls += [each for each in page if isinstance(each, ev.ToolCall) and each.call_id in wanted]
        before, count = after, PAGE
    return calls


async def _has_given_text(driver: Driver, seq: int) -> bool:
    """Whether the turn that was open at this event had given the client some text."""
    before, count = min(seq, driver.state.seq), 8
    while before > 0:
        after = max(0, before - count)
        page = await _searched(driver, after, before)
        for event in reversed(page):
            if isinstance(event, ev.TurnStarted | ev.TurnEnded):
                return False
            if isinstance(event, ev.Message) and event.role == "assistant" and not event.by:
                return True
        before, count = after, PAGE
    return False


async def _events_of(driver: Driver, accepted: Accepted) -> list[ev.Event]:
    events = []
    after = accepted.after
    if not after and accepted.turn > 1:
        after = await _start_of(driver, accepted.turn, driver.state.seq)
    async for page in read_pages(driver.journal.log, driver.journal.stream, after):
        for event in page:
            if event.turn == accepted.turn:
                events.append(event)
            elif event.turn > accepted.turn and isinstance(event, ev.TurnStarted):
                return events
    return events


async def _start_of(driver: Driver, turn: int, before: int) -> int:
    """Where a turn starts, searching back from `before`."""
    for event in driver.ctx.live.tail[:1]:
        if isinstance(event, ev.TurnStarted) and event.ask and event.turn == turn:
            return event.seq - 1
    while before > 0:
        after = max(0, before - PAGE)
        for event in await _searched(driver, after, before):
            asked = isinstance(event, ev.TurnStarted | ev.MessageQueued) and event.ask
            if asked and event.turn == turn:
                return event.seq - 1
        before = after
    return 0


def has_just_ended(driver: Driver, cursor: Cursor, only: Accepted | None) -> bool:
    """Whether the followed turn was done here between two polls, so the log has no more to tell."""
    if not (only and not only.received and (tail := driver.ctx.live.tail)):
        return False
    last = tail[-1]
    is_done = type(last) is ev.TurnEnded and last.status == "done"
    return is_done and last.turn == only.turn and cursor.seq < last.seq


async def poll(driver: Driver, cursor: Cursor, only: Accepted | None) -> Update:
    """Wait for events or text past the cursor, of one turn or of all turns."""
    driver.ctx.live.followed = True
    turn = only and await _located(driver, only)
    if not isinstance(turn, Reply) and _has_nothing_new(driver, cursor, turn):
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await driver.ctx.live.moved.wait()
                while only and not only.received and _has_nothing_new(driver, cursor, only):
                    await driver.ctx.live.moved.wait()
        turn = only and await _located(driver, only)
    if isinstance(turn, Reply):  # The cursor drops its attempt, so that shown text is taken back.
        return Update([], {cursor.seq: turn}, "", Cursor(cursor.seq), True)
    update = await _update(driver, cursor, turn)
    moved = update.cursor._replace(shows_text=cursor.shows_text, skips_steps=cursor.skips_steps)
    update = update._replace(cursor=moved)
    if notes := await _notes_at(driver, update.events):
        update = update._replace(notes=notes)
    elif only and cursor.skips_steps:
        used = [each for each in update.events if not _is_of_no_use(each, cursor)]
        update = update._replace(events=used)
    if only is None:
        update = update._replace(calls=await _earlier_calls(driver, update.events))
        if cursor.shows_text and cursor.is_first:
            update = update._replace(follows_text=await _has_given_text(driver, cursor.seq))
    if update.at_rest:
        if driver.state.is_idle:
            driver.ctx.live.tail = []
        await told_hooks.catch_up(driver.ctx)
    return update


def _has_nothing_new(driver: Driver, cursor: Cursor, only: Accepted | None) -> bool:
    if only and _reply_is_due(driver, only):
        return False
    head = _position(driver, only)
    if (head.attempt, head.offset) != (cursor.attempt, cursor.offset):
        return False
    if head.seq == cursor.seq:
        return True
    if not only or cursor.attempt or driver.state.turn.ask.marker:
        return False
    # Events that give the follower no chunk wait for the next that does, which saves a call each.
    events = driver.ctx.live.events(cursor.seq, head.seq)
    return bool(events) and all(_gives_no_chunk(each, cursor) for each in events or ())


def _gives_no_chunk(event: ev.Event, cursor: Cursor) -> bool:
    return type(event) in _BOUNDS or _is_of_no_use(event, cursor)


def _is_of_no_use(event: ev.Event, cursor: Cursor) -> bool:
    if type(event) is ev.Message:
        return event.role != "assistant"
    return type(event) in _UNUSED or (cursor.skips_steps and type(event) in _STEPS)


def _reply_is_due(driver: Driver, accepted: Accepted) -> bool:
    turn = driver.state.turn
    if accepted.turn == turn.number:
        return turn.status != "running"
    return accepted.turn < turn.number or turn.status == "waiting"


def _position(driver: Driver, only: Accepted | None) -> Cursor:
    state, live = driver.state, driver.ctx.live
    in_flight = state.turn.request and state.turn.request.seq == live.request
    if in_flight and (only is None or only.turn == state.turn.number):
        return Cursor(state.seq, live.attempt, len(live.text))
    return Cursor(state.seq)


async def _update(driver: Driver, cursor: Cursor, only: Accepted | None) -> Update:
    # All that is live is read before the first await, so that it belongs to one moment.
    state, head, text = driver.state, _position(driver, only), driver.ctx.live.text
    if cursor.shows_text and head.attempt and head.seq - cursor.seq <= PAGE:
        driver.ctx.live.shown = head.offset
    due = only is not None and _reply_is_due(driver, only)
    reply = only and await _reply_in(driver, state, only)
    count = min(PAGE, head.seq - cursor.seq)
    events = driver.ctx.live.events(cursor.seq, cursor.seq + count)
    if events is None:
        events = await driver.journal.log.read(
            driver.journal.stream, cursor.seq, count, by_bytes=True
        )
    if len(events) < head.seq - cursor.seq:
        head = Cursor(cursor.seq + len(events))
    text = text[cursor.offset if cursor.attempt == head.attempt else 0 : head.offset]
    caught_up = head.seq >= state.seq
    if only is None:
        at_rest = caught_up and not state.owners
        return Update(events, await _replies_at(driver, events), text, head, at_rest)
    passed = any(type(each) is ev.TurnStarted and each.turn > only.turn for each in events)
    events = [each for each in events if each.turn == only.turn]
    if due and (caught_up or passed) and (reply := reply or await _reply(driver, only)):
        bounds = [at for at, e in enumerate(events) if isinstance(e, ev.TurnEnded | ev.TurnResumed)]
        if bounds and type(events[bounds[-1]]) is ev.TurnEnded:
            del events[bounds[-1] + 1 :]  # A background call keeps the number of its turn.
        ends = events and isinstance(events[-1], ev.TurnEnded | ev.TurnWaiting)
        return Update(events, {events[-1].seq if ends else head.seq: reply}, "", head, True)
    return Update(events, {}, text, head, False)


async def _replies_at(driver: Driver, events: list[ev.Event]) -> dict[int, Reply]:
    replies = {}
    for event in events:
        if isinstance(event, ev.TurnEnded | ev.TurnWaiting):
            after = await _start_of(driver, event.turn, event.seq)
            whole = await _events_of(driver, Accepted(event.turn, after))
            until = [each for each in whole if each.seq <= event.seq]
            if reply := await _reply_from(driver, event.turn, until):
                replies[event.seq] = reply
    return replies
