"""The output pipeline, and what follows when a model keeps getting it wrong."""

import json

import pytest

from swarmlog import Agent, Settings
from tests.actors.swarms.desk import results, texts
from tests.providers.server import PROTOCOLS, Say, call
from tests.puppet import fail, lines, of_type, once, outcomes, raw, said, script, use

WRONG = use("nope")
WRITTEN_CALL = '{"name": "echo", "arguments": {"value": 1}}'


@pytest.mark.parametrize(
    ("invalid", "told"),
    [
        (WRONG, "no tool 'nope'"),
        (use("echo"), "value"),
        (raw("echo", "{"), "not a JSON object"),
        (" ", "empty"),
        ("<tool>x()</tool>", "only tags"),
        (WRITTEN_CALL, "spells out a call of 'echo'"),
        ("echo(value=1)", "spells out a call of 'echo'"),
    ],
)
async def test_a_model_is_told_what_was_wrong_and_has_two_more_tries(start, seen, invalid, told):
    session = (await start()).session("s")
    assert (await session.send(script(invalid, invalid, "Right."))).text == "Right."
    assert told in texts(seen.last)[-1]
    assert not await of_type(session, "rescued")


@pytest.mark.parametrize("text", ['{"name": "Ada"}', f"Send `{WRITTEN_CALL}`.", "I use echo()."])
async def test_json_and_talk_of_tools_are_valid(start, text):
    assert (await (await start()).session("s").send(script(text))).text == text


async def test_strict_settings_reject_braces(start):
    session = (await start(settings=Settings.strict())).session("s")
    assert (await session.send(script("{a}", "a"))).text == "a"


async def test_failures_of_tools_and_providers_are_no_rescues(start, tmp_path):
    session = (await start(settings={"retries": 0})).session("s")
    raising = use("look", ledger=tmp_path)
    assert (await session.send(script(raising, raising))).status == "done"
    reply = await session.send(script(fail("No power.")))
    assert (reply.status, reply.text, await outcomes(session)) == ("failed", "", ["error"] * 2)
    assert not await of_type(session, "rescued")


async def test_flush_keeps_the_running_turn_and_its_finished_calls(session, seen, ledger):
    await session.send("earlier")
    message = script(use("pay", ledger=ledger), WRONG, WRONG, WRONG, "Rescued.")
    assert (await session.send(message)).text == "Rescued."
    shown = texts(seen.last)
    assert (shown[0], shown[2], shown[-1]) == (message, "paid", Settings().flush_prompt)
    assert (len(lines(ledger)), len(await of_type(session, "history-flushed"))) == (1, 1)
    await session.send("later")
    assert texts(seen.last) == [
        "earlier",
        "heard earlier",
        message,
        "",
        "paid",
        "Rescued.",
        "later",
    ]
    assert (await said(session))[0] == ("user", "earlier")


async def test_recomplete_keeps_the_whole_context(session, seen):
    await session.send("earlier")
    reply = await session.send(script("", "", "", "Rescued."), settings={"rescue": "recomplete"})
    shown = texts(seen.last)
    assert (reply.text, shown[0], shown[-1]) == (
        "Rescued.",
        "earlier",
        Settings().recomplete_prompt,
    )


@pytest.mark.parametrize(
    ("message", "status"),
    [("Ours.", "done"), ({"content": "Ours."}, "done"), (None, "failed"), (" ", "failed")],
)
async def test_custom_uses_the_hooks_message_if_that_is_valid(start, seen, message, status):
    settings = {"rescue": "custom", "placeholders": "Sorry."}
    session = (await start(settings=settings, hooks={"rescue": lambda: message})).session("s")
    reply = await session.send(script(*[WRONG] * 9))
    text = "Ours." if status == "done" else "Sorry."
    assert (reply.status, reply.text, len(seen.all)) == (status, text, 3)


@pytest.mark.parametrize("invalid", [WRONG, WRITTEN_CALL])
@pytest.mark.parametrize("strategy", ["flush", "recomplete"])
async def test_the_strategy_applies_once_and_then_a_placeholder(start, seen, strategy, invalid):
    session = (await start(settings={"rescue": strategy})).session("s")
    reply = await session.send(message := script(*[invalid] * 9))
    assert (reply.status, len(seen.all)) == ("failed", 4)
    assert reply.text in Settings().placeholders
    await session.send("later")
    assert texts(seen.last) == [message, reply.text, "later"]
    assert len(await of_type(session, "tool-call" if invalid is WRONG else "reply-rejected")) == 4


async def test_retry_goes_on_after_a_placeholder(session, ledger):
    reply = await session.send(script(use("pay", ledger=ledger), *[WRONG] * 4, "-", "Now."))
    assert reply.status == "failed"
    reply = await session.retry()
    assert (reply.status, reply.text, reply.turn, len(lines(ledger))) == ("done", "Now.", 1, 1)


async def test_the_order_is_map_transform_validate(start, notes):
    hooks = {
        "map_output": lambda message: message._replace(text=f"{message.text} mapped<tool_call/>"),
        "transform_output": lambda text: f"{text} transformed",
        "validate_output": lambda text: notes(text),
    }
    session = (await start(hooks=hooks)).session("s")
    *chunks, last = [each async for each in session.stream(script("x"), "messages")]
    assert [each.text for each in chunks] == [last.reply.text] == ["x mapped transformed"]
    assert notes.all == [["x mapped transformed"]]
    assert (await of_type(session, "model-replied"))[0].written == "x"


async def test_calls_are_mapped_before_the_cap_and_validated_after_the_schema(start, notes):
    hooks = {
        "map_tool_calls": lambda calls: calls[::-1],
        "validate_tool_call": lambda arguments: notes(arguments) or True,
    }
    session = (await start(hooks=hooks)).session("s")
    await session.send(script(use("echo"), [use("echo", value=1), use("echo", value=2)]))
    assert (notes.all, (await results(session))[-1]) == ([[{"value": 2}]], "2")


async def test_a_stream_takes_a_rejected_answer_back(start, tmp_path):
    session = (await start()).session("s")
    shown = ""
    async for chunk in session.stream(script(once(tmp_path / "m", WRITTEN_CALL, "-"), "Right.")):
        shown = "" if chunk.type == "discard" else shown + chunk.text
    assert shown == "Right."


@pytest.mark.parametrize("strategy", ["flush", "recomplete"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_providers_accept_each_request_of_a_rescue(
    server, start, monkeypatch, protocol, strategy
):
    agent = Agent("a", **server.model(protocol, monkeypatch), settings={"rescue": strategy})
    wrong = Say(calls=[call("nope")], thinking="Hm.")
    server.script(
        Say("Hello.<tool>secret()</tool>", thinking="Hm."), wrong, "", "<tool_call/>", wrong
    )
    server.script(Say("Again.", thinking="Hm."), "Bye.")
    session = (await start(agent)).session("s")
    assert [(await session.send(text)).status for text in "12"] == ["done", "failed"]
    assert [(await session.retry()).text, (await session.send("3")).text] == ["Again.", "Bye."]
    assert "secret" not in json.dumps(server.bodies)
