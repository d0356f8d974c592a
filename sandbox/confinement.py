"""The kernel's restrictions on a confined process: Landlock, mounts, rlimits and privileges.

Landlock can only add rights, so mounts keep a command from parts of its own folder.
"""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from typing import TYPE_CHECKING

from swarmlog.sandbox.errors import SandboxUnavailable
from swarmlog.sandbox.imports import installed_path
from swarmlog.sandbox.job import MB, Job

if TYPE_CHECKING:
    from landlockpy import Ruleset

_LEAST_ABI = 3
"""Before this version, Landlock lets a process empty any file that its user may write."""
_SOFTWARE = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_ETC = """alternatives fonts group ld.so.cache localtime magic mime.types nsswitch.conf os-release
    passwd ssl/openssl.cnf timezone gitconfig"""
_SYSTEM = (
    # Not all of /usr, since images often keep the app in /usr/src.
    *(
        f"{root}/{name}"
        for root in ("", "/usr", "/usr/local")
        for name in _SOFTWARE
        if root or name != "share"
    ),
    *(f"/etc/{name}" for name in _ETC.split()),
    f"/etc/python{sys.version_info.major}.{sys.version_info.minor}",
    *("/dev/random", "/dev/urandom", "/dev/zero"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu"),
)
_OF_A_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo")
"""A Python from conda has time zones of its own, and does not look at the system's."""
_PR_SET_PDEATHSIG, _PR_GET_SECCOMP, _PR_SET_CHILD_SUBREAPER = 1, 21, 36
_LANDLOCK_CREATE_RULESET, _LANDLOCK_VERSION = 444, 1
_CAPABILITIES_V3, _CAP_DAC_OVERRIDE = 0x20080522, 1 << 1
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_libc = ctypes.CDLL(None, use_errno=True)


def _refusal(why: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"Nothing ran, because this machine cannot confine a process: {why}. The process runner "
        "needs Linux 6.2 or later with Landlock and seccomp, and a container must allow both."
    )


@cache
def _landlock_abi() -> int:
    if sys.platform != "linux":
        raise _refusal("it does not run Linux")
    import landlockpy
    import seccompy

    try:
        abi = landlockpy.abi_version()
    except OSError as error:
        raise _refusal(f"Landlock is not available ({error.strerror})") from None
    if not abi:
        raise _refusal("Landlock is not available")
    if not seccompy.supported():
        raise _refusal("seccomp is not available")
    if abi < _LEAST_ABI:
        raise _refusal(f"it has version {abi} of Landlock, and not {_LEAST_ABI} or later")
    return abi


def can_confine() -> bool:
    """Ask the kernel itself. The libraries start a program as they load, which a replay may not."""
    if os.uname().machine not in ("x86_64", "aarch64"):
        return False
    abi = _libc.syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), _LANDLOCK_VERSION)
    return bool(abi >= _LEAST_ABI and _libc.prctl(_PR_GET_SECCOMP, 0, 0, 0, 0) >= 0)


