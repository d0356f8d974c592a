"""Calling users' functions so that none can block, or bring down, the event loop."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError, describe, leaves

OnThread = Callable[[Future[Any]], None]

_in_user_code = contextvars.ContextVar("in_user_code", default=False)


@dataclass(slots=True)
class _Deadline:
    """The time by which a call is to end. It holds for the call's tasks, until the call ends."""

    at: float


_deadline = contextvars.ContextVar[_Deadline | None]("deadline", default=None)
_deadlines: WeakKeyDictionary[asyncio.Task[Any], _Deadline] = WeakKeyDictionary()


watchers: dict[asyncio.AbstractEventLoop, Callable[[float], AbstractAsyncContextManager[None]]] = {}
"""On an actor's loop, what surrounds each call, given its timeout, so that it is not cut short."""


def is_overdue(task: asyncio.Task[Any] | None) -> bool:
    """Whether the task runs a call that is past its timeout. Any thread may ask."""
    deadline = _deadlines.get(task) if task else None
    return deadline is not None and deadline.at < time.monotonic()


class Aborted(SwarmlogError):
    """Your function raised an exception that cannot safely be passed on as it is.

    Examples are `SystemExit` and an exception group. The original is this error's `__cause__`.
    """


class Returned(NamedTuple):
    """A function's result or exception, as a value: futures replace or refuse some exceptions."""

    value: Any = None
    error: BaseException | None = None


def in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Run a function in a new thread, so that it neither queues behind others nor delays exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()  # A thread cannot be cancelled, and must not look so.

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(ordinary(error))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="swarmlog-call", daemon=True).start()
    return future


async def call(function: Callable[[], Any], timeout: float = math.inf) -> Any:
    """Await a sync or async function. It raises only an `Exception`, or the caller's cancel."""
    value, error = await run(function, timeout=timeout)
    if error is not None:
        raise ordinary(error)
    return value


async def run(
    function: Callable[[], Any], on_thread: OnThread | None = None, timeout: float = math.inf
) -> Returned:
    """As `call`, but it returns the exception just as that was raised.

    `on_thread` is told of the function's thread, which outlives a cancel. The caller enforces
    `timeout`, which is given here only for the watchdogs.
    """
    if timeout < math.inf and watchers and (watcher := watchers.get(asyncio.get_running_loop())):
        async with watcher(timeout):
            return await _run(function, on_thread, timeout)
    return await _run(function, on_thread, timeout)


async def _run(function: Callable[[], Any], on_thread: OnThread | None, timeout: float) -> Returned:
    if inspect.iscoroutinefunction(function):
        return await _awaited(function, timeout)
    thread = in_thread(lambda: _called(function))
    if on_thread:
        on_thread(thread)
    returned: Returned = await asyncio.wrap_future(thread)
    if issubclass(type(returned.value), Awaitable):
        return await _awaited(lambda: returned.value, timeout)
    return returned


@contextmanager
def guarded() -> Iterator[None]:
    """Guard users' code that runs in the caller's own task. It raises what `call` would."""
    token = _enter_user_code()
    try:
        yield
    except BaseException as error:
        if _is_cancel(error) or (replacement := ordinary(error)) is error:
            raise
        raise replacement from replacement.__cause__
    finally:
        with suppress(ValueError):  # The collector closes a coroutine in another context.
            _in_user_code.reset(token)


def ordinary(error: BaseException) -> Exception:
    """Return the error as an `Exception` that any caller can handle, unwrapping a group."""
    first, *others = found = list(leaves(error))
    for each in found:
        if isinstance(each, RuntimeClosed | Outage):  # The turn goes on later, and must not fail.
            return each
    is_stop = isinstance(first, StopIteration | StopAsyncIteration)
    if isinstance(first, Exception) and not (others or is_stop):
        return first
    aborted = Aborted(describe(error))
    aborted.__cause__ = error
    return aborted


def _called(function: Callable[[], Any]) -> Returned:
    try:
        return Returned(function())
    except BaseException as error:
        return Returned(error=error)


async def _awaited(function: Callable[[], Awaitable[Any]], timeout: float) -> Returned:
    """Await a function in its own task, which isolates its cancels and context variables."""

    async def contained() -> Returned:
        _enter_user_code()
        deadline = _Deadline(time.monotonic() + timeout)
        if timeout < math.inf and (task := asyncio.current_task()):
            _deadlines[task] = deadline
            _deadline.set(deadline)
        try:
            return Returned(await function())
        except BaseException as error:
            return Returned(error=error)
        finally:
            deadline.at = math.inf

    try:
        returned = await asyncio.create_task(contained())
    except asyncio.CancelledError as error:
        returned = Returned(error=error)
    if returned.error is not None and _is_cancel(returned.error):
        raise returned.error
    return returned


def _enter_user_code() -> contextvars.Token[bool]:
    if (loop := asyncio.get_running_loop()).get_task_factory() is None:
        loop.set_task_factory(_new_task)
    return _in_user_code.set(True)


def _new_task(loop: asyncio.AbstractEventLoop, coro: Any, **keywords: Any) -> asyncio.Task[Any]:
    """An exit in any task stops its whole loop, so tasks that users' code starts cannot exit."""
    if not (_in_user_code.get() and inspect.iscoroutine(coro)):
        return asyncio.Task(coro, loop=loop, **keywords)

    async def without_exits() -> Any:
        try:
            return await coro
        except (SystemExit, KeyboardInterrupt) as error:
            raise Aborted(describe(error)) from error

    task = asyncio.Task(without_exits(), loop=loop, **keywords)
    if deadline := _deadline.get():
        _deadlines[task] = deadline
    task.add_done_callback(lambda _: coro.close())  # A cancel may have come before its start.
    return task


def _is_cancel(error: BaseException) -> bool:
    """Whether the running task is being cancelled, which users' code can only imitate."""
    if not (isinstance(error, asyncio.CancelledError) and current_loop()):
        return False
    return (task := asyncio.current_task()) is not None and task.cancelling() > 0


def current_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
