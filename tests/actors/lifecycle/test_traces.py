"""An erasure removes what its sessions left in other streams, and names what stays."""

import json
import shutil
from pathlib import Path

import pytest

from swarmlog import Agent, Persona, Runtime, tool
from swarmlog.events.log import read_all
from swarmlog.testing import ScriptedModel
from tests.actors.lifecycle.looking import faults, holds
from tests.puppet import until


@pytest.fixture
def location(store):
    return str(store)


def answer(request):
    if request.purpose == "memory":
        said = json.loads(request.messages[-1].text)["user"]
        return {"add": [said] if said.startswith("I ") else [], "remove": []}
    if request.purpose == "chat":
        return "Noted."
    return {"approved": True, "confidence": 0.9, "reason": "It only joins."}


@tool(read_only=True)
def greet(name: str) -> str:
    return f"Hello, {name}"


NOTING = Agent("a", ScriptedModel(answer), tools=[Persona()])
SMITH = Agent(
    "smith",
    ScriptedModel(answer),
    tools=[greet],
    emergent={"enabled": True, "promotion_threshold": {"uses": 1}},
)
WELCOME = {
    "name": "welcome",
    "description": "Greets someone.",
    "implementation": {
        "mode": "compose",
        "steps": [{"name": "greeting", "tool": "greet", "input": {"name": "$input.name"}}],
    },
    "test_cases": [{"input": {"name": "Ann-marker"}, "expected": "Hello, Ann-marker"}],
}


async def notes(session):
    return (await session.memory("client").read()).get("persona", [])


async def note(session, text):
    async def is_noted():
        return text in await notes(session)

    await session.send(text, surface="web")
    await until(is_noted)


async def everything(log):
    return repr([await read_all(log, stream) for stream in await log.streams()])


async def test_a_sessions_notes_go_with_it_in_every_runtime(location, connect):
    async with (
        Runtime(NOTING, location, "inline") as runtime,
        Runtime(NOTING, location, "inline") as second,
    ):
        first, other = runtime.session("first", client="c"), second.session("other", client="c")
        await note(other, "I like tea.")
        await note(first, "I have asthma-marker.")
        await note(first, "I am 40-marker.")
        assert len(await notes(other)) == 3
        assert await runtime.erase(session="first") == 1
        assert await notes(other) == ["I like tea."]
        await note(other, "I ride.")
        assert await notes(other) == ["I like tea.", "I ride."]
    log = await connect(location)
    assert "-marker" not in await everything(log)
    assert not await faults(log)
    assert log.shared or not holds(Path(location), "-marker")


async def test_a_note_that_is_made_during_the_erasure_goes_too(location, connect, monkeypatch):
    log = await connect(location)
    async with Runtime(NOTING, location, "inline") as runtime:
        session, erase = runtime.session("s", client="c"), type(log).erase

        async def late(*arguments):
            monkeypatch.undo()
            await note(session, "I have asthma-marker.")
            return await erase(*arguments)

        await session.send("Hello.")
        monkeypatch.setattr(type(log), "erase", late)
        await runtime.erase(session="s")
    assert "-marker" not in await everything(log)


async def test_erasing_a_fork_leaves_its_sources_notes(location):
    async with Runtime(NOTING, location, "inline") as runtime:
        await note(session := runtime.session("s"), "I like tea.")
        await session.fork("f")
        await runtime.erase(session="f")
        assert await notes(session) == ["I like tea."]


async def test_forks_that_stay_are_named_with_their_command(location, caplog):
    async with Runtime(NOTING, location, "inline") as runtime:
        for name in ("s", "other"):
            await runtime.session(name, client="c").send("Hello.")
        await (await runtime.session("s").fork("my fork")).fork("nested", at=2)
        await runtime.session("other").fork("unrelated")
        await runtime.erase(session="s")
    assert "agents erase --session 'my fork'" in caplog.text
    assert "agents erase --session nested" in caplog.text
    assert "unrelated" not in caplog.text


@pytest.mark.parametrize("scope", ["client", "session"])
async def test_a_promoted_tool_stays_without_its_test_cases(location, connect, caplog, scope):
    async with Runtime(SMITH, location, "inline", ScriptedModel(answer)) as runtime:
        ann, bob = runtime.session("ann"), runtime.session("bob")
        await ann.forge(WELCOME)
        await ann.call_tool("welcome", {"name": "x"})
        await ann.promote("welcome")
        await bob.send("Hello.")
        await runtime.erase(**{scope: "ann"})
        assert "Hello, Bob" in str(await bob.call_tool("welcome", {"name": "Bob"}))
    log = await connect(location)
    assert "-marker" not in await everything(log)
    assert log.shared or not holds(Path(location), "-marker")
    assert "'welcome' stays" in caplog.text and "agents tools --retire" in caplog.text
    assert ("VACUUM (FULL" in caplog.text) == log.shared


async def test_test_cases_that_format_1_promoted_go_too(store, connect):
    shutil.copy(Path(__file__).parents[2] / "fixtures/v1/log.db", store)
    async with Runtime(NOTING, store, "inline") as runtime:
        await runtime.erase(client="alice")
    log = await connect(store)
    (stream,) = await log.streams("agent/")
    (promoted,) = (each for each in await read_all(log, stream) if each.type == "tool-promoted")
    assert (promoted.tool.name, promoted.tool.test_cases) == ("double", ())
    assert not await faults(log)
