"""An exit or a cancel in users' code stops neither the event loop nor a session."""

import asyncio
import sys

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel


async def exit_in_a_task():
    async def leave():
        sys.exit(1)

    await asyncio.create_task(leave())


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


@pytest.mark.parametrize("fault", [exit_in_a_task, cancel_itself])
async def test_an_in_process_model_fails_only_its_turn(fault):
    async def reply(request):
        if request.messages[-1].text == "Fail.":
            await fault()
        return "Fine."

    async with Runtime(Agent("a", ScriptedModel(reply)), ":memory:", "inline") as runtime:
        async with asyncio.timeout(10):
            replies = [await runtime.session("s").send(text) for text in ("Fail.", "Go on.")]
    assert [each.status for each in replies] == ["failed", "done"]


async def test_a_task_that_a_lifespan_starts_cannot_exit():
    async def lifespan():
        await asyncio.gather(exit_in_a_task(), return_exceptions=True)
        yield

    async with Runtime(Agent("a", "mock/echo", lifespan=lifespan), ":memory:", "inline") as runtime:
        assert (await runtime.session("s").send("Hello.")).status == "done"
