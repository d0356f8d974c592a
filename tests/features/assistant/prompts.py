"""What the model was shown."""

import json

import psutil

from tests.puppet import ECHO, script, use


async def shown(session, **keywords):
    """The request of a turn of the puppet."""
    reply = await session.send(script(ECHO), **keywords)
    assert reply.status == "done", reply.error
    return json.loads(reply.text)


async def tool_names(session, **keywords):
    return [tool["name"] for tool in (await shown(session, **keywords))["tools"]]


async def results(session):
    events = await session.events()
    return [(each.outcome, each.content) for each in events if each.type == "tool-result"]


async def result(session, tool, /, **arguments):
    """The outcome and content of one call, in a turn that must end well."""
    reply = await session.send(script(use(tool, **arguments)))
    assert reply.status == "done", reply.error
    return (await results(session))[-1]


def are_gone(pids):
    def is_gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, pids))
