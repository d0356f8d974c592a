"""Effects: the work that needs waiting, as data. An executor performs them and gives changes.

Each holds the state that it was planned in. It starts only once that state is stored.
"""

from typing import Any, NamedTuple

from swarmlog.actors.turn.core.call import Call
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.env import Prepared
from swarmlog.projections.state import SessionState


class LoadDeps(NamedTuple):
    state: SessionState


class AskInputPolicies(NamedTuple):
    state: SessionState


class CheckMerged(NamedTuple):
    """Hold the first of the inbox to the bans and policies."""

    state: SessionState


class ReadDroppedTurns(NamedTuple):
    """Find out from the log what an edit drops, and what is left before it."""

    state: SessionState


class BuildRequest(NamedTuple):
    """Prepare a model request with the help of users' code or the log, or let another lead."""

    state: SessionState


class AskModel(NamedTuple):
    state: SessionState
    prepared: Prepared


class DeliverRollup(NamedTuple):
    """Answer with what the tools have made of their results."""

    state: SessionState
    text: str


class AnswerWithLastText(NamedTuple):
    """Let the text that came with the last calls stand as the answer, if it is valid."""

    state: SessionState
    text: str


class AskRescueHook(NamedTuple):
    state: SessionState


class FindTool(NamedTuple):
    """Ask the agent's capabilities for the tool, and go on with the call's admission."""

    call: Call


class ValidateCall(NamedTuple):
    call: Call
    arguments: dict[str, Any]


class CheckRepeats(NamedTuple):
    """Find out whether the call might repeat one whose outcome is unknown."""

    call: Call
    arguments: dict[str, Any]


class AskIfApprovalNeeded(NamedTuple):
    call: Call
    arguments: dict[str, Any]


class FindRunner(NamedTuple):
    call: Call


class FindStartedTool(NamedTuple):
    """Ask the agent's capabilities for the tool, and go on with running it."""

    call: Call


class RunAttempt(NamedTuple):
    """Have the recorded runner make the attempt, or find out what came of it."""

    call: Call


class AdvanceWorkflow(NamedTuple):
    """Run a workflow tool or a child agent up to its next step."""

    call: Call


class StopAttempt(NamedTuple):
    call: Call


AdmissionEffect = FindTool | ValidateCall | CheckRepeats | AskIfApprovalNeeded | FindRunner

Effect = (
    LoadDeps
    | AskInputPolicies
    | CheckMerged
    | ReadDroppedTurns
    | BuildRequest
    | AskModel
    | DeliverRollup
    | AnswerWithLastText
    | AskRescueHook
    | AdmissionEffect
    | FindStartedTool
    | RunAttempt
    | AdvanceWorkflow
    | StopAttempt
)

Plan = Changes | Effect
"""What a step comes to: changes, which join the commit in hand, or an effect, which follows it."""
