"""Source that is not persisted reaches no file and no log record."""

import hashlib
import json
import logging

import pytest

from swarmlog import Agent, Runtime, SwarmlogError, tool
from swarmlog.definitions.model import Completion
from swarmlog.events.values import Native
from swarmlog.features.forging import source
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.scrubber import Scrubber
from swarmlog.testing import ScriptedModel, call
from tests.actors.cluster.namespace import isolated
from tests.features.forging.leaks import try_every_way
from tests.features.forging.smithy import (
    CODE,
    MARKER,
    ON,
    cues,
    files_with_marker,
    running,
    sandboxed,
    smith,
)
from tests.providers import server as served
from tests.providers.server import PROTOCOLS, Say, server
from tests.puppet import lines, of_type, outcomes, until

__all__ = ["server"]


async def test_the_marker_is_nowhere(store, requests, caplog):
    caplog.set_level(logging.DEBUG)
    agent = {"settings": {"log_debug": True, "log_info": True}}
    async with running(store, requests=requests, agent=agent) as runtime:
        await try_every_way(runtime)
        assert files_with_marker(store.parent) == []
        (forged, *_) = await of_type(runtime.session("s"), "tool-forged")
    source = forged.tool.source
    assert (source.sha256, source.length) == (hashlib.sha256(CODE.encode()).hexdigest(), len(CODE))
    assert "A tool raised an error" in caplog.text and MARKER not in caplog.text
    assert MARKER in lines(requests)[0]  # The judge did see it.


async def test_the_search_finds_source_that_is_persisted(store):
    async with running(store, persist_sandbox_source=True) as runtime:
        await runtime.session("s").forge(sandboxed())
    assert files_with_marker(store.parent)


@pytest.mark.ray
def test_the_marker_is_nowhere_on_ray(tmp_path):
    run = isolated(tmp_path, "-m", "tests.features.forging.leaks")
    assert json.loads(run.stdout.splitlines()[-1]) == {"store": [], "ray": []}
    assert "A tool raised an error" in (tmp_path / "records").read_text()
    assert files_with_marker(tmp_path) == [] and MARKER not in run.stdout + run.stderr


WHOLE = call("forge_tool", **sandboxed())
TALK = f"Here it is:\n```python\n{CODE}```\nNote {MARKER}."
THOUGHT = Native(provider="mock", parts=({"thinking": CODE},))


@pytest.mark.parametrize(
    "reply",
    [
        Completion(TALK, (WHOLE,), native=THOUGHT),
        Completion(TALK, (WHOLE._replace(arguments=WHOLE.arguments[:-90]),), "length"),
        Completion(TALK, (WHOLE._replace(arguments=WHOLE.arguments[:30]),), "length"),
        Completion(TALK, (WHOLE._replace(arguments="{}"),), "length", native=THOUGHT),
        WHOLE._replace(arguments=WHOLE.arguments.replace('"', "'")),
        WHOLE._replace(arguments=json.dumps(WHOLE.arguments)),
        WHOLE._replace(arguments=f"[{WHOLE.arguments}]"),
        WHOLE._replace(tool="forge"),
        [WHOLE, WHOLE],
        call("forge_tool", name="x", code=CODE),
        call("forge_tool", **sandboxed(description=f"Runs {CODE}")),
        call("forge_tool", **sandboxed(code=CODE.splitlines())),
        call("forge_tool", **sandboxed(implementation=CODE)),
        call("forge_tool", **sandboxed(implementation={"mode": "compose", "source": CODE})),
    ],
)
@pytest.mark.parametrize("enabled", [True, False])
async def test_however_a_reply_brings_it(store, reply, enabled):
    model = ScriptedModel([reply, "Done.", "Done."])
    async with Runtime(smith(enabled=enabled), store, "inline", model) as runtime:
        assert (await runtime.session("s").send("Forge.")).text == "Done."
    assert files_with_marker(store.parent) == []


async def test_memory_keeps_only_the_source_of_tools_that_exist(store, monkeypatch):
    held = []
    monkeypatch.setattr(source.SourceCache, "close", lambda self: held.append(vars(self)))
    async with running(store) as runtime:
        session = runtime.session("s")
        for refused in (sandboxed("add"), sandboxed(description=cues(judge="no"))):
            with pytest.raises(SwarmlogError):
                await session.forge(refused)
        await session.forge(sandboxed())
        assert await session.call_tool("halve", {"n": 1}) == {"half": 10}
        await session.evict("halve")
    assert len(held) == 1 and MARKER not in repr(held)


async def test_the_source_of_a_call_that_never_ends_expires(monkeypatch):
    monkeypatch.setattr(source, "WAITING_SECONDS", 0.01)
    await (holder := source.SourceCache(EmergentConfig())).hold("s", CODE)
    assert MARKER in repr(vars(holder))
    await until(lambda: MARKER not in repr(vars(holder)))


SLUG = """import re
def run(input):
    # Convert the title to lowercase and replace any sequence of special characters with a hyphen
    words = re.findall("[a-z]+", input["text"].lower() + sesame + myKey9)
    if not words:
        raise ValueError("the text must contain at least one letter")
    return {"slug_text": "-".join(words)}
"""


@pytest.mark.parametrize(
    "said",
    [
        "It converts the title to lowercase, and joins words with a hyphen.",
        "I will write a tool to replace special characters (a title keeps each letter).",
        "ValueError: the text must contain at least one letter",
    ],
)
def test_a_sentence_that_shares_words_with_the_source_stays_whole(said):
    assert Scrubber(SLUG, "")(said) == said


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        (f"I saw {SLUG}.", "I saw [source]\n."),
        (json.dumps({"code": SLUG}), '{"code": "[source]\\n"}'),
        (json.dumps(json.dumps(SLUG)), '"\\"[source]\\\\n\\""'),
        ("Mind input['text'].lower() here.", "Mind [source] here."),
        (f"It says: {SLUG.splitlines()[2][6:]}.", "It says: [source]."),
        ("It adds myKey9 to it.", "It adds [source] to it."),
        ("name 'sesame' is not defined", "name '[source]' is not defined"),
        ("KeyError: sesame", "KeyError: [source]"),
        ('{"slug_text": "a-b"}', '{"[source]": "a-b"}'),
    ],
)
def test_a_quotation_is_taken_out(said, stored):
    assert Scrubber(SLUG, "")(said) == stored


async def test_code_that_is_meant_for_another_tool_reaches_it(store):
    @tool
    def save(implementation: str) -> str:
        return implementation

    model = ScriptedModel([call("save", implementation=CODE), "Saved."])
    async with Runtime(smith([save]), store, "inline", model) as runtime:
        await runtime.session("s").send("Save.")
        assert [it.content for it in await of_type(runtime.session("s"), "tool-result")] == [CODE]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_providers_accept_the_redacted_history(store, server, monkeypatch, protocol):
    yes = json.dumps({"approved": True, "confidence": 1, "reason": "Fine."})
    forging = Say(TALK, [served.call("forge_tool", **sandboxed())], thinking=CODE)
    server.script(forging, yes, served.call("halve", n=2), "Five.")
    given = server.model(protocol, monkeypatch)
    config = ON | {"judge_model": given["model"], "self_improvement": {}}
    async with Runtime(Agent("smith", **given, emergent=config), store, "inline") as runtime:
        assert (await runtime.session("s").send("Forge.")).text == "Five."
        assert await outcomes(runtime.session("s")) == ["ok", "ok"]
    assert files_with_marker(store.parent) == []
