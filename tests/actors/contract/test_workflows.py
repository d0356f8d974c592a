from swarmlog import Agent, Flow, Runtime, State, Swarm, ToolContext, tool, workflow

writer = Agent("writer", "mock/echo")


@tool
async def note(text: str, ctx: ToolContext) -> None:
    await ctx.state("notes").update(lambda notes: [*notes, text])


@tool
async def strike(text: str, ctx: ToolContext) -> None:
    await ctx.state("notes").update(lambda notes: [*notes, f"not {text}"])


@workflow
async def draft(flow: Flow) -> None:
    await flow.call(note, {"text": await flow.run(writer, "Hello")}, undo=strike)
    await flow.sleep(0)
    raise ValueError(await flow.wait("verdict"))


async def test_a_workflow_runs_waits_and_is_undone(kind, tmp_path):
    swarm = Swarm("s", [Agent("desk", "mock/echo", tools=[draft])], states=[State("notes", [])])
    async with Runtime(swarm, tmp_path / "log.db", kind, session_actors=1) as runtime:
        session = runtime.session("s")
        assert (await session.start_tool("draft")).status == "waiting"
        reply = await session.signal("verdict", "Too short.")
        first, second = await session.state("notes").get()
    assert "Too short." in reply.error and "Hello" in first and second == f"not {first}"
