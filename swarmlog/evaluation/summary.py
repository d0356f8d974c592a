"""Summing up turns. Those of one session are alike, so intervals resample whole sessions."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import get_args

from swarmlog.evaluation.report import (
    Estimate,
    Preference,
    RunSummary,
    ToolCounts,
    TurnResult,
    Verdict,
)
from swarmlog.events.tenants import qualified

_RESAMPLES = 2000


class _PairedMeans:
    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float, int]] = {}

    def add(self, session: str, before: float, after: float) -> None:
        befores, afters, turns = self._sums.get(session, (0, 0, 0))
        self._sums[session] = befores + before, afters + after, turns + 1

    def estimate(self) -> Estimate | None:
        if not self._sums:
            return None
        import numpy as np  # It is slow to import.

        befores, afters, turns = np.array([self._sums[each] for each in sorted(self._sums)]).T
        changes, interval = afters - befores, None
        if (count := len(turns)) > 1:
            random = np.random.default_rng(0)  # The same turns always give the same interval.
            samples = (random.integers(count, size=count) for _ in range(_RESAMPLES))
            means = [changes[each].sum() / turns[each].sum() for each in samples]
            low, high = np.percentile(means, [2.5, 97.5])
            interval = float(low), float(high)
        before, after, change = (float(e.sum() / turns.sum()) for e in (befores, afters, changes))
        return Estimate(before=before, after=after, change=change, interval=interval)


def summarize(turns: Iterable[TurnResult], passed_over: int, judge: str | None) -> RunSummary:
    sessions: set[str] = set()
    verdicts, of_baseline, labels = Counter[object](), Counter[object](), Counter[object]()
    tools = defaultdict[str, Counter[str]](Counter)
    diverged, cost, tokens = _PairedMeans(), _PairedMeans(), _PairedMeans()
    scores = defaultdict[str, _PairedMeans](_PairedMeans)
    versions = defaultdict[str, Counter[object]](Counter)
    for turn in turns:
        if turn.version:
            versions[turn.version][turn.verdict] += 1
        sessions.add(session := qualified(turn.parent or turn.session, turn.tenant))
        verdicts[turn.verdict] += 1
        of_baseline.update(filter(None, [turn.baseline_verdict]))
        labels[turn.preference] += turn.verdict != "same"
        named = {"added": turn.added, "dropped": turn.dropped}
        named |= {"before": [each.tool for each in turn.before.calls]}
        named |= {"after": [each.tool for each in turn.after.calls]}
        for side, names in named.items():
            for name in names:
                tools[name][side] += 1
        diverged.add(session, turn.baseline_verdict == "diverged", turn.verdict == "diverged")
        for name, (before, after) in turn.scores.items():
            scores[name].add(session, turn.baseline_scores.get(name, before), after)
        old, new = turn.baseline or turn.before, turn.after
        # A turn that was cut short would pass for a saving.
        if not {old.status, new.status} & {"diverged", "failed"}:
            if old.cost is not None and new.cost is not None:
                cost.add(session, old.cost, new.cost)
            if old.usage.total:
                tokens.add(session, old.usage.total, new.usage.total)
    return RunSummary(
        sessions=len(sessions),
        turns=verdicts.total(),
        passed_over=passed_over,
        verdicts={each: verdicts[each] for each in get_args(Verdict)},
        baseline_verdicts={e: of_baseline[e] for e in get_args(Verdict)} if of_baseline else None,
        tools={name: ToolCounts(**tools[name]) for name in sorted(tools)},
        diverged=diverged.estimate(),
        scores={name: found for name, each in scores.items() if (found := each.estimate())},
        cost=cost.estimate(),
        tokens=tokens.estimate(),
        judge=judge,
        versions={
            name: {each: versions[name][each] for each in get_args(Verdict)}
            for name in sorted(versions)
        },
        preferences={each: labels[each] for each in get_args(Preference)} if judge else None,
    )
