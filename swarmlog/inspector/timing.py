"""Where a turn's time and tokens went. A step whose end no event records has no duration."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from swarmlog.events import types as ev
from swarmlog.inspector import tokens
from swarmlog.inspector.sessions import LoadedSession

_IDLE_SHARE = 0.35  # of the turn's busy time: the widest that a pause is drawn
_OUTSIDE = (
    *(ev.Custom, ev.Rated, ev.MessageQueued, ev.MessageReceived, ev.CommandAccepted),
    *(ev.TimerSet, ev.TimerCancelled, ev.TimerFired),
)


@dataclass
class _Span:
    """`first` and `last` are places among the turn's events."""

    kind: str
    label: str
    first: int
    last: int
    status: str | None = None
    note: str | None = None
    tokens: int | None = None
    is_timed: bool = False


def timing_at(session: LoadedSession, seq: int) -> dict[str, Any]:
    event = session.event(seq)
    is_beside = session.attempts.background_call(event)
    number = max(event.turn if is_beside else session.state(seq).turn.number, 1)
    events = _of_turn(session, number)
    spans = _Waterfall(session, events).spans
    # A clock may step back, so time is summed from gaps, and none of them is negative.
    gaps = [max(b.time - a.time, 0) for a, b in pairwise(events)]
    idle = _idle(events, spans)
    work = [0 if is_idle else gap for gap, is_idle in zip(gaps, idle, strict=True)]
    widest = sum(work) * _IDLE_SHARE or max(gaps, default=0)
    drawn = [min(g, widest) if is_idle else g for g, is_idle in zip(gaps, idle, strict=True)]
    clock, scale = [0, *accumulate(gaps)], [0, *accumulate(drawn)]

    def shown(span: _Span) -> dict[str, Any]:
        first, last = events[span.first], events[span.last]
        return {
            name: vars(span)[name] for name in ("kind", "label", "status", "note", "tokens")
        } | {
            "at": first.seq,
            "to": last.seq,
            "seconds": clock[span.last] - clock[span.first] if span.is_timed else None,
            "between": (first.time, last.time) if span.kind == "crash" else None,
            "left": scale[span.first] / (scale[-1] or 1),
            "right": scale[span.last] / (scale[-1] or 1),
        }

    end = _end(events)
    is_cut = end is None and bool(events) and events[-1].seq < session.copied
    is_imported = bool(events) and session.is_imported(events[0])
    spent = session.spent()
    return {
        "turn": number,
        "seconds": None if is_cut or is_imported else clock[end or -1],
        "imported": is_imported,
        "busy": sum(work[:end]),
        "ended": end is not None,
        "shortened": drawn != gaps,
        "spans": [*map(shown, spans)],
        "usage": {
            "turn": tokens.table((each for each in spent if each.turn == number), session.copied),
            "session": tokens.table(spent, session.copied),
        },
    }


def _end(events: list[ev.Event]) -> int | None:
    """The place at which the turn ended, unless it has been retried since."""
    bounds = [n for n, each in enumerate(events) if type(each) in (ev.TurnEnded, ev.TurnResumed)]
    return bounds[-1] if bounds and type(events[bounds[-1]]) is ev.TurnEnded else None


def _of_turn(session: LoadedSession, number: int) -> list[ev.Event]:
    """The turn's own work from its start on. After its end that is only background work."""
    events = [
        each
        for each in session.events
        if each.turn == number and not isinstance(each, _OUTSIDE)
        if not session.is_written_by_fork(each)
    ]
    start = next((n for n, each in enumerate(events) if type(each) is ev.TurnStarted), len(events))
    events = events[start:]
    if (end := _end(events)) is None:
        return events
    is_beside = session.attempts.background_call
    later = (e for e in events[end + 1 :] if is_beside(e) or type(e) is ev.ModelConsulted)
    return [*events[: end + 1], *later]


def _idle(events: list[ev.Event], spans: list[_Span]) -> list[bool]:
    """For each gap between two events, whether no process is known to have worked in it."""
    idle, is_parked = [], False
    for event in events[:-1]:
        if type(event) in (ev.TurnWaiting, ev.TurnEnded, ev.TurnResumed):
            is_parked = type(event) is not ev.TurnResumed
        idle.append(is_parked)
    end = _end(events) or len(events)
    for span in spans:
        if span.kind == "crash":
            idle[span.first : span.last] = [True] * (span.last - span.first)
        elif span.is_timed and span.kind != "wait" and span.last > end:
            first = max(span.first, end)
            idle[first : span.last] = [False] * (span.last - first)
    return idle


