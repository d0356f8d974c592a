"""Every public argument that is past its limit is refused before it is copied or encoded."""

import dataclasses
import inspect
import itertools
import json
import tracemalloc
import types
from contextlib import contextmanager
from functools import cache

import numpy
import pydantic
import pytest

from swarmlog import (
    Agent,
    Flow,
    Hooks,
    InvalidRequest,
    Limits,
    Runtime,
    Session,
    Settings,
    State,
    Storage,
    Swarm,
    SwarmlogError,
    ToolContext,
    tool,
    workflow,
)
from swarmlog.events.sizes import measure, structure_bytes
from swarmlog.testing import ScriptedModel, call

MB = 10**6
MESSAGE, RESULT, ID = "max_message_bytes", "max_result_bytes", "1,024 characters"


@cache
def text():
    return "x" * (60 * MB)


@cache
def rows():
    return [{"id": 1}] * 3_000_000


def items():
    return [{"id": number, "text": text()[:MB]} for number in range(1)] * 1100


def files():
    return [(f"{number}.txt", memoryview(data())[: 49 * MB]) for number in range(40)]


@cache
def data():
    return bytes(60 * MB)


@pytest.fixture(scope="module", autouse=True)
def large_values():
    text(), rows(), data()
    yield
    for each in (text, rows, data):
        each.cache_clear()


