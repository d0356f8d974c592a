import pytest

from swarmlog import Agent, ConfigurationError, Flow, Runtime, TurnFailed, tool, workflow
from swarmlog.testing import ScriptedModel


def payer(account):
    @tool
    def pay() -> str:
        return account

    return pay


async def test_a_tool_or_agent_is_never_taken_for_another_of_its_name(air):
    writer = Agent("writer", ScriptedModel(["The known one."]))

    @workflow(uses=[payer("alice"), writer])
    async def made(flow: Flow, kind: str):
        if kind == "agent":
            return await flow.run(Agent("writer", "mock/echo"), "Hello")
        return await flow.call(payer("bob") if kind == "tool" else "pay")

    async with air.running(made) as session:
        for kind in "tool", "agent":
            with pytest.raises(TurnFailed, match="one that the body makes is another"):
                await session.call_tool("made", {"kind": kind})
        assert await session.call_tool("made", {"kind": "name"}) == "alice"


async def test_tools_are_found_through_methods_and_properties(air):
    class Bank:
        def __init__(self):
            self._tools, self._first = {"pay": payer("alice")}, air.freeze

        def pick(self, name):
            return self._tools[name]

        @property
        def first(self):
            return self._first

    bank = Bank()

    @workflow
    async def settle(flow: Flow):
        await flow.call(bank.first, {"booking": "B1"})
        return await flow.call(bank.pick("pay"))

    async with air.running(settle) as session:
        assert await session.call_tool("settle") == "alice"


def runtime_of(*tools):
    return Runtime(Agent("desk", "mock/echo", tools=tools), ":memory:", "inline")


def undecorated() -> None: ...


@tool
def known() -> None: ...


async def helper(steps: Flow):
    await steps.call(known, {}, undecorated)


async def through_a_helper(flow):
    await helper(flow)


async def as_an_undo(flow):
    await flow.call(known, undo=undecorated)


async def with_an_import(flow):
    from tests.actors.hosts.probes import process

    await flow.call(process)


async def with_an_imported_module(flow):
    from tests.actors.hosts import probes

    await flow.call(tool=probes.process)


async def with_a_definition(flow):
    @tool
    def inner() -> None: ...

    await flow.call(inner)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (through_a_helper, "`undecorated`.*Decorate"),
        (as_an_undo, "`undecorated`.*Decorate"),
        (with_an_import, "`process`.*uses="),
        (with_an_imported_module, "`probes.process`.*uses="),
        (with_a_definition, "`inner`.*outside the workflow"),
    ],
)
def test_a_step_with_an_unknown_tool_is_refused_before_anything_runs(body, error):
    with pytest.raises(ConfigurationError, match=f"Workflow '{body.__name__}'.*{error}"):
        runtime_of(workflow(body))


def test_a_child_that_is_defined_after_the_agent_is_refused():
    @workflow
    async def early(flow: Flow):
        await flow.run(late, "Hello.")

    agent = Agent("desk", "mock/echo", tools=[early])
    late = Agent("late", "mock/echo")
    with pytest.raises(ConfigurationError, match=r"`late`.*before the agent is built"):
        Runtime(agent, ":memory:", "inline")


async def test_a_step_that_can_work_is_not_refused(air):
    from tests.actors.hosts.probes import process

    @workflow
    async def shadowing(flow: Flow):
        for helper in [known]:
            await flow.call(helper)

    imported = workflow(with_an_import, uses=[process])
    async with air.running(shadowing, imported, workflow(as_an_undo), undecorated) as session:
        for name in ("shadowing", "with_an_import", "as_an_undo"):
            assert (await session.start_tool(name)).status == "done"
