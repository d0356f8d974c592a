"""The system calls that a confined process may make. Any other fails as if Linux lacked it.

New processes, signals and changes to files' metadata wait for the monitor's answer, by seccomp
notify.
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import stat
import termios
from contextlib import ExitStack, suppress
from functools import cache

from seccompy import Action, ArgCmp, CmpOp, Filter, FilterFlag
from seccompy.notify import Listener, Notification, RespFlag
from seccompy.syscalls import syscall_nr

from swarmlog.sandbox import process_group
from swarmlog.sandbox.errors import ChildrenExceeded
from swarmlog.sandbox.job import Job

_STARTS = ("clone", "fork", "vfork")
_SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_METADATA = ("chmod", "fchmod", "fchmodat", "utimensat")
"""Landlock does not cover these calls, so the notifier checks them."""

_REFUSED = {
    errno.EACCES: "socket",
    errno.EPERM: "setsid chown fchown lchown fchownat setpriority ptrace",
    errno.ENOTSUP: """fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
        setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr""",
}
_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev lseek sendfile copy_file_range splice
    open openat close close_range dup dup2 dup3 pipe pipe2 fcntl ioctl flock fsync fdatasync
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 fadvise64
    getdents64 getcwd chdir fchdir readlink readlinkat umask truncate ftruncate creat mknodat
    mkdir mkdirat rmdir rename renameat renameat2 link linkat symlink symlinkat unlink unlinkat
    mmap munmap mremap mprotect madvise msync brk membarrier get_mempolicy
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    eventfd2 timerfd_create timerfd_settime signalfd4
    socketpair sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend
    sigaltstack pause restart_syscall alarm getitimer setitimer
    timer_create timer_settime timer_gettime timer_delete
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    execve exit exit_group wait4 waitid futex set_robust_list set_tid_address rseq arch_prctl prctl
    getpid getppid gettid getpgid getpgrp getsid setpgid getuid geteuid getgid getegid getgroups
    getresuid getresgid setresuid setresgid capget getrlimit setrlimit prlimit64 getrusage
    getpriority sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_getscheduler
    sched_get_priority_max sched_get_priority_min getcpu uname sysinfo getrandom
"""
_IOCTLS = ("FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX")
_F_SETOWN_EX = 15
_INT = 0xFFFFFFFF
"""The kernel reads only this much of an int, so a filter must too."""
_SHELL_CHILDREN, _THREADS = 64, 256
_CLONE_THREAD, _CLONE_NAMESPACES = 0x10000, 0x7E020000
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_libc = ctypes.CDLL(None, use_errno=True)


def _by_number(names: str | tuple[str, ...]) -> dict[int, str]:
    """The calls' names by their numbers on this architecture, which may lack the older ones."""
    found = {}
    for name in names.split() if isinstance(names, str) else names:
        with suppress(ValueError):
            found[syscall_nr(name)] = name
    return found


_NOTIFIED = _by_number((*_STARTS, *_SIGNALS, *_METADATA))


def _equals(index: int, value: int, mask: int = _INT) -> ArgCmp:
    return ArgCmp(index, CmpOp.MASKED_EQ, value, mask)


@cache
def filters() -> tuple[Filter, Filter]:
    """The filter that lists the allowed calls, and the one with conditions. The stricter counts."""
    allowed = Filter(default=Action.ERRNO | errno.ENOSYS)
    guarded = Filter(flags=FilterFlag.NEW_LISTENER)
    for number in _by_number(_ALLOWED):
        allowed.allow(number)
    for number in _NOTIFIED:
        allowed.allow(number)
        guarded.notify(number)
    for error, names in _REFUSED.items():
        for number in _by_number(names):
            allowed.errno(number, error)
    _guard_neighbours(guarded)
    _guard_files(guarded)
    assert allowed.program and guarded.program  # Compiled once here, and not in each child.
    return allowed, guarded


def _guard_neighbours(guarded: Filter) -> None:
    for name in ("prlimit64", "sched_setaffinity"):
        guarded.errno(name, errno.EPERM, args=[ArgCmp(0, CmpOp.NE, 0)])
    for command in (fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE, fcntl.F_SETPIPE_SZ):
        guarded.errno("fcntl", errno.EPERM, args=[_equals(1, command)])
    # asyncio needs a pair of streams. One of a pair of datagram sockets could write to others.
    guarded.allow(
        "socketpair", args=[_equals(0, socket.AF_UNIX), _equals(1, socket.SOCK_STREAM, 15)]
    )
    guarded.errno("socketpair", errno.EACCES)


