"""A turn gets what its own sender gave, however long it waits and whoever moves it on."""

import asyncio
from contextvars import ContextVar
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from swarmlog import Agent, Runtime, ToolContext, tool
from swarmlog.actors.session.host import SessionHost
from tests.puppet import Puppet, arrival, held, of_type, script, until, use

user = ContextVar("user", default="nobody")


@tool
def whoami() -> str:
    return user.get()


@tool(approval=True)
def tenant(ctx: ToolContext) -> str:
    return ctx.deps


clerk = Agent("clerk", Puppet(), tools=[whoami, tenant])


async def contents(session):
    return [each.content for each in await of_type(session, "tool-result")]


async def as_user(name, action):
    async def act():
        user.set(name)
        return await action()

    return await asyncio.create_task(act())


async def test_no_tool_sees_another_callers_context_variables(store, gate):
    async with Runtime(clerk, store, "inline") as runtime:
        session, asking = runtime.session("s"), script(use("whoami"))
        await as_user("ann", lambda: session.start(script(held(gate))))
        await arrival(gate)
        await as_user("bob", lambda: session.start(asking))
        gate.touch()
        (pending,) = (await session.send(script(use("tenant")), deps="acme")).pending
        await as_user("bob", lambda: session.send(asking))
        await as_user("manager", lambda: session.approve(pending.call_id))
        await session.wait()
        assert await contents(session) == ["nobody", "acme", "nobody"]


@pytest.mark.parametrize("setter", ["hook", "model", "validator"])
async def test_no_tool_sees_the_context_variables_of_an_earlier_turn(store, gate, setter):
    def sign_in(place, text):
        if place == setter and "ann" in text:
            user.set("ann")
        return text

    async def hook(text):
        sign_in("hook", text)

    class Model(Puppet):
        async def complete(self, request, on_text):
            sign_in("model", request.messages[-1].text)
            return await super().complete(request, on_text)

    class Answer(BaseModel):
        name: Annotated[str, AfterValidator(lambda name: sign_in("validator", name))]

    agent = Agent("clerk", Model(), tools=[whoami], hooks={"validate_output": hook})
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        await session.start(script(held(gate, '{"name": "ann"}')), output=Answer)
        await arrival(gate)
        await session.start(script(use("whoami")))
        gate.touch()
        await session.wait()
        assert await contents(session) == ["nobody"]


@pytest.mark.parametrize("actors", [2, "dedicated"])
async def test_deps_outlast_the_idle_timeout(store, kind, actors):
    async def has_left_memory():
        return not await session._call(_is_in_memory, "s")

    async with Runtime(clerk, store, kind, idle_timeout=0.05, session_actors=actors) as runtime:
        session = runtime.session("s")
        (pending,) = (await session.send(script(use("tenant")), deps="acme")).pending
        await until(has_left_memory)
        await runtime.session("other").send("Hello.")
        await session.approve(pending.call_id)
        assert await contents(session) == ["acme"]


async def _is_in_memory(host: SessionHost, session):
    return host._cache.driver(session) is not None


async def test_pending_is_in_the_order_in_which_the_waits_began(store):
    async with Runtime(clerk, store, "inline") as runtime:
        for name in ("first", "second"):
            await runtime.session(name).send(script(use("tenant")))
        await runtime.session("first").send("Any news?")
        assert [each.session for each in await runtime.pending()] == ["first", "second"]
