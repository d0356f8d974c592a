"""A model that does what the message tells it to, so that one runtime can serve many tests.

Actors are other processes, so tests and tools meet through files.
"""

import asyncio
import json
import os
import time
from pathlib import Path

from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.events.plain import to_text

MARK = "script "
NOT_THE_CLIENTS = ("Your ", "The earlier conversation", "(", "'")


def script(*replies):
    """A message that lists the turn's replies. Once they run out, the model says "done"."""
    return MARK + json.dumps(replies, default=str)


def use(tool, /, **arguments):
    return {"tool": tool, "raw": json.dumps(arguments, default=str)}


def raw(tool, arguments):
    return {"tool": tool, "raw": arguments}


def held(gate, then="done", say=""):
    """Stream `say`, note the arrival at the gate, and go on once it is open."""
    return {"gate": gate, "then": then, "say": say}


def once(marker, first, then):
    return {"once": marker, "first": first, "then": then}


def fail(message, transient=False, say=""):
    return {"fail": message, "transient": transient, "say": say}


def stop(reason, then):
    return {"stop": reason, "then": then}


ECHO = {"echo": True}
"""Reply with the request, as JSON."""


def check_well_formed(messages):
    assert messages[0].role in ("user", "system")
    assert messages[-1].role != "assistant"
    due = set()
    for message in messages:
        if message.role == "tool":
            due.remove(message.call_id)
        else:
            assert not due, f"calls without a result: {due}"
            due = {each.call_id for each in message.calls}
            assert message.text.strip() or message.calls
    assert not due


class Puppet:
    def __init__(self, requests=None):
        self.requests = requests

    async def complete(self, request, on_text):
        check_well_formed(request.messages)
        if self.requests:
            note(self.requests, json.dumps(request.as_json()))
        return await self._play(self._cue(request), request, on_text)

    def _cue(self, request):
        position = 0
        for message in reversed(request.messages):
            if message.role == "assistant" or message.text.startswith("Your reply was empty"):
                position += 1
            elif message.role == "user" and message.text.startswith(MARK):
                replies = json.loads(message.text.removeprefix(MARK))
                return replies[position] if position < len(replies) else "done"
            elif message.role == "user" and not message.text.startswith(NOT_THE_CLIENTS):
                return f"heard {message.text}"
        return "done"

    async def _play(self, cue, request, on_text):
        match cue:
            case {"gate": gate}:
                on_text(cue["say"])
                await pass_gate(gate)
                return await self._play(cue["then"], request, lambda _: None)
            case {"once": marker}:
                note(marker, "")
                branch = "first" if len(lines(marker)) == 1 else "then"
                return await self._play(cue[branch], request, on_text)
            case {"fail": message}:
                on_text(cue["say"])
                raise ProviderError(message, cue["transient"], retry_after=0.3)
            case {"stop": reason}:
                return (await self._play(cue["then"], request, on_text))._replace(stop=reason)
            case {"echo": _}:
                return Completion(to_text(request.as_json()))
        parts = cue if isinstance(cue, list) else [cue]
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [ProposedCall(each["tool"], each["raw"]) for each in parts if type(each) is dict]
        on_text(text)
        return Completion(text, tuple(calls))


def note(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def lines(path):
    return Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []


async def pass_gate(gate):
    note(f"{gate}.arrived", os.getpid())
    await until(Path(gate).exists)


def pass_gate_blocking(gate):
    note(f"{gate}.arrived", os.getpid())
    deadline = time.monotonic() + 60
    while not Path(gate).exists() and time.monotonic() < deadline:
        time.sleep(0.005)


async def arrival(gate, count=1):
    """Wait until that many have come to the gate, and give the last one's process id."""
    await until(lambda: len(lines(f"{gate}.arrived")) >= count)
    return int(lines(f"{gate}.arrived")[-1])


async def until(condition, seconds=90):
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.005)


async def of_type(session, kind):
    return [event for event in await session.events() if event.type == kind]


async def outcomes(session):
    return [event.outcome for event in await of_type(session, "tool-result")]


async def said(session):
    return [(message.role, message.text) for message in await session.history()]
