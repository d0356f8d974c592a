import json

import pydantic

from tests.puppet import ECHO, of_type, said, script, use


class Ticket(pydantic.BaseModel):
    priority: int

    @pydantic.field_validator("priority")
    @classmethod
    def is_odd(cls, value):
        if value % 2 == 0:
            raise ValueError("must be odd")
        return value


async def test_an_answer_is_corrected_until_it_fits(session):
    replies = script("High.", '{"priority": 2}', '```json\n{"priority": 3}\n```')
    assert (await session.send(replies, output=Ticket)).output == Ticket(priority=3)
    first, second = await of_type(session, "reply-rejected")
    assert "not JSON" in first.reason
    assert "must be odd" in second.reason


async def test_rejected_answers_reach_neither_the_client_nor_later_turns(session):
    reply = await session.send(
        script("a", "b", "c", "d"), output=Ticket, settings={"placeholders": "Sorry."}
    )
    assert (reply.status, reply.text, reply.output) == ("failed", "Sorry.", None)
    assert [role for role, _ in await said(session)] == ["user", "assistant"]
    request = json.loads((await session.send(script(ECHO))).text)
    assert [each["text"] for each in request["messages"][1:]] == ["Sorry.", script(ECHO)]
    assert request["output"] is None


async def test_the_stored_schema_holds_where_the_class_is_not_at_hand(session, neighbour):
    replies = script(use("ask_browser", question="?"), '{"priority": "x"}', '{"priority": 1}')
    (pending,) = (await session.send(replies, output=Ticket)).pending
    reply = await neighbour.session(session.id).answer(pending.call_id, "")
    assert reply.output == {"priority": 1}
    assert "$.priority" in (await of_type(session, "reply-rejected"))[0].reason
    assert (await session.wait()).output == Ticket(priority=1)


async def test_any_handle_of_the_runtime_gets_the_class(runtime, session):
    replies = script(use("ask_browser", question="?"), '{"priority": 1}')
    (pending,) = (await session.send(replies, output=Ticket)).pending
    assert (await runtime.session(session.id).answer(pending.call_id, "")).output == Ticket(
        priority=1
    )
