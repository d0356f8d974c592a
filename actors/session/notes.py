"""The lines that `[info]` and `[debug]` show of a turn."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.log import Log, read_all
from swarmlog.events.masking import masked
from swarmlog.events.plain import to_text
from swarmlog.projections.loading import in_full, request_at

_GLIMPSE = 200
_OF_A_REPLY = ev.Message, ev.ToolCall, ev.ReplyRejected
AWAITED = {"approval": "approval", "external": "a result", "operator": "an operator"}
AWAITED |= {"signal": "a signal", "sleep": "its time", "code": "its earlier code"}


class Note(NamedTuple):
    seq: int
    level: Literal["info", "debug"]
    line: str


async def notes_on(
    log: Log,
    stream: str,
    turn: Sequence[ev.Event],
    seqs: Collection[int],
    debug: bool,
    secrets: Sequence[str],
) -> list[Note]:
    """The notes on the events with these `seq`s. Notes are made from the log, and never stored."""
    calls = {each.call_id: each for each in turn if isinstance(each, ev.ToolCall)}
    notes = []
    stream_so_far: list[ev.Event] = []
    for place, event in enumerate(turn):
        if event.seq not in seqs:
            continue
        if isinstance(event, ev.ToolResult | ev.CallWaiting):
            line = _of_call(calls[event.call_id], event, secrets)
            notes.append(Note(event.seq, "info", f"[info] {line}"))
        if not debug or (isinstance(event, ev.ModelConsulted) and not event.step):
            continue
        details: list[tuple[str, Any]] = []
        if isinstance(event, ev.ModelRequested | ev.ModelConsulted):
            stream_so_far = stream_so_far or await read_all(log, stream)
            details.append(("request", (await request_at(log, stream_so_far, event)).as_json()))
        details += _details(await in_full(log, event), turn[place + 1 :])
        for title, detail in details:
            line = json.dumps(masked(detail, secrets), ensure_ascii=False)
            notes.append(Note(event.seq, "debug", f"[debug] {title} {line}"))
    return notes


def _of_call(call: ev.ToolCall, end: ev.ToolResult | ev.CallWaiting, secrets: Sequence[str]) -> str:
    asked = " ".join(f"{call.tool} {to_text(masked(call.arguments, secrets))}".split())
    asked = asked if len(asked) <= _GLIMPSE else f"{asked[:_GLIMPSE]}..."
    outcome = end.outcome if isinstance(end, ev.ToolResult) else f"waits for {AWAITED[end.kind]}"
    return f"{asked} -> {outcome}"


def _details(event: ev.Event, later: Sequence[ev.Event]) -> Iterator[tuple[str, Any]]:
    match event:
        case ev.ModelReplied():
            parts = list(takewhile(lambda each: isinstance(each, _OF_A_REPLY), later))
            text = "".join(getattr(each, "text", "") for each in parts)
            calls = [_call(each) for each in parts if isinstance(each, ev.ToolCall)]
            about = event.model_dump(
                include={"model", "stop", "usage", "native"}, exclude_none=True
            )
            yield "response", {"text": event.written or text, "calls": calls, **about}
        case ev.ModelConsulted():
            yield "response", event.model_dump(include={"text", "model", "stop", "usage"})
        case ev.ToolCall(step=str()):
            yield "call", _call(event)
        case ev.ToolResult():
            yield "result", event.model_dump(include={"call_id", "outcome", "content"})


def _call(call: ev.ToolCall) -> dict[str, Any]:
    return call.model_dump(
        include={"call_id", "tool", "arguments", "unreadable"}, exclude_none=True
    )
