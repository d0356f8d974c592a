"""The errors and events that users meet can be imported from a public module."""

import ast
import builtins
import os
from pathlib import Path
from typing import get_args

import swarmlog
import swarmlog.events
from swarmlog import Agent, Event, Runtime, SwarmlogError
from swarmlog.events.types import AnyEvent

CAUGHT = {
    "by the command line": "UsageError",
    "by a server, as a response": "NotFound Problem",
    "by an evaluation, as a turn that stopped": "NeedsLiveReads",
    "by a consumer, which tries again": "Undelivered",
    "as a tool call's result": "ForgeRefused OutOfBounds InvalidArguments SandboxError",
    "nowhere, since only a bug in swarmlog raises it": "OutsideTenant",
    "as a turn's error": "UnstoredValueLost Disconnected",
    "and turned into a public error": "Rejected FileRefused BadReference Unresolved ActorLost",
    "by the code that goes on from it": """Unreadable Stale Unfinished Conflict Gone Rewound
        DuplicateKey Abandoned StaleCopy""",
}
"""Where each error that reaches no caller is caught, with its subclasses."""


def error_classes():
    """The name of each, with its own name and those of all its bases."""
    bases = {}
    for folder, _, names in os.walk(Path(swarmlog.__file__).parent, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    bases[node.name] = [ast.unparse(each) for each in node.bases]

    def lineage(name):
        return {name}.union(*map(lineage, bases.get(name, ())))

    def is_error(name):
        kind = getattr(builtins, name, object)
        return name.endswith(("Error", "Exception")) or issubclass(kind, BaseException)

    found = {name: lineage(name) for name in bases if not name.startswith("_")}
    return {name: line for name, line in found.items() if any(map(is_error, line))}


def test_every_error_is_exported_or_known_to_be_caught():
    caught = set(" ".join(CAUGHT.values()).split())
    errors = error_classes()
    assert {name for name, line in errors.items() if not line & caught} - {
        *swarmlog.__all__
    } == set()
    assert caught - errors.keys() == set()


def test_one_class_catches_every_exported_error():
    exported = error_classes().keys() & {*swarmlog.__all__} - {
        "ProviderError"
    }  # Models raise that.
    assert {"StaleWrite", "Outage"} <= exported
    assert all(issubclass(getattr(swarmlog, name), SwarmlogError) for name in exported)


def test_every_event_class_can_be_imported():
    public = {getattr(swarmlog.events, name) for name in swarmlog.events.__all__}
    assert public == {Event, *get_args(AnyEvent)}


async def test_event_is_a_class_at_run_time():
    async with Runtime(Agent("a", "mock/echo"), ":memory:", "inline") as runtime:
        await runtime.session("s").send("Hi")
        events = await runtime.session("s").events()
    assert all(isinstance(each, Event) for each in events)
    match events[0]:
        case Event(type=kind):
            assert kind == "session-created"
