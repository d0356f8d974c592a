import pytest

from swarmlog import Agent, Flow, TurnFailed, tool, workflow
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
