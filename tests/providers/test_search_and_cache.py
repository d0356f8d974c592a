import json

import pytest

from swarmlog import ConfigurationError, Persona, Skill, Skills, tool
from swarmlog.providers.http_model import MAX_PAUSES
from tests.providers import streams
from tests.providers.server import Fail, Say, call

anthropic = pytest.mark.parametrize("protocol", ["messages"])
LONG = "Be thorough. " * 400
MARK = {"type": "ephemeral"}


@anthropic
async def test_a_long_prompt_and_the_conversation_are_cached_and_counted(talk, server):
    server.script(Say(calls=[call("clock")], thinking="Hm."), "Noon.")
    reply = await (await talk(instructions=LONG)).send("Time?")
    for body in server.bodies:
        assert body["system"] == [{"type": "text", "text": LONG, "cache_control": MARK}]
        assert body["cache_control"] == MARK
    assert reply.usage.cached_tokens == 2 * streams.CACHED


@anthropic
async def test_what_will_not_be_sent_again_is_not_cached(talk, server):
    server.default = "Yes."
    session = await talk(tools=[], settings={"keep_messages": 2})
    for _ in range(3):
        await session.send("Well?")
    assert ["cache_control" in json.dumps(body) for body in server.bodies] == [True, True, False]


@anthropic
async def test_caching_can_be_switched_off_by_the_user_or_a_gateway(talk, server):
    server.script("One.", Fail(400, "cache_control: Extra inputs are not permitted"), "2.", "3.")
    session = await talk(instructions=LONG)
    await session.send("a", options={"prompt_cache": False})
    assert [(await session.send(text)).text for text in "bc"] == ["2.", "3."]
    assert ["cache_control" in str(body) for body in server.bodies] == [False, True, False, False]


@anthropic
async def test_anthropics_search_goes_back_unchanged_and_to_nobody_else(talk, server):
    server.script(Say("It rained.", search="weather"), "Yes.", "Sure.")
    assert (await (await talk()).send("News?", web_search=True)).text == "It rained."
    await (await talk()).send("Really?")
    await (await talk("chat")).send("Sure?")
    assert ["web_search" in str(body["tools"]) for body in server.bodies] == [True, False, False]
    cited = {"type": "text", "text": "It rained.", "citations": [streams.CITATION]}
    said = [*streams.search_blocks(0, "weather"), cited]
    assert server.bodies[1]["messages"][1]["content"] == said
    assert "srvtoolu" not in str(server.bodies[2])


@pytest.mark.parametrize("protocol", ["responses"])
@pytest.mark.parametrize("thinking", [None, "Hm."])
async def test_openais_search_goes_back_unchanged(talk, server, thinking):
    server.script(Say("It rained.", search="weather", thinking=thinking), "Yes.")
    await (await talk(tools=[])).send("News?", web_search=True)
    await (await talk(tools=[])).send("Really?")
    assert server.bodies[0]["tools"] == [{"type": "web_search"}]
    search, answer, _ = server.bodies[1]["input"][-3:]
    assert search == streams.search_item(0, "weather")
    assert answer["content"][0]["annotations"] == [streams.ANNOTATION]


@anthropic
async def test_a_paused_reply_is_continued_as_one(talk, server):
    first = Say("Looking.", search="a", thinking="Hm.", stop="pause")
    server.script(first, Say("Found.", search="b", thinking="Aha."), "Yes.")
    session = await talk()
    chunks = [each async for each in session.stream("News?", "messages", web_search=True)]
    reply = chunks[-1].reply
    assert "".join(each.text for each in chunks) == reply.text == "Looking.\n\nFound."
    assert not reply.truncated and reply.usage.input_tokens == 2 * streams.READ
    paused = server.bodies[1]["messages"][-1]["content"]
    await session.send("Really?", web_search=True)
    whole = server.bodies[2]["messages"][1]["content"]
    assert (len(paused), len(whole)) == (4, 8) and whole[:4] == paused


@anthropic
async def test_a_reply_that_pauses_for_ever_is_cut_off(talk, server):
    server.default = Say("More.", search="a", stop="pause")
    assert (await (await talk()).send("News?", web_search=True)).truncated
    assert len(server.bodies) == 1 + MAX_PAUSES


@anthropic
async def test_a_search_beside_a_call_gets_its_result_in_the_next_reply(talk, server):
    server.script(Say(calls=[call("clock")], search="a", deferred=True))
    server.script(Say("Found.", found="srvtoolu_0"), "Yes.")
    session = await talk()
    await session.send("News?", web_search=True)
    await session.send("Really?")
    assert [str(body).count("srvtoolu_0") for body in server.bodies] == [0, 1, 2]


@anthropic
async def test_a_search_that_never_ran_is_not_sent_back(talk, server):
    @tool(approval=True)
    def pay() -> str:
        return "Paid."

    server.script(Say(calls=[call("pay")], search="a", deferred=True), "Fine.")
    session = await talk(tools=[pay])
    await session.send("News?", web_search=True)
    await session.cancel()
    assert (await session.send("Never mind.", web_search=True)).text == "Fine."
    assert "srvtoolu" not in str(server.bodies[1])


@pytest.mark.parametrize("protocol", ["chat"])
async def test_where_there_is_no_search_the_send_is_refused(talk, server):
    with pytest.raises(ConfigurationError, match="'groq' has no web search"):
        await (await talk()).send("News?", web_search=True)
    session = await talk("responses", options={"base_url": server.url})
    with pytest.raises(ConfigurationError, match="needs its Responses protocol"):
        await session.send("News?", web_search=True)
    assert await session.events() == []


@anthropic
async def test_the_stable_part_is_cached_apart_from_skills_persona_and_summary(talk, server):
    server.default = "Yes."
    tools = [Skills(Skill("refunds", instructions="Ask why.")), Persona("Be warm.", memory=False)]
    session = await talk(instructions=LONG, tools=tools)
    await session.send("A refund?")
    await session.send("Well?", surface="Web")
    await session.send("Well?", settings={"compact": True, "keep_messages": 1})
    skill, persona, *_, summary = (body["system"] for body in server.bodies)
    for (stable, rest), said in ((skill, "Ask why."), (persona, "Be warm."), (summary, "Yes.")):
        assert stable == {"type": "text", "text": LONG, "cache_control": MARK}
        assert rest["text"].endswith(said) and rest["cache_control"] == MARK


@anthropic
async def test_instructions_are_cached_whole_whatever_headings_they_have(talk, server):
    server.default = "Yes."
    instructions = f"{LONG}\n\n# Memory\n\nRemember names."
    await (await talk(instructions=instructions)).send("Well?")
    assert [block["text"] for block in server.bodies[0]["system"]] == [instructions]
