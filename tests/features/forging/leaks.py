"""Every way by which source could be quoted. As a program, it tries them on Ray and searches."""

import asyncio
import json
import logging

import pytest

from swarmlog import SwarmlogError
from tests.features.forging.smithy import (
    CODE,
    MARKER,
    cues,
    files_with_marker,
    running,
    sandboxed,
    used,
)
from tests.puppet import ECHO, script

RAISING = f"""def run(input):
    if input['n'] == 3:
        raise ValueError('{MARKER}')
    if input['n'] == 4:
        return {MARKER}
    return '{MARKER}' if input['n'] == 5 else {{'half': 5}}
"""


async def try_every_way(runtime):
    session = runtime.session("s")
    await session.forge(sandboxed())
    await session.forge(sandboxed("raising", RAISING))
    for n in (3, 4, 5):
        case = {"input": {"n": n}, "expected": 1}
        with pytest.raises(SwarmlogError, match=r"test gate.*\[source\]"):
            await session.forge(sandboxed("x", RAISING, output_schema={}, test_cases=[case]))
        with pytest.raises(SwarmlogError, match=r"\[source\]"):
            await session.call_tool("raising", {"n": n})
    for cue in ("no", "down", "quote"):
        with pytest.raises(SwarmlogError, match="judge gate"):
            await session.forge(sandboxed("x", description=cues(judge=cue)))
    for code in (f"def run(input): {MARKER} {MARKER}", f"import {MARKER}\n{CODE}"):
        with pytest.raises(SwarmlogError, match=r"static check|No module named"):
            await session.forge(sandboxed("x", code))
    await session.forge(sandboxed("refused", description=cues(safety="no", correctness="down")))
    await used(session, "refused")
    await used(session, "halve", 20)  # past a snapshot
    await session.promote("halve")
    for n in range(4):  # They go to both replicas.
        assert await runtime.session(f"other {n}").call_tool("halve", {"n": 2}) == {"half": 5}
    await session.send(script(ECHO))


def record_logs():
    logging.basicConfig(filename="records", level=logging.DEBUG, force=True)
    yield


async def main():
    import ray

    agent = {"settings": {"log_debug": True}, "lifespan": record_logs, "replicas": 2}
    next(record_logs())
    async with running("store/log.db", "ray", agent=agent) as runtime:
        await try_every_way(runtime)
        logs = ray._private.worker.global_worker.node.get_session_dir_path()
        found = {"store": files_with_marker("store"), "ray": files_with_marker(logs)}
    print(json.dumps(found, default=str))


if __name__ == "__main__":
    asyncio.run(main())
