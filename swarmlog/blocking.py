"""Running the async API from code that has no event loop."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import wait
from typing import Any, TypeVar

from swarmlog.events.errors import InvalidRequest
from swarmlog.tools.user_code import current_loop

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run the coroutine on a loop that outlives the call, so that turns go on between calls."""
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="swarmlog-loop", daemon=True).start()
    if _loop is current_loop():
        work.close()
        raise InvalidRequest("A blocking call here would wait for itself. Use the async form.")
    future = asyncio.run_coroutine_threadsafe(work, _loop)
    try:
        # A Ctrl-C that comes just as a wait begins does not wake it, so no wait is endless.
        while not wait([future], timeout=0.2).done:
            pass
        return future.result()
    finally:
        future.cancel()


def _forget() -> None:
    """Drop the loop in a forked child, which does not inherit the loop's thread."""
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_forget)
