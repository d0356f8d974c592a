"""Which runner a tool gets, and that it gives Python's results there."""

import asyncio
import json

import pytest

from swarmlog import EmergentConfig, Runtime, SwarmlogError
from swarmlog.events.types import Source
from swarmlog.features.forging import config
from swarmlog.testing import ScriptedModel, call
from tests.features.forging.smithy import MARKER, files_with_marker, running, sandboxed, smith
from tests.features.forging.snippets import INPUT, LAZY, SNIPPETS
from tests.puppet import of_type


def request(name, code, expected=None):
    if expected is None:
        exec(code, names := {})
        expected = json.loads(json.dumps(names["run"](dict(INPUT))))
    cases = [{"input": INPUT, "expected": expected}]
    return sandboxed(name, code, input_schema={}, output_schema={}, test_cases=cases)


async def test_ordinary_python_is_forged_by_default(store):
    async with running(store, max_session_tools=99) as runtime:
        for at, code in enumerate(SNIPPETS):
            wanted = await asyncio.to_thread(request, f"t{at}", code)
            assert (await runtime.session("s").forge(wanted))["name"] == f"t{at}"


async def test_a_set_has_the_same_order_in_every_run(store):
    code = "def run(input):\n    return list(set(input.get('words', '')))"
    async with running(store) as runtime:
        await (session := runtime.session("s")).forge(request("unique", code, []))
        first, second = [await session.call_tool("unique", {"words": "abcdefghij"}) for _ in "12"]
    assert first == second


def test_the_interpreter_is_the_default_where_no_process_can_be_confined(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert config.best_runner() == EmergentConfig().sandbox_runner == "interpreter"


async def test_the_interpreter_refuses_what_it_would_run_too_eagerly(store):
    *lazy, whole = LAZY
    async with running(store, sandbox_runner="interpreter") as runtime:
        for code in [*lazy, "def run(input):\n    z = zip([1], [2])\n    return [*z, *z]"]:
            with pytest.raises(SwarmlogError, match=r"static check gate: Line \d.*all at once"):
                await runtime.session("s").forge(request("t", code))
        await runtime.session("s").forge(request("t", whole))


ORDERED = "def run(input):\n    return list(set([30, 1, 2]))"


@pytest.mark.parametrize("recorded", [True, False])
async def test_a_stored_tool_stays_with_the_runner_that_tested_it(store, monkeypatch, recorded):
    if not recorded:  # As in format 1.
        copy = Source.model_copy
        monkeypatch.setattr(
            Source, "model_copy", lambda it, update: copy(it, update=update | {"runner": None})
        )
    async with running(store, persist_sandbox_source=True, sandbox_runner="interpreter") as runtime:
        await runtime.session("s").forge(request("old", ORDERED, [30, 1, 2]))
    monkeypatch.undo()
    async with running(store, persist_sandbox_source=True) as runtime:
        await (session := runtime.session("s")).forge(request("new", ORDERED, [1, 2, 30]))
        assert await session.call_tool("old", {}) == [30, 1, 2]
        assert await session.call_tool("new", {}) == [1, 2, 30]


async def test_the_model_reads_its_refused_code_and_the_error_and_the_log_does_not(store):
    code, seen = f"from itertools import {MARKER}\ndef run(input):\n    return 1", []

    def answer(asked):
        seen.append(asked.messages)
        if asked.number == 1:
            return call("forge_tool", **sandboxed(code=code))
        return f"It failed. {asked.messages[2].text} {asked.messages[1].calls[0].arguments}"

    async with Runtime(smith(), store, "inline", ScriptedModel(answer)) as runtime:
        session = runtime.session("s")
        chunks = [each async for each in session.stream("Forge.")]
        await session.send("And now?")
        (result,) = await of_type(session, "tool-result")
    _, (_, asked, refused), later = seen
    assert asked.calls[0].arguments["implementation"]["code"] == code
    assert f"cannot import name '{MARKER}' from 'itertools'" in refused.text
    assert "cannot import name '[source]'" in result.content
    assert "It failed." in repr(chunks) and MARKER not in repr([chunks, later])
    assert files_with_marker(store.parent) == []
