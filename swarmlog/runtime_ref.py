"""What a handle holds of its runtime."""

import atexit
import os
import threading
from collections.abc import (
    Callable,
    Coroutine,
)
from typing import Any

from pydantic import BaseModel

from swarmlog import blocking
from swarmlog.actors.hosts.hosting import Hosting
from swarmlog.actors.turn.step_context import CLOSED
from swarmlog.definitions.swarm import DeclaredTypes
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    RuntimeClosed,
)
from swarmlog.shares import FairShares
from swarmlog.tools.user_code import current_loop

Start = Callable[[], Coroutine[Any, Any, object]]


class RuntimeRef:
    """The part of a runtime that handles hold. On Ray it can be pickled, unlike the runtime."""

    def __init__(
        self,
        start: Start | None,
        slots: int,
        types: DeclaredTypes,
        shares: FairShares,
        hosting: Hosting | None = None,
    ) -> None:
        self._start, self._size, self.types = start, slots, types
        self.send_slots = threading.Semaphore(slots)
        """Bounds the number of messages that this process has under way."""
        self.shares = shares
        self.open = hosting
        self.closed = False
        self.process: int | None = None
        """The id of the process in which the runtime is open, or is starting."""
        self.outputs: dict[tuple[str, int], type[BaseModel]] = {}
        """The `output` classes of the latest turns, by session and turn."""

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeRef, (None, self._size, self.types, self.shares, self.hosting())

    @property
    def is_inherited(self) -> bool:
        return self.process not in (None, os.getpid())

    def check_not_inherited(self) -> None:
        if self.is_inherited:
            raise ConfigurationError(
                f"This runtime was started in process {self.process}, and does not work in a fork "
                "of it. Start it only after the fork: with gunicorn, drop --preload, or send "
                "nothing while the app is imported."
            )

    def hosting(self) -> Hosting:
        self.check_not_inherited()
        if self.open is None:
            unstarted = "The runtime has not started. Use `async with`, or await `start()`."
            raise RuntimeClosed(CLOSED if self.closed else unstarted)
        return self.open

    def prepare_to_block(self) -> None:
        if self._start and not self.open and not self.closed:
            blocking.run(self._start())
            atexit.unregister(self.abandon)
            atexit.register(self.abandon)  # The last handler runs first, so before Ray's.
        if (loop := current_loop()) and self.hosting().needs(loop):
            raise InvalidRequest("send_sync would block the runtime itself here. Use `await send`.")

    def abandon(self) -> None:
        """End the lifespans of a script that never closes. Its exit waits for no turn."""
        if self.open and not self.is_inherited:
            blocking.run(self.open.close(0))