def _guard_files(guarded: Filter) -> None:
    for name in _IOCTLS:
        guarded.allow("ioctl", args=[_equals(1, getattr(termios, name))])
    guarded.errno("ioctl", errno.ENOTTY)
    # A set-user-id program left in the folder would lend this user to whoever ran it.
    for bit in (stat.S_ISUID, stat.S_ISGID):
        for number, name in _by_number("creat mknodat").items():
            guarded.errno(number, errno.EPERM, args=[_equals(1 + (name != "creat"), bit, bit)])
        for number, name in _by_number("open openat").items():
            flags = 1 + (name != "open")
            for makes in (os.O_CREAT, os.O_TMPFILE):
                conditions = [_equals(flags, makes, makes), _equals(flags + 1, bit, bit)]
                guarded.errno(number, errno.EPERM, args=conditions)


class SeccompNotifier:
    """Answers, in the monitor, the calls that the filter holds back."""

    def __init__(self, listener: int, session: int, job: Job, writable: list[str]) -> None:
        self._listener, self._session = Listener(listener), session
        self._writable = tuple(os.path.join(folder, "") for folder in writable)
        self._protected = tuple(os.path.join(path, "") for path in (*job.hidden, *job.read_only))
        usual = _SHELL_CHILDREN if job.kind == "shell" else 0
        self._children = usual if job.limits.children is None else job.limits.children

    def close(self) -> None:
        self._listener.close()

    def answer(self) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        if not any(events & select.POLLIN for _, events in waiting.poll(0)):
            return  # The processes have all ended, and to ask would be to wait for ever.
        with suppress(OSError):  # The caller was killed or interrupted meanwhile.
            call = self._listener.recv()
            try:
                flags = self._decide(_NOTIFIED[call.nr], call)
            except OSError as error:
                self._listener.respond(call.id, error=error.errno or errno.EPERM)
            else:
                self._listener.respond(call.id, flags=flags)

    def _decide(self, name: str, call: Notification) -> RespFlag:
        if name in _METADATA:
            self._change(name, call)
            return RespFlag.NONE
        # These are judged by registers alone, which the caller cannot change while it waits.
        if name in _STARTS:
            self._check_start(call.args[0] if name == "clone" else 0)
        else:
            self._check_signal(_int(call.args[0]))
        return RespFlag.CONTINUE

    def _check_start(self, flags: int) -> None:
        if flags & _CLONE_NAMESPACES:
            raise _refused()
        members = process_group.members(self._session)
        if not flags & _CLONE_THREAD and len(members) > self._children:
            raise ChildrenExceeded.of(self._children)
        if flags & _CLONE_THREAD and process_group.threads(members) >= _THREADS:
            raise ChildrenExceeded.of(_THREADS, "threads")

    def _check_signal(self, target: int) -> None:
        if target > 0 and os.getsid(target) != self._session:
            raise _refused()
        if target < 0:  # A group lies within one session.
            for pid in process_group.members(self._session):
                with suppress(ProcessLookupError):
                    if target != -1 and os.getpgid(pid) == -target:
                        return
            raise OSError(errno.ESRCH, "no such group")

    def _change(self, name: str, call: Notification) -> None:
        """Change the metadata here, on the checked file, since the caller could swap the path."""
        match name, call.args:
            case "chmod", (path, value, *_):
                start, flags = _AT_FDCWD, 0
            case "fchmod", (start, value, *_):
                path = flags = 0
            case "fchmodat", (start, path, value, *_):
                flags = 0
            case _:
                start, path, value, flags = call.args[:4]
        with ExitStack() as stack:
            file = _open(call.pid, _int(start), path, flags, stack)
            handle = f"/proc/self/fd/{file}"
            real = os.path.join(os.readlink(handle), "")
            if not real.startswith(self._writable) or real.startswith(self._protected):
                raise _refused()
            if name != "utimensat":
                os.chmod(handle, value & 0o777)
                return
            times = _read_memory(call.pid, value, 32).ljust(32, b"\0") if value else None
            if _libc.utimensat(_AT_FDCWD, handle.encode(), times, 0):
                raise OSError(ctypes.get_errno(), "utimensat")


def _open(pid: int, start: int, address: int, flags: int, stack: ExitStack) -> int:
    """The file that a call means by a descriptor and the address of a path."""
    folder = f"/proc/{pid}/cwd" if start == _AT_FDCWD else f"/proc/{pid}/fd/{start}"
    path = os.fsdecode(_read_memory(pid, address, 4096).partition(b"\0")[0]) if address else ""
    if path.startswith("/proc/self/fd/"):  # The C library's way to reach a descriptor by path.
        path = path.replace("self", str(pid), 1)
    follow = os.O_NOFOLLOW if path and flags & _AT_SYMLINK_NOFOLLOW else 0
    file = os.open(os.path.join(folder, path) if path else folder, os.O_PATH | follow)
    stack.callback(os.close, file)
    return file


def _read_memory(pid: int, address: int, size: int) -> bytes:
    if address >= 2**63:
        raise OSError(errno.EFAULT, "bad address")
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        return os.pread(memory.fileno(), size, address)


def _refused() -> OSError:
    return OSError(errno.EPERM, "refused")


def _int(argument: int) -> int:
    return ctypes.c_int(argument).value
