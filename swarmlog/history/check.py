"""Today's code against a recording, up to the first difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import StoreError, describe
from swarmlog.events.log import session_stream
from swarmlog.events.types import Event
from swarmlog.history.differences import Difference
from swarmlog.history.recording import Recording, children_of
from swarmlog.history.rerun import Rerun
from swarmlog.projections.session import apply
from swarmlog.projections.state import SessionState


@dataclass
class CheckResult:
    events: int = 0
    difference: Difference | None = None
    unchecked: dict[str, list[int]] = field(default_factory=dict)
    """For each session, the events at which a step began that the recording cannot decide."""

    def doubts(self) -> list[str]:
        return [
            f"Session '{session}' could not be checked in full at event "
            f"{', '.join(map(str, seqs))}: the recording lacks what a hook or a function was given."
            for session, seqs in self.unchecked.items()
        ]


async def check(
    swarm: Swarm, recording: Recording, ignored: frozenset[str] = frozenset(), deps: Any = None
) -> CheckResult:
    """A parent comes before its children."""
    verdict = CheckResult()
    due: dict[str, Mapping[str, Sequence[Event]]] = {recording.session: {}}
    for session, events in recording.sessions.items():
        _check_order(session, events)
        above = due.get(session, {})
        rerun = Rerun(swarm, recording, session, above, ignored, deps)
        await rerun.play()
        verdict.events += rerun.state.seq
        if rerun.excused:
            verdict.unchecked[session] = rerun.excused
        if rerun.difference:
            verdict.difference = rerun.difference
            break
        for child, seq in children_of(events).items():
            if child in recording.sessions:
                due[child] = {**above, session: events[:seq]}
    return verdict


def _check_order(session: str, events: Sequence[Event]) -> None:
    """An event that cannot be folded is damage, and no difference."""
    state = SessionState(horizon=0)
    for event in events:
        try:
            state = apply(state, event)
        except Exception as error:
            raise StoreError(
                f"Event {event.seq} of {session_stream(session)!r} is damaged: it cannot follow "
                f"those before it ({describe(error)})."
            ) from error
