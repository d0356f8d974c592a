"""Carrying the actors' log records and spans, by way of the supervisor, to the caller's process."""

import asyncio
import logging
import time
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayError

from swarmlog.actors.hosts.ray.directory import NAMESPACE
from swarmlog.tracing import traces
from swarmlog.tracing.context import FinishedSpan

logger = logging.getLogger("swarmlog")

MAX_RECORDS = 10_000
"""How many records may wait for a slow caller. Past that, the oldest are dropped."""
BATCH_SECONDS = 0.05


class LogForwarder(QueueHandler):
    def __init__(self, supervisor: str, is_traced: bool) -> None:
        logging.Handler.__init__(self)
        self._supervisor = ray.get_actor(supervisor, namespace=NAMESPACE)
        self._loop = asyncio.get_running_loop()
        self._batch: list[logging.LogRecord | FinishedSpan] = []
        if is_traced:  # The first provider stands, so this comes before users' modules set theirs.
            from swarmlog.tracing.sdk import Forwarder

            Forwarder(self.enqueue).install()

    def take_over_logger(self, level: int) -> None:
        """This comes after users' modules, which may set handlers of their own."""
        logger.setLevel(level)
        logger.handlers, logger.propagate = [self], False

    def enqueue(self, record: logging.LogRecord | FinishedSpan) -> None:
        self._loop.call_soon_threadsafe(self._add, record)

    async def drain(self) -> None:
        await asyncio.sleep(0)
        with suppress(RayError):
            await self._send()

    def _add(self, record: logging.LogRecord | FinishedSpan) -> None:
        if not self._batch:
            self._loop.call_later(BATCH_SECONDS, self._send)
        self._batch.append(record)

    def _send(self) -> Any:
        batch, self._batch = self._batch, []
        return self._supervisor.put_logs.remote(batch)


def handle_logs(supervisor: Any) -> None:
    """Pass records to the caller's handlers, in a thread, until the supervisor has closed."""
    while ray.is_initialized():
        try:
            if (records := ray.get(supervisor.get_logs.remote())) is None:
                return
        except ActorUnavailableError:  # It is being restarted.
            time.sleep(0.1)
        except RayError:
            return
        else:
            for record in records:
                if isinstance(record, FinishedSpan):
                    traces.record(record)
                else:
                    logger.handle(record)
