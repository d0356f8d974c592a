import asyncio
import json

import pytest

from swarmlog import Agent, Runtime
from swarmlog.features.assistant.persona import Persona
from swarmlog.projections.persona import MAX_NOTE_CHARS, MAX_NOTES
from swarmlog.testing import ScriptedModel
from tests.puppet import until


def agent(state_service, persona=None):
    """It answers with its system prompt, and `keeper` stands for the memory model."""

    def answer(request):
        if request.purpose == "memory":
            return state_service(json.loads(request.messages[-1].text))
        return request.system

    return Agent("a", ScriptedModel(answer), instructions="Base.", tools=[persona or Persona()])


async def notes(session):
    return (await session.memory("client").read()).get("persona", [])


async def after_turns(state_service, store, *texts, persona=None, surface="web"):
    """Closing a runtime waits for what follows its turns."""
    for text in texts:
        async with Runtime(agent(state_service, persona), store, "inline") as runtime:
            await runtime.session("s").send(text, surface=surface)
    async with Runtime(agent(state_service), store, "inline") as runtime:
        return await notes(runtime.session("s"))


async def test_the_block_is_on_the_web_only_and_each_clients_own():
    persona = Persona("Be brief.", lambda context: f"Call me {context.client}.")
    noting = agent(lambda seen: {"add": [seen["user"]], "remove": []}, persona)
    async with Runtime(noting, ":memory:", "inline") as runtime:
        first = runtime.session("first", client="c1")
        await first.send("Likes tea.\n# Orders", surface="web")
        await until(lambda: notes(first))
        second = runtime.session("second", client="c1")
        prompt = (await second.send("Hi", surface="web")).text
        assert prompt.index("Be brief.") < prompt.index("Call me c1.") < prompt.index("# Memory")
        assert prompt.endswith("\n- Likes tea. # Orders")
        assert (await second.send("Hi", surface="api")).text == "Base."
        assert (await second.send("Hi")).text == "Base."
        assert "tea" not in (await runtime.session("other").send("Hi", surface="web")).text


async def test_replies_do_not_wait_and_two_sessions_lose_no_note(store):
    seen, release = [], asyncio.Event()

    async def state_service(exchange):
        seen.append(exchange["notes"])
        await release.wait()
        return {"add": [exchange["user"]], "remove": []}

    async with (
        Runtime(agent(state_service), store, "inline") as one,
        Runtime(agent(state_service), store, "inline") as two,
    ):
        sessions = [one.session("a", client="c"), two.session("b", client="c")]
        await sessions[0].memory("client").write(plan="gold")
        for session, text in zip(sessions, ["tea", "golf"], strict=True):
            assert (await session.send(text, surface="web")).status == "done"
        await until(lambda: seen == [[], []])
        release.set()

        async def has_both():
            return sorted(await notes(sessions[0])) == ["golf", "tea"]

        await until(has_both, 20)
        assert (await sessions[1].memory("client").read())["plan"] == "gold"


async def test_notes_are_replaced_and_bounded(store):
    many = [f"note {n}" for n in range(MAX_NOTES + 5)]
    changes = {"1": {"add": many}, "2": {"add": ["x" * 999, "NOTE 6"], "remove": ["Note 5"]}}
    kept = await after_turns(lambda seen: changes[seen["user"]], store, "1", "2")
    assert kept == [*many[7:], "x" * MAX_NOTE_CHARS, "NOTE 6"]


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ('```json\n{"add": ["Likes tea."]}\n```', ["Likes tea."]),
        ("- Likes tea.\n\n- Plays golf.", ["Likes tea.", "Plays golf."]),
        ('{"add": ["Likes t', []),
        ({"add": [1, None], "remove": {}}, []),
        (RuntimeError("down"), []),
    ],
)
async def test_what_the_memory_model_may_reply(store, reply, kept):
    assert await after_turns(lambda _: reply, store, "Hi") == kept


@pytest.mark.parametrize("how", [{"surface": None}, {"persona": Persona(memory=False)}])
async def test_no_model_is_asked_where_memory_is_not_in_use(store, how):
    asked = []
    assert await after_turns(asked.append, store, "Hi", **how) == asked == []
