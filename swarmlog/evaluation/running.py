"""`evaluate`: many turns side by side, each compared, scored, judged and stored."""

import asyncio
import inspect
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from swarmlog.actors.session.evaluation_store import list_for_erasure, runs_path, turn_streams
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.checks import check_count, check_type
from swarmlog.definitions.choice import check_reachable, for_chat
from swarmlog.definitions.model import Model, ProviderError
from swarmlog.definitions.swarm import Swarm
from swarmlog.evaluation.judge import PairJudge
from swarmlog.evaluation.past_log import SourceStreams
from swarmlog.evaluation.recorded import compare, side_of
from swarmlog.evaluation.report import (
    EvaluationReport,
    Score,
    SpooledTurns,
    TurnOutcome,
    TurnResult,
)
from swarmlog.evaluation.runs import OpenRun, Spending, TurnLedger, open_run
from swarmlog.evaluation.selection import Chosen, choose, looks_like_a_file, read_sessions
from swarmlog.evaluation.summary import summarize
from swarmlog.evaluation.trial import AppOnTrial, Trial
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError, InvalidRequest, NoStore, describe
from swarmlog.events.log import Log, session_stream
from swarmlog.events.stores.locations import MEMORY, locate_store, open_log
from swarmlog.events.tenants import unqualified
from swarmlog.events.types.base import new_commit_id
from swarmlog.events.values import TurnOptions
from swarmlog.read_models.prices import GivenPrices, Prices, rounded
from swarmlog.sending import optional_id

Scorer = Callable[[TurnOutcome], Any]
Place = str | os.PathLike[str]


class RunProgress(NamedTuple):
    done: int
    total: int
    spent: float
    estimate: float | None
    """The dollars that all turns will cost: at first what they cost then, and later by `spent`."""


async def evaluate(
    swarm: Swarm | AgentDefinition,
    store: Place | None = None,
    sessions: Place | Iterable[Place] | None = None,
    since: datetime | float | None = None,
    limit: int | None = None,
    feedback_below: float | None = None,
    *,
    tenant: str | None = None,
    scorers: Iterable[Scorer] | Mapping[str, Scorer] = (),
    judge: str | Model | None = None,
    baseline: Swarm | AgentDefinition | None = None,
    deps: Any = None,
    live_reads: bool = False,
    concurrency: int = 8,
    to: Place | None = None,
    max_cost: float | None = None,
    prices: GivenPrices | Prices | None = None,
    progress: Callable[[RunProgress], object] | None = None,
) -> EvaluationReport:
    """Run recorded turns again with today's code and a live model, and compare the outcomes.

    It changes nothing in the log, and runs no tool that has an effect. See
    `docs/guides/evaluating-a-change.md`.

    Args:
        store: The store with the recorded sessions, which is only read.
        sessions: The sessions to run, as ids or as paths of recordings. By default, all of the
            swarm's sessions except forks.
        since: Selects only the sessions that have changed since this time.
        limit: Selects at most this many sessions, those that changed most recently.
        feedback_below: Selects only the sessions that have a rating below this.
        tenant: Selects only this tenant's sessions. Without it, the sessions of all tenants are
            selected, but an id in `sessions` means a session that has no tenant. Each turn runs as
            its own tenant.
        scorers: Sync or async functions that take a `TurnOutcome` and return a bool or a number,
            where higher is better. Each is applied to the old and the new outcome. Pass a
            dictionary to name them.
        judge: A model that says which of two differing answers it prefers.
        baseline: Your app as it was before the change. It is run too, which shows how much the
            outcomes vary when nothing has changed.
        deps: The `deps` for your instructions functions, hooks, checks and `live_reads`. By
            default, the hook `load_deps` is asked.
        live_reads: Whether a `read_only` tool really runs when the log has no result for its call.
            The agents' lifespans and MCP servers are then started.
        concurrency: How many turns run at once.
        to: The store in which the new turns are kept. By default it is next to the log.
        max_cost: The dollars after which no more model calls are made. Calls that are under way
            still finish, and calling `evaluate` again continues the run. Every model must have a
            known price.
        prices: Dollars per million tokens, as for `Runtime.usage`.
        progress: A function that is called after each turn, with an object that has `done`,
            `total`, `spent` and `estimate`.
    """
    today, names, scoring = Swarm.of(swarm), _names(sessions), _by_name(scorers)
    _check_arguments(since, limit, live_reads, concurrency, max_cost)
    optional_id(tenant, "A tenant")
    spending = Spending(prices if isinstance(prices, Prices) else Prices(prices), max_cost)
    swarms = [today] if baseline is None else [today, Swarm.of(baseline)]
    apps = [AppOnTrial(each, today.name, live_reads, deps) for each in swarms]
    judging = None if judge is None else PairJudge(judge)
    askers: list[AppOnTrial | PairJudge] = [*apps, judging] if judging else [*apps]
    for each in askers:
        _check_models(each.setups, spending)
    async with AsyncExitStack() as stack:
        if log := await _source(store, names):
            stack.push_async_callback(log.close)
        start = since.timestamp() if isinstance(since, datetime) else since
        chosen = await choose(log, today.name, names, start, limit, feedback_below, tenant)
        work = _Evaluation(log, chosen, apps, scoring, judging, spending, progress)
        await work.count()
        path = _runs_path(log, to)
        runs = await open_log(str(path))
        stack.push_async_callback(runs.close)
        if log:
            list_for_erasure(log, path)
        asked = [today.name, log and log.title, names, limit, feedback_below, tenant]
        selection = Blob.of(asked).digest
        about = {"swarm": today.name, "judge": judging and judging.name, "selection": selection}
        about_run = about | {"passed_over": work.passed_over}
        run = await stack.enter_async_context(open_run(runs, about_run, spending))
        stack.push_async_callback(work.forget_erased, runs)
        for each in askers:
            await stack.enter_async_context(each.started())
        await work.run(run, concurrency)
        if not work.is_stopped:
            await run.finish()
    summary = summarize(work.turns, work.passed_over, judging.name if judging else None)
    spent = rounded(spending.spent)
    return EvaluationReport(run.id, path, not work.is_stopped, spent, summary, work.turns)


