"""Running a program so that nothing of it is left, however the run ends."""

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

FLOOD_BYTES = 64 * 2**20
"""So far past the cap, a program is stopped. Before that it may finish what it is doing."""
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
_PLAIN = {"NO_COLOR": "1", "TERM": "dumb", "PAGER": "cat"}
_MINDER = 'read _; kill -9 "-$0"'
"""Its input closes if this process dies, and it then ends the program's process group."""


class Ran(NamedTuple):
    status: int | None
    """Negative after a signal, and None if it was stopped for flooding its output."""
    output: str
    errors: str


def environment() -> dict[str, str]:
    """As little of this process's as an MCP server gets, since any other may hold a secret."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | _PLAIN


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._kept = {1: bytearray(), 2: bytearray()}
        self._sizes = {1: 0, 2: 0}
        self.over, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept[fd] += data[: self._cap - len(self._kept[fd])]
        self._sizes[fd] += len(data)
        if self._sizes[fd] > self._cap + FLOOD_BYTES:
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def text(self, fd: int) -> str:
        text, size = self._kept[fd].decode(errors="replace"), self._sizes[fd]
        cut = f"\n[Cut: these are the first {self._cap:,} of {size:,} bytes. Ask for less.]"
        return text + cut if size > self._cap else text


async def run(command: Sequence[str], env: Mapping[str, str], cwd: str | None, cap: int) -> Ran:
    """Raises OSError if it cannot start. To limit its time, cancel this."""
    transport, listener = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Listener(cap),
        *command,
        stdin=subprocess.DEVNULL,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )
    pid, minder = transport.get_pid(), None
    try:
        with suppress(OSError):  # The program has started, so this must not pass for its failure.
            minder = subprocess.Popen(
                ["/bin/sh", "-c", _MINDER, str(pid)],
                stdin=subprocess.PIPE,
                env={},
                start_new_session=True,
            )
        await listener.over.wait()
        status = transport.get_returncode()
    finally:
        try:
            await asyncio.shield(asyncio.to_thread(_end, pid, transport.get_returncode(), minder))
            with suppress(TimeoutError):  # A daemon that it started may hold the pipes for ever.
                await asyncio.wait_for(listener.closed.wait(), 1)
        finally:
            transport.close()
    return Ran(status, listener.text(1), listener.text(2))


def _end(pid: int, status: int | None, minder: subprocess.Popen[bytes] | None) -> None:
    import psutil  # type: ignore[import-untyped]

    from swarmlog.sandbox import process_group

    if minder:
        with minder:
            minder.kill()
    sessions = {pid}
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True) if status is None else ():
            with suppress(OSError):  # One that has made a session of its own is ended too.
                sessions.add(os.getsid(child.pid))
    for session in sessions:
        process_group.end(session)
