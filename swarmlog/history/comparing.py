"""Comparing the events of one step with the recorded ones."""

from collections.abc import Iterable, Iterator
from typing import Any

from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.core.env import Prepared
from swarmlog.actors.turn.core.setups import Setup
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.values import Digest
from swarmlog.history import differences
from swarmlog.history.differences import Mismatch
from swarmlog.history.recording import Recording
from swarmlog.history.replay_executor import ReplayExecutor
from swarmlog.history.tape import NOTES, Tape, is_accident, opens_step

_FROM_CODE_ALONE = ("tools", "model", "options", "settings")
_HOOKS_CAN_CHANGE = {
    "history_filter": ("context", "steps"),
    "validate_tool_call": ("calls", "approval", "agent", "steps"),
    "map_tool_calls": ("calls", "output", "steps"),
    **dict.fromkeys(
        ("map_output", "transform_output", "validate_output", "rescue"),
        ("output", "calls", "policy", "steps"),
    ),
}


class Comparison:
    """`taken` is the recorded events that the step accounts for, and `found` where it does not."""

    def __init__(
        self,
        ctx: StepContext,
        replay: ReplayExecutor,
        recording: Recording,
        tape: Tape,
        ignored: frozenset[str],
    ) -> None:
        self._ctx, self._recording, self._tape, self._ignored = ctx, recording, tape, ignored
        self._replay, self._state = replay, ctx.journal.state
        self._setup: Setup | None = None
        self._blobs: dict[Digest, bytes] = {}
        self.taken: list[ev.Event] = []
        self.found: tuple[ev.Event, list[Mismatch]] | None = None
        self.has_parted = False
        """Whether today's code has gone another way, so that its request is of no more use."""
        self.is_excused = False
        """Whether something differed that the recording holds too little to judge."""

    def take(self, unit: UnitOfWork, prepared: Prepared | None) -> None:
        setup = self._setup = prepared.setup if prepared else None
        self._blobs = dict([*unit.blobs, *(setup.blobs if setup else ())])
        made = [each for each in unit.events if not isinstance(each, (*NOTES, ev.SetupChanged))]
        is_refusal = any(type(each) is ev.Refused for each in made)
        for today in made:
            if not (recorded := self._next()):
                return
            if type(today) is ev.ModelRequested and not (recorded := self._past_setup(recorded)):
                return
            if type(recorded) is not type(today):
                self._part_ways(recorded, today)
                return
            kind = "policy" if is_refusal else differences.kind_of(recorded)
            if self.differs(recorded, self._changes(recorded, today, kind)):
                return
            if isinstance(recorded, ev.CallWaiting) and isinstance(today, ev.CallWaiting):
                # Or an approval would be asked for again, where a tool's change is ignored.
                recorded = recorded.model_copy(update={"signature": today.signature})
            self.taken.append(recorded)

    def differs(self, recorded: ev.Event, changes: Iterable[Mismatch]) -> bool:
        counted = [each for each in changes if each.kind not in self._ignored]
        sure = [each for each in counted if self._is_sure(each)]
        self.is_excused |= len(sure) < len(counted)
        if sure:
            self.found = recorded, sure
        return bool(sure)

    @property
    def _seq(self) -> int:
        return self._state.seq + len(self.taken)

    def _next(self) -> ev.Event | None:
        """None where a fork, or the recording's end, has cut the step short."""
        while isinstance(event := self._tape.next(self._seq), NOTES):
            self.taken.append(event)
        return None if type(event) is ev.Forked else event

    def _past_setup(self, recorded: ev.Event) -> ev.Event | None:
        """A setup is stored only when it changes, so the one in force is what counts."""
        if not isinstance(recorded, ev.SetupChanged | ev.ModelRequested):
            return recorded
        setup = recorded if isinstance(recorded, ev.SetupChanged) else self._state.setup
        assert setup and self._setup
        if self.differs(recorded, differences.in_setup(setup, self._setup.event, self._value)):
            return None
        if setup is recorded:
            self.taken.append(recorded)
        return self._next()

    def _part_ways(self, recorded: ev.Event, today: ev.Event) -> None:
        """Note an event of another type. If that is ignored, the session goes on as recorded."""
        change = differences.in_type(recorded, today)
        if not is_accident(recorded, self._state) and self.differs(recorded, [change]):
            return
        has_written = any(not isinstance(each, NOTES) for each in self.taken)
        is_later = self.taken and self.taken[-1].commit != recorded.commit
        if not (has_written and (opens_step(recorded) or is_later)):
            self.taken += self._tape.step(self._seq)
        self.has_parted = True

    def _changes(self, recorded: ev.Event, today: Any, kind: str) -> Iterator[Mismatch]:
        match recorded:
            case ev.ModelRequested():
                return differences.in_context(recorded, today, self._tape.events, self._value)
            case ev.ModelConsulted():
                return differences.in_consultation(recorded, today, self._value)
            case ev.Message() if self._is_placeholder(recorded, today):
                today = today.model_copy(update={"text": recorded.text})
            case ev.ToolCall() if not recorded.step and not self._maps_calls():
                today = today.model_copy(update={"arguments": recorded.arguments})  # as redacted
            case ev.StopRequested() if is_accident(recorded, self._state):
                today = recorded
        return differences.in_fields(recorded, today, kind)

    def _is_placeholder(self, recorded: ev.Message, today: ev.Message) -> bool:
        drawn_from = self._ctx.settings(self._state).placeholders
        return not self._state.turn.request and {recorded.text, today.text} <= {*drawn_from}

    def _is_sure(self, change: Mismatch) -> bool:
        if self._replay.is_unsure:
            return change.kind in _FROM_CODE_ALONE
        if any(change.kind in _HOOKS_CAN_CHANGE.get(name, ()) for name in self._replay.configured):
            return False
        # A reply's calls are stored as these two hooks left them, and not at all if one failed.
        hooks, ahead = self._ctx.hooks(self._state), self._replay.ahead()
        if not (self._state.turn.request and self._maps_calls()):
            return True
        if any(type(each) is ev.StopRequested and each.code == "mapper" for each in ahead):
            return False
        if not any(type(each) is ev.ToolCall for each in ahead):
            return True
        may_have_had_no_text = hooks.map_output and not getattr(ahead[0], "written", None)
        return change.kind != "calls" and not may_have_had_no_text

    def _maps_calls(self) -> bool:
        hooks = self._ctx.hooks(self._state)
        return bool(hooks.map_output or hooks.map_tool_calls)

    def _value(self, digest: Digest) -> Any:
        return unpack(self._blobs.get(digest) or self._recording.blobs[digest])
