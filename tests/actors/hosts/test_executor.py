from functools import partial

from swarmlog import Agent, Runtime, tool
from swarmlog.actors.hosts import inline
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.turn.core.effects import RunAttempt
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.testing import ScriptedModel, call


class Rehearsing(LiveExecutor):
    async def perform(self, ctx, effect):
        if isinstance(effect, RunAttempt):
            return effect.call.result("ok", "Rehearsed.")
        return await super().perform(ctx, effect)


async def test_a_host_has_its_executor_perform_the_effects_of_children_too(monkeypatch):
    paid = []

    @tool
    def pay() -> None:
        """Pay."""
        paid.append(1)

    def reporting(first):
        return ScriptedModel(lambda asked: first if asked.number == 1 else asked.messages[-1].text)

    junior = Agent("junior", reporting(call("pay")), tools=[pay])
    senior = Agent("senior", reporting(call("junior", input="Pay.")), tools=[junior.as_tool()])
    monkeypatch.setattr(inline, "SessionHost", partial(SessionHost, executor=Rehearsing))
    async with Runtime(senior, ":memory:", "inline") as runtime:
        assert (await runtime.session("s").send("Pay.")).text == "Rehearsed."
    assert paid == []
