"""Putting tool calls together from the fragments of a Chat Completions stream.

`index` should say which call a fragment belongs to. Servers leave it out or always send 0, and
they repeat, renew or omit ids and names, so the arguments have a say too.
"""

import json
from dataclasses import dataclass, field

from swarmlog.providers.wire import Json, arguments_text


@dataclass
class Call:
    index: int | None
    id: str | None = None
    name: str = ""
    arguments: str = ""
    fields: Json = field(default_factory=dict)
    """What the server wants back with the call."""

    def is_whole(self) -> bool:
        if not self.arguments.rstrip().endswith("}"):
            return False
        try:
            json.loads(self.arguments, strict=False)
        except (ValueError, RecursionError):
            return False
        return True


class Calls:
    def __init__(self) -> None:
        self._calls: list[Call] = []

    @property
    def found(self) -> list[Call]:
        return [call for call in self._calls if call.name or call.arguments]

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        new = Call(
            fragment.get("index"),
            str(fragment["id"]) if fragment.get("id") else None,
            function.get("name") or "",
            arguments_text(function.get("arguments")),
            {"extra_content": fragment["extra_content"]} if fragment.get("extra_content") else {},
        )
        call = self._latest_like(new)
        if call is None or _is_another(call, new):
            self._calls.append(new)
        elif not (new.arguments.lstrip().startswith("{") and call.is_whole()):
            _extend(call, new)
        elif (call.arguments == "{}" and not new.name) or _repeats(call, new):
            call.arguments = ""
            _extend(call, new)
        else:
            new.name = new.name or call.name
            self._calls.append(new)

    def _latest_like(self, new: Call) -> Call | None:
        calls = [each for each in self._calls if new.index in (None, each.index)]
        same_id = [each for each in calls if new.id and each.id == new.id]
        return (same_id or calls)[-1] if calls else None


def _is_another(call: Call, new: Call) -> bool:
    if not (call.name and new.name):
        return False
    other_id = bool(call.id and new.id and call.id != new.id)
    if new.name == call.name:
        return other_id and (not call.arguments or call.is_whole())
    return other_id or bool(call.arguments) or new.index is None


def _repeats(call: Call, new: Call) -> bool:
    """Whether a whole call has come again, or has come after an empty stand-in for it."""
    return new.id is not None and new.id == call.id and call.arguments in ("{}", new.arguments)


def _extend(call: Call, new: Call) -> None:
    call.id = call.id or new.id
    call.name += new.name if new.name != call.name else ""
    call.arguments += new.arguments
    call.fields |= new.fields
