"""The interpreter runner, as a monitor runs it: Monty, in a new process for each run."""

import os
import select
import shutil
import signal
import socket
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib.metadata import files

from pydantic_monty import (
    Monty,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    ResourceLimits,
)

from swarmlog.sandbox.errors import (
    Crashed,
    OutputExceeded,
    SandboxError,
    TimeExceeded,
    from_exception,
)
from swarmlog.sandbox.job import MB, Job, Outcome, Started, send

# The result leaves as JSON, so that its size counts against the run's memory and not ours.
_CALL = """
import json as _json
_result = run(_json.loads(_input))
if _type(_result).__name__ == "coroutine":
    _result = await _result
_json.dumps(_result, ensure_ascii=False)[: _most + 1]
"""
_FILE = "<python-input-1>"


@cache
def _pool() -> Monty:
    os.dup2(1, 2)  # That is /dev/null. A panic may quote the source, and no log may have it.
    return Monty(
        binary_path=_binary(), max_processes=2, pre_warm=1, max_checkouts_per_worker=1
    ).__enter__()


def _binary() -> str | None:
    """Find Monty's program. Monty looks only in this environment, which may extend another."""
    if "MONTY_BIN" in os.environ or shutil.which("monty", path=os.path.dirname(sys.executable)):
        return None
    installed = files("pydantic-monty-runtime") or ()
    return next((str(each.locate()) for each in installed if each.name == "monty"), None)


def parse_fault(source: str) -> str | None:
    """Why source is not valid in the newest Python. None of it is run."""
    # Monty parses all of it, and then refuses this first line before it looks at any other.
    guarded = f"from . import _; raise SystemExit\n{source}"
    with Monty(binary_path=_binary(), max_processes=1) as pool, pool.checkout() as session:
        try:
            session.feed_run(guarded)
        except MontySyntaxError as error:
            lines = "".join(f", on line {each.line - 1}" for each in error.traceback()[-1:])
            return error.display("msg") + lines
        except MontyRuntimeError:
            pass
    return None


def run(job: Job, connection: socket.socket) -> Outcome:
    send(connection, Started(os.getsid(0), None))
    limits = ResourceLimits(max_memory=job.limits.memory_mb * MB, max_suspensions=2**31)
    checkout = _pool().checkout(
        limits=limits,
        assert_message_annotations=False,  # They quote the source.
        os_policy={"sleep_system_max": float("inf")},
    )
    session = checkout.__enter__()
    worker = session.worker_pid
    assert worker
    ended: Future[Outcome] = Future()
    done, tell = socket.socketpair()
    with done:
        threading.Thread(target=_feed, args=(session, job, ended, tell), daemon=True).start()
        # Monty's own clock stops while the code sleeps, so the time is kept here.
        select.select([done, connection], [], [], job.limits.timeout_ms / 1000)
    if ended.done() and not ended.result().last:
        session.__exit__(None, None, None)
        return ended.result()
    outcome = ended.result() if ended.done() else Outcome(TimeExceeded.of(job.limits), last=True)
    with suppress(ProcessLookupError, ChildProcessError):  # Monty may reap it first.
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    return outcome


def _feed(session: MontySession, job: Job, ended: Future[Outcome], tell: socket.socket) -> None:
    most, printed = job.limits.output_kb * 1024, 0

    def count(stream: str, text: str) -> None:
        nonlocal printed
        printed += len(text.encode())
        if printed > most:  # An exception here could be caught by the code.
            ended.set_result(Outcome(OutputExceeded.of(job.limits), last=True))
            tell.close()
            threading.Event().wait()

    with tell:
        try:
            session.feed_run("_type = type")  # The code may have its own use for that name.
            session.feed_run(f"{job.program!s}\nNone", print_callback=count)
            inputs = {"_input": job.input, "_most": most}
            answer = str(session.feed_run(_CALL, inputs=inputs, print_callback=count)).encode()
        except MontyError as error:
            ended.set_result(Outcome(_explained(error, job)))
        except Exception as error:
            ended.set_result(Outcome(Crashed.of(type(error).__name__), last=True))
        else:
            too_long = Outcome(OutputExceeded.of(job.limits))
            ended.set_result(too_long if len(answer) > most else Outcome(answer=b"J" + answer))


def _explained(error: MontyError, job: Job) -> SandboxError:
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return Crashed.of("the interpreter died")
    lines = [frame.line for frame in error.traceback() if frame.filename == _FILE]
    raised = error.display("type-msg").partition(":")[0]
    return from_exception(raised, error.display("msg"), lines[-1] if lines else None, job.limits)
