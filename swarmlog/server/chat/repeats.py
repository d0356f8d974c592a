"""Telling a repeat of a request of OpenAI's from a new one. Its SDKs retry with no key."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from swarmlog.actors.session.streaming import Accepted
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.server.access import COMPLETION, SessionAccess
from swarmlog.server.chat.messages import UiMessage
from swarmlog.server.chat.sessions import ChatSession

_RETRY_SECONDS = 120
"""OpenAI's SDKs wait a minute at most before each of their two retries."""
_TIMEOUT_SECONDS = 30 * 60
"""They give each of the three attempts ten minutes."""
_DAY = 24 * 3600

Reach = Callable[[str], Awaitable[SessionAccess]]


class Asked(NamedTuple):
    messages: list[UiMessage]
    caller: list[str | None]
    fingerprint: str
    key: str | None
    retries: str | None
    """How many attempts came before, as OpenAI's SDKs say. Other clients do not."""
    is_streamed: bool
    metadata: dict[str, Any] | None

    @property
    def keywords(self) -> dict[str, Any]:
        return {"metadata": self.metadata, "is_followed": self.is_streamed}

    @property
    def is_retry(self) -> bool:
        return self.retries not in (None, "0")

    def key_of(self, repeat: int | str) -> str:
        """No header holds a line break, so no `Idempotency-Key` can be mistaken for these."""
        return f"chat\n{self.fingerprint[:32]}\n{repeat}"


class RequestTurn(NamedTuple):
    chat: ChatSession
    accepted: Accepted
    needs_retry: bool = False
    """Whether the turn failed under an earlier attempt, and is to go on from where it stopped."""


class Repeats:
    """Stores each request's message, unless an earlier attempt has."""

    def __init__(self) -> None:
        self._choosing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._answered: OrderedDict[tuple[str, int], float] = OrderedDict()
        """When the answer of each recent turn went out to a client that was still there."""

    def note_answered(self, chat: ChatSession, turn: int) -> None:
        now, answered = ambient.now(), self._answered
        answered.pop((chat.stream, turn), None)
        answered[chat.stream, turn] = now
        while next(iter(answered.values())) < now - _RETRY_SECONDS:
            answered.popitem(last=False)

    async def send_to(self, chat: ChatSession, asked: Asked) -> RequestTurn:
        if (key := asked.key) is None:
            # The key counts the equal requests, so two that arrive together get the same one.
            equal = await chat.sent_under(asked.key_of(""))
            if equal and await _has_just_failed(chat, Accepted.of(equal[-1]), asked):
                return RequestTurn(chat, Accepted.of(equal[-1]), needs_retry=True)
            if equal and (
                await self._is_repeated(chat, equal[-1], asked)
                or await _still_waits(chat, equal[-1], asked)
            ):
                return RequestTurn(chat, Accepted.of(equal[-1]))
            key = asked.key_of(len(equal))
        elif accepted := await chat.sent(key):
            return RequestTurn(chat, accepted)
        async with chat.comparison() as comparison:
            replaces, _ = await comparison.placement(asked.messages[:-1])
        accepted = await chat.send(asked.messages[-1], key, replaces=replaces, **asked.keywords)
        return RequestTurn(chat, accepted)

    async def send_anew(self, reach: Reach, asked: Asked) -> RequestTurn:
        """A new session's id follows from the request, so a repeat finds it from any server."""
        key, (*earlier, last) = asked.key or asked.key_of(0), asked.messages
        imported: dict[str, Any] = {"earlier": earlier, "imported_as": asked.fingerprint}
        # Equal requests choose their session one after the other, so that each sees the one before.
        async with self._choosing.setdefault(asked.fingerprint, asyncio.Lock()):
            chat = await self._session_for(reach, asked)
            if accepted := await chat.sent(key):
                return RequestTurn(chat, accepted, await _has_just_failed(chat, accepted, asked))
            return RequestTurn(chat, await chat.send(last, key, **imported, **asked.keywords))

    async def _session_for(self, reach: Reach, asked: Asked) -> ChatSession:
        if asked.key:
            return ChatSession(await reach(_derived_id(asked.caller, asked.key)))
        free, last = await _next_session(reach, asked, today := int(ambient.now() // _DAY))
        if not (last := last or (await _next_session(reach, asked, today - 1))[1]):
            return free
        equal = await last.sent_under(asked.key_of(""))
        if equal and await _has_just_failed(last, Accepted.of(equal[0]), asked):
            return last
        if asked.retries == "0":
            return free
        # With no message, that attempt was cut off after its import.
        return last if not equal or await self._is_repeated(last, equal[0], asked) else free

    async def _is_repeated(self, chat: ChatSession, sent: ev.Event, asked: Asked) -> bool:
        if await chat.access.is_running(sent.turn):
            return True
        if not asked.is_retry or sent.turn != (await chat.state()).last_accepted:
            return False
        if any(each.role == "user" for each in asked.messages[:-1]):
            return ambient.now() - sent.time < _TIMEOUT_SECONDS
        # People say "yes" or "hi" again and again, and a first attempt may never have arrived.
        return (chat.stream, sent.turn) not in self._answered and await _has_just_stopped(chat)


async def _has_just_failed(chat: ChatSession, sent: Accepted, asked: Asked) -> bool:
    """Vercel's SDK and LangChain.js repeat a 502 whatever its headers say, and mark no retry.

    A new turn would run the failed one's tools again. A stream's failure has no such status.
    """
    if asked.is_streamed or asked.key:
        return False
    state = await chat.state()
    if state.turn.status != "failed" or not sent.turn == state.turn.number == state.last_accepted:
        return False
    return await _has_just_stopped(chat)


async def _has_just_stopped(chat: ChatSession) -> bool:
    stop = await chat.last_stop()
    return stop is not None and ambient.now() - stop.time < _RETRY_SECONDS


async def _still_waits(chat: ChatSession, sent: ev.Event, asked: Asked) -> bool:
    """The same words again add nothing to a wait, unless others have come in between."""
    state = await chat.state()
    is_open = sent.turn >= state.turn.number + (not state.turn.is_open)
    return is_open and (asked.is_retry or sent.turn == state.last_accepted)


async def _next_session(
    reach: Reach, asked: Asked, day: int
) -> tuple[ChatSession, ChatSession | None]:
    """The first free one of the day's sessions for equal requests, and the one before it."""

    async def numbered(number: int) -> ChatSession:
        return ChatSession(await reach(_derived_id(asked.fingerprint, day, number)))

    taken, free = 0, 1
    while not (await numbered(free)).access.is_new:
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (taken, middle) if (await numbered(middle)).access.is_new else (middle, free)
    return await numbered(free), await numbered(taken) if taken else None


def _derived_id(*parts: Any) -> str:
    return COMPLETION + Blob.of([*parts]).digest[:24]
