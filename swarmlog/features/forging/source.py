"""Forged source that is not persisted.

It is removed from replies before they are stored, and from text that quotes it. It lives only in a
cache in the agent's actor, which also runs it.
"""

import asyncio
import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.types import ForgedTool, Source
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.refusals import Refusals
from swarmlog.features.forging.scrubber import QUOTE, Scrubber
from swarmlog.features.forging.validation import difference, misfit, truncated
from swarmlog.projections.forged import FORGE, WORKFLOWS
from swarmlog.sandbox.checks import check_source
from swarmlog.sandbox.errors import CodeFailed, SandboxError
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import Runner, run_code

WAITING_SECONDS = 3600.0
"""How long source is held for a call that never gets to its end."""
MAX_WAITING = 1000
MAX_CACHED_CHARACTERS = 64_000_000
"""Past this size, the source of the least recently offered tools is dropped."""

Scrub = Callable[[str], str]

UNREADABLE = "unreadable"
"""The one key of a request that stands for arguments which were no JSON object."""

_PUBLIC = {"name", "description", "input_schema", "output_schema", "test_cases"}
_PLACEHOLDER = re.compile(r"\[redacted source: sha256 ([0-9a-f]{64}), (\d{1,12}) characters\]")
_FENCED = re.compile(r"```.*?(```|\Z)", re.DOTALL)


def unavailable(name: str) -> str:
    return (
        f"Tool '{name}' is unavailable: its source was kept only in memory, which is gone "
        "(persist_sandbox_source is off). Forge it again, with the code itself."
    )


class SourceRequest(NamedTuple):
    """A session's request for the source of a tool, which may yet be a candidate."""

    session: str
    tool: ForgedTool

    @property
    def key(self) -> tuple[str, str]:
        assert self.tool.source
        return self.session, self.tool.source.sha256

    @property
    def public(self) -> str:
        return to_text(self.tool.model_dump(exclude={"source", "verdicts"}))


@dataclass
class _PendingSource:
    code: str
    calls: int
    expiry: asyncio.TimerHandle


class SourceCache:
    def __init__(self, config: EmergentConfig) -> None:
        self.refusals = Refusals()
        # Format 1 does not record a tool's runner, and its default was the interpreter.
        is_chosen = "sandbox_runner" in config.model_fields_set
        self._unrecorded: Runner = config.sandbox_runner if is_chosen else "interpreter"
        self._limits = Limits(
            memory_mb=config.sandbox_memory_mb, timeout_ms=config.sandbox_timeout_ms
        )
        self._pending: dict[tuple[str, str], _PendingSource] = {}
        self._sources: OrderedDict[str, str] = OrderedDict()
        self._size = 0

    def close(self) -> None:
        for key in list(self._pending):
            self._expire(key)
        self._sources.clear()
        self.refusals.close()

    async def hold(self, session: str, code: str) -> None:
        """Hold source until its forge call has passed the gates, or failed one."""
        key = session, fingerprint(code).sha256
        calls = self._pending[key].calls if key in self._pending else 0
        self._expire(key)
        expiry = asyncio.get_running_loop().call_later(WAITING_SECONDS, self._expire, key)
        self._pending[key] = _PendingSource(code, calls + 1, expiry)
        if len(self._pending) > MAX_WAITING:
            self._expire(next(iter(self._pending)))

    async def accept(self, claim: SourceRequest) -> bool:
        if claim.tool.id not in self._sources and (pending := self._pending.get(claim.key)):
            await self.keep(claim.tool.id, pending.code)
            self._release(claim.key)
        return claim.tool.id in self._sources

    async def refuse(self, session: str, sha256: str, id: str, by_model: bool) -> None:
        if by_model and (pending := self._pending.get((session, sha256))):
            self.refusals.keep_code(id, pending.code)
        else:
            self.refusals.forget(id)
        if id in self._sources:
            await self.drop(id)
        else:
            self._release((session, sha256))

    async def keep(self, id: str, code: str) -> None:
        await self.drop(id)
        self._sources[id] = code
        self._size += len(code)
        while self._size > MAX_CACHED_CHARACTERS:
            await self.drop(next(iter(self._sources)))

    async def drop(self, id: str) -> None:
        self._size -= len(self._sources.pop(id, ""))

    async def lacking(self, ids: list[str]) -> list[str]:
        for id in self._sources.keys() & ids:
            self._sources.move_to_end(id)
        return [id for id in ids if id not in self._sources]

    async def copies(self, ids: list[str]) -> dict[str, str]:
        return {id: self._sources[id] for id in ids if id in self._sources}

    async def source(self, claim: SourceRequest) -> str | None:
        assert claim.tool.source
        pending = self._pending.get(claim.key)
        held = self._sources.get(claim.tool.id, pending.code if pending else None)
        return held if claim.tool.source.code is None else claim.tool.source.code

    async def check(self, claim: SourceRequest) -> str | None:
        if (code := await self.source(claim)) is None:
            return "The code is no longer in memory, or is only its stand-in. Send the code itself."
        return " ".join(check_source(code, self._runner(claim))) or None

    async def test(self, claim: SourceRequest, case: dict[str, Any]) -> str | None:
        """Run a test case, and return its fault or None."""

        async def remembering(input: Any) -> Scrub:
            scrub = await self._scrubber(claim, input)

            def scrubbed(text: str) -> str:
                if (stored := scrub(text)) != text:
                    self.refusals.keep_error(claim.tool.id, truncated(stored), truncated(text))
                return stored

            return scrubbed

        try:
            output = await self._output(claim, case["input"], await remembering(case["input"]))
        except SwarmlogError as error:
            return str(error)
        return difference(output, case["expected"], await remembering(None))

    async def run(self, tool: ForgedTool, arguments: dict[str, Any], context: ToolContext) -> Any:
        claim = SourceRequest(context._qualified_session, tool)
        return await self._output(claim, arguments, await self._scrubber(claim, arguments))

    def _runner(self, claim: SourceRequest) -> Runner:
        assert claim.tool.source
        return claim.tool.source.runner or self._unrecorded

    async def _output(self, claim: SourceRequest, input: dict[str, Any], scrub: Scrub) -> Any:
        if (code := await self.source(claim)) is None:
            raise SwarmlogError(unavailable(claim.tool.name))
        try:
            output = await run_code(code, input, self._limits, self._runner(claim))
        except SandboxError as error:
            fault = _scrubbed_error(error, scrub)
        else:
            if (wrong := misfit(output, claim.tool.output_schema)) is None:
                return output
            fault = f"The output does not fit output_schema. {scrub(wrong)}"
        # Raising outside `except` leaves no cause that could put source in a log record.
        raise SwarmlogError(fault)

    async def _scrubber(self, claim: SourceRequest, input: Any) -> Scrub:
        if claim.tool.source and claim.tool.source.code is not None:
            return str
        code = await self.source(claim) or ""
        return lambda text: Scrubber(code, f"{claim.public} {to_text(input)}")(text)

    def _release(self, key: tuple[str, str]) -> None:
        if pending := self._pending.get(key):
            pending.calls -= 1
            if not pending.calls:
                self._expire(key)

    def _expire(self, key: tuple[str, str]) -> None:
        if pending := self._pending.pop(key, None):
            pending.expiry.cancel()


