"""The process that starts runs, one at a time, and ends them.

Its standard input is a socket to the caller. When that closes, for a cancel or because the caller
has died, it ends the run and then itself.
"""

import os
import resource
import socket
from contextlib import suppress

from swarmlog.sandbox.errors import SandboxError, SandboxUnavailable
from swarmlog.sandbox.job import Abandoned, Job, Outcome, receive, send


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would put the source on disk.
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, ConnectionError):
        while True:
            outcome = _run(receive(connection), connection)
            send(connection, outcome)
            if outcome.last:
                break
    os.killpg(0, 9)  # The group is its own, and holds the interpreter's spare process.


def _run(job: Job, connection: socket.socket) -> Outcome:
    try:
        if job.kind == "interpreted":
            from swarmlog.sandbox.interpreter import run
        else:
            from swarmlog.sandbox.process import run
        return run(job, connection)
    except Abandoned:
        return Outcome(SandboxError("The run was interrupted."), last=True)
    except SandboxError as error:
        return Outcome(error)
    except (OSError, ImportError) as error:
        return Outcome(SandboxUnavailable(f"The sandbox could not start: {error}."), last=True)
