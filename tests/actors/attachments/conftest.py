import json
import uuid

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel
from tests.providers.conftest import protocol, server, short_pauses, talk

__all__ = ["protocol", "server", "short_pauses", "talk"]


def echo(request):
    """What the model was given in the last message."""
    last = request.messages[-1]
    return json.dumps({"text": last.text, "files": [each.media_type for each in last.files]})


def seen(reply):
    return json.loads(reply.raise_for_status().text)


def reader():
    return Agent("reader", ScriptedModel(echo), settings={"disallowed_tags": []})


@pytest.fixture
async def session(store):
    async with Runtime(reader(), store, "inline") as runtime:
        yield runtime.session(uuid.uuid4().hex)
