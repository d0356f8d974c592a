"""The hidden tools through which graphs run code in the sandbox."""

import asyncio
import json
import shlex
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import AnyTool, ServiceTool
from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs.excerpts import as_data, clipped
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.packages import Lent, lend
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.validation import validate
from swarmlog.features.graphs.walk import Walk, Walker
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import Workspace

if TYPE_CHECKING:
    from swarmlog.sandbox.limits import Limits
    from swarmlog.sandbox.runs import Finished

_SHOWN_CHARS = 12_000
_COPYING_SECONDS = 300
_MAX_COPY_BYTES = 2**30
# A project that is installed for development would otherwise be imported from the original.
_PRELUDE = 'export PYTHONPATH="$PWD:$PWD/src"; '


def check_tools(options: GraphOptions) -> list[AnyTool]:
    about = "Run the check on a copy of the folder, with a plan applied."
    return [_tool("run_check", about, _run_check, options)] if options.check else []


def code_tools(options: GraphOptions) -> list[AnyTool]:
    return [_tool("run_python", "Run Python in an empty folder.", _run_python, options)]


async def check(walk: Walk) -> tuple[bool, str]:
    """A step: whether the check passes with the walk's plan, if it has one, and how it ended."""
    arguments: dict[str, Any] = {"command": walk.options.check, "folder": walk.folder}
    if walk.plan:
        arguments |= {"plan": walk.proposal, "seen": walk.shown["whole"]}
    return await run(walk, "run_check", arguments)


async def run(walk: Walk, tool: str, arguments: Mapping[str, Any]) -> tuple[bool, str]:
    result = await walk.flow.call(tool, arguments)
    if result.outcome != "ok":
        raise SwarmlogError(f"The call of {tool} ended as {result.outcome}: {result.content}")
    ran = json.loads(result.content)
    return ran["status"] == 0, f"{ran['ending']}\n{as_data(ran['output'], 'from=program')}"


def _tool(name: str, about: str, method: Callable[..., Any], options: GraphOptions) -> AnyTool:
    tool = ServiceTool(name, about, {"type": "object"}, Walker.name, method, options)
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

    # Named for the call, so that the next attempt clears up after one that was killed.
    home = Path(tempfile.gettempdir(), f"swarmlog-check-{context.call_id}")
    await asyncio.to_thread(remove, str(home))
    home.mkdir(0o700)
    copying = asyncio.ensure_future(asyncio.to_thread(_copy, arguments, home))
    try:
        copy, lent = await asyncio.shield(copying)
        ran = await _ended(_run_in(copy, lent, arguments["command"], _limits(options)))
        return ran | {"output": ran["output"].replace(f"{copy}/", "")}
    finally:
        await outlast(copying)
        await asyncio.to_thread(remove, str(home))


async def _run_in(copy: Path, lent: Lent, command: str, limits: "Limits") -> "Finished":
    from swarmlog.sandbox.runs import run_shell

    first = "".join(f"{shlex.quote(each)}:" for each in lent.programs)
    script = f'{_PRELUDE}PATH={first}"$PATH"; {command}'
    return await run_shell(script, copy, limits, readable=lent.readable)


def _copy(arguments: dict[str, Any], home: Path) -> tuple[Path, Lent]:
    space, size = Workspace(arguments["folder"]), 0
    (copy := home.resolve() / (space.root.name or "project")).mkdir()
    for path in (files := list(space.files())):
        if (size := size + (space.root / path).stat().st_size) > _MAX_COPY_BYTES:
            raise SwarmlogError("The folder is over 1 GB. Put large files in .gitignore.")
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(space.root / path, copy / path)
    if "plan" in arguments:
        found = validate(arguments["folder"], arguments["plan"], arguments["seen"])
        if "faults" in found:
            raise SwarmlogError("The files changed while the plan was made. Ask again.")
        for change in Plan.of(found).changes:
            if change.after is None:
                (copy / change.path).unlink(missing_ok=True)
            else:
                write_atomically(copy / change.path, change.after)
    return copy, lend(space.root, copy, files)  # Last, so that no link is written through.


def _limits(options: GraphOptions) -> "Limits":
    from swarmlog.sandbox.limits import Limits

    milliseconds = max(1, round(options.run_timeout * 1000))
    return Limits(memory_mb=options.run_memory_mb, timeout_ms=milliseconds, output_kb=16 * 1024)


async def _ended(running: Awaitable["Finished"]) -> dict[str, Any]:
    """To pass a limit is one way for code to fail. Any other error is not the code's fault."""
    from swarmlog.sandbox.errors import Breach, CodeFailed

    status: int | None
    try:
        status, output = await running
        ending = f"It ended with exit status {status}."
    except (Breach, CodeFailed) as error:
        status, output, ending = None, error.output, str(error)
    return {"status": status, "ending": ending, "output": clipped(output, _SHOWN_CHARS)}
