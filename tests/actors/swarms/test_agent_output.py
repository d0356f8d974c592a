"""`Agent(output=)` holds wherever that agent answers."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_validator

from swarmlog import Agent, ConfigurationError, Flow, Runtime, Swarm, tool, workflow
from swarmlog.server import create_app
from swarmlog.testing import assert_replays
from tests.puppet import Puppet, of_type, script, use
from tests.server.apps import SSE, client_of, identify, served

FITS = '{"orderId": 7, "total": "1.10"}'


class Order(BaseModel):
    id: int = Field(alias="orderId")
    total: Decimal
    rush: bool = False

    @field_validator("id")
    @classmethod
    def is_known(cls, id):
        if id == 13:
            raise ValueError("There is no such order")
        return id


class Note(BaseModel):
    note: str


ORDER = Order(orderId=7, total=Decimal("1.10"))


@tool(approval=True)
def pay() -> str:
    return "paid"


def shop(output=Order):
    clerk = Agent("clerk", Puppet(), tools=[pay], handoffs=["front"], output=output)
    taker = Agent("taker", Puppet(), output=Order)

    @workflow
    async def take(flow: Flow, text: str) -> bool:
        return await flow.run(taker, text) == ORDER

    front = Agent("front", Puppet(), tools=[taker.as_tool(), take], handoffs=["clerk"])
    return Swarm("shop", [clerk, front])


@pytest.fixture(scope="module", params=["inline", "ray"])
def runtime(request):
    with Runtime(shop(), ":memory:", request.param, session_actors=1) as running:
        yield running


@pytest.fixture
def session(runtime, request):
    return runtime.session(request.node.name)


async def test_the_model_is_corrected_until_the_class_takes_its_answer(session, tmp_path):
    reply = await session.send(script("Sure.", FITS.replace("7", "13"), FITS), key="k")
    assert reply.output == ORDER
    assert "no such order" in (await of_type(session, "reply-rejected"))[1].reason
    chunks = [each async for each in session.stream(script(FITS))]
    assert chunks[-1].reply.output == ORDER
    assert (await session.send("Again", key="k")).output == ORDER
    await session.export(tmp_path / "recording")
    assert_replays(shop(), tmp_path / "recording")


async def test_the_output_of_a_send_takes_its_place_for_one_turn(session):
    assert (await session.send(script(FITS, '{"note": "a"}'), output=Note)).output == Note(note="a")
    assert (await session.send(script(FITS))).output == ORDER


async def test_after_a_hand_off_the_answering_agents_output_holds(session):
    reply = await session.send(script(use("transfer_to_front"), "Hello."))
    assert (reply.text, reply.output) == ("Hello.", None)
    reply = await session.send(script(use("transfer_to_clerk"), "Hello.", FITS))
    assert (reply.agent, reply.output) == ("clerk", ORDER)


async def test_a_parent_gets_the_json_alone_and_a_workflow_an_instance(session):
    await session.go_to("front")
    asked = script("No.", f"Here:\n```json\n{FITS}\n```")
    reply = await session.send(script(use("taker", input=asked), "Done."))
    assert reply.output is None
    assert (await of_type(session, "tool-result"))[0].content == FITS
    assert await session.call_tool("take", {"text": asked}) is True


async def test_a_call_from_code_is_no_answer(session):
    waiting = await session.start_tool("pay")
    reply = await session.approve(waiting.pending[0].call_id)
    assert (reply.status, reply.text, reply.output) == ("done", "paid", None)


async def test_it_outlasts_a_wait_and_a_restart_but_claims_no_other_answer(store):
    async with Runtime(shop(), store, "inline") as runtime:
        waiting = await runtime.session("a").send(script(use("pay"), "Paid.", FITS), key="k")
        assert (waiting.status, waiting.output) == ("waiting", None)

        class Same(Order): ...

        await runtime.session("b").send(script(FITS), output=Same)
    async with Runtime(shop(), store, "inline") as runtime:
        assert (await runtime.session("a").approve(waiting.pending[0].call_id)).output == ORDER
        assert (await runtime.session("b").wait()).output == json.loads(FITS)
    async with Runtime(shop(Note), store, "inline") as runtime:
        assert (await runtime.session("a").send("Again", key="k")).output == json.loads(FITS)


async def test_every_route_gives_the_same_output(store):
    expected = {"orderId": 7, "total": "1.10", "rush": False}
    async with (
        Runtime(shop(), store, "inline") as runtime,
        served(create_app(runtime, identify=identify)) as address,
        client_of(address, "alice") as alice,
    ):
        message = {"text": script("Sure.", FITS)}
        assert (await alice.post("/sessions/s/messages", json=message)).json()["output"] == expected
        assert (await alice.get("/sessions/s/turns/1")).json()["output"] == expected
        stream = await alice.post("/sessions/s/messages", json=message, headers=SSE)
        last = json.loads(stream.text.rpartition("data: ")[2].split("\n")[0])
        assert last["reply"]["output"] == expected


@pytest.mark.parametrize(
    "keywords", [{"output": dict}, {"output": ORDER}, {"output": Order, "operator": True}]
)
def test_an_output_that_cannot_hold_is_refused(keywords):
    with pytest.raises(ConfigurationError, match="output"):
        Agent("clerk", **keywords)
