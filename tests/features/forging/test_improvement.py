import json
import time

import pytest

from swarmlog import Agent, Runtime, SwarmlogError
from swarmlog.features.assistant.skills import Skill, Skills
from tests.features.forging.smithy import ON, doubling, running, smith
from tests.puppet import ECHO, script, use

FOUR = {"adapt_personality", "manage_skills", "create_workflow", "self_evaluate"}
SCORES = {"relevance": 1, "clarity": 0.5, "accuracy": 1, "helpfulness": 1, "advice": "Use lists."}
SKILLS = Skills(
    Skill("sql", "Queries.", "Quote names.", category="data", match=lambda text: False),
    Skill("csv", "Tables.", "Mind commas.", category="data", match=lambda text: True),
    Skill("root", "Servers.", "Use sudo.", category="admin"),
)


async def next_request(session):
    return json.loads((await session.send(script(ECHO))).text)


def adapt(session, delta, trait="openness"):
    return session.call_tool("adapt_personality", {"trait": trait, "delta": delta})


def test_the_four_tools_come_only_with_their_config():
    assert smith(self_improvement={}).tools.keys() - smith().tools.keys() == FOUR
    assert not FOUR & smith(self_improvement={"enabled": False}).tools.keys()


async def test_a_trait_moves_within_its_budget_and_fades(runtime, session, monkeypatch):
    assert [(await adapt(session, it))["applied"] for it in (0.1, -0.1, 0.01)] == [0.1, -0.05, 0]
    assert "openness 0.55" in (await next_request(session))["system"]
    values = [(await adapt(runtime.session(f"s{n}"), 9))["value"] for n in range(4)]
    assert values == [0.7, 0.85, 1, 1]
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 2 * 86_400)
    assert "openness 0.90" in (await next_request(session))["system"]
    monkeypatch.setattr(time, "time", lambda: now + 99 * 86_400)
    assert "openness" not in (await next_request(session))["system"]


@pytest.mark.parametrize("kept", [True, False])
async def test_the_budget_holds_for_calls_side_by_side(store, kept):
    config = {"personality": {"persist_with_decay": kept}}
    agent = {"settings": {"max_tool_calls": 3}}
    async with running(store, self_improvement=config, agent=agent) as runtime:
        calls = [use("adapt_personality", trait="honesty", delta=0.1)] * 3
        reply = await runtime.session("s").send(script(calls, ECHO))
        assert "honesty 0.65" in json.loads(reply.text)["system"]
        assert ("honesty 0.65" in (await next_request(runtime.session("t")))["system"]) == kept


async def test_skills_are_switched_within_the_allow_list(store):
    config = {"skills": {"allowlist": ["category:data"]}}
    async with running(store, tools=[SKILLS], self_improvement=config) as runtime:
        session = runtime.session("s")

        def manage(action, **more):
            return session.call_tool("manage_skills", {"action": action, **more})

        assert [each["name"] for each in await manage("list")] == ["sql", "csv"]
        assert [each["name"] for each in await manage("search", query="TABLES")] == ["csv"]
        with pytest.raises(SwarmlogError, match="allow-list"):
            await manage("enable", name="root")
        asked = script(use("manage_skills", action="enable", name="sql"), ECHO)
        for answer, shown in [(session.deny, False), (session.approve, True)]:
            reply = await answer((await session.send(asked)).pending[0].call_id)
            assert ("Quote names." in json.loads(reply.text)["system"]) == shown
        await manage("enable", name="csv")  # Its category is no longer new.
        await manage("disable", name="csv")
        assert "Mind commas." not in (await next_request(session))["system"]


async def test_workflows_are_bounded(store):
    config = {"workflows": {"allowed_tools": ["add", "double"]}}
    async with running(store, self_improvement=config) as runtime:

        def workflow(action, **more):
            return runtime.session("s").call_tool("create_workflow", {"action": action, **more})

        def create(name, tool="add", count=1):
            fields = doubling(name)
            (step,) = fields.pop("implementation")["steps"]
            steps = [step | {"name": f"s{n}", "tool": tool} for n in range(count)]
            return workflow("create", **fields, steps=steps)

        await create("double", count=10)
        assert (await workflow("run", name="double", input={"n": 4}))["sum"] == 8
        for words, refused in {
            "at most 10 steps": create("w", count=11),
            "may call only": create("w", "look"),
            "cannot call another": create("w", "double"),
            "itself": create("w", "create_workflow"),
            "no workflow 'pay'": workflow("run", name="pay"),
        }.items():
            with pytest.raises(SwarmlogError, match=words):
                await refused
        assert [each["name"] for each in await workflow("list")] == ["double"]


async def test_evaluations_are_counted_and_adjustments_show_in_the_next_request(session):
    def ask(action, **more):
        return session.call_tool("self_evaluate", {"action": action, **more})

    with pytest.raises(SwarmlogError, match="unreadable"):
        await ask("evaluate", response="Great!")
    for _ in range(9):
        await ask("evaluate", response=json.dumps(SCORES))
    with pytest.raises(SwarmlogError, match="limit of 10"):
        await ask("evaluate", response=json.dumps(SCORES))
    for param, value in [("model", "x"), ("temperature", 1.5), ("verbosity", 3)]:
        with pytest.raises(SwarmlogError, match="must"):
            await ask("adjust", param=param, value=value)
    await ask("adjust", param="temperature", value=0.3)
    await ask("adjust", param="verbosity", value="concise")
    await ask("adjust", param="personality", trait="honesty", value=0.4)
    request, report = await next_request(session), await ask("report")
    assert request["options"]["temperature"] == 0.3
    assert all(each in request["system"] for each in ("brief", "honesty 0.65", "Use lists."))
    assert (report["evaluations"], report["averages"]["clarity"]) == (10, 0.5)


async def test_no_temperature_is_set_that_the_model_would_refuse(store):
    agent = Agent("a", "anthropic/claude-sonnet-5-5", emergent=ON | {"self_improvement": {}})
    async with Runtime(agent, store, "inline") as runtime:
        with pytest.raises(SwarmlogError, match="takes no temperature"):
            await runtime.session("s").call_tool(
                "self_evaluate", {"action": "adjust", "param": "temperature", "value": 0.3}
            )
