"""A run in its store: one stream for the run, and one for each turn, which is its client's.

Each model reply is stored under a fingerprint of its request before it is used. A run that did not
finish goes on by running its turns again on those replies, so changed code gets no stale answer.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.aggregate import Aggregate
from swarmlog.actors.session.evaluation_store import RUNS, TURNS, all_turn_streams, turn_stream
from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.evaluation.report import TurnResult
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import pack, unpack
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log, read_all
from swarmlog.events.tenants import split_tenant
from swarmlog.events.values import Native, Usage, new_id
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.retries import Answered, ModelJob
from swarmlog.read_models.prices import Prices

_STARTED, _FINISHED = "evaluation-started", "evaluation-finished"
_REPLY, _RESULT = "evaluation-reply", "evaluation-result"


class StoredRun(NamedTuple):
    id: str
    attempt: int
    """How often it has been started. Only the results of the last attempt count."""
    started: float
    is_complete: bool
    about: dict[str, Any]
    """Its `swarm`, `judge`, `passed_over`, and a fingerprint of its `selection`."""


async def stored_runs(log: Log) -> list[StoredRun]:
    """The newest comes first."""
    runs = []
    for stream in reversed(await log.streams(RUNS)):
        events = _customs([], await read_all(log, stream))
        starts = [each for each in events if each.name == _STARTED]
        is_complete, id = events[-1].name == _FINISHED, stream.removeprefix(RUNS)
        runs.append(StoredRun(id, len(starts), starts[0].time, is_complete, starts[-1].data))
    return runs


async def stored_turns(log: Log, run: StoredRun) -> AsyncIterator[TurnResult]:
    prefix = f"{TURNS}{run.id}/"
    for stream in (e for e in await all_turn_streams(log) if split_tenant(e)[1].startswith(prefix)):
        for event in _customs([], await read_all(log, stream)):
            if event.name == _RESULT and event.data["attempt"] == run.attempt:
                yield TurnResult.model_validate(event.data["result"])


def _customs(earlier: list[ev.Custom], events: Any) -> list[ev.Custom]:
    return earlier + [each for each in events if type(each) is ev.Custom]


class Spending:
    def __init__(self, prices: Prices, limit: float | None) -> None:
        self.prices, self.limit, self.spent = prices, limit, 0.0

    def check_price(self, model: str) -> None:
        if self.limit is not None and self.prices.cost(model, Usage(), ambient.now()) is None:
            raise InvalidRequest(
                f"No price is known for '{model}', so its cost cannot be limited. Give its prices."
            )

    @property
    def is_used_up(self) -> bool:
        return self.limit is not None and self.spent >= self.limit


class OpenRun:
    def __init__(self, log: Log, id: str, attempt: int, spending: Spending) -> None:
        self.log, self.id, self.attempt, self.spending = log, id, attempt, spending

    async def note(self, name: str, data: Any) -> None:
        stream = Aggregate[list[ev.Custom]](self.log, RUNS + self.id, [], _customs)
        await stream.append(lambda _: [ev.Custom(name=name, data=data)])

    async def finish(self) -> None:
        await self.note(_FINISHED, None)


@asynccontextmanager
async def open_run(log: Log, about: dict[str, Any], spending: Spending) -> AsyncIterator[OpenRun]:
    """Go on with an unfinished run of the same selection, unless another process is at it."""
    runs = [each for each in await stored_runs(log) if not each.is_complete]
    unfinished = [(e.id, e.attempt) for e in runs if e.about["selection"] == about["selection"]]
    for id, attempts in [*unfinished, (f"run-{new_id()[:8]}", 0)]:
        if lock := await log.try_lock(RUNS + id):
            try:
                await (run := OpenRun(log, id, attempts + 1, spending)).note(_STARTED, about)
                yield run
                return
            finally:
                lock.release()


class TurnLedger:
    """The stored replies and the result of one turn of a run."""

    def __init__(self, run: OpenRun, session: str, client: str, turn: int) -> None:
        name = turn_stream(run.id, turn, session)
        self._run = run
        self._stream = Aggregate[list[ev.Custom]](run.log, name, [], _customs, client=client)
        self.is_over_budget = False
        self.fault: Exception | None = None
        """An error that ends the run. The kernel would take it for the turn's own failure."""

    async def pay(
        self, side: str, key_of: Callable[[ModelRequest], str], host: AgentHost, job: ModelJob
    ) -> Answered:
        key, spending = f"{side}/{key_of(job.request)}", self._run.spending
        if self._run.attempt > 1:
            for event in await self._stream.refresh():
                if event.name == _REPLY and event.data["request"] == key:
                    return _answered(event.data)
        if spending.is_used_up:
            self.is_over_budget = True
            raise ProviderError("The evaluation has reached its max_cost.")
        model, reply = answered = await host.consult(job)
        spending.spent += spending.prices.cost(model, reply.usage, ambient.now()) or 0
        try:
            await self._store(_REPLY, {"request": key, "model": model, **reply._asdict()})
            spending.check_price(model)
        except Exception as error:
            self.fault = error
            raise
        return answered

    async def record(self, result: TurnResult) -> None:
        await self._store(_RESULT, {"attempt": self._run.attempt, "result": result})

    async def _store(self, name: str, data: Any) -> None:
        event = ev.Custom(name=name, data=unpack(pack(data)))
        await self._stream.append(lambda _: [event])


def _answered(data: dict[str, Any]) -> Answered:
    calls = tuple(ProposedCall(*each) for each in data["calls"])
    native = data["native"] and Native(**data["native"])
    reply = data["text"], calls, data["stop"], Usage(**data["usage"]), native, data["left_out"]
    return Answered(data["model"], Completion(*reply))
