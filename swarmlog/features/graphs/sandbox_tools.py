"""The hidden tools through which graphs run code in the sandbox."""

import asyncio
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import AnyTool, ServiceTool
from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs.excerpts import as_data, clipped
from swarmlog.features.graphs.graph import GraphOptions, GraphRun, GraphRunner
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.proposals import validate
from swarmlog.sandbox.errors import Breach, CodeFailed
from swarmlog.sandbox.limits import Limits
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import Workspace

if TYPE_CHECKING:
    from swarmlog.sandbox.runs import Finished

_SHOWN_CHARS = 12_000
_COPYING_SECONDS = 300
_MAX_COPY_BYTES = 2**30
# A project that is installed for development would otherwise be imported from the original.
_PRELUDE = 'export PYTHONPATH="$PWD:$PWD/src"; '

_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")


class LinkedPackages(NamedTuple):
    readable: list[str]
    """The paths that the links lead to."""
    programs: list[str]
    """The folders for the start of PATH."""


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
    result = await run.flow.call(tool, arguments)
    if result.outcome != "ok":
        raise SwarmlogError(f"The call of {tool} ended as {result.outcome}: {result.content}")
    ran = json.loads(result.content)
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
        copy, linked = await asyncio.shield(copying)
        first = "".join(f"{shlex.quote(each)}:" for each in linked.programs)
        script = f'{_PRELUDE}PATH={first}"$PATH"; {arguments["command"]}'
        ran = await _ended(run_shell(script, copy, _limits(options), readable=linked.readable))
        return ran | {"output": ran["output"].replace(f"{copy}/", "")}
    finally:
        await outlast(copying)
        await asyncio.to_thread(remove, str(home))


def _copy(arguments: dict[str, Any], home: Path) -> tuple[Path, LinkedPackages]:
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
    # The links come last, so that nothing is written through one.
    return copy, _link_packages(space.root, copy, files)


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


def _link_packages(root: Path, copy: Path, files: Iterable[str]) -> LinkedPackages:
    """Link the virtual environments and `node_modules` beside these files into the copy."""
    linked = LinkedPackages([], [])
    for folder in sorted({Path(), *(each for file in files for each in Path(file).parents)}):
        for found in sorted((root / folder).iterdir()):
            if found.is_symlink() or os.path.lexists(link := copy / folder / found.name):
                continue
            if found.name == "node_modules" and found.is_dir():
                _mirror(found, link)
                programs = link / ".bin"
            elif os.path.isfile(found / "pyvenv.cfg"):
                link.symlink_to(found)
                python = Path(os.path.realpath(found / "bin" / "python"))
                if python.name.startswith(("python", "pypy")) and python.parent.name == "bin":
                    linked.readable.extend([str(python), str(python.parent.with_name("lib"))])
                programs = found / "bin"
            else:
                continue
            linked.readable.append(str(found))
            if folder == Path():
                linked.programs.append(str(programs))
    return linked


def _mirror(packages: Path, copy: Path) -> None:
    """Mirror `node_modules` as a real folder, so that caches can be written in it and a workspace's
    links lead into the copy.
    """
    copy.mkdir()
    for each in packages.iterdir():
        if each.is_symlink():
            (copy / each.name).symlink_to(each.readlink())
        elif each.is_dir() and (each.name == ".bin" or each.name.startswith("@")):
            _mirror(each, copy / each.name)
        elif each.name not in _CACHES:
            (copy / each.name).symlink_to(each)
