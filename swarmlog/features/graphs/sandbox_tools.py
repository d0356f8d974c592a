"""The hidden tools through which graphs run code in the sandbox."""

import asyncio
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import AnyTool, ServiceTool
from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs.copies import ProjectCopy, make_copy, without_ignored
from swarmlog.features.graphs.excerpts import as_data, clipped
from swarmlog.features.graphs.graph import GraphOptions, GraphRun, GraphRunner
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.validation import validate
from swarmlog.sandbox.errors import Breach, CodeFailed
from swarmlog.sandbox.limits import Limits

if TYPE_CHECKING:
    from swarmlog.sandbox.runs import Finished

_SHOWN_CHARS = 12_000
_COPYING_SECONDS = 300
# A project that is installed for development would otherwise be imported from the original.
_PRELUDE = 'export PYTHONPATH="$PWD:$PWD/src"; '


def check_tools(options: GraphOptions) -> list[AnyTool]:
    about = "Run the check on a copy of the folder, with a plan applied."
    return [_tool("run_check", about, _run_check, options)] if options.check else []


def code_tools(options: GraphOptions) -> list[AnyTool]:
    return [_tool("run_python", "Run Python in an empty folder.", _run_python, options)]


async def check(run: GraphRun) -> tuple[bool, str]:
    """A step: run the check, with the plan if there is one. Return its success and its output."""
    arguments: dict[str, Any] = {"command": run.options.check, "folder": run.folder}
    if run.plan:
        arguments |= {"plan": run.proposal, "seen": run.shown["whole"]}
    return await call_tool(run, "run_check", arguments)


async def call_tool(run: GraphRun, tool: str, arguments: Mapping[str, Any]) -> tuple[bool, str]:
    ran = await run.flow.call(tool, arguments)
    return ran["status"] == 0, f"{ran['ending']}\n{as_data(ran['output'], 'from=program')}"


def _tool(name: str, about: str, method: Callable[..., Any], options: GraphOptions) -> AnyTool:
    tool = ServiceTool(name, about, {"type": "object"}, GraphRunner.name, method, options)
    # A run can change nothing but a folder of its own.
    tool.hidden = tool.idempotent = tool.read_only = True
    tool.approval, tool.timeout = not options.allow_exec, options.run_timeout + _COPYING_SECONDS
    return tool


async def _run_python(
    _: None, options: GraphOptions, arguments: dict[str, Any], context: ToolContext
) -> dict[str, Any]:
    from swarmlog.sandbox.runs import run_script

    return await _ended(run_script(arguments["code"], _limits(options)))


async def _run_check(
    _: None, options: GraphOptions, arguments: dict[str, Any], context: ToolContext
) -> dict[str, Any]:
    from swarmlog.sandbox.dispatch import outlast
    from swarmlog.sandbox.process_group import remove
    from swarmlog.sandbox.runs import run_shell

    # Named for the call, so that the next attempt clears up after one that was killed.
    home = Path(tempfile.gettempdir(), f"swarmlog-check-{context.call_id}")
    await asyncio.to_thread(remove, str(home))
    home.mkdir(0o700)
    copying = asyncio.ensure_future(asyncio.to_thread(_copy, arguments, home))
    try:
        copy = await asyncio.shield(copying)
        first = "".join(f"{shlex.quote(each)}:" for each in copy.programs)
        script = f'{_PRELUDE}PATH={first}"$PATH"; {arguments["command"]}'
        ran = await _ended(run_shell(script, copy.folder, _limits(options), readable=copy.readable))
        output = ran["output"].replace(f"{copy.folder}/", "")
        return ran | {"output": await asyncio.to_thread(without_ignored, output, copy)}
    finally:
        await outlast(copying)
        await asyncio.to_thread(remove, str(home))


def _copy(arguments: dict[str, Any], home: Path) -> ProjectCopy:
    plan = None
    if "plan" in arguments:
        found = validate(arguments["folder"], arguments["plan"], arguments["seen"])
        if "faults" in found:
            raise SwarmlogError("The files changed while the plan was made. Ask again.")
        plan = Plan.of(found)
    return make_copy(arguments["folder"], home, plan)


def _limits(options: GraphOptions) -> Limits:
    milliseconds = max(1, round(options.run_timeout * 1000))
    return Limits(memory_mb=options.run_memory_mb, timeout_ms=milliseconds, output_kb=16 * 1024)


async def _ended(running: Awaitable["Finished"]) -> dict[str, Any]:
    """Return how a run ended. Exceeding a limit is the code's failure, and other errors raise."""
    status: int | None
    try:
        status, output = await running
        ending = f"It ended with exit status {status}."
    except (Breach, CodeFailed) as error:
        status, output, ending = None, error.output, str(error)
    return {"status": status, "ending": ending, "output": clipped(output, _SHOWN_CHARS)}
