import asyncio
from contextlib import asynccontextmanager

import pytest

from swarmlog import Agent, Runtime, Swarm, ToolContext, tool
from swarmlog.cli.program import run
from swarmlog.history.check import check
from swarmlog.recording import read_recording
from swarmlog.testing import ScriptedModel, call


class Gate:
    """Holds up whoever passes it, until the test opens it."""

    def __init__(self):
        self.reached, self.open = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.open.wait()


class Desk:
    """An agent that answers with all that it was told since its last answer."""

    def __init__(self, folder):
        self.store, self._folder = folder / "log.db", folder
        self.model, self.tool = Gate(), Gate()
        self.requests, self.paid, self.deps = [], [], []

    async def reply(self, request):
        self.requests.append([(each.role, each.text) for each in request.messages])
        last, told = request.messages[-1].text, []
        if last.startswith("slow"):
            await self.model()
        for each in reversed(request.messages):
            if each.role == "assistant" and not each.calls:
                break
            told.insert(0, each.text)
        if (name := last.removeprefix("slow ")) in ("look", "pay", "refund", "remind", "forget"):
            return call(name)
        return "" if last == "quiet" else " + ".join(filter(None, told))

    def swarm(self, **options):
        @tool(read_only=True)
        async def look(ctx: ToolContext) -> str:
            self.deps.append(ctx.deps)
            await self.tool()
            return "found"

        @tool
        def pay() -> str:
            self.paid.append(1)
            return "paid"

        @tool(approval=True)
        def refund() -> str:
            return "refunded"

        @tool
        async def remind(ctx: ToolContext) -> str:
            ctx.schedule("remind", after=60, key="again")
            return "set"

        @tool
        def forget(ctx: ToolContext) -> str:
            ctx.unschedule("again")
            return "forgotten"

        tools = [look, pay, refund, remind, forget]
        return Swarm("shop", [Agent("desk", ScriptedModel(self.reply), tools=tools)], **options)

    @asynccontextmanager
    async def running(self, runtime=None, **options):
        """Yields session `s`, which must replay once the runtime has closed."""
        swarm = self.swarm(**options)
        async with Runtime(swarm, self.store, "inline", drain=0, **runtime or {}) as self.runtime:
            yield self.runtime.session("s")
        file = self._folder / "s.jsonl"
        file.unlink(missing_ok=True)
        export = ["export", "s", "--to", str(file), "--store", str(self.store)]
        await asyncio.to_thread(run, export)
        verdict = await check(swarm, read_recording(file))
        assert not verdict.difference, str(verdict.difference)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


async def said(session, **options):
    return [(each.role, each.text) for each in await session.history(**options)]


async def stored(session, count=1, type="message-received"):
    """Wait until the session has that many events of the type."""
    async with asyncio.timeout(20):
        while sum(each.type == type for each in await session.events()) < count:
            await asyncio.sleep(0.005)
