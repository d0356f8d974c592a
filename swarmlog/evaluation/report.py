"""What an evaluation gives: each turn before and after, and the summary of them all."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

from pydantic import Field

from swarmlog.events.codec import pack, unpack
from swarmlog.events.values import NO_USAGE, Outcome, Usage, Value

Verdict = Literal["same", "reworded", "diverged", "failed"]
Preference = Literal["before", "after", "tie"]
Score = bool | int | float


class CallMade(Value):
    tool: str
    arguments: dict[str, Any]
    outcome: Outcome | None = None
    """This is None if the call got no result in its turn."""
    handoff: bool = False


class TurnOutcome(Value):
    """What the agent did in one turn, as recorded or as run again. A scorer takes one."""

    text: str
    """The last thing that the agent said, as in `Reply.text`."""
    said: list[str]
    """Everything that the agent said, including remarks that came with tool calls."""
    calls: list[CallMade]
    """Each has `tool`, `arguments` and `outcome`."""
    agent: str
    status: str
    error: str | None = None
    usage: Usage = NO_USAGE
    cost: float | None = None
    """The cost in dollars. It is None for an imported turn, or a model with no known price."""


class TurnResult(Value):
    """The comparison of one recorded turn with the same turn under today's code."""

    session: str
    tenant: str | None = None
    """The tenant whose session it is, if it has one."""
    parent: str | None = None
    """If the turn is a child agent's, the selected session for which the child ran."""
    turn: int
    message: str
    """The message that the turn answers."""
    verdict: Verdict
    """How the new outcome compares with the recorded one. The order of calls does not count.

    `same` means the same tool calls and the same text. `reworded` means the same calls and
    different text. `diverged` means that the calls, hand-offs or refusals differ. `failed` means
    that the new turn failed, and `after.error` says why.
    """
    before: TurnOutcome
    """The outcome in the log."""
    after: TurnOutcome
    """The outcome under today's code."""
    added: list[str]
    """The tool of each call that only `after` makes."""
    dropped: list[str]
    """The tool of each call that only `before` makes."""
    scores: dict[str, tuple[Score, Score]] = Field(default_factory=dict)
    """For each scorer, `(before, after)`. A failed turn has none."""
    preference: Preference | None = None
    """Which answer the judge prefers. This is a model's opinion, and may be wrong.

    The judge sees the two answers in both orders, and if its choices disagree, the result is `tie`.
    A turn whose verdict is `same` is a tie without asking, and the summary does not count it. This
    is None if there is no judge, or if the turn or the judge failed.
    """
    judge_error: str | None = None
    """Why the judge has failed."""
    baseline: TurnOutcome | None = None
    """The old app's outcome."""
    baseline_verdict: Verdict | None = None
    """The old app's verdict against the log."""
    baseline_scores: dict[str, Score] = Field(default_factory=dict)
    version: str | None = None
    """The `Swarm(version=)` that the turn was recorded under."""


class Estimate(Value):
    """A mean for each turn, and how it has changed."""

    before: float
    after: float
    change: float
    interval: tuple[float, float] | None
    """The 95% interval of `change`. One session gives none."""


class ToolCounts(Value):
    before: int = 0
    after: int = 0
    added: int = 0
    dropped: int = 0


class RunSummary(Value):
    """With a baseline, the `before` of each estimate is the baseline's, and not the log's."""

    sessions: int
    turns: int
    passed_over: int
    verdicts: dict[Verdict, int]
    baseline_verdicts: dict[Verdict, int] | None
    tools: dict[str, ToolCounts]
    diverged: Estimate | None
    """The share of the turns that diverge."""
    scores: dict[str, Estimate]
    cost: Estimate | None
    tokens: Estimate | None
    judge: str | None
    preferences: dict[Preference, int] | None
    """The judge's labels. It is not asked about a turn that is the same."""
    versions: dict[str, dict[Verdict, int]] = Field(default_factory=dict)
    """The verdicts on the turns of each recorded version."""


class SpooledTurns(Sequence[TurnResult]):
    """The turns wait in a file with no name, so that a large run takes no more memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[int, int, int]] = []

    def add(self, rank: int, result: TurnResult) -> None:
        start = self._file.seek(0, 2)
        self._places.append((rank, start, self._file.write(pack(result))))

    def sort(self) -> None:
        self._places.sort()

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> TurnResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[TurnResult]: ...
    def __getitem__(self, index: int | slice) -> TurnResult | list[TurnResult]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        _, start, size = self._places[index]
        self._file.seek(start)
        return TurnResult.model_validate(unpack(self._file.read(size)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} turns>"


@dataclass(frozen=True)
class EvaluationReport:
    """What an evaluation has found. Printing it gives a summary."""

    run: str
    store: Path
    """The store that holds the run."""
    is_complete: bool
    """Whether all selected turns were run. It is False if `max_cost` stopped the run."""
    spent: float
    """The dollars that this call of `evaluate` spent, including on the judge.

    Models with no known price are not counted.
    """
    summary: RunSummary
    turns: Sequence[TurnResult]
    """The turns, in the order of their sessions. They are read from a temporary file."""

    def as_json(self) -> dict[str, Any]:
        """Return the whole report as plain data."""
        own = {"run": self.run, "store": str(self.store), "is_complete": self.is_complete}
        turns = [each.model_dump() for each in self.turns]
        return own | {"spent": self.spent, "summary": self.summary.model_dump(), "turns": turns}

    def __str__(self) -> str:
        summary = self.summary
        lines = [
            f"{summary.turns:,} turns of {summary.sessions:,} sessions were run again, and "
            f"{summary.passed_over:,} passed over.",
            f"Verdicts: {_listed(summary.verdicts)}",
        ]
        lines += [f"Of version {name}: {_listed(each)}" for name, each in summary.versions.items()]
        if summary.baseline_verdicts:
            lines.append(f"The baseline's: {_listed(summary.baseline_verdicts)}")
        lines += [
            f"Calls of {name}: {each.before:,} before and {each.after:,} after "
            f"({each.added:,} added, {each.dropped:,} dropped)"
            for name, each in summary.tools.items()
        ]
        means = {
            "Share diverged": summary.diverged,
            **{f"Score {name}": each for name, each in summary.scores.items()},
            "Dollars a turn": summary.cost,
            "Tokens a turn": summary.tokens,
        }
        lines += [f"{name}: {_estimated(each)}" for name, each in means.items() if each]
        if summary.preferences:
            labels = _listed(summary.preferences)
            lines.append(f"Preferred, as labelled by the model {summary.judge}: {labels}")
        return "\n".join(lines)


def _listed(counts: dict[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _estimated(estimate: Estimate) -> str:
    text = f"{estimate.before:.4g} -> {estimate.after:.4g}, a change of {estimate.change:+.4g}"
    if interval := estimate.interval:
        text += f" (95%: {interval[0]:+.4g} to {interval[1]:+.4g})"
    return text
