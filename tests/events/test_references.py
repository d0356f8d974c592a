import inspect
import re

import pydantic

from swarmlog import Agent, Runtime
from swarmlog.events.codec import TYPES
from swarmlog.events.log import read_all
from swarmlog.events.references import blobs_named
from swarmlog.events.types import ItemsUpserted, Message, ModelConsulted, ToolResult, TurnStarted
from swarmlog.events.values import Attachment, TurnOptions
from tests.events.test_sqlite import sql
from tests.puppet import Puppet, arrival, held, script, use
from tests.shop import TOOLS, clerk


class Answer(pydantic.BaseModel):
    n: int


async def test_events_name_exactly_the_blobs_that_their_streams_hold(store, connect, gate):
    (file := store.with_name("a.txt")).write_text("a file")
    helper = Agent("helper", Puppet(), instructions="Help.").as_tool()
    async with Runtime(clerk(tools=[*TOOLS, helper]), store, "inline") as runtime:
        session = runtime.session("s")
        calls = [use("receipt"), use("repeat", text="x", times=60_000), use(helper.name, input="i")]
        await session.start(script(held(gate, calls[0]), *calls[1:]))
        await arrival(gate)
        await session.start("read it", files=[file])
        await session.start(script('{"n": 1}'), output=Answer)
        gate.touch()
        assert (await session.wait()).status == "done"
    log, kinds = await connect(store), set()
    for id, name in sql(store, "SELECT id, name FROM streams"):
        events = await read_all(log, name.decode())
        stored = sql(store, f"SELECT digest FROM blob_uses WHERE stream = {id}")
        assert {(digest,) for each in events for digest in blobs_named(each)} == set(stored)
        kinds |= {each.type for each in events if blobs_named(each)}
    assert kinds == {
        *("message", "message-queued", "setup-changed", "tool-result", "file-created", "noted")
    }


def test_files_consultations_and_vectors_are_blobs():
    files = (Attachment(name="n", media_type="m", size=1, data="d", text="t"),) * 2
    assert blobs_named(Message(role="user", text="", agent="a", files=files)) == ["d", "t"]
    started = TurnStarted(owner="o", agent="a", ask=TurnOptions(key="k", files=files, output="s"))
    assert blobs_named(started) == ["s", "d", "t"]
    consulted = ModelConsulted(agent="a", purpose="p", model="m", request="r", text="t")
    assert blobs_named(consulted) == ["r"]
    assert blobs_named(ItemsUpserted(name="n", items=[], vectors="v")) == ["v"]
    assert blobs_named(ItemsUpserted(name="n", items=[])) == []


def test_a_front_ends_tools_are_a_blob():
    ask = TurnOptions(key="k", client_tools="c")
    assert blobs_named(TurnStarted(owner="o", agent="a", ask=ask)) == ["c"]
    assert blobs_named(ToolResult(call_id="i", outcome="ok", content="", client_tools="c")) == ["c"]


def test_no_field_that_holds_a_digest_has_been_overlooked():
    """A new one belongs in `blobs_named`, unless it is a fingerprint."""
    sources = {inspect.getsource(inspect.getmodule(each)) for each in (*TYPES.values(), Attachment)}
    fields = re.findall(r"^    (\w+): .*\bDigest\b", "\n".join(sources), re.MULTILINE)
    blobs = "data text output output system tools options settings request value whole vectors"
    blobs += " client_tools client_tools"
    assert sorted(fields) == sorted([*blobs.split(), "signature", "basis", "sha256"])
