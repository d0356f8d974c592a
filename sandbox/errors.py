"""How a run can fail. The words are for the model that wrote the code."""

from typing import Self

from swarmlog.events.errors import SwarmlogError
from swarmlog.sandbox.limits import Limits


class SandboxError(SwarmlogError):
    """A run gave no result. Unless it is `SandboxLost`, none of its processes is left."""

    output = ""
    """What a script or a command had printed by then."""


class SandboxUnavailable(SandboxError):
    """Nothing ran, because this machine cannot confine it or cannot start it."""


class SandboxBusy(SandboxError):
    """Nothing ran, because the sandbox stayed full for too long."""


class SandboxLost(SandboxError):
    """What hosted the run died or stopped answering, so it is not known how far it got."""


class CodeFailed(SandboxError):
    """The code raised an exception, or returned what is not plain data."""

    raised = ""
    """The name of the exception's class."""
    reason = ""
    """The exception's own message."""


class ResultCut(SandboxError):
    """A user's function returned more than its limit on output."""

    text = ""
    """The start of the result, marked as cut."""


class Interrupted(CodeFailed):
    """The exception of a user's function leaves unknown whether it had its effect."""


class Breach(SandboxError):
    """The run was cut short, wherever it had got to."""


class LimitExceeded(Breach):
    words: str
    """The message, in which the fields of `Limits` stand in braces."""

    @classmethod
    def of(cls, limits: Limits) -> Self:
        return cls(cls.words.format_map(vars(limits)))


class TimeExceeded(LimitExceeded):
    words = (
        "The run timed out: it passed its time limit of {timeout_ms} ms. "
        "Look for an endless loop or a wait, or do less at once."
    )


class MemoryExceeded(LimitExceeded):
    words = "The run passed its memory limit of {memory_mb} MB. Hold less data at once."


class RecursionExceeded(LimitExceeded):
    words = "The run passed its recursion limit. Add a base case, or use a loop."


class OutputExceeded(LimitExceeded):
    words = "The run passed its output limit of {output_kb} KB. Print or return less."


class DiskExceeded(LimitExceeded):
    words = "The run passed its disk limit of {disk_mb} MB. Write less to files."


class ChildrenExceeded(Breach):
    @classmethod
    def of(cls, most: int, kind: str = "child processes") -> "ChildrenExceeded":
        advice = "Start fewer at once." if most else "Do the work without starting a process."
        return cls(f"The run passed its limit of {most} {kind}. {advice}")


class Crashed(Breach):
    @classmethod
    def of(cls, how: str) -> "Crashed":
        return cls(
            f"The run crashed ({how}) before it gave a result. "
            "Return a value, and avoid exiting and low-level calls."
        )


def from_exception(
    raised: str, reason: str, line: int | None, limits: Limits, interrupted: bool = False
) -> SandboxError:
    """The error for an exception inside. It gives the number of a line, and never its text."""
    if raised == "MemoryError":
        return MemoryExceeded.of(limits)
    if raised == "RecursionError":
        return RecursionExceeded.of(limits)
    raised, reason = raised[:200], reason[:2000]
    error = (Interrupted if interrupted else CodeFailed)(
        f"{raised}: {reason}".removesuffix(": ") + (f" (line {line})" if line else "")
    )
    error.raised, error.reason = raised, reason
    return error
