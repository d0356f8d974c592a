import pytest

from swarmlog import Agent, Runtime, Tool, tool
from tests.puppet import Puppet, of_type, script, use


@pytest.fixture
def result_of():
    """The result of one call of a function or tool, in a runtime of its own."""

    async def run(function, arguments=None, **keywords):
        made = function if isinstance(function, Tool) else tool(function, name="it")
        async with Runtime(Agent("a", Puppet(), tools=[made]), ":memory:", "inline") as runtime:
            session = runtime.session("s")
            reply = await session.send(script(use(made.name, **arguments or {})), **keywords)
            assert reply.status == "done"
            return (await of_type(session, "tool-result"))[0]

    return run
