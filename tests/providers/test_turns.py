"""What holds in all three protocols."""

import json
import threading

import pytest

from swarmlog import Agent, Runtime, Usage, tool
from tests.providers.conftest import weather
from tests.providers.server import KEY, PROTOCOLS, Call, Fail, Say, call
from tests.providers.streams import CACHE_WRITE, CACHED, READ, THOUGHT, WRITTEN, signature


def sent(server, number=-1):
    return json.dumps(server.bodies[number], ensure_ascii=False)


async def results(session):
    return [event for event in await session.events() if event.type == "tool-result"]


async def test_a_tool_is_called_and_usage_is_summed(server, talk, protocol):
    server.script(Say("Let me look.", [call("weather", city="Zürich")]), "It is sunny.")
    reply = await (await talk()).send("Weather?")
    assert (reply.status, reply.text, reply.error) == ("done", "It is sunny.", None)
    assert reply.usage == Usage(
        input_tokens=2 * READ,
        output_tokens=2 * WRITTEN,
        cached_tokens=2 * CACHED,
        cache_write_tokens=2 * CACHE_WRITE,
        reasoning_tokens=2 * THOUGHT,
    )
    assert {each.protocol for each in server.requests} == {protocol}
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    for text in "Be brief.", "Tell a city's weather.", "Let me look.", "Sunny in Zürich.":
        assert text in sent(server)


async def test_text_arrives_while_the_stream_is_open(server, talk):
    hold = threading.Event()
    server.script(Say("one two three four", hold=hold))
    texts = []
    async for chunk in (await talk()).stream("Count.", "messages"):
        texts.append(chunk.text)
        hold.set()
    assert texts[0] in ("one", "one two")
    assert "".join(texts) == "one two three four"


async def test_an_unknown_tool_is_answered_with_the_real_ones(server, talk):
    server.script(call("get_wether", city="Oslo"), "Sorry.")
    session = await talk()
    assert (await session.send("Weather?")).text == "Sorry."
    [result] = await results(session)
    assert result.outcome == "error"
    assert "weather" in result.content


@pytest.mark.parametrize("name", ["", "multi_tool_use.parallel", "météo now", "x" * 200])
async def test_an_invented_name_does_not_spoil_the_history(server, talk, name):
    server.script(Call(name, "{}"), "Sorry.")
    assert (await (await talk()).send("Weather?")).text == "Sorry."


async def test_empty_arguments_and_an_empty_result(server, talk):
    server.script(Call("clock", ""), "No idea.")
    session = await talk()
    assert (await session.send("Time?")).text == "No idea."
    assert [(each.outcome, each.content) for each in await results(session)] == [("ok", "")]


@pytest.mark.parametrize("arguments", ['{"city": "Os', ""])
async def test_a_call_cut_by_the_output_cap_does_not_run(server, talk, arguments):
    server.script(Say(calls=[Call("weather", arguments)], stop="length"), "Too long.")
    session = await talk()
    assert (await session.send("Weather?")).text == "Too long."
    assert "was cut" in sent(server)
    assert "tool-started" not in [event.type for event in await session.events()]


async def test_stop_reasons(server, talk):
    server.script(Say("Once upon", stop="length"), Say("No.", stop="refusal"))
    session = await talk()
    assert (await session.send("A story.")).truncated
    assert (await session.send("A bad one.")).status == "refused"


@pytest.mark.parametrize("ids", [("same", "same"), ("", ""), ("functions.weather:0", "x" * 90)])
async def test_calls_are_paired_whatever_their_ids(server, talk, ids):
    calls = [call("weather", city=city)._replace(id=id) for city, id in zip("AB", ids, strict=True)]
    server.script(Say(calls=calls), Say(calls=calls), "Both sunny.")
    session = await talk(settings={"max_tool_calls": 2})
    assert (await session.send("Weather?")).text == "Both sunny."
    assert sent(server).count("Sunny in A.") == sent(server).count("Sunny in B.") == 2


async def test_parallel_calls_are_off_only_for_one_call_at_a_time(server, talk, protocol):
    server.script("One.", "Two.")
    session = await talk()
    await session.send("Hi.")
    await session.send("Hi.", settings={"max_tool_calls": 3})
    off = '"disable_parallel_tool_use": true' if protocol == "messages" else 'tool_calls": false'
    assert off in sent(server, 0)
    assert "parallel" not in sent(server, 1)


