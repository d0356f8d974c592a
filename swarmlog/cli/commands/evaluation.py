"""`eval`. It only reads the log, and starts no runtime."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmlog.cli import exits, terminal, times
from swarmlog.cli.commands.usage import read_prices
from swarmlog.cli.options import Actor, App, Json, Store, TenantId
from swarmlog.cli.targets import RunTarget, load_app, load_function, load_value
from swarmlog.events.errors import check_choice

if TYPE_CHECKING:
    from swarmlog.evaluation.report import EvaluationReport
    from swarmlog.evaluation.running import RunProgress

commands = typer.Typer()

_GATES = {"failed": (), "diverged": ("diverged",), "reworded": ("diverged", "reworded")}
_MOST_LISTED = 10
_PROGRESS_SECONDS = 2


@commands.command("eval")
def evaluate_sessions(
    sessions: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SESSION]...", help="Session ids or recordings. By default, all sessions."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only sessions changed since then, such as 7d."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the N sessions that changed last.")
    ] = None,
    feedback_below: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Only sessions with a rating under this.")
    ] = None,
    scorer: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:NAME", help="A function that scores a turn. Repeatable."),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A model that says which answer it prefers.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="The old app, to run as well for comparison."),
    ] = None,
    deps: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="The value to give turns as deps.")
    ] = None,
    live_reads: Annotated[
        bool, typer.Option("--live-reads", help="Run read_only tools if no result is recorded.")
    ] = False,
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many turns run at once.")
    ] = 8,
    max_cost: Annotated[
        float | None, typer.Option(metavar="DOLLARS", min=0, help="Stop once this is spent.")
    ] = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON file with your own model prices.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT", help="Exit 1 on this verdict, or if this scorer's mean falls."
        ),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Where to store the results. By default, beside the log."
        ),
    ] = None,
    app: App = None,
    actor: Actor = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> int:
    """Rerun recorded turns with new code, and report what changes. By default, no tool runs."""
    from swarmlog.evaluation import evaluate

    swarm = RunTarget(app, actor, store).swarm()
    scorers = {each.rpartition(":")[2]: load_function(each, "--scorer") for each in scorer or ()}
    if len(scorers) < len({*(scorer or ())}):
        raise exits.UsageError("Two scorers have the same name. Rename one.")
    for gate in fail_on or ():
        check_choice(gate, [*_GATES, *scorers], "--fail-on", exits.UsageError)
    start = None if since is None else times.parse_since(since, datetime.now())
    running = evaluate(
        *(swarm, store, sessions or None, start, limit, feedback_below),
        tenant=tenant,
        scorers=scorers,
        judge=judge,
        baseline=load_app(baseline) if baseline else None,
        deps=load_value(deps, "--deps") if deps else None,
        live_reads=live_reads,
        concurrency=concurrency,
        to=to,
        max_cost=max_cost,
        prices=read_prices(prices),
        progress=_ProgressNotes(),
    )
    with terminal.only_answers():
        report = asyncio.run(running)
    if as_json:
        terminal.out_json(report.as_json())
    else:
        terminal.out("\n".join([str(report), *islice(_findings(report), _MOST_LISTED)]))
    flags = ["--to", to] if to else []
    command = RunTarget(store=store).command("inspect", flags=["--run", report.run, *flags])
    terminal.note(f"To see each turn: {command}")
    faults = [*_faults(report, fail_on or [])]
    for fault in faults:
        exits.error(fault)
    return exits.FAILED if faults else exits.DONE


class _ProgressNotes:
    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, progress: "RunProgress") -> None:
        done, total, spent, estimate = progress
        if time.monotonic() >= self._due or done == total:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            whole = f"about ${estimate:,.4f} in all" if estimate else "no estimate of the cost"
            terminal.note(f"{done:,} of {total:,} turns, ${spent:,.4f} spent, {whole}")


def _findings(report: "EvaluationReport") -> Iterator[str]:
    for turn in report.turns:
        changes = [
            f"{change} {tool}" + (f" ({count} calls)" if count > 1 else "")
            for change, tools in (("now calls", turn.added), ("no longer calls", turn.dropped))
            for tool, count in Counter(tools).items()
        ]
        about = ", ".join(changes) or turn.after.error or turn.after.status
        if turn.verdict in ("diverged", "failed"):
            where = f"in its child {turn.session}" if turn.parent else f"turn {turn.turn}"
            session = terminal.named(turn.parent or turn.session, turn.tenant)
            yield terminal.line(f"{session}, {where}: {turn.verdict}: {about}", 300)


def _faults(report: "EvaluationReport", gates: list[str]) -> Iterator[str]:
    """A gate never passes on turns that were not compared."""
    summary = report.summary
    if not report.is_complete:
        spent = f"${report.spent:,.4f} spent"
        yield f"The run has stopped at --max-cost, with {spent}. The same command goes on."
    elif not summary.turns:
        yield "No turn was evaluated: no selected session of this swarm has a recorded answer."
    if (failed := summary.verdicts["failed"]) and (gates or failed == summary.turns):
        yield f"{failed:,} of {summary.turns:,} turns failed."
    for gate in gates:
        if (score := summary.scores.get(gate)) and score.change < -1e-12:
            yield f"The mean of {gate} has fallen from {score.before:.4g} to {score.after:.4g}."
        now, then = (
            sum(count for verdict, count in counts.items() if verdict in _GATES.get(gate, ()))
            for counts in (summary.verdicts, summary.baseline_verdicts or {})
        )
        if now > then:
            against = f", against the baseline's {then:,}" if summary.baseline_verdicts else ""
            verdicts = " or ".join(_GATES[gate])
            yield f"{now:,} of {summary.turns:,} turns have the verdict {verdicts}{against}."