def _names(sessions: Place | Iterable[Place] | None) -> list[str] | None:
    if sessions is None:
        return None
    given = [sessions] if isinstance(sessions, str | os.PathLike) else sessions
    check_type(given, Iterable, "sessions", "a list of ids or paths")
    for each in (given := list(given)):
        check_type(each, str | os.PathLike, "Each of sessions", "an id or a path")
    return [os.fspath(each) for each in given]


def _by_name(scorers: Iterable[Scorer] | Mapping[str, Scorer]) -> dict[str, Scorer]:
    check_type(scorers, Iterable, "scorers", "a list of functions")
    if isinstance(scorers, Mapping):
        named = list(scorers.items())
    else:
        named = [(getattr(each, "__name__", type(each).__name__), each) for each in scorers]
    for name, scorer in named:
        if not callable(scorer):
            raise ConfigurationError(f"A scorer must be a function, not {scorer!r}.")
        if sum(name == other for other, _ in named) > 1:
            raise ConfigurationError(
                f"Two scorers are named '{name}'. Give scorers as a dictionary, by their names."
            )
    return dict(named)


def _check_arguments(
    since: object, limit: int | None, live_reads: bool, concurrency: int, max_cost: float | None
) -> None:
    check_type(since, datetime | int | float | None, "since", "a datetime or a Unix time")
    check_type(live_reads, bool, "live_reads", "True or False")
    check_count(concurrency, "concurrency")
    if limit is not None:
        check_count(limit, "limit")
    if max_cost is not None and not (isinstance(max_cost, int | float) and max_cost >= 0):
        raise ConfigurationError(f"max_cost must be dollars, 0 or more, not {max_cost!r}.")


def _check_models(setups: Setups, spending: Spending) -> None:
    """A missing key or price is refused before anything is paid."""
    for agent in setups.swarm.hosted.values():
        settings = setups.settings(agent, TurnOptions(key=""))
        if agent is setups.swarm.default:
            check_reachable(agent, settings, None, {})
        if not agent.model_function:
            spending.check_price(for_chat(agent, settings, None, {}).model)


async def _source(store: Place | None, names: Sequence[str] | None) -> Log | None:
    try:
        return await open_log(locate_store(store), create=False)
    except NoStore:
        if names and all(map(looks_like_a_file, names)):
            return None
        raise


def _runs_path(log: Log | None, to: Place | None) -> Path:
    if to is None:
        return runs_path(log)
    location = locate_store(to)
    if "://" in location or location == MEMORY or (log and location == log.title):
        raise InvalidRequest("A run needs a store of its own: name a file that is not the log.")
    return Path(location)


