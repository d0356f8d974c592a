import asyncio
import random
import textwrap
from contextlib import suppress

import psutil

from swarmlog.sandbox.limits import Limits


def roomy(**limits):
    """Only a test of the time limit may depend on how fast the machine is."""
    return Limits(timeout_ms=60_000, **limits)


ROOMY = roomy()


def forged(body):
    return "def run(input):\n" + textwrap.indent(textwrap.dedent(body), "    ")


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (found := condition()):
            await asyncio.sleep(0.01)
    return found


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Sleepers:
    """A shell command whose processes can be told from all others on the machine."""

    def __init__(self):
        self._seconds = f"60.{random.SystemRandom().randrange(10**12)}"
        self.one = f"sleep {self._seconds}"
        self.command = f"{self.one} & (set -m; {self.one} &); {self.one}; true"

    def alive(self):
        everything = psutil.process_iter(["cmdline"])
        return [each for each in everything if each.info["cmdline"] == self.one.split()]

    async def started(self):
        await until(lambda: len(self.alive()) == 3)

    def monitor(self):
        parents = (parent for each in self.alive() for parent in each.parents())
        return next(each for each in parents if "sandbox.monitor" in " ".join(each.cmdline()))
