"""A tool's ready schema and an agent's own output, as each protocol sends them."""

import json

from pydantic import BaseModel

from swarmlog import tool
from tests.providers.server import call

EITHER = {
    "oneOf": [
        {"properties": {"e-mail": {"type": "string"}}, "required": ["e-mail"]},
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
    ]
}


class Found(BaseModel):
    name: str


async def test_alternatives_at_the_top_are_sent_as_text_and_still_hold(talk, server):
    find = tool(lambda **given: given, name="find", parameters=EITHER)
    server.script(call("find"), call("find", id=1), '{"name": "Ann"}')
    session = await talk(tools=[find], output=Found)

    assert (await session.send("Who?")).output == Found(name="Ann")

    results = [each.outcome for each in await session.events() if each.type == "tool-result"]
    assert results == ["error", "ok"]
    sent = json.dumps(server.requests[0].body["tools"])
    assert '"oneOf":' not in sent and "must also fit" in sent
    assert '"properties": {"e-mail": {"type": "string"}, "id": {"type": "integer"}}' in sent
