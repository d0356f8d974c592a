"""The nodes that answer by writing Python and running it."""

import re
from contextlib import suppress

from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs import running
from swarmlog.features.graphs.excerpts import AS_DATA, as_data
from swarmlog.features.graphs.proposals import Unreadable, json_values
from swarmlog.features.graphs.walk import Walk

RUNS = 3
_SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_TASK = (
    "You write one Python program that prints what is needed to answer the request. It runs in an "
    'empty folder, with no network and no input. Reply with a JSON object whose "code" is the '
    "program, or is empty if the request needs none."
)
_PYTHON = re.compile(r"(?ms)^```(?:python3?|py)[ \t]*\r?\n(.*?)^```")
_FENCED = re.compile(r"(?ms)^```(?:python3?|py)?[ \t]*\r?\n(.*?)^```")


async def write(walk: Walk) -> None:
    await walk.ask(_TASK, [], _SCHEMA)
    assert walk.reply
    if walk.reply.stop != "end":
        cause = (
            "was cut off at its limit (max_tokens)" if walk.reply.stop == "length" else "refused"
        )
        raise SwarmlogError(f"The model {cause}, so no code was run.")
    walk.code = _code_in(walk.reply.text)


def has_code(walk: Walk) -> bool:
    return bool(walk.code.strip())


async def execute(walk: Walk) -> None:
    passed, output = await running.run(walk, "run_python", {"code": walk.code})
    walk.output = f"This program was run.\n{as_data(walk.code, 'from=you')}\n{output}"
    walk.faults = [] if passed else [f"The program failed. {output}"]


def may_write_again(walk: Walk) -> bool:
    return bool(walk.faults) and walk.visits["execute"] < RUNS


async def answer(walk: Walk) -> None:
    if walk.output:
        task = "Say that it failed, and why." if walk.faults else "Answer me from its output."
        await walk.flow.brief(f"{walk.output}\n\n{AS_DATA} {task}")


def _code_in(reply: str) -> str:
    if fenced := _PYTHON.search(reply):  # First, since a dictionary in it may look like JSON.
        return fenced[1]
    with suppress(Unreadable):
        for value in json_values(reply):
            if isinstance(value, dict) and isinstance(value.get("code"), str):
                reply = value["code"]
    return fenced[1] if (fenced := _FENCED.search(reply)) else reply
