"""Measuring and ending a run's processes: one POSIX session, which confined code cannot leave."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil  # type: ignore[import-untyped]

_DYING_SECONDS = 5


def belongs(pid: int, session: int) -> bool:
    try:
        return pid > 0 and os.getsid(pid) == session
    except OSError:
        return False


def members(session: int) -> list[int]:
    return [pid for pid in psutil.pids() if belongs(pid, session)]


def threads(pids: list[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).num_threads()
    return total


def use_more_memory(pids: list[int], most: int) -> bool:
    resident = {pid: _resident(pid) for pid in pids}
    if sum(resident.values()) <= most:
        return False
    # The closer look costs more. It counts once the pages that the processes share.
    return max(resident.values()) > most or sum(map(_share, pids)) > most


def _resident(pid: int) -> int:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if size := int(process.memory_info().rss):
            return size
        # A process whose first thread has ended shows its memory only under the others.
        for thread in process.threads()[-1:]:  # It has none if it has just been reaped.
            return int(psutil.Process(thread.id).memory_info().rss)
    return 0


def _share(pid: int) -> int:
    try:
        return getattr(psutil.Process(pid).memory_full_info(), "pss", 0) or _resident(pid)
    except psutil.Error:
        return _resident(pid)


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def end(session: int) -> None:
    deadline = time.monotonic() + _DYING_SECONDS
    while (alive := list(filter(_is_alive, members(session)))) and time.monotonic() < deadline:
        for pid in alive:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)


def remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:  # These two manage any depth and any modes, and follow no link inside.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, scratch], capture_output=True, env={"PATH": os.defpath})