@dataclass
class _Evaluation:
    log: Log | None
    chosen: Sequence[Chosen]
    apps: Sequence[AppOnTrial]
    """Today's app, and then the baseline if there is one."""
    scorers: Mapping[str, Scorer]
    judge: PairJudge | None
    spending: Spending
    progress: Callable[[RunProgress], object] | None
    turns: SpooledTurns = field(default_factory=SpooledTurns)
    total: int = 0
    passed_over: int = 0
    recorded_cost: float | None = 0.0
    is_stopped: bool = False
    origins: dict[str, int] = field(default_factory=dict)
    """The incarnation of each session that has been taken from the store."""

    def __post_init__(self) -> None:
        self._store = SourceStreams(self.log, has_positions=True) if self.log else None
        self._swarm, self._prices = self.apps[0].swarm, self.spending.prices

    async def count(self) -> None:
        """Read every session once, so that a damaged or foreign one is refused at no cost."""
        async for session in read_sessions(self._store, self._swarm, self.chosen):
            self.total += len(session.turns)
            self.passed_over += session.passed_over
            for turn in session.turns if self.progress else ():
                if self.recorded_cost is not None:
                    cost = side_of(turn, self._swarm, self._prices).outcome.cost
                    self.recorded_cost = None if cost is None else self.recorded_cost + cost
        self._report()

    async def run(self, run: OpenRun, concurrency: int) -> None:
        slots, rank = asyncio.Semaphore(concurrency), 0
        try:
            async with asyncio.TaskGroup() as group:
                async for session in read_sessions(self._store, self._swarm, self.chosen):
                    if session.source is self._store:
                        self.origins[session.id] = session.origin
                    for trial in session.trials([each.setups for each in self.apps]):
                        await slots.acquire()
                        if self.is_stopped:
                            return
                        task = group.create_task(self._take(run, trial, rank := rank + 1))
                        task.add_done_callback(lambda _: slots.release())
        except ExceptionGroup as errors:
            first = errors.exceptions[0]
            raise first from first.__cause__
        finally:
            self.turns.sort()

    async def forget_erased(self, runs: Log) -> None:
        """An erasure during the run could not take what the run has stored after it."""
        if not self.log:
            return
        found = await self.log.incarnations([*map(session_stream, self.origins)])
        gone = {id for id, held in self.origins.items() if found.get(session_stream(id)) != held}
        if streams := await turn_streams(runs, gone):
            now, commit = ambient.now(), new_commit_id()
            record = ev.Erased(scope="session", sha256="", streams=0, time=now, commit=commit)
            await runs.erase(record, None, streams)

    async def _take(self, run: OpenRun, trial: Trial, rank: int) -> None:
        ledger = TurnLedger(run, trial.session, trial.state.client, trial.turn.start.turn)
        result = await self._judged(trial, await self._compared(trial, ledger), ledger)
        if ledger.fault:
            raise ledger.fault
        if ledger.is_over_budget:
            self.is_stopped = True
            return
        await ledger.record(result := await self._scored(result))
        self.turns.add(rank, result)
        self._report()

    async def _compared(self, trial: Trial, ledger: TurnLedger) -> TurnResult:
        before, (app, *old) = side_of(trial.turn, self._swarm, self._prices), self.apps
        after = await app.run(trial, partial(ledger.pay, "after", app.key), self._prices)
        verdict, added, dropped = compare(before, after, app.swarm)
        of_baseline: dict[str, Any] = {}
        for each in old:
            again = await each.run(trial, partial(ledger.pay, "baseline", each.key), self._prices)
            recorded = side_of(trial.turn, each.swarm, self._prices)
            of_baseline["baseline"] = again.outcome
            of_baseline["baseline_verdict"] = compare(recorded, again, each.swarm)[0]
        given = [trial.turn.message, *(each for _, each in trial.turn.arrivals() if not each.by)]
        return TurnResult(
            session=str(trial.session),
            tenant=trial.state.tenant,
            parent=unqualified(trial.parent),
            turn=trial.turn.start.turn,
            message="\n\n".join(each.text for each in given if each),
            verdict=verdict,
            before=before.outcome,
            after=after.outcome,
            added=added,
            dropped=dropped,
            version=trial.turn.start.app_version,
            **of_baseline,
        )

    async def _judged(self, trial: Trial, result: TurnResult, ledger: TurnLedger) -> TurnResult:
        if not self.judge or result.verdict == "failed":
            return result
        if result.verdict == "same":
            return result.model_copy(update={"preference": "tie"})
        try:
            preference = await self.judge.prefer(trial, result.before, result.after, ledger)
        except ProviderError as error:
            return result.model_copy(update={"judge_error": str(error)})
        return result.model_copy(update={"preference": preference})

    async def _scored(self, result: TurnResult) -> TurnResult:
        """A failed turn has no answer, which a scorer might well take for a good one."""
        if not self.scorers or result.verdict == "failed":
            return result
        scores, of_baseline = {}, {}
        for name, scorer in self.scorers.items():
            title = f"On turn {result.turn} of session '{result.session}', the scorer '{name}'"
            score = partial(_score, title, scorer)
            scores[name] = await score(result.before), await score(result.after)
            if result.baseline and result.baseline_verdict != "failed":
                of_baseline[name] = await score(result.baseline)
        return result.model_copy(update={"scores": scores, "baseline_scores": of_baseline})

    def _report(self) -> None:
        if not self.progress:
            return
        done, spent = len(self.turns), self.spending.spent
        estimate = self.recorded_cost and self.recorded_cost * len(self.apps)
        if done and spent:
            estimate = spent / done * self.total
        self.progress(RunProgress(done, self.total, spent, estimate))


async def _score(title: str, scorer: Scorer, outcome: TurnOutcome) -> Score:
    try:
        value = scorer(outcome.model_copy(deep=True))
        value = await value if inspect.isawaitable(value) else value
    except Exception as error:
        raise InvalidRequest(f"{title} raised {describe(error)}") from error
    value = value.item() if hasattr(value, "item") else value  # numpy's bool is no number.
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InvalidRequest(f"{title} gave {value!r}. It must give a bool or a number.")
    return value if isinstance(value, int) else float(value)
