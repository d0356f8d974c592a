from contextlib import asynccontextmanager

import pytest

from swarmlog import Agent, Runtime
from swarmlog.definitions.model import Completion
from swarmlog.events.values import Native
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed


def look() -> str:
    return "seen"


class Talk:
    """One session, in as many runtimes as a test starts, and what its model was shown.

    The words of a message steer the model: "look" calls a tool first, "think" signs each reply,
    "stumble" gives an empty reply first, and "fail" gives none.
    """

    def __init__(self, store):
        self.store = store
        self.requests = []

    @asynccontextmanager
    async def running(self, **given):
        agent = Agent("a", ScriptedModel(self._reply), **{"tools": [look]} | given)
        async with Runtime(agent, self.store, "inline") as runtime:
            yield runtime.session("s")

    async def say(self, *texts, **given):
        async with self.running(**given) as session:
            for text in texts:
                reply = await session.send(text)
                assert reply.status == ("failed" if "fail" in text else "done"), reply.error

    @property
    def shown(self):
        return [each.text or each.calls[0].tool for each in self.requests[-1].messages]

    @property
    def thoughts(self):
        return [each.native.parts[0] for each in self.requests[-1].messages if each.native]

    def _reply(self, request):
        check_well_formed(request.messages)
        self.requests.append(request)
        asked = next(
            each
            for each in reversed(request.messages)
            if each.role == "user" and not each.text.startswith("Your ")
        )
        words, is_first = asked.text.split(), asked is request.messages[-1]
        if "fail" in words:
            return ValueError("down")
        native = Native(provider="p", parts=(request.number,), bound="loosely" not in words)
        said = Completion(native=native if "think" in words else None)
        if is_first and "stumble" in words:
            return said
        calls = [call("look")] * words.count("look")
        if is_first and calls:
            return said._replace(calls=tuple(calls), text="Wait." if "aloud" in words else "")
        return said._replace(text=f"re {asked.text}")


@pytest.fixture
def talk(store):
    return Talk(store)