@contextmanager
def prepare(job: Job, writable: list[str], entrypoint: str) -> Iterator[Callable[[], int]]:
    """In the monitor, build the function that confines the child and returns its listener."""
    abi = _landlock_abi()
    from swarmlog.sandbox.seccomp import filters

    try:
        allowed, guarded = filters()
    except OSError as error:
        raise _refusal(f"seccomp is not available ({error})") from None
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))  # Orphans come to us to be reaped.
    with _ruleset(abi, [entrypoint, *_readable(job)], writable) as ruleset:
        listeners = []  # A listener that is collected closes its descriptor.
        namespaces = _namespace_flags() if job.hidden or job.read_only else 0

        def confine() -> int:
            with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")  # If the machine runs short, this goes before its neighbours.
            if namespaces:
                _mount_over(job, namespaces)
            _drop_capabilities()
            ruleset.restrict()
            _check(_libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
            listener = guarded.load()
            assert listener
            listeners.append(listener)
            allowed.load()
            _set_rlimits(job)
            return listener.fileno()

        yield confine


def _readable(job: Job) -> Iterator[str]:
    yield from _SYSTEM
    yield from (*job.path, *installed_path(), os.path.realpath(sys.executable))
    for prefix in {sys.prefix, sys.base_prefix}:
        yield from (os.path.join(prefix, name) for name in _OF_A_PYTHON)
    for file in filter(None, job.modules.values()):
        # A package that loads lazily, as swarmlog does, reads its names from its .pyi stub.
        yield from (file, cache_from_source(file), f"{file}i")


def _ruleset(abi: int, readable: list[str], writable: list[str]) -> "Ruleset":
    from landlockpy import AccessFS, AccessNet, Ruleset
    from landlockpy.flags import fs_for_abi, scope_for_abi

    everything, read = fs_for_abi(abi), AccessFS.READ_FILE | AccessFS.EXECUTE
    # The network is left to seccomp, which allows no socket at all.
    ruleset = Ruleset(
        handled_fs=everything,
        handled_net=AccessNet.NONE,
        scoped=scope_for_abi(abi),
        best_effort=False,
    )
    for path in dict.fromkeys(readable):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            ruleset.allow_path(path, read | AccessFS.READ_DIR if os.path.isdir(path) else read)
    ruleset.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
    for path in writable:
        ruleset.allow_path(path, everything & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK))
    return ruleset


def _drop_capabilities() -> None:
    """Drop all but CAP_DAC_OVERRIDE, which root needs for a folder that is another user's.

    Landlock bounds that one, and with no-new-privileges starting a program brings none back.
    """
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, sets))
    kept = sets[0] & _CAP_DAC_OVERRIDE
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def _set_rlimits(job: Job) -> None:
    # The monitor measures the memory in use. This refuses, at once, a request far beyond it, and
    # leaves room for what threads and libraries reserve and never touch. A shell's programs would
    # each report that in their own way, so there it is set wide, and the monitor speaks first.
    reserved = 2 * job.limits.memory_mb + (2048 if job.kind == "shell" else 384)
    for which, most in (
        (resource.RLIMIT_DATA, reserved * MB),
        (resource.RLIMIT_FSIZE, job.limits.disk_mb * MB),
        (resource.RLIMIT_NOFILE, 256),
        (resource.RLIMIT_SIGPENDING, 256),
    ):
        hard = resource.getrlimit(which)[1]
        resource.setrlimit(which, (most if hard < 0 else min(most, hard),) * 2)


@cache
def _namespace_flags() -> int:
    """In the monitor: the flags that give a process mounts of its own here, or 0 if none do."""
    for flags in (_NEW_MOUNTS, _NEW_MOUNTS | _NEW_USER):
        if not (pid := os.fork()):
            try:
                _unshare(flags)
                os._exit(0)
            finally:
                os._exit(1)
        if not os.waitpid(pid, 0)[1]:
            return flags
    return 0


def _mount_over(job: Job, flags: int) -> None:
    """In the child, before it is confined, mount over the hidden and the read-only paths."""
    _unshare(flags)
    for path in filter(os.path.exists, job.read_only):
        _mount_read_only(path, path, None, _BIND | _RECURSIVE)
    for path in filter(os.path.exists, job.hidden):
        if os.path.isdir(path):
            _mount_read_only(path, "tmpfs", b"tmpfs", 0)
        else:
            _mount_read_only(path, os.devnull, None, _BIND)


def _unshare(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(flags))
    if flags & _NEW_USER:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None))


def _mount_read_only(path: str, source: str, kind: bytes | None, flags: int) -> None:
    target, attributes = os.fsencode(path), (ctypes.c_uint64 * 4)(_READ_ONLY)
    _check(_libc.mount(os.fsencode(source), target, kind, ctypes.c_ulong(flags), None))
    size = ctypes.c_size_t(ctypes.sizeof(attributes))
    _check(_libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, target, _AT_RECURSIVE, attributes, size))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
