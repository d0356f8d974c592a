"""Text that is piped to a command."""

import io
import os
import select
import sys

from swarmlog.cli import terminal
from swarmlog.events.errors import InvalidRequest

PATIENCE = 3.0
"""Seconds after which the user is told that the command waits for a silent pipe."""


def piped_text(limit: int, setting: str, wait: bool = True) -> str:
    """All of standard input, unless it is a terminal or, without `wait`, idle and inherited."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    source, data, told = sys.stdin.fileno(), bytearray(), False
    while len(data) <= limit:
        if not told and not select.select([source], [], [], PATIENCE)[0]:
            if not (wait or data) and _is_inherited(source):
                terminal.note("The inherited standard input is silent. --stdin waits for it.")
                return ""
            terminal.note("Waiting for the end of the piped input. --no-stdin does without it.")
            told = True
        if not (more := os.read(source, 2**16)):
            return _decoded(data)
        data += more
    raise InvalidRequest(f"The piped input is over the limit of {limit:,} bytes ({setting}).")


def _is_inherited(source: int) -> bool:
    """A pipeline makes a pipe for this command. One that its caller reads too may never close."""
    try:
        return os.path.samestat(os.fstat(source), os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:
        return False


def _decoded(data: bytearray) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InvalidRequest(
            f"The piped input is not UTF-8 text (at byte {error.start}). Convert it, as with iconv."
        ) from None
