"""The ways to run something in the sandbox.

Each raises a `SandboxError` if the run gives no result. Cancelling one stops the run, and
CancelledError comes out only when it has stopped; if that cannot be known, `SandboxLost` does.
"""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

from swarmlog.events.errors import describe
from swarmlog.events.plain import parse_json, to_plain, well_formed
from swarmlog.sandbox import dispatch
from swarmlog.sandbox.display import with_images
from swarmlog.sandbox.errors import (
    CodeFailed,
    Crashed,
    DiskExceeded,
    ResultCut,
    SandboxError,
    SandboxUnavailable,
    from_exception,
)
from swarmlog.sandbox.imports import import_path, installed_path, own_modules
from swarmlog.sandbox.job import Job, Outcome
from swarmlog.sandbox.limits import Limits

Runner = Literal["interpreter", "process"]
_MAX_NESTING = 64
_MAX_COMMAND_BYTES = 131_000
"""Linux takes 128 KiB in one argument."""


class Finished(NamedTuple):
    status: int
    """The exit status. After a signal it is 128 plus the signal's number, as in a shell."""
    output: str
    """Standard output and standard error, as they came."""


def best_runner() -> Runner:
    """The process runner, which has all of Python, wherever the kernel can confine it."""
    if sys.platform != "linux":
        return "interpreter"
    from swarmlog.sandbox.confinement import can_confine

    return "process" if can_confine() else "interpreter"


async def run_code(source: str, input: Any, limits: Limits, runner: Runner = "interpreter") -> Any:
    """Call the `run(input)` that `source` defines, with plain data in and out."""
    source, data = well_formed(source), json.dumps(well_formed(to_plain(input)))
    if runner == "interpreter":
        job = Job("interpreted", limits, source, data)
    else:
        job = Job("code", limits, source, data, path=installed_path())
    return _result(await dispatch.run(job), limits)


async def run_script(source: str, limits: Limits) -> Finished:
    """Run Python in an empty folder. An exception gives status 1, and a traceback in the output."""
    outcome = await dispatch.run(Job("script", limits, well_formed(source), path=installed_path()))
    if outcome.answer and not outcome.error:
        outcome = outcome._replace(error=_raised(outcome.answer, limits))
    elif outcome.status < 0 and not outcome.error:
        outcome = outcome._replace(error=_crash(outcome))
    return _finished(outcome)


async def run_shell(
    command: str,
    folder: str | os.PathLike[str],
    limits: Limits,
    *,
    readable: Iterable[str] = (),
    hidden: Iterable[str] = (),
    read_only: Iterable[str] = (),
) -> Finished:
    """Run a command that may read and write in `folder`. What it leaves running is ended.

    `hidden` and `read_only` are real paths in it. They hold where mount namespaces are allowed.
    `readable` are further folders, outside it.
    """
    command = well_formed(command)
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise SandboxUnavailable(
            f"A command can hold no NUL character, and at most {_MAX_COMMAND_BYTES} bytes."
        )
    if not os.path.isdir(folder):
        raise SandboxUnavailable(f"The command cannot run in {folder}: there is no such folder.")
    job = Job(
        "shell",
        limits,
        command,
        folder=os.path.realpath(folder),
        path=[*installed_path(), *readable],
        hidden=tuple(hidden),
        read_only=tuple(read_only),
    )
    return _finished(await dispatch.run(job))


async def run_function(call: Callable[[], Any], limits: Limits) -> Any:
    """Call a user's sync or async function, bound to its arguments. Data and images come back.

    Raises `ResultCut` if it returns more than the limit on output.
    """

    def pack() -> Job:
        program = _pickled(call)
        return Job("function", limits, program, path=installed_path(), modules=own_modules())

    outcome = await dispatch.run(await asyncio.to_thread(pack))
    if not outcome.error and outcome.answer.startswith(b"C"):
        error = ResultCut(f"The function returned over its output limit of {limits.output_kb} KB.")
        error.text = outcome.answer[1:].decode(errors="replace")
        raise error
    return with_images(_result(outcome, limits))


async def run_limited(function: Callable[..., Any], *arguments: Any, limits: Limits) -> Any:
    """Call an importable function of ours, unconfined, under limits of time, memory and result.

    It has the caller's environment, folder and files. Plain data or bytes come back.
    """
    job = Job(
        "limited",
        limits,
        _pickled(partial(function, *arguments)),
        folder=os.getcwd(),
        path=import_path(),
        environment=dict(os.environ),
    )
    outcome = await dispatch.run(job)
    if not outcome.error and outcome.answer.startswith(b"B"):
        return outcome.answer[1:]
    return _result(outcome, limits)


def _pickled(call: Callable[[], Any]) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    try:
        return bytes(cloudpickle.dumps(call))
    except Exception as error:
        raise SandboxUnavailable(
            f"The function cannot be sent to the sandbox: {describe(error).rstrip('.')}. "
            "Neither it nor its arguments may hold a connection, a lock or an open file."
        ) from error


def _finished(outcome: Outcome) -> Finished:
    output = outcome.printed.decode(errors="replace")
    if outcome.error:
        outcome.error.output = output
        raise outcome.error
    return Finished(outcome.status if outcome.status >= 0 else 128 - outcome.status, output)


def _result(outcome: Outcome, limits: Limits) -> Any:
    if outcome.error:
        raise outcome.error
    if outcome.status or not outcome.answer:
        raise _crash(outcome)
    if not outcome.answer.startswith(b"J"):
        raise _raised(outcome.answer, limits)
    return _read(outcome.answer)


def _read(answer: bytes) -> Any:
    try:
        return well_formed(parse_json(answer[1:].decode(errors="replace"), _MAX_NESTING))
    except ValueError as error:
        raise CodeFailed(f"The run's result cannot be read: {error}.") from None


def _raised(answer: bytes, limits: Limits) -> SandboxError:
    match _read(answer):
        case ["FileTooLarge", *_]:
            return DiskExceeded.of(limits)
        case [str(raised), str(reason), int() | None as line, *interrupted]:
            return from_exception(raised, reason, line, limits, any(interrupted))
    return Crashed.of("its answer was garbled")


def _crash(outcome: Outcome) -> Crashed:
    if outcome.status < 0:
        return Crashed.of(f"signal {-outcome.status}, {signal.strsignal(-outcome.status)}")
    return Crashed.of(f"exit status {outcome.status}")
