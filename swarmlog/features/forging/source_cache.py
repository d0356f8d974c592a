"""The cache of forged source in an agent's actor, which also runs that source."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

from swarmlog.definitions.context import ToolContext
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.plain import to_text
from swarmlog.events.types import ForgedTool
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.redaction import Scrubber, fingerprint
from swarmlog.features.forging.validation import difference, misfit, truncated
from swarmlog.sandbox.checks import check_source
from swarmlog.sandbox.errors import CodeFailed, SandboxError
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code

WAITING_SECONDS = 3600.0
"""How long source is held for a call that never gets to its end."""
MAX_WAITING = 1000
MAX_CACHED_CHARACTERS = 64_000_000
"""Past this size, the source of the least recently offered tools is dropped."""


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
        self._runner = config.sandbox_runner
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

    async def refuse(self, session: str, sha256: str, id: str) -> None:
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
        return " ".join(check_source(code, self._runner)) or None

    async def test(self, claim: SourceRequest, case: dict[str, Any]) -> str | None:
        """Run a test case, and return its fault or None."""
        try:
            output = await self._output(claim, case["input"])
        except SwarmlogError as error:
            return str(error)
        scrub = await self._scrubber(claim, None)
        return difference(output, case["expected"], scrub)

    async def run(self, tool: ForgedTool, arguments: dict[str, Any], context: ToolContext) -> Any:
        return await self._output(SourceRequest(context.session, tool), arguments)

    async def _output(self, claim: SourceRequest, input: dict[str, Any]) -> Any:
        if (code := await self.source(claim)) is None:
            raise SwarmlogError(unavailable(claim.tool.name))
        scrub = await self._scrubber(claim, input)
        try:
            output = await run_code(code, input, self._limits, self._runner)
        except SandboxError as error:
            fault = _scrubbed_error(error, scrub)
        else:
            if (wrong := misfit(output, claim.tool.output_schema)) is None:
                return output
            fault = f"The output does not fit output_schema. {scrub(wrong)}"
        # Raising outside `except` leaves no cause that could put source in a log record.
        raise SwarmlogError(fault)

    async def _scrubber(self, claim: SourceRequest, input: Any) -> Any:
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


def _scrubbed_error(error: SandboxError, scrub: Any) -> str:
    """Remove source from an error. Only `CodeFailed` can quote it, and its line number stays."""
    if not isinstance(error, CodeFailed):
        return str(error)
    words, at, line = str(error).rpartition(" (line ")
    if at and line.removesuffix(")").isdigit():
        return f"{truncated(scrub(words))}{at}{line}"
    return truncated(scrub(str(error)))
