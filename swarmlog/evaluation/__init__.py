"""Trying a change on recorded conversations: the kernel, with an executor that runs no tool.

`running.py` takes the sessions that `selection.py` finds, and has `trial.py` run each turn on a
`past_log.py`. `runs.py` stores what is paid for. It may import `history/` and all below it.
"""

from swarmlog.evaluation.report import EvaluationReport, TurnOutcome, TurnResult
from swarmlog.evaluation.running import evaluate

__all__ = ["EvaluationReport", "TurnOutcome", "TurnResult", "evaluate"]
