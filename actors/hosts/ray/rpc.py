"""Batched RPC: many calls to one actor share few Ray calls, since each costs a millisecond.

An exchange is one Ray call. It takes all the requests that are waiting, and returns as soon as
there is any reply, to them or to earlier ones. So a slow request holds back no other, and none
counts against the actor's concurrency. A caller has at most two exchanges under way: the newer one
releases the older.
"""

import asyncio
import copyreg
import gc
import itertools
import logging
import pickle
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ray import cloudpickle
from ray.exceptions import RayError

from swarmlog.actors.remote import ActorLost
from swarmlog.actors.requests import Private
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.definitions.model import ModelObject, ProviderError
from swarmlog.events.errors import (
    InvalidRequest,
    Overloaded,
    RuntimeClosed,
    SwarmlogError,
    describe,
)
from swarmlog.events.values import new_id
from swarmlog.projections.request import ModelMessage, ModelRequest

logger = logging.getLogger("swarmlog")
P = ParamSpec("P")
T = TypeVar("T")
Host = TypeVar("Host")

MAX_OPEN_CALLS = 100_000
POLL_SECONDS = 20.0
_QUIET_SECONDS = 5
FORGET_SECONDS = 600.0
"""How long an actor keeps the calls of a caller that has gone quiet."""

Request = tuple[int, bytes | None]
"""A call's number (0 if it wants no reply), and the call, or None to cancel it."""
Response = tuple[int, int, Any]
_RESULT, _ERROR, _PROGRESS = range(3)
_PIECE = 96 * 1024


def _load_private(data: bytes) -> Private:
    try:
        return Private(*cloudpickle.loads(data))
    except (Exception, SystemExit) as error:  # An exit would leave the actor hanging.
        raise InvalidRequest(f"deps or output cannot be loaded: {describe(error)}") from error


# Users' own objects need cloudpickle. Everything else is plain, and pickle is faster for it.
copyreg.pickle(Private, lambda private: (_load_private, (cloudpickle.dumps(tuple(private)),)))


def _load_model(data: bytes) -> ModelObject:
    try:
        return ModelObject(cloudpickle.loads(data))
    except (Exception, SystemExit) as error:
        raise InvalidRequest(f"A function's model cannot be loaded: {describe(error)}") from error


copyreg.pickle(ModelObject, lambda given: (_load_model, (cloudpickle.dumps(given.model),)))


def _request(fields: tuple[Any, ...], messages: list[tuple[Any, ...]]) -> ModelRequest:
    whole = list(map(partial(tuple.__new__, ModelMessage), messages))
    return tuple.__new__(ModelRequest, (*fields[:3], whole, *fields[4:]))


# Pickle runs Python code for each named tuple, and none for a plain one.
copyreg.pickle(
    ModelRequest, lambda r: (_request, ((*r[:3], None, *r[4:]), list(map(tuple, r.messages))))
)


def _in_pieces(data: bytes) -> list[bytes]:
    """Ray puts an argument of over 100 KiB in its object store, which only pays for far more."""
    if len(data) > 50 * _PIECE:
        return [data]
    return [data[at : at + _PIECE] for at in range(0, len(data), _PIECE)]


