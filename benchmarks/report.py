"""What `compare.py` measured, as Markdown: one table, with each target met or missed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Result = dict[str, Any]
Results = dict[str, dict[str, Result]]
"""By workload, then by who ran it."""

OURS, INLINE, POSTGRES = "swarmlog", "swarmlog-inline", "swarmlog-postgres"
OPENAI, PRUNED, DBOS = "openai-agents", "langgraph-prune", "pydantic-dbos"
PEERS = {
    OPENAI: "OpenAI Agents SDK",
    PRUNED: "LangGraph",
    "langgraph": "LangGraph, unpruned",
    DBOS: "Pydantic AI + DBOS",
}
NAMES = {OURS: "swarmlog", INLINE: "swarmlog, inline", POSTGRES: "swarmlog, PostgreSQL"} | PEERS


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}"


class Verdict(NamedTuple):
    target: str
    got: str
    met: bool


class Row(NamedTuple):
    workload: str
    title: str
    cell: Callable[[Result], str]
    judge: Callable[[Result, dict[str, Result]], Verdict | None]
    """Takes swarmlog's result and the peers'."""


def _faster(times: int) -> Callable[[Result, dict[str, Result]], Verdict | None]:
    def judge(ours: Result, peers: dict[str, Result]) -> Verdict | None:
        if not peers:
            return None
        ratio = ours["turns_per_s"] / max(each["turns_per_s"] for each in peers.values())
        return Verdict(f"{times} times the best peer", f"{ratio:.2f}", ratio >= times)

    return judge


def _quicker(ours: Result, peers: dict[str, Result]) -> Verdict | None:
    if PRUNED not in peers:
        return None
    ratio = ours["p50_ms"] / peers[PRUNED]["p50_ms"]
    return Verdict("At most LangGraph's", f"{ratio:.2f} of it", ratio <= 1)


def _flat(ours: Result, _: object) -> Verdict:
    ratio = ours["last_ms"] / ours["turn_10_ms"]
    return Verdict("At most 1.25 times turn 10", f"{ratio:.2f}", ratio <= 1.25)


def _small(ours: Result, _: object) -> Verdict:
    size = ours["bytes_per_turn"]
    return Verdict("At most 2.5 kB", f"{size / 1000:.2f}", size <= 2500)


def _once(ours: Result, _: object) -> Verdict:
    is_whole = ours["message_kept"] and ours["turn_finished"]
    got = "finished" if is_whole else "unfinished"
    return Verdict("Once, and the turn finishes", got, is_whole and len(ours["effects"]) == 1)


def _rate(result: Result) -> str:
    return figure(result["turns_per_s"])


def _growth(result: Result) -> str:
    early, late = figure(result["turn_10_ms"]), figure(result["last_ms"])
    return f"{early} → {late} ({result['last_turn']:,.0f})"


ROWS = [
    Row("wire", "`wire`: streamed turns/s", _rate, _faster(8)),
    Row("support", "`support`: turns/s", _rate, _faster(8)),
    Row("throughput", "`throughput`: turns/s", _rate, _faster(10)),
    Row("crowd", "`crowd`: turns/s", _rate, _faster(10)),
    Row("latency", "`latency`: median ms", lambda r: figure(r["p50_ms"]), _quicker),
    Row("latency", "`long`: ms, turn 10 → the last (its number)", _growth, _flat),
    Row(
        "latency", "`long`: kB stored a turn", lambda r: figure(r["bytes_per_turn"] / 1000), _small
    ),
    Row("crash", "`crash`: runs of the tool", lambda r: str(len(r["effects"])), _once),
]


def _cell(row: Row, result: Result | None) -> str:
    try:
        return row.cell(result or {})
    except KeyError:  # It did not run, or its store is no file.
        return ""


def progress(workload: str, who: str, result: Result) -> str:
    """The figure, and each of the runs whose median it is."""
    row = next(each for each in ROWS if each.workload == workload)
    runs = ", ".join(row.cell(each) for each in result.get("runs", ()))
    return f"{row.title}, {NAMES[who]}: {row.cell(result)}" + (f" (of {runs})" if runs else "")


def _lines(results: Results) -> Iterator[list[str]]:
    columns = [who for who in NAMES if any(who in runs for runs in results.values())]
    yield ["Workload", *(NAMES[who] for who in columns), "swarmlog's target"]
    yield ["---", *["---:"] * len(columns), "---"]
    for row in ROWS:
        if runs := results.get(row.workload):
            peers = {who: runs[who] for who in PEERS if who in runs}
            said = ""
            if OURS in runs and (verdict := row.judge(runs[OURS], peers)):
                said = f"{verdict.target}: {'met' if verdict.met else '**missed**'} ({verdict.got})"
            yield [row.title, *(_cell(row, runs.get(who)) for who in columns), said]


def markdown(results: Results) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in _lines(results))
