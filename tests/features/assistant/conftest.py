import socket
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from swarmlog import Agent, Runtime
from tests.puppet import Puppet

PROGRAM = [sys.executable, "-S", Path(__file__).with_name("program.py")]
SERVER = [sys.executable, Path(__file__).with_name("server.py")]


class Site:
    """A port of the test's own, which refuses connections until it is first started."""

    def __init__(self):
        self.socket, self.process = socket.socket(), None
        self.socket.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"

    def start(self):
        self.socket.listen()
        number = self.socket.fileno()
        self.process = subprocess.Popen([*SERVER, str(number)], pass_fds=[number])

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.socket.close()


@pytest.fixture
def site():
    yield (made := Site())
    made.close()


@pytest.fixture
async def session_with():
    """A session of a plain agent that has these tools."""
    async with AsyncExitStack() as stack:

        async def make(*tools, store=":memory:"):
            agent = Agent("a", Puppet(), tools=tools, settings={"max_tool_calls": 9})
            runtime = await stack.enter_async_context(Runtime(agent, store, "inline", drain=0))
            return runtime.session(uuid.uuid4().hex)

        yield make
