"""No answer of a user's check lets through what it meant to stop."""

import re

import numpy
import pytest

from swarmlog import Agent, Policy, Swarm, ToolContext, tool
from swarmlog.testing import ScriptedModel, call
from tests.history.taping import replays
from tests.puppet import Puppet, of_type, outcomes, script, use

UNCLEAR = [(False, "PII"), (True, ""), ["card"], {"ok": False}, 0.9, 2, b"no", object()]
CARD = "4111 1111 1111 1111"


def checked(role, check, *replies, **more):
    agent = Agent("a", ScriptedModel(list(replies) or ["Hello."]), **more)
    return Swarm("s", [agent], policies=[Policy("cards", **{role: check}, message="No.")])


@pytest.mark.parametrize("role", ["check_input", "check_output"])
async def test_text_refuses_and_is_the_operators_reason(start, role):
    session = (await start(checked(role, lambda: "has a card number"))).session("s")
    chunks = [each async for each in session.stream("Hi.")]
    reply = chunks[-1].reply
    assert (reply.status, reply.text) == ("refused", "No.")
    assert reply.error.endswith("under policy 'cards': has a card number")
    assert (await of_type(session, "refused"))[0].reason == "has a card number"
    assert "card" not in str([await session.history(), [each.text for each in chunks]])


async def test_a_childs_refusal_gives_its_parents_model_no_reason(start):
    helper = Agent("helper", "mock/echo")
    agent = Agent("a", Puppet(), tools=[helper.as_tool(name="ask")])
    policy = Policy("p", lambda text: text != "x" or "the secret rule")
    session = (await start(Swarm("s", [agent], policies=[policy]))).session("s")
    await session.send(script(use("ask", input="x")))
    assert "secret" not in (await of_type(session, "tool-result"))[0].content


@pytest.mark.parametrize("role", ["check_input", "check_output"])
@pytest.mark.parametrize("answer", UNCLEAR)
async def test_an_unclear_answer_fails_the_turn(start, role, answer):
    reply = await (await start(checked(role, lambda: answer))).session("s").send("Hi.")
    assert (reply.status, reply.text) == ("failed", "")
    assert f"policy 'cards' returned a value of type {type(answer).__name__}" in reply.error


@pytest.mark.parametrize("answer", [1, numpy.True_, re.match("a", "a"), 0, numpy.False_, None, ""])
async def test_the_usual_stand_ins_for_a_flag_are_plain(start, answer):
    reply = await (await start(checked("check_input", lambda: answer))).session("s").send("Hi.")
    assert reply.status == ("done" if answer else "refused")


@tool
def look() -> str:
    return "It is here."


@pytest.mark.parametrize("hook", ["validate_tool_call", "validate_output", "history_filter"])
async def test_a_hooks_tuple_fails_the_turn(start, hook):
    agent = Agent("a", Puppet(), tools=[look], hooks={hook: lambda: (False, "no")})
    session = (await start(agent)).session("s")
    await session.send("Hi.")
    reply = await session.send(script(use("look")))
    assert reply.status == "failed" and f"{hook} returned a value of type tuple" in reply.error


@pytest.mark.parametrize("answer", [(True, "spam"), {"banned": True}, "spam", b"1", [object()]])
async def test_a_ban_adapters_unclear_answer_fails_the_turn(start, answer):
    runtime = await start(hooks={"ban_adapter": {"get": lambda client: answer}})
    assert (await runtime.session("s").send("Hi.")).status == "failed"


@pytest.mark.parametrize(
    "checking",
    [
        {"hooks": {"validate_output": lambda text: "No cards." if CARD in text else None}},
        {"settings": {"disallowed_symbols": "4111"}},
    ],
)
async def test_text_that_validation_rejects_is_never_shown(start, checking):
    agent = Agent("a", Puppet(), tools=[look], **checking)
    session = (await start(agent)).session("s")
    message = script([f"It was {CARD}.", use("look")], f"It is {CARD}.", "It is on file.")
    chunks = [each async for each in session.stream(message, "messages")]
    assert "".join(each.text for each in chunks) == "It is on file."
    assert await outcomes(session) == ["ok"]


@tool
def attach(ctx: ToolContext, how: str, text: str) -> str:
    if how == "given":
        ctx.attach("a.pdf", b"%PDF-1.7", text=text)
    elif how == "name":
        ctx.attach(f"{text}.png", b"\x89PNG\0")
    else:
        ctx.attach("a.csv", f"é,{text}".encode(how))
    return "Attached."


@pytest.mark.parametrize("how", ["given", "name", "utf-8", "utf-16", "cp1252"])
async def test_output_policies_check_files(start, store, how):
    replies = [call("attach", how=how, text="fine"), "Here.", call("attach", how=how, text=CARD)]
    swarm = checked("check_output", lambda text: CARD not in text, *replies, "Bye.", tools=[attach])
    session = (await start(swarm)).session("s")
    assert len((await session.send("One.")).files) == 1
    reply = await session.send("Two.")
    assert (reply.status, reply.text, reply.files) == ("refused", "No.", [])
    assert len(await of_type(session, "file-created")) == 1
    assert await outcomes(session) == ["ok", "ok"]
    assert (await session.send("Three.")).text == "Bye."
    await replays(swarm, store)


async def test_a_childs_document_is_checked(start):
    pytest.importorskip("docx")
    from swarmlog import export_document

    helper = Agent("helper", Puppet(), tools=[export_document])
    agent = Agent("a", Puppet(), tools=[helper.as_tool(name="ask")])
    policy = Policy("p", check_output=lambda text: CARD not in text)
    session = (await start(Swarm("s", [agent], policies=[policy]))).session("s")
    export = script(use("export_document", title="T", content=CARD, format="docx"))
    assert (await session.send(script(use("ask", input=export)))).files == []
    assert "refused" in (await of_type(session, "tool-result"))[0].content


async def test_a_file_whose_check_raises_is_withheld_and_its_call_keeps_its_result(start, store):
    replies = [call("attach", how="utf-8", text="x")]
    swarm = checked("check_output", lambda: 1 / 0, *replies, tools=[attach])
    session = (await start(swarm)).session("s")
    reply = await session.send("One.")
    assert (reply.status, reply.files, await outcomes(session)) == ("failed", [], ["ok"])
    await replays(swarm, store)
