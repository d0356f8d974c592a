"""Taking source out of what is to be stored of a reply that brings it."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from pydantic.alias_generators import to_snake

from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.types import Source
from swarmlog.features.forging.quotations import QUOTE, Scrubber
from swarmlog.projections.forged import FORGE, WORKFLOWS

UNREADABLE = "unreadable"
"""The one key of a request that stands for arguments which were no JSON object."""

_PUBLIC = {"name", "description", "input_schema", "output_schema", "test_cases"}
_STAND_IN = re.compile(r"\[redacted source: sha256 ([0-9a-f]{64}), (\d{1,12}) characters\]")
_FENCED = re.compile(r"```.*?(```|\Z)", re.DOTALL)


def fingerprint(code: str) -> Source:
    digest = hashlib.sha256(code.encode("utf-8", "surrogatepass")).hexdigest()
    return Source(sha256=digest, length=len(code))


def stand_in(source: Source) -> str:
    return f"[redacted source: sha256 {source.sha256}, {source.length} characters]"


def stood_for(text: str) -> Source | None:
    found = _STAND_IN.fullmatch(text)
    return Source(sha256=found[1], length=int(found[2])) if found else None


def without_source(
    completion: Completion, max_nesting: int, tools: Collection[str]
) -> tuple[Completion, list[str]]:
    """The reply as it may be stored, and the code of its well-formed requests.

    The calls of the agent's other `tools` are left whole, since they will run.
    """

    def is_request(call: ProposedCall) -> bool:
        is_astray = call.tool == WORKFLOWS or call.tool not in tools
        return call.tool == FORGE or (is_astray and holds_code(call.arguments))

    if completion.stop == "invalid" and (FORGE in completion.text or holds_code(completion.text)):
        return completion._replace(text="Its call did not fit the tool's schema."), []
    if not any(map(is_request, completion.calls)):
        return completion, []
    taker = _Taker(max_nesting)
    calls = tuple(taker.call(each) if is_request(each) else each for each in completion.calls)
    # A provider may give a call that was cut off with no arguments at all.
    if not taker.taken and completion.stop != "length":
        return completion, []
    scrub = Scrubber("\n".join(taker.taken), " ".join(each.arguments for each in calls))
    # Of a broken call only a part of the source is known, so its text cannot be searched for it.
    is_whole = taker.is_whole and completion.stop != "length"
    text = scrub(_FENCED.sub(QUOTE, completion.text)) if is_whole else ""
    # Thinking is signed or encrypted, so it cannot be edited.
    return completion._replace(text=text, calls=calls, native=None), taker.code


class _Taker:
    """It keeps only what is known to be public, since code turns up under all manner of keys."""

    def __init__(self, max_nesting: int) -> None:
        self._max_nesting = max_nesting
        self.taken: list[str] = []
        self.code: list[str] = []
        self.is_whole = True

    def call(self, call: ProposedCall) -> ProposedCall:
        try:
            request = parse_json(call.arguments.strip() or "{}", self._max_nesting)
            if isinstance(request, str):
                request = parse_json(request, self._max_nesting)
            if not isinstance(request, dict):
                raise ValueError(f"it is a {type(request).__name__}")
        except ValueError as error:
            self.is_whole = False
            kept = {UNREADABLE: {"error": str(error), "text": self._take(call.arguments)}}
            return call._replace(arguments=to_text(kept))
        if request.keys() == {UNREADABLE} and _STAND_IN.search(call.arguments):
            return call
        before, kept = len(self.code), {}
        for key, value in request.items():
            kept[key] = value if to_snake(key) in _PUBLIC else self._private(key, value)
        text = to_text(kept)
        for code in self.code[before:]:  # A model may repeat it, in the description for one.
            if "def " in code:
                text = text.replace(to_text([code])[2:-2], QUOTE)
        if call.tool != FORGE:
            del self.code[before:]
        return call._replace(arguments=text)

    def _private(self, key: str, value: Any) -> Any:
        if key != "implementation" or not isinstance(value, dict):
            return self._take(value)
        mode, kept = value.get("mode"), {}
        for name, part in value.items():
            is_mode = name == "mode" and isinstance(part, str) and part.isidentifier()
            is_steps = name == "steps" and mode == "compose" and not holds_code(part)
            kept[name] = part if is_mode or is_steps else self._take(part)
        if isinstance(code := value.get("code"), str) and kept["code"] != code:
            self.code.append(code)
        elif isinstance(code, list | dict) and code:
            kept["code"] = [kept["code"]]  # It must still fail the shape gate.
        return kept

    def _take(self, value: Any) -> Any:
        if not (value and isinstance(value, str | list | dict)) or stood_for(
            text := to_text(value)
        ):
            return value
        self.taken.append(text)
        return stand_in(fingerprint(text))


def holds_code(value: Any) -> bool:
    return "def run(" in to_text(value)
