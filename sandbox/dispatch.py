"""Taking a job to a monitor, from a pool that keeps a few warm.

Jobs run on this machine, unless `use` names another host, as Ray's actors do.
"""

import asyncio
import json
import os
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from swarmlog.sandbox.errors import SandboxBusy, SandboxLost, SandboxUnavailable
from swarmlog.sandbox.imports import import_path
from swarmlog.sandbox.job import Job, Outcome, Started, receive, send

Host = Callable[[Job], Awaitable[Outcome]]

QUEUE_SECONDS = 30
"""How long a run waits while the sandbox is full."""
GRACE_SECONDS = 10
"""How long a monitor may take to start, or to clear up, before it counts as lost."""
_TICK = 0.02
_WARM = 4
_AT_ONCE = max(16, 4 * (os.cpu_count() or 1))

# The fork orphans the monitor, since Ray kills a worker's children as the worker exits. The bare
# package spares it swarmlog/__init__.py, which would triple its size and the time that it takes.
_BOOT = """
import json, os, sys, types
if os.fork(): os._exit(0)
os.setsid()
sys.path += json.loads(sys.argv[1])
sys.modules["swarmlog"] = package = types.ModuleType("swarmlog")
package.__path__ = [sys.argv[2]]
from swarmlog.sandbox.monitor import serve
serve()
"""
_INHERITED = ("PATH", "TMPDIR", "LD_LIBRARY_PATH", "MONTY_BIN", "PYTHONUSERBASE")

_capacity = threading.Semaphore(_AT_ONCE)
_connections: set[socket.socket] = set()
_idle: dict[bool, list[socket.socket]] = {True: [], False: []}
"""Idle monitors, by whether they serve the interpreter. Those have threads, so must not fork."""


async def run_here(job: Job) -> Outcome:
    stop = threading.Event()
    running = asyncio.wrap_future(_start(job, stop))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stop.set()
        await outlast(running)
        if isinstance(error := running.result().error, SandboxLost):
            raise error from None
        raise


_host: Host = run_here


def use(host: Host) -> None:
    """Send all further jobs of this process to `host`."""
    global _host
    _host = host


async def run(job: Job) -> Outcome:
    return await _host(job)


async def outlast(future: asyncio.Future[Any]) -> None:
    """Wait for a run to stop, however often the waiting is cancelled."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])


def _start(job: Job, stop: threading.Event) -> Future[Outcome]:
    """Run a job on this machine. The future is done only when its processes are gone."""
    future: Future[Outcome] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(perform(job, stop))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="swarmlog-sandbox", daemon=True).start()
    return future


def perform(job: Job, stop: threading.Event) -> Outcome:
    """Run a job to its end, or until `stop` is set. Either way, nothing of it is left."""
    deadline = time.monotonic() + QUEUE_SECONDS
    while not _capacity.acquire(timeout=_TICK):
        if stop.is_set() or time.monotonic() > deadline:
            busy = f"Nothing ran: {_AT_ONCE} other runs kept the sandbox full. Try again later."
            return Outcome(SandboxBusy(busy))
    try:
        idle = _idle[job.kind == "interpreted"]
        connection = _take(idle)
        outcome = _await_outcome(connection, job, stop)
        if outcome.last or len(idle) >= _WARM:
            _close(connection)
        else:
            idle.append(connection)
        return outcome
    except OSError as error:
        return Outcome(SandboxUnavailable(f"The sandbox could not start: {error}."))
    finally:
        _capacity.release()


def _await_outcome(connection: socket.socket, job: Job, stop: threading.Event) -> Outcome:
    started, stopping = None, False
    deadline = time.monotonic() + job.limits.timeout_ms / 1000 + GRACE_SECONDS
    with suppress(EOFError, OSError):
        send(connection, job)
        while time.monotonic() < deadline:
            if stop.is_set() and not stopping:
                connection.shutdown(socket.SHUT_WR)  # The monitor takes this for our death.
                stopping, deadline = True, time.monotonic() + GRACE_SECONDS
            if _is_readable(connection, _TICK):
                message: Started | Outcome = receive(connection)
                if isinstance(message, Outcome):
                    return message._replace(last=message.last or stopping)
                started = message
    if started:
        from swarmlog.sandbox import process_group

        process_group.end(started.session)
        if started.scratch:
            process_group.remove(started.scratch)
    lost = "The process that watched the run died or stopped answering. Try again."
    return Outcome(SandboxLost(lost), last=True)


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    with selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(seconds))


def _take(idle: list[socket.socket]) -> socket.socket:
    with suppress(IndexError):
        while _is_readable(connection := idle.pop(), 0):  # That monitor has died.
            _close(connection)
        return connection
    ours, theirs = socket.socketpair()
    _connections.add(ours)
    ours.settimeout(GRACE_SECONDS)
    path = json.dumps(import_path())
    with theirs:
        subprocess.run(
            [sys.executable, "-I", "-c", _BOOT, path, str(Path(__file__).absolute().parents[1])],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            cwd="/",
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            start_new_session=True,
        )
    return ours


def _close(connection: socket.socket) -> None:
    _connections.discard(connection)
    connection.close()


def _disown() -> None:
    """A forked child must neither share its parent's monitors nor keep them alive."""
    global _capacity
    _capacity = threading.Semaphore(_AT_ONCE)
    for connection in list(_connections):
        _close(connection)
    for idle in _idle.values():
        idle.clear()


os.register_at_fork(after_in_child=_disown)
