"""Showing a model the code and the errors of its refused requests, which the log does not hold.

They go into the request in the agent's actor, and are taken out of the reply before it leaves.
"""

import asyncio
from dataclasses import dataclass, field

from swarmlog.definitions.model import Disclosure
from swarmlog.events.plain import to_text
from swarmlog.features.forging.scrubber import Scrubber
from swarmlog.projections.forged import FORGE
from swarmlog.projections.request import ModelCall, ModelMessage, ModelRequest

_KEPT_SECONDS = 3600.0
_MAX_KEPT = 200


@dataclass
class _Refusal:
    expiry: asyncio.TimerHandle
    code: str = ""
    errors: dict[str, str] = field(default_factory=dict)
    """The texts as they were raised, by their stored forms."""


class Refusals:
    """The refused forge calls of the turns under way, by `call_id`."""

    def __init__(self) -> None:
        self._kept: dict[str, _Refusal] = {}

    def close(self) -> None:
        for call_id in list(self._kept):
            self.forget(call_id)

    def keep_code(self, call_id: str, code: str) -> None:
        self._of(call_id).code = code

    def keep_error(self, call_id: str, stored: str, raised: str) -> None:
        self._of(call_id).errors[stored] = raised

    def forget(self, call_id: str) -> None:
        if refusal := self._kept.pop(call_id, None):
            refusal.expiry.cancel()

    def disclose(self, request: ModelRequest) -> Disclosure | None:
        if not self._kept:
            return None
        messages, start = list(request.messages), _start_of_work(request)
        for message in messages[:start]:
            self.forget(message.call_id or "")
        shown = {
            message.call_id: refusal
            for message in messages[start:]
            if (refusal := self._kept.get(message.call_id or "")) and refusal.code
        }
        if not shown:
            return None
        stored = [[each.text, [call.arguments for call in each.calls]] for each in messages]
        scrub = Scrubber("\n".join(each.code for each in shown.values()), to_text(stored))
        messages[start:] = (_restored(each, shown) for each in messages[start:])
        return Disclosure(request._replace(messages=messages), scrub)

    def _of(self, call_id: str) -> _Refusal:
        if call_id not in self._kept:
            expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self.forget, call_id)
            self._kept[call_id] = _Refusal(expiry)
            if len(self._kept) > _MAX_KEPT:
                self.forget(next(iter(self._kept)))
        return self._kept[call_id]


def _start_of_work(request: ModelRequest) -> int:
    """The place of the last user message, or of the last reply that forged a tool."""
    start = reply = 0
    forges: set[str] = set()
    for place, message in enumerate(request.messages):
        if message.role == "user":
            start = place
        elif message.role == "assistant":
            reply, forges = place, {each.call_id for each in message.calls if each.tool == FORGE}
        elif message.call_id in forges and message.outcome == "ok":
            start = reply
    return start


def _restored(message: ModelMessage, shown: dict[str | None, _Refusal]) -> ModelMessage:
    text = message.text
    if refusal := shown.get(message.call_id):
        for stored, raised in refusal.errors.items():
            text = text.replace(stored, raised, 1)
    calls = (
        _with_code(it, shown[it.call_id]) if it.call_id in shown else it for it in message.calls
    )
    return message._replace(text=text, calls=tuple(calls))


def _with_code(call: ModelCall, refusal: _Refusal) -> ModelCall:
    if not isinstance(given := call.arguments.get("implementation"), dict):
        return call  # The window has cut it to a text.
    implementation = given | {"code": refusal.code}
    return call._replace(arguments=call.arguments | {"implementation": implementation})
