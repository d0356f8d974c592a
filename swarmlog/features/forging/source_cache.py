"""Forged code in an agent's actor: the source that is stored nowhere, and its runs."""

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
from swarmlog.features.forging.validation import difference, glimpse, misfit
from swarmlog.sandbox.checks import check_source
from swarmlog.sandbox.errors import CodeFailed, SandboxError
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code

WAITING_SECONDS = 3600.0
"""How long source is held for a call that never gets to its end."""
MAX_WAITING = 1000
MAX_KEPT_CHARACTERS = 64_000_000
"""Past this, the source of the tools that were offered longest ago is let go."""


def unavailable(name: str) -> str:
    return (
        f"Tool '{name}' is unavailable: its source was kept only in memory, which is gone "
        "(persist_sandbox_source is off). Forge it again, with the code itself."
    )


class Claim(NamedTuple):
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
        self._waiting: dict[tuple[str, str], _PendingSource] = {}
        self._kept: OrderedDict[str, str] = OrderedDict()
        self._size = 0

    def close(self) -> None:
        for key in list(self._waiting):
            self._expire(key)
        self._kept.clear()

    async def hold(self, session: str, code: str) -> None:
        """Until its call has passed the gates, or failed one."""
        key = session, fingerprint(code).sha256
        calls = self._waiting[key].calls if key in self._waiting else 0
        self._expire(key)
        expiry = asyncio.get_running_loop().call_later(WAITING_SECONDS, self._expire, key)
        self._waiting[key] = _PendingSource(code, calls + 1, expiry)
        if len(self._waiting) > MAX_WAITING:
            self._expire(next(iter(self._waiting)))

    async def accept(self, claim: Claim) -> bool:
        if claim.tool.id not in self._kept and (waiting := self._waiting.get(claim.key)):
            await self.keep(claim.tool.id, waiting.code)
            self._settle(claim.key)
        return claim.tool.id in self._kept

    async def refuse(self, session: str, sha256: str, id: str) -> None:
        if id in self._kept:
            await self.drop(id)
        else:
            self._settle((session, sha256))

    async def keep(self, id: str, code: str) -> None:
        await self.drop(id)
        self._kept[id] = code
        self._size += len(code)
        while self._size > MAX_KEPT_CHARACTERS:
            await self.drop(next(iter(self._kept)))

    async def drop(self, id: str) -> None:
        self._size -= len(self._kept.pop(id, ""))

    async def lacking(self, ids: list[str]) -> list[str]:
        for id in self._kept.keys() & ids:
            self._kept.move_to_end(id)
        return [id for id in ids if id not in self._kept]

    async def copies(self, ids: list[str]) -> dict[str, str]:
        return {id: self._kept[id] for id in ids if id in self._kept}

    async def source(self, claim: Claim) -> str | None:
        assert claim.tool.source
        waiting = self._waiting.get(claim.key)
        held = self._kept.get(claim.tool.id, waiting.code if waiting else None)
        return held if claim.tool.source.code is None else claim.tool.source.code

    async def check(self, claim: Claim) -> str | None:
        if (code := await self.source(claim)) is None:
            return "The code is no longer in memory, or is only its stand-in. Send the code itself."
        return " ".join(check_source(code, self._runner)) or None

    async def test(self, claim: Claim, case: dict[str, Any]) -> str | None:
        """What went wrong, if anything did."""
        try:
            output = await self._output(claim, case["input"])
        except SwarmlogError as error:
            return str(error)
        scrub = await self._scrubber(claim, None)
        return difference(output, case["expected"], scrub)

    async def run(self, tool: ForgedTool, arguments: dict[str, Any], context: ToolContext) -> Any:
        return await self._output(Claim(context.session, tool), arguments)

    async def _output(self, claim: Claim, input: dict[str, Any]) -> Any:
        if (code := await self.source(claim)) is None:
            raise SwarmlogError(unavailable(claim.tool.name))
        scrub = await self._scrubber(claim, input)
        try:
            output = await run_code(code, input, self._limits, self._runner)
        except SandboxError as error:
            fault = _told(error, scrub)
        else:
            if (wrong := misfit(output, claim.tool.output_schema)) is None:
                return output
            fault = f"The output does not fit output_schema. {scrub(wrong)}"
        raise SwarmlogError(fault)  # Out here, it carries no cause that a log record could show.

    async def _scrubber(self, claim: Claim, input: Any) -> Any:
        if claim.tool.source and claim.tool.source.code is not None:
            return str
        code = await self.source(claim) or ""
        return lambda text: Scrubber(code, f"{claim.public} {to_text(input)}")(text)

    def _settle(self, key: tuple[str, str]) -> None:
        if waiting := self._waiting.get(key):
            waiting.calls -= 1
            if not waiting.calls:
                self._expire(key)

    def _expire(self, key: tuple[str, str]) -> None:
        if waiting := self._waiting.pop(key, None):
            waiting.expiry.cancel()


def _told(error: SandboxError, scrub: Any) -> str:
    """Only a failure of the code itself can quote it. The line's number is ours."""
    if not isinstance(error, CodeFailed):
        return str(error)
    words, at, line = str(error).rpartition(" (line ")
    if at and line.removesuffix(")").isdigit():
        return f"{glimpse(scrub(words))}{at}{line}"
    return glimpse(scrub(str(error)))
