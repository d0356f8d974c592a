"""Ending the actors that live but no longer answer, so that they are replaced."""

import asyncio
import os
import sys
import threading
import time
import traceback
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from swarmlog.tools import user_code

# Silence is counted in waits, not read from a clock, since the watcher may itself be paused.
_BLOCKED_SECONDS = 3
_SILENT_SECONDS = 12
"""A shorter silence may only mean that the machine is busy."""
_PING_SECONDS = 5


def exit_when_blocked(loop: asyncio.AbstractEventLoop) -> None:
    """End this process if users' code holds its event loop past that code's timeout."""
    thread = threading.get_ident()

    def watch() -> None:
        while True:
            time.sleep(1)
            if not user_code.is_overdue(task := asyncio.current_task(loop)):
                continue
            loop.call_soon_threadsafe((has_run := threading.Event()).set)
            is_blocked = not any(has_run.wait(1) for _ in range(_BLOCKED_SECONDS))
            if is_blocked and asyncio.current_task(loop) is task:
                where = traceback.format_stack(sys._current_frames()[thread], limit=5)
                # The logger needs the loop. Ray passes on what an actor prints.
                print(
                    "ERROR: An async function has blocked its actor past its timeout, so the actor "
                    "is replaced. Make the function sync, or use asyncio.to_thread.\n",
                    *where,
                    sep="",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)

    threading.Thread(target=watch, name="swarmlog-watchdog", daemon=True).start()


async def kill_when_silent(actor: Any, seconds: float) -> None:
    """This covers what the actor cannot see itself, such as code that never frees the GIL."""

    async def ping() -> None:
        with suppress(RayError):
            await actor.ping.remote()

    while True:
        await asyncio.sleep(_PING_SECONDS)
        answer, waited = asyncio.create_task(ping()), 0
        while not (await asyncio.wait([answer], timeout=1))[0]:
            if (waited := waited + 1) > max(seconds + _BLOCKED_SECONDS, _SILENT_SECONDS):
                ray.kill(actor)
                return


def restart_when_silent(supervisor: Any, closed: threading.Event) -> None:
    """Watch the supervisor from a thread of the caller. One that is starting is left alone."""
    was_up = True
    while not closed.wait(2) and ray.is_initialized():
        answer = supervisor.ping.remote().future()
        if any(wait([answer], 1).done for _ in range(_SILENT_SECONDS)):
            was_up = answer.exception() is None
        elif was_up and not closed.is_set() and ray.is_initialized():
            ray.kill(supervisor, no_restart=False)
            was_up = False
