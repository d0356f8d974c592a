"""`cli_tool`: a real program as a tool, with its help in the system prompt."""

import asyncio
import math
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from swarmlog.definitions.agent import Capability, Flow, Offer
from swarmlog.definitions.checks import check_count, listed, tool_name
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.tool import OutcomeUnknown, Tool
from swarmlog.events.errors import ConfigurationError, SwarmlogError, describe
from swarmlog.features.assistant import external
from swarmlog.features.assistant.prompting import logger
from swarmlog.sandbox.causes import reports_interruption
from swarmlog.tools import user_code

_HELP_SECONDS, _HELP_BYTES, _HELP_PAUSE = 10, 20_000, 60
_CUT_OFF = (124, 137, 143)
"""These exit statuses of `timeout` and shells mean that the command timed out or was killed."""
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|bash|sh")
_STYLING = re.compile(r"\x1b\[[0-9;]*m|.\x08")

FLOOD_BYTES = 64 * 2**20
"""A program is stopped once its output exceeds the cap by this much."""
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
"""A program inherits only these variables, since any other may hold a secret."""
_PLAIN = {"NO_COLOR": "1", "TERM": "dumb", "PAGER": "cat"}
_WATCHDOG = 'read _; kill -9 "-$0"'
"""A script that kills the program's process group when this process dies and closes its input."""


def cli_tool(
    command: external.Command,
    *,
    name: str | None = None,
    description: str = "",
    allow: str | Iterable[str] | None = None,
    help: str | Iterable[str] | None = ("--help",),
    supersedes: str | Iterable[str] = (),
    env: Mapping[str, str] | Callable[[ToolContext], Any] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float = 60,
    max_output: int = 40_000,
    idempotent: bool = False,
    read_only: bool = False,
    approval: bool | Callable[..., Any] = False,
) -> "CliTool":
    """Make a tool that runs a program, with arguments that the model chooses as `args`.

    The program is run directly, without a shell.

    Args:
        command: The program, or a list of the program and its first arguments.
        name: The tool's name. By default, the name of the program or script.
        allow: The sub-commands that the model may use, such as "lists create". The model's `args`
            must start with the words of one of them, so no option can come first. By default
            anything is allowed.
        help: How the model learns to use the program: the arguments that print its help, the help
            text itself, or None. The help is read once in each worker process, and its first 20,000
            bytes are put in the system prompt.
        supersedes: MCP tools to hide because this tool replaces them, each as `tool` or
            `server/tool`. `*` matches anything.
        env: Environment variables to add to the few that the program inherits, such as HOME and
            PATH. It can be a function of the `ToolContext`, for example to pass a token from
            `deps`.
        timeout: The seconds that one call may take.
        max_output: How many bytes of standard output are kept, and how many of standard error. The
            model is told if the output was cut. A program that prints 64 MB more is stopped.
        approval: Whether a call waits for a person: True, or a function of `args`.
    """
    words = external.checked_command(command, "a cli_tool")
    name = _name_of(words) if name is None else name
    of = f"of tool '{name}'"
    check_count(max_output, f"max_output {of}")
    if not callable(env):
        env = external.checked_texts(env, f"env {of}")
    program = _Program(name, words, env, None if cwd is None else os.fspath(cwd), max_output)
    allowed = None if allow is None else listed(allow, str, f"allow {of}", "sub-commands")
    if allowed is not None and not (allowed and all(map(str.split, allowed))):
        raise ConfigurationError(f"allow {of} must name sub-commands. None allows all.")
    about = [description or f"Run the program {name}."]
    about += [f"args must start with one of: {', '.join(allowed)}."] if allowed else []
    rules: dict[str, Any] = {"timeout": timeout, "idempotent": idempotent, "approval": approval}
    tool = _Restricted(
        program.call, name=name, description=" ".join(about), read_only=read_only, **rules
    )
    tool.takes_context = callable(env)  # Only through that can the program see `deps` or `call_id`.
    tool.allowed = [each.split() for each in allowed or [""]]
    if not isinstance(help, str | None):
        help = listed(help, str, f"help {of}", "arguments")
    elif help and re.fullmatch(r"-\S+|help", help):
        help = [help]
    return CliTool(tool, program, help or "", listed(supersedes, str, f"supersedes {of}", "names"))


def _name_of(command: list[str]) -> str:
    if _INTERPRETER.fullmatch(Path(command[0]).name) and "-c" not in command:
        command = [each for each in command[1:] if not each.startswith("-")] or command
    return tool_name(re.sub(r"\.(py|js|rb|pl|sh)$", "", Path(command[0]).name))


