"""The process runner, as a monitor runs it: start a child, feed it, watch it, and end it."""

import marshal
import math
import os
import resource
import selectors
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NoReturn

from swarmlog.events.errors import describe
from swarmlog.sandbox import process_group
from swarmlog.sandbox.disk import DiskWatch
from swarmlog.sandbox.errors import (
    Breach,
    DiskExceeded,
    MemoryExceeded,
    OutputExceeded,
    SandboxUnavailable,
    TimeExceeded,
)
from swarmlog.sandbox.job import MB, Abandoned, Job, Outcome, Started, send

ENTRYPOINT = os.path.join(os.path.dirname(__file__), "entrypoint.py")
_TICK = 0.01
_PROGRAMS = "/usr/local/bin:/usr/bin:/bin"
_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024


def run(job: Job, connection: socket.socket) -> Outcome:
    with ExitStack() as stack:
        child = _Child(job, stack)
        try:
            child.start(connection)
            child.watch(connection)
        except Breach as breach:
            return Outcome(breach, printed=child.printed)
        return Outcome(None, child.status or 0, child.printed, bytes(child.answer))


def _command(job: Job, answers: int) -> list[str]:
    if job.kind == "shell":
        return [shutil.which("bash", path=_PROGRAMS) or "/bin/sh", "-c", "--", str(job.program)]
    # -I would ignore PYTHONHASHSEED, and the rest of the environment is ours too.
    flags = ["-P"] if job.kind == "limited" else ["-PsSBu", "-Xutf8"]
    return [sys.executable, *flags, ENTRYPOINT, str(answers)]


