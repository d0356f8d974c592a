"""The dictionaries have the shapes that the Agents SDK 0.30 and langchain-core write."""

import base64
import io
import re
from types import SimpleNamespace

import pytest
from anthropic import types as claude
from openai.types import chat, responses
from PIL import Image

from swarmlog import Agent, InvalidRequest, Runtime, Subscription, Swarm
from swarmlog.evaluation import evaluate
from swarmlog.testing import ScriptedModel, assert_replays, call
from tests.evaluation.desk import desk, obey, ran, verdicts
from tests.providers.server import server

__all__ = ["server"]

ASKED, ANSWER = "find 1", "So: Order 1 has left."


def user(content):
    return {"role": "user", "content": content}


def says(content, *calls):
    listed = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": f'{{"order": {n}}}'}}
        for id, name, n in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed or None}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def langchain(kind, content, **more):
    fields = {"additional_kwargs": {}, "response_metadata": {}, "name": None, "id": "lc_1"}
    return {"type": kind, "data": {"content": content, "type": kind, **fields, **more}}


def output(text):
    part = responses.ResponseOutputText(type="output_text", text=text, annotations=[])
    return responses.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=[part]
    )


USE = {"type": "tool_use", "id": "c", "name": "find", "input": {"order": 1}}
THOUGHT = {"type": "thinking", "thinking": "A private thought.", "signature": "s"}
FORMATS = {
    "chat": [
        {"role": "system", "content": "Be brief."},
        user(ASKED),
        chat.ChatCompletionMessage(**says(None, ("c", "find", 1)), reasoning="A private thought."),
        result("c", "Order 1 has left."),
        chat.ChatCompletionMessage(role="assistant", content=ANSWER),
    ],
    "responses": [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        user(ASKED),
        responses.ResponseReasoningItem(
            id="r",
            type="reasoning",
            summary=[{"type": "summary_text", "text": "A private thought."}],
        ),
        responses.ResponseFunctionToolCall(
            type="function_call", id="fc", call_id="c", name="find", arguments='{"order":1}'
        ),
        {"call_id": "c", "output": "Order 1 has left.", "type": "function_call_output"},
        output(ANSWER).model_dump(exclude_unset=True),
    ],
    "anthropic": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        user(ASKED),
        {
            "role": "assistant",
            "content": [claude.ThinkingBlock(**THOUGHT), claude.ToolUseBlock(**USE)],
        },
        user([{"type": "tool_result", "tool_use_id": "c", "content": "Order 1 has left."}]),
        {"role": "assistant", "content": [claude.TextBlock(type="text", text=ANSWER)]},
    ],
    "langchain": [
        langchain("system", "Be brief."),
        langchain("human", ASKED),
        langchain(
            "ai",
            [THOUGHT, USE],
            tool_calls=[{"name": "find", "args": {"order": 1}, "id": "c", "type": "tool_call"}],
            invalid_tool_calls=[],
        ),
        langchain("tool", "Order 1 has left.", tool_call_id="c", artifact=None, status="success"),
        langchain("ai", ANSWER, tool_calls=[]),
    ],
}
TANGLED = [
    says("Welcome."),
    user("one"),
    user("two"),
    says("Looking.", ("0", "find", 1), ("0", "find", 2), ("x y", "refund", 3)),
    {"role": "system", "content": "Hurry."},
    result("0", "first"),
    user("three"),
    result("0", "second"),
    says(None, ("0", "find", 4)),
    result("0", ""),
    result("gone", "stray"),
    {"type": "web_search_call", "id": "w", "action": {"query": "kettles"}},
    {"role": "assistant", "content": None, "refusal": "I cannot."},
    user([{"type": "image_url", "image_url": {"url": "https://shop.invalid/a.png"}}]),
]


async def seen_after(store, messages):
    """The messages of the request with which the session goes on."""
    requests = []
    async with Runtime(desk(lambda r: requests.append(r) or "Yes."), store, "inline") as runtime:
        await runtime.session("a").import_messages(messages)
        (await runtime.session("a").send("Go on.")).raise_for_status()
    return requests[0].messages[:-1]