class _Restricted(Tool[..., Any]):
    allowed: list[list[str]]

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Nothing may stand before the sub-command, so no option can change which one it is."""
        parsed = super().parse(arguments)
        args = parsed["args"]
        if any("\0" in each for each in args):
            raise InvalidArguments("An argument cannot hold a NUL character.")
        if not any(args[: len(words)] == words for words in self.allowed):
            raise InvalidArguments(
                f"That is not allowed. args must start with one of {self.allowed}, "
                "and options come after that."
            )
        return parsed


class _Program:
    def __init__(self, name: str, command: list[str], env: Any, cwd: str | None, cap: int) -> None:
        self.name, self._command, self._env, self._cwd, self._cap = name, command, env, cwd, cap

    async def call(self, ctx: ToolContext, args: list[str]) -> str:
        """Run it.

        Args:
            args: What follows the program's name, one item an argument. There is no shell, so
                add no quotes, pipes or redirections.
        """
        env = self._env
        if callable(env):
            given = await user_code.call(partial(env, ctx))
            env = external.checked_texts(given, f"env of tool '{self.name}'")
        status, errors, text = await self._run(args, env, self._cap)
        if status is None or status < 0:
            cause = "printed without end" if status is None else f"died of signal {-status}"
            raise OutcomeUnknown(f"{self.name} {cause}. Its output began: {text[:2000]!r}")
        if status:
            last_line = errors.strip().rpartition("\n")[2]
            was_cut_off = status in _CUT_OFF or reports_interruption(last_line[-2000:])
            kind = OutcomeUnknown if was_cut_off else SwarmlogError
            raise kind(f"{self.name} ended with exit status {status}.\n{text}".rstrip())
        return text or "It succeeded, and printed nothing."

    async def help(self, args: list[str]) -> str:
        """Return the program's help. The exit status is ignored: many programs fail on `--help`."""
        async with asyncio.timeout(_HELP_SECONDS):
            *_, text = await self._run(args, {} if callable(self._env) else self._env, _HELP_BYTES)
        return text.strip()

    async def _run(
        self, args: list[str], env: dict[str, str], cap: int
    ) -> tuple[int | None, str, str]:
        """Return the status, standard error, and all output as the model may see it."""
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _PLAIN | env
        try:
            status, output, errors = await run([*self._command, *args], env, self._cwd, cap)
        except OSError as error:
            raise SwarmlogError(f"{self.name} could not start: {error}.") from None
        text = "\n".join(filter(None, [output, errors and f"[standard error]\n{errors}"]))
        return status, errors, external.masked(_STYLING.sub("", text), external.secrets_of(env))


class _HelpCache:
    """A program's help, fetched once in each of the agent's actors."""

    def __init__(self, program: _Program, args: list[str]) -> None:
        self._program, self._args = program, args
        self._text, self._due, self._lock = "", 0.0, asyncio.Lock()

    async def text(self) -> str:
        async with self._lock:
            if time.monotonic() >= self._due:
                try:
                    self._text, self._due = await self._program.help(self._args), math.inf
                except (SwarmlogError, TimeoutError) as error:
                    self._due = time.monotonic() + _HELP_PAUSE
                    logger.warning("Tool '%s' has no help: %s", self._program.name, describe(error))
        return self._text


class CliTool(Capability):
    def __init__(
        self, tool: Tool[..., Any], program: _Program, help: str | list[str], supersedes: list[str]
    ) -> None:
        self.name, self.tools, self.supersedes = f"cli:{tool.name}", (tool,), supersedes
        self._program, self._help = program, help

    def __repr__(self) -> str:
        return f"cli_tool({self._program.name!r})"

    @asynccontextmanager
    async def service(self) -> AsyncIterator[Any]:
        yield None if isinstance(self._help, str) else _HelpCache(self._program, self._help)

    async def offer(self, flow: Flow) -> Offer:
        if not isinstance(text := self._help, str):
            text = await flow.remember("help", partial(flow.serve, self, _HelpCache.text))
        return Offer(prompt=[f"# Help for {self._program.name}\n\n{text}"] if text else [])


class _OutputCapture(asyncio.SubprocessProtocol):
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._captured = {1: bytearray(), 2: bytearray()}
        self._sizes = {1: 0, 2: 0}
        self.over, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._captured[fd] += data[: self._cap - len(self._captured[fd])]
        self._sizes[fd] += len(data)
        if self._sizes[fd] > self._cap + FLOOD_BYTES:
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def text(self, fd: int) -> str:
        text, size = self._captured[fd].decode(errors="replace"), self._sizes[fd]
        cut = f"\n[Cut: these are the first {self._cap:,} of {size:,} bytes. Ask for less.]"
        return text + cut if size > self._cap else text


async def run(
    command: Sequence[str], env: Mapping[str, str], cwd: str | None, cap: int
) -> tuple[int | None, str, str]:
    """Run a program, and end every process that it leaves. To limit its time, cancel this.

    Returns its status, standard output and standard error. The status is negative after a signal,
    and None if it was stopped for flooding its output. Raises OSError if it cannot start.
    """
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        lambda: _OutputCapture(cap),
        *command,
        stdin=subprocess.DEVNULL,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )
    pid, watchdog = transport.get_pid(), None
    try:
        with suppress(OSError):  # The program has started, so this must not pass for its failure.
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(pid)],
                stdin=subprocess.PIPE,
                env={},
                start_new_session=True,
            )
        await capture.over.wait()
        status = transport.get_returncode()
    finally:
        try:
            await asyncio.shield(asyncio.to_thread(_end, pid, transport.get_returncode(), watchdog))
            with suppress(TimeoutError):  # A daemon that it started may hold the pipes for ever.
                await asyncio.wait_for(capture.closed.wait(), 1)
        finally:
            transport.close()
    return status, capture.text(1), capture.text(2)


def _end(pid: int, status: int | None, watchdog: subprocess.Popen[bytes] | None) -> None:
    import psutil  # type: ignore[import-untyped]

    from swarmlog.sandbox import process_group

    if watchdog:
        with watchdog:
            watchdog.kill()
    sessions = {pid}
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True) if status is None else ():
            with suppress(OSError):  # One that has made a session of its own is ended too.
                sessions.add(os.getsid(child.pid))
    for session in sessions:
        process_group.end(session)
