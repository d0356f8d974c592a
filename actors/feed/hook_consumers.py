"""The consumers of the hooks that are told and of adapters' `set`, in one process.

Their deliveries are stored in the commit of their events, and belong to the process that made it.
So a hook runs where its turn's `deps` and configuration are, and hears of nothing that was stored
while it was not set. Each adapter has a consumer of its own, so that one that fails holds up no
other.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from swarmlog.actors.feed.consumer import Consumer, Deliver
from swarmlog.actors.suspects import Suspects
from swarmlog.definitions.hooks import Hooks, method
from swarmlog.events import ambient
from swarmlog.events.consumers import Delivery, new_delivery_id
from swarmlog.events.failures import with_code
from swarmlog.events.log import ANYWHERE, Append, Log, stream_name
from swarmlog.tools.hook_calls import HookFailed

PATIENCE = 0.5
"""Seconds for which a reply, or a change of state, waits for its hooks and adapters."""
LONGEST_PAUSE = 5.0
"""The pause between an adapter's attempts stays short, since a `get` may be waiting for it."""

HOOKS = "hooks"
ADAPTERS = ("history_adapter", "state_adapter", "storage_adapter", "ban_adapter")
_TOLD = ("on_event", "on_waiting", "on_agent_changed", "on_stack_changed", "logger")

being_told: ContextVar[str | None] = ContextVar("being_told", default=None)
"""`HOOKS` or an adapter's name, in the code that is being told. It must not wait for itself."""


class Notice(NamedTuple):
    """An event that is about to be stored, and how to tell `HOOKS` or an adapter of it."""

    receiver: str
    stream: str
    seq: int
    deliver: Deliver


def _receivers_in(hooks: Hooks) -> set[str]:
    adapters = {name for name in ADAPTERS if method(getattr(hooks, name), "set")}
    return adapters | {HOOKS for name in _TOLD if getattr(hooks, name)}


class HookConsumers:
    """`reader` gives, for a receiver and a stream, what tells of events that are not in memory."""

    def __init__(
        self,
        log: Log,
        swarm: str,
        owner: str,
        reader: Callable[[str, str], Deliver],
        suspects: Suspects | None = None,
    ) -> None:
        self._suspects = suspects
        self._log, self._swarm, self._owner, self._reader = log, swarm, owner, reader
        self._consumers: dict[str, Consumer] = {}

    def serve(self, hooks: Iterable[Hooks]) -> None:
        """Retry these hooks' deliveries, and take them over from processes that have died."""
        receivers = {receiver for each in hooks for receiver in _receivers_in(each)}
        for receiver in (HOOKS, *ADAPTERS):
            if receiver in receivers or receiver in self._consumers:
                self._consumer(receiver).scan(receiver in receivers)

    async def close(self, drain: float) -> None:
        deadline = ambient.monotonic() + drain
        for receiver in (HOOKS, *ADAPTERS):  # Hooks go first, since they may change state.
            if consumer := self._consumers.get(receiver):
                await consumer.close(deadline - ambient.monotonic())

    @contextmanager
    def telling(self, notices: Sequence[Notice]) -> Iterator[list[Append]]:
        """Surround a commit, which must include the appends that this gives."""
        deliveries: list[Delivery] = []
        ready: dict[tuple[Consumer, str], dict[int, Deliver]] = {}
        for receiver, stream, seq, deliver in notices:
            consumer = self._consumer(receiver)
            deliveries.append(
                new := Delivery(new_delivery_id(), consumer.name, stream, seq, self._owner)
            )
            ready.setdefault((consumer, stream), {})[new.id] = partial(_tell, receiver, deliver)
        with ExitStack() as stack:
            for (consumer, stream), own in ready.items():
                stack.enter_context(consumer.committing(stream, own))
            yield [Append(notices[0].stream, ANYWHERE, deliveries=deliveries)] if notices else []

    async def catch_up(self, streams: Iterable[str], seconds: float | None = None) -> None:
        """Wait briefly for the attempts that this process is making for these streams."""
        consumers = self._consumers.values()
        if busy := [(c, stream) for stream in streams for c in consumers if c.working_on(stream)]:
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE if seconds is None else seconds):
                    for consumer, stream in busy:
                        await consumer.until_idle(stream)

    async def wait_for_changes(
        self, adapter: str, client: str, seconds: float, askers: Collection[str] = ()
    ) -> None:
        """Wait until the adapter has heard all that is due of the client, from any process.

        `askers` are the streams of the sessions that wait, unless they have stepped aside for it.

        Raises:
            HookFailed: That took over `seconds`, so the adapter's `get` would give an old value.
        """
        consumer = self._consumer(adapter)
        table, name = self._log.deliveries, consumer.name
        deadline, pause = ambient.monotonic() + seconds, 0.01
        while True:
            if adapter == "ban_adapter":  # Bans outlive an erasure, so their stream has no client.
                stream = stream_name("bans", self._swarm, client)
                due = next(iter(await table.of_stream(name, stream, 1)), None)
            else:
                due = await table.first_of_client(name, client)
            if due is None:
                return
            if self._suspects and self._suspects.is_at_work_on(askers):
                consumer.let_pass(due.stream)  # Otherwise each would wait for the other.
            if (left := deadline - ambient.monotonic()) <= 0:
                late = HookFailed(
                    f"The {adapter.replace('_', ' ')}'s get was not asked, since its set has not "
                    f"taken an earlier change of this client in {seconds:g} s. {due.error or ''}"
                )
                raise with_code("adapter", late)
            await asyncio.sleep(min(pause := min(pause * 1.5, 0.25), left))

    def _consumer(self, receiver: str) -> Consumer:
        def reader(stream: str) -> Deliver:
            return partial(_tell, receiver, self._reader(receiver, stream))

        if receiver not in self._consumers:
            name = stream_name("hook", self._swarm, receiver)
            is_awaited = receiver in ADAPTERS  # An adapter's `get` waits for its `set`.
            self._consumers[receiver] = Consumer(
                self._log, name, self._owner, reader, LONGEST_PAUSE, self._suspects, is_awaited
            )
        return self._consumers[receiver]


async def _tell(receiver: str, deliver: Deliver, delivery: Delivery) -> None:
    being_told.set(receiver)  # Each attempt is a task of its own.
    await deliver(delivery)
