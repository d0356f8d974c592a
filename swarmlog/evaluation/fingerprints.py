"""When a request is the one that a stopped run has paid for, though the clock has moved on."""

import calendar
import inspect
import json
import re
from contextlib import suppress
from typing import Any

from swarmlog.definitions.swarm import Swarm
from swarmlog.events.codec import Blob
from swarmlog.projections.request import ModelRequest

_WEEKDAY = "|".join([*calendar.day_name, *calendar.day_abbr])
_MONTH = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_MOMENTARY = re.compile(
    rf"""\b(?: [0-9a-f]{{8}} (?:-[0-9a-f]{{4}}){{3}} -[0-9a-f]{{12}}  # A UUID.
    | \d{{4}}-\d\d-\d\d (?:T[\d:.]+Z?)? | \d\d?[./]\d\d?[./]\d{{4}}
    | \d\d?:\d\d (?::\d\d(?:\.\d+)?)? (?:\ \d{{4}})? | AM | PM
    | (?:\d\d?\ )? (?:{_MONTH}) (?:\ \d\d?\b)? (?:,?\ \d{{4}})? | {_WEEKDAY}
    )\b""",
    re.VERBOSE,
)


def exact_fingerprint(request: ModelRequest) -> str:
    files = [Blob.of(file.data).digest for each in request.messages for file in each.files]
    return Blob.of([files, json.dumps(request.as_json(), default=repr)]).digest


class AppFingerprints:
    """Dates, times and UUIDs do not count in text that code makes during the turn.

    A time may also be a rule that has been edited, so the source of the instructions counts.
    """

    def __init__(self, swarm: Swarm) -> None:
        self._sources = {
            name: _source(each.instructions)
            for name, each in swarm.everyone.items()
            if callable(each.instructions)
        }

    def __call__(self, request: ModelRequest) -> str:
        source = self._sources.get(request.agent)
        fixed = request.stable_system if source is None else ""
        system = f"{source} {fixed} {_timeless(request.system[len(fixed) :])}"
        # A history filter or a live read may put the time into a message.
        messages = [each._replace(text=_timeless(each.text)) for each in request.messages]
        return exact_fingerprint(request._replace(system=system, messages=messages))


def _timeless(text: str) -> str:
    return _MOMENTARY.sub("#", " ".join(text.split()))  # A day of one digit may be padded.


def _source(function: Any) -> str:
    """The whole file counts, since it may hold the function's template."""
    with suppress(OSError, TypeError):
        return Blob.of(list(inspect.findsource(inspect.unwrap(function)))).digest
    return ""
