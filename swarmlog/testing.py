"""For users' own tests: a scripted model, a tool's context, a clock, and replays of recordings."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Generator, Iterable
from typing import Any

from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import InvalidRequest
from swarmlog.fake_clock import FakeClock
from swarmlog.fake_context import FakeToolContext, tool_context
from swarmlog.projections.request import ModelMessage, ModelRequest
from swarmlog.providers.scripted import ScriptedModel, call
from swarmlog.tools.user_code import in_thread

__all__ = [
    "FakeClock",
    "FakeToolContext",
    "ModelMessage",
    "ModelRequest",
    "ScriptedModel",
    "assert_replays",
    "call",
    "tool_context",
]

logger = logging.getLogger("swarmlog")


class _Finished:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def assert_replays(
    swarm: Swarm | AgentDefinition,
    recording: str | os.PathLike[str],
    ignore: str | Iterable[str] | None = None,
    *,
    deps: Any = None,
) -> Awaitable[None]:
    """Check that today's code still does what a recorded session did.

    It raises `AssertionError` at the first event that differs. The check has finished when the
    function returns, so you may await the result, but need not.

    Args:
        recording: The path of a file that `agents export` wrote.
        ignore: The kinds of difference that do not count, such as `instructions`.
        deps: The `deps` for your instructions functions, hooks and checks. A recording does not
            contain the original ones.
    """
    __tracebackhide__ = True
    from swarmlog.history.check import check  # Apps import this module for its model alone.
    from swarmlog.history.differences import checked_kinds
    from swarmlog.recording import read_recording

    if not isinstance(recording, str | os.PathLike):
        raise InvalidRequest(
            f"A recording is given by its path, not as {type(recording).__name__}."
        )
    today, ignored, recorded = Swarm.of(swarm), checked_kinds(ignore), read_recording(recording)
    verdict = in_thread(lambda: asyncio.run(check(today, recorded, ignored, deps))).result()
    for doubt in verdict.doubts():
        logger.warning("%s", doubt)
    if verdict.difference:
        raise AssertionError(f"{recording}: {verdict.difference}")
    return _Finished()