class RpcClient(Generic[Host]):
    """The caller's end of the RPC. It belongs to one event loop, and once broken it stays so."""

    def __init__(self, actor: Any, id: str) -> None:
        self.actor, self.id = actor, id
        self.broken = False
        self.is_retiring = False
        """Whether the actor is only finishing its work. Only a client that watches it knows."""
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._calls: dict[int, tuple[asyncio.Future[Any], Any]] = {}
        self._requests: list[Request] = []
        self._urgent = self._scheduled = False
        self._exchanges: deque[Any] = deque()
        self._caller, self._sent, self._last_sent = "", 0, -FORGET_SECONDS

    async def call(
        self,
        method: Callable[Concatenate[Host, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        if self.broken:
            raise ActorLost(self.id)
        if len(self._calls) >= MAX_OPEN_CALLS:
            raise Overloaded(f"{MAX_OPEN_CALLS:,} calls are waiting for one actor. Try later.")
        progress = kwargs.get("progress")
        name = method.__name__ if "." in method.__qualname__ else method
        try:
            data = pickle.dumps((name, args, progress is not None))
        except Exception as error:
            raise InvalidRequest(
                "A function's model, deps and output must be picklable to reach an actor: "
                f"{describe(error)}"
            ) from error
        is_idle = not self._calls and not self._exchanges
        if is_idle and time.monotonic() - self._last_sent > FORGET_SECONDS / 2:
            self._caller, self._sent = new_id(), 0  # The actor may have dropped the old caller id.
        number = next(self._numbers)
        reply: asyncio.Future[T] = self._loop.create_future()
        self._calls[number] = reply, progress
        self._post((number, data))
        try:
            return await reply
        finally:
            if self._calls.pop(number, None) and not self._loop.is_closed():
                self._post((number, None))

    def tell(self, method: Callable[[Host, str], None], argument: str) -> None:
        self._requests.append((0, pickle.dumps((method.__name__, (argument,), False))))

    def watch(self) -> None:
        """Break as soon as the actor dies, even while nothing is asked of it."""

        async def watch() -> None:
            with suppress(RayError):
                await self.actor.until_retiring.remote()
                self.is_retiring = True
            await until_death(self.actor)
            self._break()

        self._watcher = self._loop.create_task(watch())

    def _post(self, request: Request) -> None:
        self._requests.append(request)
        self._urgent = True
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._send)

    def _send(self) -> None:
        self._scheduled = False
        under_way = len(self._exchanges)
        needed = self._urgent or (self._calls and not under_way)
        if self.broken or under_way == 2 or not needed:
            return
        requests, self._requests, self._urgent = self._requests, [], False
        known = self._sent > under_way
        try:
            data = pickle.dumps((self._caller, self._sent, known, requests))
            exchange = self.actor.exchange.remote(*_in_pieces(data))
        except Exception:
            logger.warning("An actor could not be called.", exc_info=True)
            self._break()
            return
        self._exchanges.append(exchange)
        self._sent, self._last_sent = self._sent + 1, time.monotonic()
        if not under_way:
            self._receiver = self._loop.create_task(self._receive())

    async def _receive(self) -> None:
        while self._exchanges:
            try:
                responses = await self._exchanges[0]
            except RayError:
                self._break()
                return
            self._exchanges.popleft()
            for response in pickle.loads(responses):
                self._deliver(*response)
            self._schedule()

    def _deliver(self, number: int, kind: int, value: Any) -> None:
        if number not in self._calls:
            return
        if kind == _PROGRESS:
            self._calls[number][1](value)
            return
        reply, _ = self._calls.pop(number)
        if not reply.done():
            (reply.set_result if kind == _RESULT else reply.set_exception)(value)

    def _break(self) -> None:
        self.broken = True
        calls, self._calls = self._calls, {}
        for reply, _ in calls.values():
            if not reply.done():
                reply.set_exception(ActorLost(self.id))


async def until_death(actor: Any) -> None:
    with suppress(RayError):
        await actor.wait_forever.remote()


def _picklable(number: int, kind: int, value: Any) -> Response:
    try:
        pickle.dumps(value)
    except Exception as error:
        return number, _ERROR, SwarmlogError(f"An actor's answer cannot be sent: {describe(error)}")
    return number, kind, value


class _Mailbox:
    """One caller's running calls, and the responses that wait for its next exchange."""

    def __init__(self) -> None:
        self.expected = 0
        self.early: asyncio.Future[None] | None = None
        """Holds an exchange that has overtaken the one before it."""
        self.waiter: asyncio.Future[None] | None = None
        self.responses: list[Response] = []
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self.seen = time.monotonic()

    def put(self, number: int, kind: int, value: Any) -> None:
        self.responses.append((number, kind, value))
        self.wake()

    def wake(self) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class RpcServer:
    """The actor's end of the RPC, which serves the methods of `host`."""

    host: Any

    def __init__(self) -> None:
        self._mailboxes: dict[str, _Mailbox] = {}
        self._retiring = asyncio.Event()
        # Sessions hold many small objects that form no cycles, and are costly to scan in vain.
        # Exceptions and users' code do form some, so a full collection follows each 500,000 more.
        gc.freeze()
        gc.set_threshold(20_000, 5, 5)

    async def wait_forever(self) -> None:
        """Never returns, so that its caller learns at once of this actor's death."""
        await asyncio.Event().wait()

    async def until_retiring(self) -> None:
        await self._retiring.wait()

    async def retire(self) -> None:
        """Send callers elsewhere, and return once nothing has been asked for some seconds."""
        self._retiring.set()
        quiet = 0
        while quiet < _QUIET_SECONDS:
            await asyncio.sleep(1)
            quiet = 0 if self.is_busy() else quiet + 1

    def is_busy(self) -> bool:
        recently = time.monotonic() - 1
        return any(box.tasks or box.seen > recently for box in self._mailboxes.values())

    async def ping(self) -> None:
        pass

    async def exchange(self, *pieces: bytes) -> bytes:
        """Ray passes bytes as they are, and takes far longer than pickle over anything else."""
        responses = await self._exchange(*pickle.loads(b"".join(pieces)))
        try:
            return pickle.dumps(responses)
        except Exception:  # One result that cannot be pickled must not fail the others.
            return pickle.dumps([_picklable(*each) for each in responses])

    async def _exchange(
        self, caller: str, number: int, known: bool, requests: list[Request]
    ) -> list[Response]:
        """`known` says that this caller has had an answer before."""
        loop = asyncio.get_running_loop()
        box = self._mailboxes.get(caller) or self._open(caller, known)
        if number != box.expected:
            box.early = loop.create_future()
            await box.early
        box.expected, box.seen = number + 1, time.monotonic()
        box.wake()
        for request in requests:
            self._take(box, *request)
        waiter = box.waiter = loop.create_future()
        if box.early and not box.early.done():
            box.early.set_result(None)
        if not box.responses and box.tasks:
            timer = loop.call_later(POLL_SECONDS, box.wake)
            await waiter
            timer.cancel()
        else:
            await asyncio.sleep(0)  # The exchange before this one takes its share first.
        responses, box.responses = box.responses, []
        return responses

    def _open(self, caller: str, known: bool) -> _Mailbox:
        if known:
            raise ActorLost(f"Caller {caller} was forgotten, in a restart or a long silence.")
        long_ago = time.monotonic() - FORGET_SECONDS
        for gone in [name for name, box in self._mailboxes.items() if box.seen < long_ago]:
            for task in self._mailboxes.pop(gone).tasks.values():
                task.cancel()
        return self._mailboxes.setdefault(caller, _Mailbox())

    def _take(self, box: _Mailbox, number: int, data: bytes | None) -> None:
        if data is None:
            if task := box.tasks.pop(number, None):
                task.cancel()
        elif number:
            box.tasks[number] = asyncio.create_task(self._serve(box, number, data))
        else:
            name, args, _ = pickle.loads(data)
            getattr(self.host, name)(*args)

    async def _serve(self, box: _Mailbox, number: int, data: bytes) -> None:
        try:
            name, args, with_progress = pickle.loads(data)
            kwargs = {"progress": partial(box.put, number, _PROGRESS)} if with_progress else {}
            method = partial(name, self.host) if callable(name) else getattr(self.host, name)
            box.put(number, _RESULT, await method(*args, **kwargs))
        except (SwarmlogError, ProviderError) as error:
            box.put(number, _ERROR, error)
        except asyncio.CancelledError:
            if number in box.tasks:  # The caller still waits: the host has cut its own work off.
                box.put(number, _ERROR, RuntimeClosed(CLOSED))
            raise
        except Exception as error:
            logger.exception("A call to an actor failed.")
            box.put(number, _ERROR, SwarmlogError(describe(error)))
        finally:
            box.tasks.pop(number, None)