def _environment(job: Job, scratch: str) -> dict[str, str]:
    if job.kind == "limited":
        return job.environment | {"TMPDIR": scratch}
    programs = [os.path.dirname(sys.executable), sysconfig.get_path("scripts"), _PROGRAMS]
    return {
        "PATH": ":".join(dict.fromkeys(programs)),
        "HOME": scratch,
        "TMPDIR": scratch,
        "LANG": "C.UTF-8",
        "TAR_OPTIONS": "--no-same-owner",  # For root, who may not give files away here.
        "PYTHONUNBUFFERED": "1",  # So that a run that is stopped has shown how far it got.
        # A forged tool must not pass its tests by the luck of a set's order.
        **({"PYTHONHASHSEED": "0"} if job.kind == "code" else {}),
        **dict.fromkeys(_POOLS, str(math.ceil(job.limits.cpus))),
        **{name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
    }


class _Child:
    """The child process of one run. Whatever it opens or starts goes on `stack`, which ends it."""

    def __init__(self, job: Job, stack: ExitStack) -> None:
        self._job, self._limits, self._stack = job, job.limits, stack
        self._confined = job.kind != "limited"
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="swarmlog-run."))
        stack.callback(process_group.remove, self._scratch)
        self._writable = [self._scratch, *([job.folder] if self._confined and job.folder else [])]
        self._disk = DiskWatch(self._writable, job.limits.disk_mb * MB)
        self._selector = stack.enter_context(selectors.PollSelector())
        self._printed, self.answer = bytearray(), bytearray()
        self._most, self._peak = job.limits.output_kb * 1024, 0
        self.status: int | None = None

    @property
    def printed(self) -> bytes:
        """What a script or a command printed. Other runs' output may hold secrets."""
        return bytes(self._printed[: self._most]) if self._job.kind in ("script", "shell") else b""

    def _on(
        self, source: int, handle: Callable[[], object], event: int = selectors.EVENT_READ
    ) -> None:
        self._selector.register(source, event, handle)

    def start(self, connection: socket.socket) -> None:
        confine = None
        if self._confined:
            from swarmlog.sandbox.confinement import prepare

            confine = self._stack.enter_context(prepare(self._job, self._writable, ENTRYPOINT))
        self._deadline = time.monotonic() + self._limits.timeout_ms / 1000
        self._wake_on_exits()
        (given, self._requests), (printed, prints), (answer, answers) = (os.pipe() for _ in "123")
        for ours in (printed, answer):
            self._stack.callback(os.close, ours)
            os.set_blocking(ours, False)
        self._feeding = self._stack.enter_context(open(self._requests, "wb", 0))  # noqa: SIM115
        report, reports = socket.socketpair()
        self._stack.enter_context(report)
        command, environment = _command(self._job, answers), _environment(self._job, self._scratch)
        self._pid = os.fork()
        if not self._pid:
            self._exec(command, environment, (given, prints, answers), confine, reports)
        self._stack.callback(self._end)
        reports.close()
        for theirs in (given, prints, answers):
            os.close(theirs)
        send(connection, Started(self._pid, self._scratch))
        self._await_exec(report)
        self._reads = [
            partial(self._read, printed, self._printed),
            partial(self._read, answer, self.answer),
        ]
        self._on(printed, self._reads[0])
        self._on(answer, self._reads[1])

    def _wake_on_exits(self) -> None:
        woken, wake = map(self._stack.enter_context, socket.socketpair())
        wake.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        self._stack.callback(signal.set_wakeup_fd, -1)
        self._on(woken.fileno(), partial(woken.recv, 4096))

    def _exec(
        self,
        command: list[str],
        environment: dict[str, str],
        pipes: tuple[int, int, int],
        confine: Callable[[], int] | None,
        reports: socket.socket,
    ) -> NoReturn:
        try:
            os.setsid()
            for source, target in ((pipes[0], 0), (pipes[1], 1), (pipes[1], 2)):
                os.dup2(source, target)
            os.set_inheritable(pipes[2], self._job.kind != "shell")
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
                signal.signal(number, signal.SIG_DFL)
            folder = self._job.folder or self._scratch
            os.chdir(folder if self._confined or os.path.isdir(folder) else self._scratch)
            if confine:
                socket.send_fds(reports, [b" "], [confine()])
            os.execve(command[0], command, environment)
        except BaseException as error:
            reports.send(describe(error).encode(errors="replace"))
        finally:
            os._exit(127)

    def _await_exec(self, report: socket.socket) -> None:
        """The child hands over its seccomp listener, and then either starts or says why not."""
        said, listeners, _, _ = socket.recv_fds(report, 4096, 1)
        if listeners:
            from swarmlog.sandbox.seccomp import SeccompNotifier

            notifier = SeccompNotifier(listeners[0], self._pid, self._job, self._writable)
            self._stack.callback(notifier.close)
            self._on(listeners[0], notifier.answer)
        if why := (said + report.recv(4096)).decode(errors="replace").strip():
            raise SandboxUnavailable(f"The process could not be confined and started: {why}.")

    def watch(self, connection: socket.socket) -> None:
        self._on(connection.fileno(), self._abandon)
        self._send_request()
        look = time.monotonic() + 2 * _TICK
        while self.status is None:
            events = self._selector.select(_TICK)
            self._reap()
            for key, _ in events:
                key.data()
            now = time.monotonic()
            if self.status is None and now > self._deadline:
                raise TimeExceeded.of(self._limits)
            if now > look:
                self._measure(process_group.members(self._pid), _TICK)
                look = time.monotonic() + _TICK
        self._end()
        for read in self._reads:
            while read():
                pass
        self._measure([], 0.5)
        if self._job.kind == "shell" and self.status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            raise DiskExceeded.of(self._limits)

    def _abandon(self) -> None:
        raise Abandoned

    def _send_request(self) -> None:
        names = () if self._job.kind == "shell" else ("kind", "program", "input", "path", "modules")
        request = {name: getattr(self._job, name) for name in names}
        sent = marshal.dumps(request | {"max_bytes": self._most}) if request else b""
        self._unsent = memoryview(sent)
        os.set_blocking(self._requests, False)
        self._on(self._requests, self._write, selectors.EVENT_WRITE)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[self._feeding.write(self._unsent) or 0 :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._selector.unregister(self._requests)
            self._feeding.close()

    def _read(self, source: int, into: bytearray) -> bool:
        try:
            data = os.read(source, MB)
        except BlockingIOError:
            return False
        if not data and source in self._selector.get_map():
            self._selector.unregister(source)
        if self._confined or into is self.answer:  # Our own libraries may chatter as they like.
            into += data
        if len(into) > self._most + (into is self.answer):
            raise OutputExceeded.of(self._limits)
        return bool(data)

    def _measure(self, pids: list[int], seconds: float) -> None:
        most = self._limits.memory_mb * MB
        if self._peak > most or process_group.use_more_memory(pids, most):
            raise MemoryExceeded.of(self._limits)
        if self._confined and self._disk.is_over(pids, seconds):
            raise DiskExceeded.of(self._limits)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self._note(*ended)

    def _note(self, pid: int, status: int, usage: resource.struct_rusage) -> None:
        # The peak counts the copy of this monitor that the child began as, so only more counts.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._peak = max(self._peak, usage.ru_maxrss * _RUSAGE_UNIT)
        if pid == self._pid:
            self.status = os.waitstatus_to_exitcode(status)

    def _end(self) -> None:
        if self.status is None:  # It may not have made its session yet.
            os.kill(self._pid, signal.SIGKILL)
            self._note(*os.wait4(self._pid, 0))
        process_group.end(self._pid)
        self._reap()
