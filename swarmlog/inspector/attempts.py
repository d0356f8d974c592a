"""What a session's events show of crashes, and of calls that were started again."""

from swarmlog.events import types as ev
from swarmlog.events.log import CHILD

_WORK = (
    *(ev.TurnStarted, ev.TurnResumed, ev.InputPassed, ev.ModelRequested, ev.ModelReplied),
    *(ev.ModelConsulted, ev.RequestTooLong, ev.Noted, ev.NodeEntered, ev.ChildEnded),
    *(ev.ToolCall, ev.ToolStarted, ev.CallWaiting, ev.CallResumed, ev.ToolResult),
)
"""The events that prove their turn's process alive. Any process can write the others."""


class AttemptIndex:
    def __init__(self) -> None:
        self.last_alive: dict[int, int] = {}
        """For each event that resumes after a crash, the last that the crashed process wrote."""
        self.numbers: dict[int, int] = {}
        """For each start of a call but its first, which start it is."""
        self._starts: dict[str, int] = {}
        self._last_of_turn = 1
        self._last_of_call: dict[str, int] = {}
        self._roots: dict[str, str] = {}
        self._in_background: set[str] = set()

    def background_call(self, event: ev.Event) -> str | None:
        """The call that the event belongs to, if that has gone to the background by now."""
        root = self._root(event)
        return root if root in self._in_background else None

    def add(self, event: ev.Event) -> None:
        if type(event) is ev.ToolCall and event.parent:
            self._roots[event.call_id] = self._roots.get(event.parent, event.parent)
        elif type(event) is ev.CallBackgrounded:
            self._in_background.add(event.call_id)
            self._last_of_call[event.call_id] = event.seq
        elif type(event) is ev.ToolStarted:
            number = self._starts[event.call_id] = self._starts.get(event.call_id, 0) + 1
            if number > 1:
                self.numbers[event.seq] = number
        elif type(event) is ev.CallWaiting:  # A call that has asked a question then goes on.
            self._starts.pop(event.call_id, None)
        is_answer = type(event) is ev.ToolResult and event.call_id not in self._starts
        if not isinstance(event, _WORK) or (is_answer and vars(event)["waited"]):
            return
        call = self.background_call(event)
        if vars(event).get("after") == "crash":
            self.last_alive[event.seq] = self._last_of_call[call] if call else self._last_of_turn
        if call:
            self._last_of_call[call] = event.seq
        else:
            self._last_of_turn = event.seq

    def _root(self, event: ev.Event) -> str:
        if type(event) is ev.ChildEnded:
            return event.session.removeprefix(CHILD)
        fields = vars(event)
        id: str = fields.get("call_id") or (fields.get("step") or "").partition("/")[0]
        return self._roots.get(id, id)