class _Waterfall:
    def __init__(self, session: LoadedSession, events: list[ev.Event]) -> None:
        self.spans: list[_Span] = []
        self._session, self._events = session, events
        self._running: dict[str, _Span] = {}
        self._cut_off: dict[str, _Span] = {}
        self._in_background: set[str] = set()
        for place, event in enumerate(events):
            if call := session.calls.get(vars(event).get("call_id", "")):
                self._add_of_call(event, place, call.call_id, call.tool)
            else:
                self._add_of_turn(event, place)
            if event.seq in session.attempts.last_alive:
                self._add_crash(event, place)
        for span in self._running.values():
            span.status = "forked" if events[span.first].seq < session.copied else "open"

    def _begin(self, key: str, kind: str, label: str, place: int, note: str | None = None) -> None:
        self._lose(key, place)
        self._running[key] = _Span(kind, label, place, len(self._events) - 1, note=note)
        self.spans.append(self._running[key])

    def _end(
        self, key: str, place: int, status: str | None = None, used: int | None = None
    ) -> None:
        if span := self._running.pop(key, None):
            span.last, span.status, span.tokens, span.is_timed = place, status, used, True

    def _lose(self, key: str, place: int) -> None:
        if span := self._running.pop(key, None):
            span.last, span.status = max(place, span.first), "lost"
            self._cut_off[key] = span

    def _add_of_turn(self, event: ev.Event, place: int) -> None:
        if type(event) is ev.TurnStarted and event.unchecked:
            self._begin("check", "check", "Policies", place)
        elif type(event) is ev.InputPassed or type(event) is ev.Refused:
            self._end("check", place, "refused" if type(event) is ev.Refused else None)
        elif type(event) is ev.ModelRequested:
            self._begin("model", "model", self._session.state(event.seq).turn.agent, place)
        elif type(event) is ev.Message and (event.received or event.by):
            if event.role == "user":
                self._end("model", place, "dropped")
            label = f"From {event.by}" if event.by else "Notice" if event.notice else "Merged"
            self.spans.append(_Span("message", label, place, place))
        elif type(event) is ev.RequestTooLong:
            self._end("model", place, "too long")
        elif type(event) is ev.ModelReplied:
            self._end("model", place, used=event.usage.total)
        elif type(event) is ev.ModelConsulted:  # Only its end is recorded.
            self._begin("consulted", "model", event.purpose, place - 1)
            self._end("consulted", place, used=event.usage.total)
        elif type(event) is ev.TurnEnded:
            for key in self._running.keys() - self._in_background:
                self._end(key, place, event.status)

    def _add_of_call(self, event: ev.Event, place: int, id: str, tool: str) -> None:
        if self._session.attempts.background_call(event):
            self._in_background.add(id)
        note = "in the background" if id in self._in_background else None
        if type(event) is ev.CallWaiting:
            self._end(id, place)
            self._begin(id, "wait", f"{event.kind}: {tool}", place, note)
        elif type(event) is ev.CallApproved:
            self._end(id, place)
        elif type(event) is ev.ToolStarted:
            number = self._session.attempts.numbers.get(event.seq)
            self._begin(id, "call", tool, place, f"start {number}" if number else note)
        elif type(event) is ev.ToolResult:
            if id in self._running and event.reconciled:  # The time of the lookup is in the gap.
                self._lose(id, place)
            status = None if event.outcome == "ok" else event.outcome
            if id in self._running:
                self._end(id, place, status)
            elif span := self._cut_off.get(id):
                span.status = event.outcome
                span.note = "reconciled" if event.reconciled else span.note

    def _add_crash(self, resumed: ev.Event, place: int) -> None:
        attempts = self._session.attempts
        alive = attempts.last_alive[resumed.seq]
        first = max((n for n in range(place) if self._events[n].seq <= alive), default=0)
        owner = attempts.background_call(resumed)
        for key, span in [*self._running.items()]:
            if span.kind != "wait" and attempts.background_call(self._events[span.first]) == owner:
                self._lose(key, first)
        self.spans.append(_Span("crash", "Crashed", first, place))