def _scrubbed_error(error: SandboxError, scrub: Scrub) -> str:
    """Remove source from an error. Only `CodeFailed` can quote it, and its line number stays."""
    if not isinstance(error, CodeFailed):
        return str(error)
    words, at, line = str(error).rpartition(" (line ")
    if at and line.removesuffix(")").isdigit():
        return f"{truncated(scrub(words))}{at}{line}"
    return truncated(scrub(str(error)))


def fingerprint(code: str) -> Source:
    digest = hashlib.sha256(code.encode("utf-8", "surrogatepass")).hexdigest()
    return Source(sha256=digest, length=len(code))


def placeholder(source: Source) -> str:
    return f"[redacted source: sha256 {source.sha256}, {source.length} characters]"


def parse_placeholder(text: str) -> Source | None:
    found = _PLACEHOLDER.fullmatch(text)
    return Source(sha256=found[1], length=int(found[2])) if found else None


def without_source(
    completion: Completion, max_nesting: int, tools: Collection[str]
) -> tuple[Completion, list[str]]:
    """Return the reply as it may be stored, and the code of its well-formed requests.

    The calls of the agent's other `tools` are left whole, since they will run.
    """

    def is_request(call: ProposedCall) -> bool:
        is_misdirected = call.tool == WORKFLOWS or call.tool not in tools
        return call.tool == FORGE or (is_misdirected and holds_code(call.arguments))

    if completion.stop == "invalid" and (FORGE in completion.text or holds_code(completion.text)):
        return completion._replace(text="Its call did not fit the tool's schema."), []
    if not any(map(is_request, completion.calls)):
        return completion, []
    redactor = _Redactor(max_nesting)
    calls = tuple(redactor.call(each) if is_request(each) else each for each in completion.calls)
    # A provider may give a call that was cut off with no arguments at all.
    if not redactor.taken and completion.stop != "length":
        return completion, []
    scrub = Scrubber("\n".join(redactor.taken), " ".join(each.arguments for each in calls))
    # Of a broken call only a part of the source is known, so its text cannot be searched for it.
    is_whole = redactor.is_whole and completion.stop != "length"
    text = scrub(_FENCED.sub(QUOTE, completion.text)) if is_whole else ""
    # Thinking is signed or encrypted, so it cannot be edited.
    return completion._replace(text=text, calls=calls, native=None), redactor.code


class _Redactor:
    """Redacts all but the fields known to be public, since models put code under any key."""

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
            public = {UNREADABLE: {"error": str(error), "text": self._take(call.arguments)}}
            return call._replace(arguments=to_text(public))
        if request.keys() == {UNREADABLE} and _PLACEHOLDER.search(call.arguments):
            return call
        before, public = len(self.code), {}
        for key, value in request.items():
            public[key] = value if to_snake(key) in _PUBLIC else self._private(key, value)
        text = to_text(public)
        for code in self.code[before:]:  # A model may repeat it, in the description for one.
            if "def " in code:
                text = text.replace(to_text([code])[2:-2], QUOTE)
        if call.tool != FORGE:
            del self.code[before:]
        return call._replace(arguments=text)

    def _private(self, key: str, value: Any) -> Any:
        if key != "implementation" or not isinstance(value, dict):
            return self._take(value)
        mode, public = value.get("mode"), {}
        for name, part in value.items():
            is_mode = name == "mode" and isinstance(part, str) and part.isidentifier()
            is_steps = name == "steps" and mode == "compose" and not holds_code(part)
            public[name] = part if is_mode or is_steps else self._take(part)
        if isinstance(code := value.get("code"), str) and public["code"] != code:
            self.code.append(code)
        elif isinstance(code, list | dict) and code:
            public["code"] = [public["code"]]  # It must still fail the shape gate.
        return public

    def _take(self, value: Any) -> Any:
        is_text_or_data = value and isinstance(value, str | list | dict)
        if not is_text_or_data or parse_placeholder(text := to_text(value)):
            return value
        self.taken.append(text)
        return placeholder(fingerprint(text))


def holds_code(value: Any) -> bool:
    return "def run(" in to_text(value)
