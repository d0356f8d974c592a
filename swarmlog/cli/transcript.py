"""Events, states and requests as text. A field that is not known here is shown as it is."""

from collections.abc import Mapping
from typing import Any

from swarmlog.cli import times
from swarmlog.cli.terminal import hanging, line
from swarmlog.events import types as ev

_INDENT = 12
_GLIMPSE = 500
_BOOKKEEPING = {*ev.Event.model_fields, "owner", "runner", "signature", "native", "basis"}


def of_event(event: ev.Event) -> str:
    head = f"{event.seq:>4}  {times.local(event.time)}  {event.type:<16} "
    return (head + hanging(_gist(event), len(head))).rstrip()


def _gist(event: ev.Event) -> str:
    match event:
        case ev.Message():
            files = [f"\n[{line(each.name)}, {each.size:,} bytes]" for each in event.files]
            return f"{event.role}: {event.text}{''.join(files)}"
        case ev.MessageQueued():
            return event.text
        case ev.TurnStarted():
            return f"turn {event.turn}, {event.agent}"
        case ev.TurnEnded() | ev.StopRequested():
            return f"{event.status}: {event.error}" if event.error else event.status
        case ev.SetupChanged():
            return f"{event.agent}, {event.model}"
        case ev.ModelRequested():
            return ""
        case ev.ModelReplied():
            used = event.usage
            less = f", without earlier turns' {event.left_out}" if event.left_out else ""
            return f"{event.stop}, {used.input_tokens} tokens in, {used.output_tokens} out{less}"
        case ev.ToolCall():
            return f"{event.call_id} {line(event.tool)} {line(event.unreadable or event.arguments)}"
        case ev.ToolStarted():
            return event.call_id
        case ev.CallWaiting():
            return f"{event.call_id} {event.kind}: {event.reason}"
        case ev.ToolResult():
            return f"{event.call_id} {event.outcome}: {line(event.content, _GLIMPSE)}"
    fields = event.model_dump(exclude=_BOOKKEEPING, exclude_defaults=True)
    return " ".join(f"{name}={line(value, _GLIMPSE)}" for name, value in fields.items())


def of_state(report: Mapping[str, Any]) -> str:
    said = [_entry(each["role"], each["text"]) for each in report["history"]]
    return "\n".join([*_fields(report, "history"), "", *said])


def of_request(report: Mapping[str, Any]) -> str:
    said = [_entry("system", report["system"])] if report["system"] else []
    for message in report["messages"]:
        parts = [message["text"]] if message["text"] else []
        if message["role"] == "tool":
            parts = [f"{message['call_id']} {message['outcome']}: {message['text']}"]
        for file in message.get("files", ()):
            parts.append(f"[{line(file['name'])}: {file['media_type']}, {file['data']}]")
        for call in message.get("calls", ()):
            parts.append(f"-> {call['call_id']} {line(call['tool'])} {line(call['arguments'])}")
        said.append(_entry(message["role"], "\n".join(parts)))
    return "\n".join([*_fields(report, "system", "messages"), "", *said])


def _fields(report: Mapping[str, Any], *apart: str) -> list[str]:
    return [
        _entry(name, "\n".join(map(line, value if isinstance(value, list | tuple) else [value])))
        for name, value in report.items()
        if name not in apart and (value or value == 0)
    ]


def _entry(label: str, text: str) -> str:
    return f"{label + ':':<{_INDENT - 1}} {hanging(text, _INDENT)}"