@pytest.mark.parametrize("name", FORMATS)
async def test_each_format_gives_the_same_session(store, name, tmp_path):
    seen = await seen_after(store, FORMATS[name])
    assert [(e.role, e.text, [(c.tool, c.arguments) for c in e.calls]) for e in seen] == [
        ("user", ASKED, []),
        ("assistant", "", [("find", {"order": 1})]),
        ("tool", "Order 1 has left.", []),
        ("assistant", ANSWER, []),
    ]
    async with Runtime(desk(), store, "inline") as runtime:
        await runtime.session("a").export(path := tmp_path / "a.jsonl")
    assert "Be brief." in path.read_text() and "A private thought." in path.read_text()
    assert_replays(desk(), path)
    assert verdicts(await evaluate(desk(), store)) == ["same", "reworded"]


async def test_nothing_is_dropped(store):
    seen = await seen_after(store, TANGLED)
    calls = {call.call_id: call.arguments["order"] for each in seen for call in each.calls}
    results = [(calls[e.call_id], e.outcome, e.text[:6]) for e in seen if e.role == "tool"]
    assert results == [
        (1, "ok", "first"),
        (2, "ok", "second"),
        (3, "unknown", "The im"),
        (4, "ok", ""),
    ]
    texts = " ".join(each.text for each in seen)
    for word in (
        "Welcome",
        "one two",
        "Looking",
        "Hurry",
        "three",
        "stray",
        "kettles",
        "cannot",
        "a.png",
    ):
        assert word in texts


@pytest.mark.parametrize("protocol", ["messages", "responses", "chat"])
async def test_a_strict_provider_takes_the_next_request(store, server, monkeypatch, protocol):
    server.script("Yes.")
    agent = Agent("desk", **server.model(protocol, monkeypatch), tools=desk().tools.values())
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("a").import_messages(TANGLED)
        assert (await runtime.session("a").send("Go on.")).text == "Yes."


async def test_images_and_files_reach_the_model(store, caplog):
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "png")
    data = base64.b64encode(png.getvalue()).decode()
    source = {"type": "base64", "media_type": "image/png", "data": data}
    text = {"type": "text", "media_type": "text/plain", "data": "The terms."}
    asked = [{"type": "image", "source": source}, {"type": "document", "source": text}]
    asked.append({"type": "image", "base64": "AAAA", "mime_type": "image/png"})
    shown = [{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}]
    given = {"type": "function_call_output", "call_id": "c", "output": shown}
    messages = [user(asked), says(None, ("c", "find", 1)), given, says("A square.")]
    first, _, second, _ = await seen_after(store, messages)
    assert [e.data for e in first.files] == [e.data for e in second.files] == [png.getvalue()]
    assert "The terms." in first.text and "image.png" in caplog.text


async def test_an_import_runs_and_tells_nothing(store):
    told = []
    adapter = SimpleNamespace(get=lambda: told.append("get"), set=told.append)
    hooks = {"on_event": told.append, "history_adapter": adapter}
    ran.clear()
    async with Runtime(desk(hooks=hooks), store, "inline") as runtime:
        session = runtime.session("a", "alice")
        for _ in range(2):
            await session.import_messages(FORMATS["chat"])
        assert [each.text for each in await session.history()] == [ASKED, ANSWER]
        assert [each async for each in runtime.feed(types=["reply"])] == []
        assert await runtime.usage() == []
        with pytest.raises(InvalidRequest, match="is a session 'a' already"):
            await session.import_messages(TANGLED)
    assert told == ran == []


async def test_subscriptions_get_no_imported_or_copied_history(store):
    items = []
    subscription = Subscription("all", items.append, ["tool-call", "message"], start="beginning")
    async with Runtime(Swarm("desk", [desk()], subscriptions=[subscription]), store, "inline") as r:
        await r.session("a").import_messages(FORMATS["chat"])
        await r.session("a").send("refund 2")
        await r.session("a").fork("b")
        await r.session("b").send("hello")
        assert len([each async for each in r.feed(types=["tool-call"])]) == 4
    assert sorted((e.session, e.event.turn) for e in items) == [("a", 2)] * 3 + [("b", 3)] * 2


