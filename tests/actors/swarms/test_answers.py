"""A reply that is plainly meant becomes the answer."""

import datetime
import enum
import json
import uuid

import pytest
from pydantic import BaseModel, ConfigDict, model_validator

from swarmlog import Agent, tool
from swarmlog.testing import ScriptedModel
from tests.puppet import Puppet, fail, of_type, once, script, use


class City(BaseModel):
    name: str


@tool
def look() -> str:
    return "Found."


@pytest.fixture
async def session(start):
    return (await start(Agent("a", Puppet(), tools=[look]))).session("s")


@pytest.mark.parametrize(
    "form", ['<think>{"name": "Rome"}?</think>@', "Here you are: @", "Sure.\n```JSON\n@\n```\nOK?"]
)
async def test_json_is_found_among_words(session, form):
    reply = await session.send(script(form.replace("@", '{"name": "Os\nlo"}')), output=City)
    assert reply.output == City(name="Os\nlo")
    assert not await of_type(session, "reply-rejected")


async def test_two_candidates_are_sent_back(session):
    replies = '{"name": "Rome"} or {"name": "Oslo"}', '{"name": "Bern"}'
    assert (await session.send(script(*replies), output=City)).output == City(name="Bern")
    assert "several" in (await of_type(session, "reply-rejected"))[0].reason


class Booking(BaseModel):
    model_config = ConfigDict(strict=True)

    seat: enum.Enum("Seat", {"AISLE": "aisle"}, module=__name__)
    day: datetime.date
    id: uuid.UUID
    bags: int

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, given):
        return given


async def test_a_strict_class_takes_json_that_fits_its_schema_and_no_other(start):
    fits = {"seat": "aisle", "day": "2027-01-02", "id": str(uuid.UUID(int=1)), "bags": 2.0}
    model = ScriptedModel([json.dumps(fits | {"bags": "3"}), json.dumps(fits)])
    reply = await (await start(Agent("a", model))).session("s").send("Book.", output=Booking)
    assert (reply.output.day, reply.output.bags) == (datetime.date(2027, 1, 2), 2)


async def streamed(chunks):
    shown = ""
    async for chunk in chunks:
        shown = shown.removesuffix(chunk.content) if chunk.type == "discard" else shown + chunk.text
    return shown


async def test_the_answer_beside_the_last_call_stands_if_only_empty_replies_follow(session):
    message = script(["It is noted.", use("look")], "", "", "")
    assert await streamed(session.stream(message)) == "It is noted."
    reply = await session.wait()
    assert (reply.status, reply.text) == ("done", "It is noted.")
    assert [each.text for each in await session.history()].count("It is noted.") == 1
    assert not await of_type(session, "history-flushed")
    assert (await session.send(script("Next."))).text == "Next."


async def test_it_may_be_a_structured_answer(session):
    reply = await session.send(script(['{"name": "Oslo"}', use("look")], "", "", ""), output=City)
    assert reply.output == City(name="Oslo")


@pytest.mark.parametrize("calls", [[["Done.", use("nope")]], [["Wait.", use("look")], use("look")]])
async def test_text_beside_a_failed_or_an_earlier_call_is_no_answer(session, calls):
    assert (await session.send(script(*calls, "", "", "", ""))).status == "failed"


async def test_a_blank_line_parts_a_turns_messages(session, tmp_path):
    last = once(tmp_path / "once", fail("Lost.", transient=True, say="It was"), "It is here.")
    message = script(["Let me look.", use("look")], last)
    assert await streamed(session.stream(message)) == "Let me look.\n\nIt is here."
    (result,) = await of_type(session, "tool-result")
    assert await streamed(session.follow(after=result.seq)) == "\n\nIt is here."
    assert await streamed(session.stream(script("Next."))) == "Next."
