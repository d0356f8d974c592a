"""What passes between a caller and a monitor. Both are trusted; `Outcome`'s bytes are not."""

import pickle
import socket
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from swarmlog.sandbox.errors import SandboxError
from swarmlog.sandbox.limits import Limits

MB = 2**20


@dataclass(frozen=True, repr=False)  # It holds source and secrets, which no log may show.
class Job:
    kind: Literal["interpreted", "code", "script", "shell", "function", "limited"]
    limits: Limits
    program: str | bytes
    """Source, a command, or a pickled call."""
    input: str = "null"
    """JSON for `run(input)`."""
    folder: str | None = None
    """The folder in which the run starts. The default is its private temporary folder."""
    path: list[str] = field(default_factory=list)
    """Where the caller finds modules."""
    modules: dict[str, str | None] = field(default_factory=dict)
    """The files of modules that are not installed. A namespace package has none."""
    environment: dict[str, str] = field(default_factory=dict)
    """The environment variables. Only a limited call has any."""
    hidden: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    """Both `hidden` and `read_only` are real paths inside `folder`."""


class Started(NamedTuple):
    """What the caller must clear up if the monitor dies."""

    session: int
    scratch: str | None


class Outcome(NamedTuple):
    error: SandboxError | None = None
    status: int = 0
    printed: bytes = b""
    answer: bytes = b""
    """A letter, and then: for J, a result in JSON; for B, bytes; for E, an exception in JSON;
    for C, the start of a result that is too long."""
    last: bool = False
    """Whether the monitor takes no further job."""


class Abandoned(Exception):
    """The caller has cancelled the run, or has died."""


def send(connection: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    connection.sendall(len(data).to_bytes(8) + data)


def receive(connection: socket.socket) -> Any:
    return pickle.loads(_exactly(connection, int.from_bytes(_exactly(connection, 8))))


def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (part := connection.recv(min(size - len(data), MB))):
            raise EOFError
        data += part
    return data
