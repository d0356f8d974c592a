import asyncio
from contextlib import asynccontextmanager

import pytest

from swarmlog import Agent, OutcomeUnknown, Runtime, Swarm, tool
from swarmlog.cli.program import run
from swarmlog.history.check import check
from swarmlog.recording import read_recording
from swarmlog.testing import FakeClock, ScriptedModel, call


class Airline:
    """Tools that note what they do. One whose name is in `faults` raises that, or waits for it."""

    def __init__(self, folder):
        self.store, self._folder = folder / "log.db", folder
        self.done, self.faults, self.clock = [], {}, FakeClock()
        self.entered = asyncio.Event()
        for name in ("freeze", "unfreeze", "hold", "release", "charge", "credit"):
            setattr(self, name, self.tool(name))
        self.refund = self.tool("refund", approval=True)

    def tool(self, name, **rules):
        async def act(booking: str) -> str:
            self.done.append(f"{name} {booking}")
            if isinstance(fault := self.faults.get(name), asyncio.Event):
                self.entered.set()
                await fault.wait()
            elif fault:
                raise fault
            return f"{name} done"

        return tool(act, name=name, **rules)

    def loses(self, name):
        self.faults[name] = OutcomeUnknown("The line went dead.")

    @asynccontextmanager
    async def running(self, *tools, swarm=None, replays=True, **options):
        """Yields session `s`, which must replay once the runtime has closed."""
        swarm = swarm or Swarm("air", [Agent("desk", ScriptedModel(reply), tools=tools)])
        runtime = Runtime(swarm, self.store, "inline", drain=0, clock=self.clock, **options)
        async with runtime as self.runtime:
            yield runtime.session("s")
        if replays:
            (file := self._folder / "s.jsonl").unlink(missing_ok=True)
            await self.command("export", "s", "--to", file)
            verdict = await check(swarm, read_recording(file))
            assert not verdict.difference, str(verdict.difference)

    async def command(self, *words):
        return await asyncio.to_thread(run, [*map(str, words), "--store", str(self.store)])


def reply(request):
    """A client's message names the tool to call. Anything else is repeated."""
    last = request.messages[-1]
    return call(last.text, booking="B1") if last.role == "user" else last.text


@pytest.fixture
def air(tmp_path):
    return Airline(tmp_path)
