"""How an event that today's code makes differs from the recorded one, and saying so."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import unified_diff
from itertools import islice
from typing import Any, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, check_choice
from swarmlog.events.values import Digest
from swarmlog.projections.request import ModelMessage, file_digests, render, within
from swarmlog.projections.state import all_said

KINDS = (
    *("instructions", "tools", "model", "options", "settings", "context"),
    *("output", "calls", "approval", "policy", "agent", "steps"),
)
UNRECORDED = "(The recording holds no answer to this.)"
"""Stands for the words of a failure outside, and so matches whatever the recording has there."""

_BY_TYPE: dict[str, Any] = {
    "context": ev.InterruptedChecked | ev.RequestTooLong,
    "policy": ev.InputPassed | ev.Refused | ev.Ban,
    "approval": ev.CallWaiting,
    "agent": ev.AgentChanged | ev.StackChanged,
    "calls": ev.ToolCall | ev.ToolResult | ev.ToolStarted,
    "output": ev.Message | ev.ReplyRejected | ev.Rescued,
}
_SETUP = {"system": "instructions", "tools": "tools", "options": "options", "settings": "settings"}
_CONSULTATION = {"system": "instructions", "model": "model", "options": "options"}
_UNCOMPARED = {"seq", "time", "turn", "commit", "call_id", "runner", "native", "basis", "written"}
_UNCOMPARED |= {"repeats", "unknown"}  # They hold call ids, and the waits that follow are compared.
_UNCOMPARED |= {"tokens", "through"}  # The requests that follow from them are compared.
_UNCOMPARED |= {"code"}  # The words of an error or a rejection are compared.
_UNCOMPARED |= {"app_version", "is_text"}  # The results and the steps that follow are compared.
_OF_THE_CONTEXT = ("context", "marked", "cuts", "ordered")
_OF_THE_TOOL = {"signature", "idempotent", "for_client"}
_MOST_LINES, _WIDE = 200, 200
_BREAK = re.compile(r"\n|(?<=[.!?] )")

Values = Callable[[Digest], Any]


class Mismatch(NamedTuple):
    kind: str
    recorded: Any
    today: Any

    def lines(self) -> list[str]:
        was, now = _lines(self.recorded), _lines(self.today)
        diff = unified_diff(was, now, f"recorded {self.kind}", f"today's {self.kind}", lineterm="")
        shown = list(islice(diff, _MOST_LINES + 1))
        return [*shown[:_MOST_LINES], *["…"] * (len(shown) > _MOST_LINES)]


class Difference(NamedTuple):
    session: str
    event: ev.Event
    """The recorded event."""
    changes: list[Mismatch]

    def __str__(self) -> str:
        event, kinds = self.event, ", ".join(dict.fromkeys(each.kind for each in self.changes))
        head = (
            f"Session '{self.session}' differs at event {event.seq} "
            f"({event.type}, turn {event.turn}), in its {kinds}."
        )
        return "\n".join([head, *(line for each in self.changes for line in each.lines())])

    def as_json(self) -> dict[str, Any]:
        about = {"session": self.session, "seq": self.event.seq, "type": self.event.type}
        return about | {"changes": [each._asdict() for each in self.changes]}


def checked_kinds(
    given: str | Iterable[str] | None, error: type[Exception] = InvalidRequest
) -> frozenset[str]:
    names = [given] if isinstance(given, str) else given or ()
    kinds = [part.strip().lower() for each in names for part in str(each).split(",")]
    for kind in kinds:
        check_choice(kind, KINDS, "kind of difference", error)
    return frozenset(kinds)


def kind_of(*events: ev.Event) -> str:
    found = (kind for kind, of in _BY_TYPE.items() if any(isinstance(e, of) for e in events))
    return next(found, "steps")


def in_type(recorded: ev.Event, today: ev.Event) -> Mismatch:
    sides = (
        each.model_dump(exclude_defaults=True, exclude=_UNCOMPARED | _OF_THE_TOOL)
        for each in (recorded, today)
    )
    types = ({"type": each.type} for each in (recorded, today))
    return Mismatch(kind_of(recorded, today), *(a | b for a, b in zip(types, sides, strict=True)))


def in_fields(recorded: ev.Event, today: ev.Event, kind: str) -> Iterator[Mismatch]:
    was, now = (each.model_dump(exclude=_UNCOMPARED) for each in (recorded, today))
    if isinstance(recorded, ev.ToolForged) and was["tool"]["source"] and now["tool"]["source"]:
        now["tool"]["source"]["runner"] = was["tool"]["source"]["runner"]  # The machine chose it.
    for each in (was, now):
        if "deadline" in each:  # Its time came from a clock, so only its presence is compared.
            each["deadline"] = each["deadline"] is not None
    changed = {name for name in was if not _matches(was[name], now[name])}
    if "text" in changed:
        yield Mismatch(kind, was["text"], now["text"])
    for of, names in ((kind, changed - _OF_THE_TOOL - {"text"}), ("tools", changed & _OF_THE_TOOL)):
        if names:
            yield Mismatch(
                of, *({k: v for k, v in each.items() if k in names} for each in (was, now))
            )


def in_setup(
    recorded: ev.SetupChanged, today: ev.SetupChanged, value: Values
) -> Iterator[Mismatch]:
    for name in ("agent", "model"):
        if getattr(recorded, name) != getattr(today, name):
            yield Mismatch(name, getattr(recorded, name), getattr(today, name))
    for name, kind in _SETUP.items():
        if getattr(recorded, name) != getattr(today, name):
            was, now = (value(getattr(each, name)) for each in (recorded, today))
            if name == "settings":  # Any other setting shows in what it decides.
                was, now = ({"max_tool_calls": each["max_tool_calls"]} for each in (was, now))
            if was != now:
                yield Mismatch(kind, was, now)


def in_consultation(
    recorded: ev.ModelConsulted, today: ev.ModelConsulted, value: Values
) -> Iterator[Mismatch]:
    was, now = value(recorded.request), value(today.request)
    for name in now:
        if not _matches(was.get(name), now[name]):
            yield Mismatch(_CONSULTATION.get(name, "context"), was.get(name), now[name])


def in_context(
    recorded: ev.ModelRequested, today: ev.ModelRequested, events: Sequence[ev.Event], value: Values
) -> Iterator[Mismatch]:
    """Compare the messages, but not signed thinking, which comes and goes with the setup."""
    if all(getattr(recorded, name) == getattr(today, name) for name in _OF_THE_CONTEXT):
        return
    first = min((span[0] for each in (recorded, today) for span in each.context), default=1)
    said = [e for e in all_said(events[first - 1 : recorded.seq]) if type(e) is not ev.ModelReplied]
    blobs = {digest: value(digest) for digest in file_digests(said)}
    was, now = (render(within(said, each.context), blobs, each) for each in (recorded, today))
    if was != now:
        yield Mismatch("context", *("\n".join(map(_gist, each)) for each in (was, now)))


def _gist(message: ModelMessage) -> str:
    text = " ".join(filter(None, [message.text, *(each.tool for each in message.calls)]))
    more = f" and {len(text) - _WIDE:,} more characters" if len(text) > _WIDE else ""
    return f"{message.role}: {text[:_WIDE]!r}{more}"


def _matches(recorded: Any, today: Any) -> bool:
    if isinstance(today, str) and isinstance(recorded, str) and UNRECORDED in today:
        return recorded.startswith(today.partition(UNRECORDED)[0])
    if isinstance(today, dict) and isinstance(recorded, dict):
        return today.keys() == recorded.keys() and all(
            _matches(recorded[key], today[key]) for key in today
        )
    if isinstance(today, list | tuple) and isinstance(recorded, list | tuple):
        return len(today) == len(recorded) and all(map(_matches, recorded, today))
    return bool(recorded == today)


def _lines(value: Any) -> list[str]:
    if not isinstance(value, str):
        return json.dumps(value, indent=2, ensure_ascii=False, default=repr).split("\n")
    # A paragraph is often one line, in which a changed word would be hard to find.
    return _BREAK.split(value) if len(value) > _WIDE else value.split("\n")
