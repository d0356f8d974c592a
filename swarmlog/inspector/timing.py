"""Where a turn's time and tokens went."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from swarmlog.events import types as ev
from swarmlog.history.reports import usage_by_model
from swarmlog.inspector.sessions import LoadedSession

Span = dict[str, Any]

_IDLE_SHARE = 0.35  # of the turn's busy time: the widest that a pause is drawn


def timing_at(session: LoadedSession, seq: int) -> dict[str, Any]:
    number = max(session.state(session.event(seq).seq).turn.number, 1)
    events = _of_turn(session, number)
    spans = _spans(session, events)
    # A clock may step back, so time is summed from gaps, and none of them is negative.
    gaps = [max(b.time - a.time, 0) for a, b in pairwise(events)]
    idle = list(_idle(events))
    busy = sum(gap for gap, is_idle in zip(gaps, idle, strict=True) if not is_idle)
    widest = busy * _IDLE_SHARE or max(gaps, default=0)
    drawn = [min(g, widest) if is_idle else g for g, is_idle in zip(gaps, idle, strict=True)]
    clock, scale = [0, *accumulate(gaps)], [0, *accumulate(drawn)]
    for span in spans:
        first, last = span.pop("first"), span.pop("last")
        span["at"], span["to"] = events[first].seq, events[last].seq
        span["seconds"] = clock[last] - clock[first]
        span["left"], span["right"] = (scale[each] / (scale[-1] or 1) for each in (first, last))
    return {
        "turn": number,
        "seconds": clock[-1],
        "busy": busy,
        "shortened": drawn != gaps,
        "spans": spans,
        "usage": {"turn": _usage(events), "session": _usage(session.events)},
    }


def _of_turn(session: LoadedSession, number: int) -> list[ev.Event]:
    """A turn's events from its start to its end, without the queueing before or changes after."""
    events = [each for each in session.events if each.turn == number]
    kinds = [type(each) for each in events]
    if ev.TurnStarted not in kinds:
        return []
    bounds = [n for n, kind in enumerate(kinds) if kind in (ev.TurnEnded, ev.TurnResumed)]
    end = bounds[-1] + 1 if bounds and kinds[bounds[-1]] is ev.TurnEnded else None
    return events[kinds.index(ev.TurnStarted) : end]


def _idle(events: list[ev.Event]) -> Iterator[bool]:
    """For each gap between two events, whether no process had the turn."""
    waits = False
    for before, after in pairwise(events):
        waits = type(before) is ev.TurnWaiting or (waits and type(before) is not ev.TurnResumed)
        yield waits or type(after) is ev.TurnResumed


def _usage(events: list[ev.Event]) -> list[dict[str, Any]]:
    counted = [each for each in events if type(each) in (ev.ModelReplied, ev.ModelConsulted)]
    return [{"model": name} | used.model_dump() for name, used in usage_by_model(counted).items()]


def _spans(session: LoadedSession, events: list[ev.Event]) -> list[Span]:
    spans: list[Span] = []
    running: dict[str, Span] = {}

    def begin(key: str, kind: str, label: str, place: int) -> None:
        end(key, place, status="lost")
        running[key] = {"kind": kind, "label": label, "first": place, "last": len(events) - 1}
        running[key]["status"] = "open"
        spans.append(running[key])

    def end(key: str, place: int, **outcome: object) -> None:
        if span := running.pop(key, None):
            span.update({"last": place, "status": None} | outcome)

    in_background: set[str] = set()
    for place, event in enumerate(events):
        call = session.calls.get(vars(event).get("call_id", ""))
        id, tool = (call.call_id, call.tool) if call else ("", "")
        if type(event) is ev.TurnStarted and event.unchecked:
            begin("check", "check", "Policies", place)
        elif type(event) is ev.InputPassed or type(event) is ev.Refused:
            end("check", place, status="refused" if type(event) is ev.Refused else None)
        elif type(event) is ev.ModelRequested:
            begin("model", "model", session.state(event.seq).turn.agent, place)
        elif type(event) is ev.Message and event.received:
            end("model", place, status="cancelled")
        elif type(event) is ev.ModelReplied:
            end("model", place, tokens=event.usage.total)
        elif type(event) is ev.ModelConsulted:  # Only its end is recorded.
            begin("consulted", "model", event.purpose, place - 1)
            end("consulted", place, tokens=event.usage.total)
        elif type(event) is ev.CallWaiting:
            begin(id, "wait", f"{event.kind}: {tool}", place)
        elif type(event) is ev.CallBackgrounded:
            in_background.add(id)
        elif type(event) is ev.CallApproved:
            end(id, place)
        elif type(event) is ev.ToolStarted:
            begin(id, "call", tool, place)
        elif type(event) is ev.ToolResult:
            end(id, place, status=None if event.outcome == "ok" else event.outcome)
        elif type(event) is ev.TurnResumed and event.after == "crash":
            end("model", place - 1, status="lost")
            begin("crash", "crash", "Until resumed", place - 1)
            end("crash", place)
        elif type(event) is ev.TurnEnded:
            for key in running.keys() - in_background:
                end(key, place, status=event.status)
    return spans