async def test_an_import_is_redacted_with_what_repeats_it(store):
    def file(name, data):
        encoded = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
        return {"type": "file", "file": {"filename": name, "file_data": encoded}}

    card, seen = "4111222233334444", []

    def hide(text):
        seen.append(text)
        return re.sub(r"\d{16}", "[card]", text)

    files = [file(f"{card}.txt", f"Mine: {card}".encode()), file("x.pdf", b"%PDF-" + card.encode())]
    link = {"type": "image_url", "image_url": {"url": f"https://shop.example/{card}"}}
    messages = [
        user([{"type": "text", "text": f"refund {card}"}, *files, link]),
        says("One moment.", ("c", "refund", card)),
        {"role": "tool", "tool_call_id": "c", "content": f"Paid {card}."},
        says([{"type": "thinking", "thinking": card}, {"type": "text", "text": f"To {card}."}]),
    ]
    async with Runtime(desk(hooks={"transform_input": hide}), store, "inline") as runtime:
        await runtime.session("a").import_messages(messages)
        assert (await runtime.session("a").history())[-1].text == "To [card]."
    held = b"".join(each.read_bytes() for each in store.parent.glob("log.*") if each.is_file())
    assert card.encode() not in held and b"Mine: [card]" in held and b"Paid [card]." in held
    assert "One moment." not in seen


async def test_an_import_whose_redaction_fails_stores_nothing(store):
    async with Runtime(desk(hooks={"transform_input": lambda text: 1 / 0}), store, "inline") as r:
        with pytest.raises(InvalidRequest, match="transform_input"):
            await r.session("a").import_messages(FORMATS["chat"])
        assert await r.sessions() == []


async def test_the_repeat_of_a_call_with_no_result_waits(store):
    async with Runtime(desk(), store, "inline") as runtime:
        await runtime.session("a").import_messages(TANGLED)
        assert (await runtime.session("a").send("refund 3")).status == "waiting"


async def test_agents_and_hand_offs(store):
    def triage(request):
        return call("transfer_to_desk")

    app = Swarm("shop", [desk(obey), Agent("triage", ScriptedModel(triage), handoffs=["desk"])])
    moved = {"type": "function_call", "call_id": "c", "name": "transfer_to_desk", "arguments": "{}"}
    given = {"call_id": "c", "output": '{"assistant": "desk"}', "type": "function_call_output"}
    async with Runtime(app, store, "inline") as runtime:
        session = runtime.session("a")
        with pytest.raises(InvalidRequest, match="no agent 'nobody'"):
            await session.import_messages([user("Hi")], agent="nobody")
        await session.import_messages([user("Hi"), moved, given, output("Hello.")], agent="triage")
        assert [each.agent for each in await session.history()] == ["triage", "desk"]
    assert verdicts(await evaluate(app, store)) == ["reworded"]


@pytest.mark.parametrize(
    ("messages", "error"),
    [
        ([], "no messages"),
        ("Hi", "must be a list"),
        ([user("Hi"), 5], "Message 2 .* an object"),
        ([{"role": "robot", "content": "Hi"}], "not 'robot'"),
        ([{"role": "user", "text": "Hi"}], "no content"),
        ([user("Hi"), says(None, ("c", "", 1))], "no name"),
        ([user("Hi"), says("x" * 2**21)], "max_message_bytes"),
    ],
)
async def test_bad_messages_store_nothing(store, messages, error):
    async with Runtime(desk(), store, "inline") as runtime:
        with pytest.raises(InvalidRequest, match=error):
            await runtime.session("a").import_messages(messages)
        assert await runtime.sessions() == []


@pytest.mark.ray
async def test_importing_and_exporting_on_ray(store, tmp_path):
    agent = Agent("desk", "mock/echo")
    async with Runtime(agent, store, session_actors=1) as runtime:
        await runtime.session("a").import_messages(FORMATS["anthropic"])
        assert (await runtime.session("a").send("Hi")).turn == 2
        await runtime.session("a").export(tmp_path / "a.jsonl")
    assert_replays(agent, tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("given", "verdict"), [("Error: no order.", "reworded"), ("Paid.", "diverged")]
)
async def test_a_call_that_does_not_fit_todays_tool_counts_if_it_ran(store, given, verdict):
    messages = [user("Hi"), says(None, ("c", "refund", '"x"')), result("c", given), says("Done.")]
    async with Runtime(desk(), store, "inline") as runtime:
        await runtime.session("a").import_messages(messages)
    assert verdicts(await evaluate(desk(), store)) == [verdict]