async def test_thinking_goes_back_unchanged_after_a_restart(server, talk, protocol):
    thought = " Oslo?\n Ask the tool. "
    server.script(Say("Looking.", [call("weather", city="Oslo")], thinking=thought), "Sunny.")
    tools = [tool(approval=True)(weather)]
    waiting = await (await talk(tools=tools)).send("Weather?")
    reply = await (await talk(tools=tools)).approve(waiting.pending[0].call_id)
    assert reply.text == "Sunny."
    assert json.dumps(thought) in sent(server)
    assert protocol == "chat" or signature(0) in sent(server)


async def test_thinking_survives_a_sliding_window_and_new_instructions(server, talk):
    for instructions in "Be brief.", "Be kind.":
        session = await talk(instructions=instructions, settings={"keep_messages": 5})
        for _ in range(3):
            server.script(Say(calls=[call("clock")], thinking="Hm."), Say("Noon.", thinking="So."))
            assert (await session.send("Time?")).text == "Noon."


async def test_a_reply_of_thinking_alone_is_asked_again(server, talk):
    server.script(Say(thinking="Hm."), Say(" ", thinking="So."), "Noon.")
    assert (await (await talk()).send("Time?")).text == "Noon."


async def test_a_conversation_moves_between_providers(server, talk, protocol):
    for other in (protocol, *[each for each in PROTOCOLS if each != protocol], protocol):
        server.script(Say(calls=[call("clock")], thinking=f"Said by {other}."), "Noon.")
        assert (await (await talk(other)).send("Time?")).text == "Noon."
        assert [each for each in PROTOCOLS if f"Said by {each}." in sent(server)] == [other]


async def test_a_fallback_gets_nothing_of_the_first_model(server, talk, protocol, monkeypatch):
    spare = server.model("chat" if protocol == "messages" else "messages", monkeypatch)["model"]
    server.script(Say(calls=[call("clock")], thinking="Private."), Fail(404), "Noon.")
    session = await talk(fallback=spare, options={"api_key": "sk-first-only", "max_tokens": 50})
    assert (await session.send("Time?")).text == "Noon."
    assert "Private." not in sent(server)
    assert server.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    assert server.bodies[-1]["max_tokens"] == 50


@pytest.mark.parametrize("left", [[], [weather]])
async def test_history_may_hold_calls_of_tools_that_are_gone(server, talk, protocol, left):
    server.script(call("clock"), "Noon.", "Bye.")
    await (await talk()).send("Time?")
    assert (await (await talk(tools=left)).send("Thanks.")).text == "Bye."
    if protocol == "messages" and not left:
        assert server.bodies[-1]["tool_choice"] == {"type": "none"}


async def test_any_text_and_number_is_sent_in_a_form_that_is_taken(server, talk):
    odd = Call("weather", '{"city": "\\ud83d\\u0000", "n": [1e999, NaN, 123456789012345678901234]}')
    server.script(Say("Half \udc00.", [odd]), "Fine \ud83d.", "Bye.")
    session = await talk(instructions="Be \ud800 brief.")
    assert (await session.send("Hi \ud83d\x00\u2028.")).text == "Fine \ud83d."
    assert (await session.send("Thanks.")).text == "Bye."
    assert "Hi \ufffd\\u0000\u2028." in sent(server)
    assert "123456789012345678901234" in sent(server)


async def test_cancelling_hangs_up_and_the_next_request_is_taken(server, talk):
    server.script(Say("one two three", hold=threading.Event()), "Hello.")
    session = await talk()
    async for _ in session.stream("Count.", "messages"):
        assert (await session.cancel()).status == "cancelled"
    assert (await session.send("Hi.")).text == "Hello."
    assert server.requests[0].port != server.requests[1].port


@pytest.mark.ray
async def test_every_protocol_streams_on_ray_and_stores_no_key(server, store, monkeypatch):
    first, *spares = [server.model(each, monkeypatch)["model"] for each in PROTOCOLS]
    agent = Agent("guide", first, tools=[weather], fallback=spares)
    async with Runtime(agent, store, session_actors=1) as runtime:
        for skipped, protocol in enumerate(PROTOCOLS):
            refusals, hold = [Fail(401, f"Bad key {KEY}.")] * skipped, threading.Event()
            server.script(*refusals, Say(calls=[call("weather", city="Oslo")], thinking="Hm."))
            server.script(*refusals, Say("It is sunny.", hold=hold))
            async for chunk in runtime.session(protocol).stream("Weather?", "messages"):
                hold.set()
                reply = chunk.reply
            assert reply.text == "It is sunny."
            assert server.requests[-1].protocol == protocol
            assert "Hm." in sent(server)
    assert not any(
        KEY.encode() in path.read_bytes() for path in store.parent.glob("log.db*") if path.is_file()
    )
