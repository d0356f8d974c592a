"""`shell_execute`."""

import asyncio
import os
from typing import Annotated

from pydantic import Field

from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.tool import OutcomeUnknown
from swarmlog.sandbox.errors import Breach, SandboxLost
from swarmlog.sandbox.limits import Limits
from swarmlog.tools.workspace import Workspace, refuse_tenant

MEMORY_MB = 1024
_LAST_CHARS = 10_000


async def shell_execute(
    ctx: ToolContext, command: str, timeout: Annotated[float, Field(gt=0, le=280)] = 120
) -> str:
    """Run a shell command in the project's folder, and give its exit status and output.

    Args:
        command: For bash. It has no network, and can write only in the project's folder, less .git.
        timeout: The seconds after which it is stopped.
    """
    from swarmlog.sandbox.runs import run_shell

    refuse_tenant(ctx.tenant, "run a command")
    limits = Limits(memory_mb=MEMORY_MB, timeout_ms=max(1, round(timeout * 1000)))
    hidden, read_only = await asyncio.to_thread(_hidden_and_read_only)
    try:
        status, output = await run_shell(
            command, os.getcwd(), limits, hidden=hidden, read_only=read_only
        )
    except (Breach, SandboxLost) as error:  # It may have done a part of its work.
        printed = f" It had printed: {error.output[-_LAST_CHARS:]}" if error.output else ""
        raise OutcomeUnknown(f"{error}{printed}") from None
    return f"Exit status {status}.\n{output}"


def _hidden_and_read_only() -> tuple[list[str], list[str]]:
    """Return the paths to hide from the shell, and those to make read-only.

    All of .git is read-only, because git runs programs that its settings name, as well as hooks.
    """
    paths = list(Workspace().off_limits())
    read_only = [each for each in paths if each.name == ".git" or (each / "pyvenv.cfg").exists()]
    return [str(each) for each in paths if each not in read_only], list(map(str, read_only))
