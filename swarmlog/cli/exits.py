"""Errors and exit statuses."""

from collections.abc import Iterable

import typer

from swarmlog.cli import terminal
from swarmlog.events.errors import SwarmlogError, describe
from swarmlog.projections.reply import Reply
from swarmlog.saving import PathTaken

DONE, FAILED, USAGE, WAITING = 0, 1, 2, 3
INTERRUPTED = 130


class UsageError(SwarmlogError):
    """The command line is incomplete, or contradicts itself."""


def error(message: str) -> None:
    terminal.note(f"ERROR: {message}")


def report(cause: BaseException) -> int:
    """Say what ended a command, and give the exit status."""
    match cause:
        case typer.Exit():
            return cause.exit_code
        case BrokenPipeError():  # The reader has all that it wants, as in `| head`.
            return DONE
        case KeyboardInterrupt() | typer.Abort():
            terminal.note("")
            return INTERRUPTED
        case typer.TyperException():
            error(message := cause.format_message())
            if message.startswith("Got unexpected extra argument"):
                terminal.note("If a text has spaces in it, put it in quotes.")
            if context := getattr(cause, "ctx", None):
                terminal.note(f"See `{context.command_path} --help`.")
            return cause.exit_code
    error(describe(cause))
    return USAGE if isinstance(cause, UsageError | PathTaken) else FAILED


def is_cut(reply: Reply) -> bool:
    """Whether the answer stopped at the model's output cap, which counts as a failure."""
    return reply.truncated and reply.status == "done"


def status_of(replies: Iterable[Reply]) -> int:
    """The exit status for the worst of the replies."""
    statuses = {"cut" if is_cut(reply) else reply.status for reply in replies}
    if statuses - {"done", "waiting"}:
        return FAILED
    return WAITING if "waiting" in statuses else DONE
