import pytest

from swarmlog import Agent, Flow, Runtime, State, Swarm, ToolContext, tool, workflow
from tests.events.postgres.server import Server

writer = Agent("writer", "mock/echo")


@tool
async def note(text: str, ctx: ToolContext) -> None:
    await ctx.state("notes").update(lambda notes: [*notes, text])


@tool
async def strike(text: str, ctx: ToolContext) -> None:
    await ctx.state("notes").update(lambda notes: [*notes, f"not {text}"])


def signer(name):
    return tool(lambda: name, name=f"sign_{name}")


SIGNERS = {"ann": signer("ann")}


def reviewed_by(step):
    @workflow
    async def review(flow: Flow) -> list[str]:
        return [await flow.call(step), await flow.call(SIGNERS["ann"])]

    return review


review = reviewed_by(signer("bob"))


@workflow
async def draft(flow: Flow) -> None:
    assert await flow.call(review) == ["bob", "ann"]
    assert await flow.call(SIGNERS["ann"]) == "ann"
    await flow.call(note, {"text": await flow.run(writer, "Hello")}, undo=strike)
    await flow.sleep(0)
    raise ValueError(await flow.wait("verdict"))


async def test_a_workflow_runs_waits_and_is_undone(kind, store):
    await run_wait_and_undo(kind, store)


@pytest.mark.postgres
async def test_the_same_on_postgresql():
    with Server() as server:
        await run_wait_and_undo("inline", server.database())


async def run_wait_and_undo(kind, store):
    swarm = Swarm("s", [Agent("desk", "mock/echo", tools=[draft])], states=[State("notes", [])])
    async with Runtime(swarm, store, kind, session_actors=1) as runtime:
        session = runtime.session("s")
        assert (await session.start_tool("draft")).status == "waiting"
        reply = await session.signal("verdict", "Too short.")
        first, second = await session.state("notes").get()
    assert "Too short." in reply.error and "Hello" in first and second == f"not {first}"
