"""`[info]` and `[debug]`, and what the modes show of calls that do not simply run."""

import json

import pytest

from swarmlog import Agent, Runtime, Swarm, tool
from swarmlog.events.masking import masked
from tests.puppet import Puppet, arrival, held, said, script, use


def login(user: str, password: str = "") -> str:
    return f"Welcome, {user}. Your token: t0ps3cret. " + "x" * 300


@tool(approval=True)
def pay() -> str:
    return "Paid."


@tool(rollup=lambda result: f"Rolled up: {result}")
def count() -> str:
    return "3"


@pytest.fixture
async def session(store):
    options = {"api_key": "the-agents-own-key"}
    front = Agent("front", Puppet(), tools=[login, pay, count], handoffs=["back"], options=options)
    swarm = Swarm("s", agents=[front, Agent("back", Puppet())], settings={"debug_markers": True})
    async with Runtime(swarm, store, "inline") as run:
        yield run.session("a")


async def collect(chunks):
    return [each async for each in chunks]


def notes(chunks):
    return [each.content for each in chunks if each.type in ("info", "debug")]


def tools(chunks):
    return [(each.type, each.tool, each.outcome) for each in chunks if each.type.startswith("on_")]


async def test_info_gives_a_line_for_each_call_in_that_turn_only(session):
    text = script(use("login", user="ann"), use("nothing"), "In.")
    lines = ['[info] login {"user": "ann"} -> ok', "[info] nothing {} -> error"]
    assert (await session.send(f"[info] {text}")).notes == lines
    chunks = await collect(session.stream(f"[info]{text}", modes="messages"))
    assert notes(chunks) == chunks[-1].reply.notes == lines
    assert (await session.send(text)).notes == []
    followed = await collect(session.follow())
    assert notes(followed) == lines * 2
    assert [each.reply.notes for each in followed if each.reply] == [lines, lines, []]
    assert await said(session) == [("user", text), ("assistant", "In.")] * 3


async def test_debug_adds_each_request_and_response_without_secrets(session, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")
    await session.send("Before: the-agents-own-key and from-the-environment.")
    text = script(use("login", user="ann", password="hunter2"), "In.")
    chunks = await collect(session.stream(f"[debug] {text}", key="k"))
    lines = notes(chunks)
    titles = ["request", "response", "login", "result", "request", "response"]
    assert [each.split()[1] for each in lines] == titles
    request, _, _, result, _, response = [
        json.loads(e.split(" ", 2)[2].removesuffix(" -> ok")) for e in lines
    ]
    assert request["messages"][0]["text"] == "Before: [hidden] and [hidden]."
    assert result["content"].endswith("x" * 300) and response["text"] == "In."
    assert "hunter2" not in str(lines) and "t0ps3cret" not in str(lines)
    await session.send("Later.")
    assert (await session.send("again", key="k")).notes == chunks[-1].reply.notes == lines
    assert "[debug]" not in str(await session.events())


async def test_markers_can_be_switched_off(session):
    reply = await session.send("[debug] hi", settings={"debug_markers": False})
    assert (reply.text, reply.notes) == ("heard [debug] hi", [])


async def test_markers_are_ordinary_text_by_default(store):
    async with Runtime(Agent("a", Puppet()), store, "inline") as runtime:
        reply = await runtime.session("a").send("[debug] hi")
    assert (reply.text, reply.notes) == ("heard [debug] hi", [])


@pytest.mark.parametrize("text", ["[INFO] Server started", "[DEBUG] x=1", "[Info] hello"])
async def test_a_pasted_log_is_left_whole(session, text):
    reply = await session.send(text)
    assert (reply.text, reply.notes) == (f"heard {text}", [])


async def test_a_queued_message_keeps_its_marker(session, gate):
    await session.start(script(held(gate)))
    await arrival(gate)
    await session.start(f"[info] {script(use('count'))}")
    after = (await session.events())[-1].seq
    await session.start("Last.")
    gate.touch()
    await session.wait()
    assert notes(await collect(session.follow(after))) == ["[info] count {} -> ok"]


async def test_a_call_that_waits_has_not_started_and_a_late_follower_learns_its_tool(session):
    chunks = await collect(session.stream(f"[info] {script(use('pay'))}"))
    assert tools(chunks) == [] and notes(chunks) == ["[info] pay {} -> waits for approval"]
    denied = await session.deny(chunks[-1].reply.pending[0].call_id)
    later = await collect(session.follow(chunks[-1].seq))
    assert tools(later) == [("on_tool_end", "pay", "denied")]
    assert notes(later) == denied.notes[1:] == ["[info] pay {} -> denied"]


async def test_a_rollup_is_text_that_no_model_call_comes_before(session):
    chunks = await collect(session.stream(script(use("count"))))
    assert [each.node or each.text for each in chunks if each.node or each.text] == [
        "model",
        "tools",
        "Rolled up: 3",
    ]


async def test_a_handoff_is_an_update_and_no_tool(session):
    chunks = await collect(session.stream(script(use("transfer_to_back"), "Here.")))
    assert tools(chunks) == []
    nodes = [(each.node, each.agent) for each in chunks if each.node]
    assert nodes == [("model", "front"), ("handoff", "back"), ("model", "back")]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"apiKey": "k", "max_tokens": 5}, {"apiKey": "[hidden]", "max_tokens": 5}),
        ({"password": {"type": "string"}}, {"password": {"type": "string"}}),
        (["--token", "abc", "token", "abc"], ["--token", "[hidden]", "token", "abc"]),
        ('{"password": "two words", "a": 1}', '{"password": [hidden], "a": 1}'),
        ("Authorization: Bearer abc", "Authorization: [hidden]"),
        ("postgresql://ann:pw@db/shop", "postgresql://[hidden]@db/shop"),
        ("sk-ant-0123456789abcdef for task-0123456789abcdef", "[hidden] for task-0123456789abcdef"),
    ],
)
def test_what_is_masked(value, expected):
    assert masked(value) == expected