@contextmanager
def little_memory():
    """A copy or an encoding of any of these values would take 49 MB or more."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 30 * MB
    finally:
        tracemalloc.stop()


@tool(approval=True)
def refund(note: str = "") -> str:
    return "Paid."


@tool(external=True)
def locate() -> str:
    """Where the parcel is."""


@tool
async def work(ctx: ToolContext) -> object:
    given = ctx.deps(ctx)
    return await given if inspect.isawaitable(given) else given


def reply(request):
    last = request.messages[-1]
    return call(last.text) if last.text in ("refund", "locate", "work") else "Done."


def shop(**settings):
    agent = Agent("a", ScriptedModel(reply), tools=[refund, locate, work])
    states = [State("cart"), State("stock", scope="shared")]
    return Swarm("shop", [agent], states=states, storages=[Storage("notes")], settings=settings)


@pytest.fixture
async def runtime(tmp_path):
    async with Runtime(shop(), tmp_path / "log.db", "inline") as runtime:
        await runtime.session("s").send("Hi.")
        yield runtime


async def drain(chunks):
    return [each async for each in chunks]


SENT = {
    "key": (text, ID),
    "model": (text, ID),
    "surface": (text, ID),
    "sources": (lambda: [text()], ID),
    "vendors": (lambda: itertools.repeat("a"), "1,000 names"),
    "on_busy": (text, "Unknown on_busy"),
    "debounce": (text, "debounce"),
    "output": (text, "pydantic model"),
    "metadata": (lambda: {"rows": rows()}, MESSAGE),
    "options": (lambda: {"extra_body": {"a": text()}}, MESSAGE),
    "settings": (lambda: {"system_prompt": text()}, MESSAGE),
    "files": (files, "max_total_file_bytes"),
}
STATE = {
    "state name": (lambda s: s.state(text()).get(), ID),
    "set text": (lambda s: s.state("cart").set(text()), RESULT),
    "set rows": (lambda s: s.state("cart").set(rows()), RESULT),
    "set shared": (lambda s: s.state("stock").set(rows()), RESULT),
    "set array": (lambda s: s.state("cart").set(numpy.broadcast_to(1, (3 * MB, 3))), RESULT),
    "update": (lambda s: s.state("cart").update(lambda _: rows()), RESULT),
    "memory": (lambda s: s.memory.write(a=text()), RESULT),
    "memory key": (lambda s: s.memory.write({text(): 1}), RESULT),
    "memory scope": (lambda s: s.memory(text()).read(), "Unknown scope"),
    "storage name": (lambda s: s.storage(text()).list(), ID),
    "item": (lambda s: s.storage("notes").upsert({"id": 1, "a": text()}), RESULT),
    "items": (lambda s: s.storage("notes").upsert(items()), "max_batch_bytes"),
    "endless": (lambda s: s.storage("notes").upsert(itertools.cycle(items())), "max_batch_bytes"),
    "get": (lambda s: s.storage("notes").get(text()), RESULT),
    "remove": (lambda s: s.storage("notes").remove(text()), RESULT),
    "search": (lambda s: s.storage("notes").search(text()), MESSAGE),
}
SESSION = STATE | {
    **{
        f"{way} {name}": (lambda s, send=send, n=name, m=make: send(s, **{n: m()}), limit)
        for way, send in {
            "send": lambda s, **more: s.send("Hi.", **more),
            "edit": lambda s, **more: s.edit(1, "Hi.", **more),
        }.items()
        for name, (make, limit) in SENT.items()
    },
    "send": (lambda s: s.send(text()), MESSAGE),
    "send Settings": (lambda s: s.send("Hi.", settings=Settings(system_prompt=text())), MESSAGE),
    "send file": (lambda s: s.send("Hi.", files=("a.txt", data())), "max_file_bytes"),
    "send path": (lambda s: s.send("Hi.", files=text()), "4,096 characters"),
    "send file name": (lambda s: s.send("Hi.", files=(text(), b"a")), ID),
    "start": (lambda s: s.start(text()), MESSAGE),
    "stream": (lambda s: drain(s.stream(text())), MESSAGE),
    "follow": (lambda s: drain(s.follow(modes=text())), "Unknown stream mode"),
    "edit": (lambda s: s.edit(1, text()), MESSAGE),
    "regenerate": (lambda s: s.regenerate(metadata={"a": text()}), MESSAGE),
    "retry": (lambda s: s.retry(options={"api_key": text()}), MESSAGE),
    "notify": (lambda s: s.notify(text()), MESSAGE),
    "notify key": (lambda s: s.notify("Hi.", text()), ID),
    "schedule": (lambda s: s.schedule(text(), 1), MESSAGE),
    "schedule key": (lambda s: s.schedule("Hi.", 1, key=text()), ID),
    "unschedule": (lambda s: s.unschedule(text()), ID),
    "cancel": (lambda s: s.cancel(text()), ID),
    "feedback": (lambda s: s.feedback(1, 1, text()), MESSAGE),
    "feedback by": (lambda s: s.feedback(1, 1, by=text()), ID),
    "approve": (lambda s: s.approve("c", arguments={"note": rows()}), MESSAGE),
    "approve id": (lambda s: s.approve(text()), ID),
    "approve by": (lambda s: s.approve("c", text()), ID),
    "deny": (lambda s: s.deny("c", text()), MESSAGE),
    "answer": (lambda s: s.answer("c", text()), RESULT),
    "answer rows": (lambda s: s.answer("c", rows()), RESULT),
    "answer then": (lambda s: s.answer("c", 1, then=text()), "'back' or None"),
    "say": (lambda s: s.say(text()), MESSAGE),
    "say by": (lambda s: s.say("Hi.", text()), ID),
    "say key": (lambda s: s.say("Hi.", key=text()), ID),
    "add_message": (lambda s: s.add_message(text()), MESSAGE),
    "add_message role": (lambda s: s.add_message("Hi.", text()), "'system' or 'assistant'"),
    "emit": (lambda s: s.emit("e", rows()), RESULT),
    "emit name": (lambda s: s.emit(text()), "200 characters"),
    "call_tool": (lambda s: s.call_tool("refund", {"note": text()}), MESSAGE),
    "call_tool name": (lambda s: s.call_tool(text()), ID),
    "forge": (lambda s: s.forge({"name": text()}), MESSAGE),
    "promote": (lambda s: s.promote(text()), ID),
    "evict": (lambda s: s.evict(text()), ID),
    "go_to": (lambda s: s.go_to(text()), ID),
    "import_messages": (lambda s: s.import_messages([{"content": text()}] * 2), "max_batch_bytes"),
    "events": (lambda s: s.events(text()), "seq of an event"),
    "export": (lambda s: s.export(text()), "4,096 characters"),
    "signal": (lambda s: s.signal("paid", rows()), RESULT),
    "signal key": (lambda s: s.signal("paid", key=text()), ID),
    "start_tool": (lambda s: s.start_tool("refund", {"note": text()}), MESSAGE),
    "fork": (lambda s: s.fork(text()), ID),
    "projection": (lambda s: s.projection(text()).get(), ID),
}
RUNTIME = {
    "session": (lambda r: r.session(text()), ID),
    "session client": (lambda r: r.session("s", text()), ID),
    "agent": (lambda r: r.agent(text()), "no agent"),
    "agent run": (lambda r: r.agent("a").run(text()), MESSAGE),
    "agent key": (lambda r: r.agent("a").run("Hi.", key=text()), ID),
    "configure": (lambda r: r.configure(system_prompt=text()), MESSAGE),
    "ban": (lambda r: r.ban("c", reason=text()), ID),
    "unban": (lambda r: r.unban("c", text()), ID),
    "erase": (lambda r: r.erase(text()), ID),
    "erase tenant": (lambda r: r.erase(tenant=text()), ID),
    "tenant": (lambda r: r.tenant(text()), ID),
    "projection": (lambda r: r.projection(text()), "no projection"),
    "usage": (lambda r: r.usage(client=text()), ID),
    "sessions": (lambda r: r.sessions(client=text()), ID),
    "sessions status": (lambda r: r.sessions(status=text()), "Unknown status"),
    "sessions since": (lambda r: r.sessions(since=text()), "Unix time"),
    "sessions limit": (lambda r: r.sessions(limit=text()), "whole number"),
    "usage by": (lambda r: r.usage(text()), "cannot be summed"),
    "pending": (lambda r: r.pending(after=text()), ID),
    "pending kind": (lambda r: r.pending(kind=text()), "Unknown kind"),
    "feed": (lambda r: r.feed(types=[text()]), "200 characters"),
    "state": (lambda r: r.state("stock").set(rows()), RESULT),
}
TOOL = STATE | {
    "emit": (lambda ctx: ctx.emit("e", rows()), RESULT),
    "emit name": (lambda ctx: ctx.emit(text()), "200 characters"),
    "schedule": (lambda ctx: ctx.schedule(text(), 1), RESULT),
    "schedule key": (lambda ctx: ctx.schedule("Hi.", 1, key=text()), ID),
    "unschedule": (lambda ctx: ctx.unschedule(text()), ID),
    "attach": (lambda ctx: ctx.attach("a.bin", data()), "max_file_bytes"),
    "attach name": (lambda ctx: ctx.attach(text(), b"a"), ID),
    "attach type": (lambda ctx: ctx.attach("a", b"a", text()), ID),
    "result rows": (lambda ctx: rows(), "over 52,428,800 bytes"),
}


async def refused(runtime, attempt, limit):
    before = await drain(runtime.feed())
    with little_memory(), pytest.raises(SwarmlogError, match=limit) as raised:
        await attempt()
    assert len(str(raised.value)) < 1000
    assert await drain(runtime.feed()) == before


@pytest.mark.parametrize("case", SESSION)
async def test_a_session_refuses(runtime, case):
    attempt, limit = SESSION[case]
    await refused(runtime, lambda: attempt(runtime.session("s")), limit)


@pytest.mark.parametrize("case", RUNTIME)
async def test_a_runtime_refuses(runtime, case):
    attempt, limit = RUNTIME[case]
    await refused(runtime, lambda: attempt(runtime), limit)


@pytest.mark.parametrize("case", TOOL)
async def test_a_tool_is_told_of_the_limit(runtime, case):
    attempt, limit = TOOL[case]
    session = runtime.session("s")
    with little_memory():
        assert (await session.send("work", deps=attempt)).status == "done"
    events = await session.events()
    assert [limit in each.content for each in events if each.type == "tool-result"] == [True]
    kinds = {"state-changed", "items-upserted", "custom", "timer-set", "file-created"}
    assert not kinds & {each.type for each in events}


@pytest.mark.parametrize(
    ("handle", "table", "others"),
    [
        (Session, SESSION, {"send_sync", "wait", "history"}),
        (Runtime, RUNTIME, set()),
        (ToolContext, TOOL, {"check_deps", "within"}),
    ],
)
def test_each_method_that_takes_a_value_is_in_a_table(handle, table, others):
    methods = inspect.getmembers(handle, inspect.isfunction)
    taking = {name for name, each in methods if len(inspect.signature(each).parameters) > 1}
    listed = {case.split()[0] for case in (*table, *STATE)} | others
    assert {name for name in taking if name[0] != "_"} <= listed


@pytest.mark.parametrize("size", [2 * MB, 5 * MB])
async def test_a_limit_holds_just_above_it_and_can_be_raised(tmp_path, size):
    long = text()[:size]
    for limit in (MB, 6 * MB):
        async with Runtime(shop(max_message_bytes=limit), tmp_path / f"{limit}", "inline") as run:
            session = run.session("s")
            (waiting,) = (await session.send("refund")).pending
            for attempt in (
                session.deny(waiting.call_id, long),
                session.send("Hi.", settings={"system_prompt": long}),
                session.send("Hi.", metadata={"a": long}),
            ):
                if size < limit:
                    assert (await attempt).status == "done"
                    continue
                with pytest.raises(InvalidRequest, match=MESSAGE):
                    await attempt


async def test_an_answer_has_the_limit_that_its_turn_was_sent_with(tmp_path):
    async with Runtime(shop(max_result_bytes=MB), tmp_path / "log.db", "inline") as runtime:
        session = runtime.session("s")
        (waiting,) = (await session.send("locate", settings={RESULT: 6 * MB})).pending
        assert (await session.answer(waiting.call_id, text()[: 5 * MB])).status == "done"


async def test_the_files_of_one_call_have_a_limit_together(tmp_path):
    def attach(ctx):
        for name in "abc":
            ctx.attach(name, name.encode() * 400)

    swarm = shop(max_file_bytes=500, max_total_file_bytes=1000)
    async with Runtime(swarm, tmp_path / "log.db", "inline") as runtime:
        session = runtime.session("s")
        assert [each.name for each in (await session.send("work", deps=attach)).files] == ["a", "b"]
        (result,) = [each for each in await session.events() if each.type == "tool-result"]
        assert result.outcome == "ok" and "'c'" in result.content
        with pytest.raises(InvalidRequest, match="max_total_file_bytes"):
            await session.send("Read.", files=[(f"{name}.txt", b"a" * 400) for name in "abc"])


@pytest.mark.parametrize(("kind", "limit"), [("state", RESULT), ("storage", "max_batch_bytes")])
async def test_an_adapters_starting_value_is_refused(kind, limit):
    given = rows if kind == "state" else items
    adapter = types.SimpleNamespace(get=lambda client, name, default: given())
    swarm = Swarm(
        "shop",
        [Agent("a", "mock/echo")],
        states=[State("cart", scope="client")],
        storages=[Storage("cart", scope="client")],
        hooks=Hooks(**{f"{kind}_adapter": adapter}),
    )
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        handle = getattr(runtime.session("s"), kind)("cart")
        with little_memory(), pytest.raises(InvalidRequest, match=f"adapter gave 'cart'.*{limit}"):
            await (handle.get() if kind == "state" else handle.list())


@pytest.mark.parametrize("is_result", [True, False])
async def test_a_workflows_values_are_refused(is_result):
    @tool
    def keep(values: list) -> None:
        """Keep them."""

    @workflow
    async def load(flow: Flow):
        """Load them."""
        return rows() if is_result else await flow.call(keep, {"values": rows()})

    agent = Agent("a", "mock/echo", tools=[load, keep])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        with little_memory(), pytest.raises(SwarmlogError, match=RESULT):
            await runtime.session("s").call_tool("load")


@pytest.mark.parametrize(("count", "length"), [(1100, MB), (1, 60 * MB)])
async def test_a_sandboxed_result_is_cut_within_the_runs_memory(count, length):
    @tool(sandbox=Limits(timeout_ms=60_000))
    def dump(count: int, length: int):
        """Give all."""
        return ["x" * length] * count

    model = ScriptedModel([call("dump", count=count, length=length), "Done."])
    async with Runtime(Agent("a", model, tools=[dump]), ":memory:", "inline") as runtime:
        await runtime.session("s").send("Dump.")
        (result,) = [e for e in await runtime.session("s").events() if e.type == "tool-result"]
    assert (result.outcome, result.content[:5]) == ("ok", '["xxx')


@dataclasses.dataclass
class Row:
    id: int
    name: str


class Model(pydantic.BaseModel):
    id: int
    name: str


@pytest.mark.parametrize("row", [{"id": 7, "name": "Ann"}, Row(7, "Ann"), Model(id=7, name="Ann")])
def test_a_row_has_the_size_that_the_manual_gives(row):
    assert measure(row).bytes == 41
    assert measure(["é€", row]).bytes == 16 + 2 * 8 + 5 + 41


@pytest.mark.parametrize(
    "kinds",
    [
        [{"id": 200, "é": "Ann"}, {"é": [1.5, "€"], "id": None}],
        [{"id": 200, "a": "Ann"}, {"id": 130, "other": "Bob"}],
        [{"a": 130, "b": 140}, {"a": 130}, {"a": 130, "b": 140, "c": "long"}],
        [(200, "Ann"), (None, {"a": "b"})],
        [["a", "b"], ["a"], ["a", "b", "long"]],
        [{200: "a"}],
    ],
)
def test_a_table_has_the_size_of_its_rows(kinds):
    table, sizes = kinds * 100, [measure(each) for each in kinds * 100]
    assert measure(table).bytes == 16 + sum(8 + each.bytes for each in sizes)
    assert measure(table).nesting == 1 + max(each.nesting for each in sizes)


def test_a_value_that_holds_itself_is_measured_up_to_the_limit():
    loop = []
    loop += [loop, loop]
    assert 1000 < measure(loop, 1000).bytes < 3000


def test_brackets_in_text_are_no_structure():
    body = json.dumps([['[{,\\"' * 400_000 + "\\"], {}]).encode()
    assert structure_bytes(body, MB) == 3 * 16 + 8
