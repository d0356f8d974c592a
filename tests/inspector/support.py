"""A real session of examples/support, with a hand-off, an approval, a refusal and a crash.

Run as a script, it is the process that is killed while the bank is slow to confirm a refund.
"""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

from swarmlog import Runtime
from swarmlog.cli.targets import load_app

ROOT = Path(__file__).parents[2]
APP = f"{ROOT / 'examples' / 'support' / 'app.py'}:swarm"


def record(folder):
    """Leaves the session `alice` in that folder's default store."""
    for part, seconds, status in (("before", "600", -signal.SIGKILL), ("after", "0", 0)):
        environment = os.environ | {"SUPPORT_BANK_SECONDS": seconds, "PYTHONPATH": str(ROOT)}
        done = subprocess.run([sys.executable, __file__, part], cwd=folder, env=environment)
        assert done.returncode == status
    return folder / ".swarmlog" / "log.db"


async def before(session):
    await session.send("Hi! What is the status of my order 1044?")
    await session.send("My card is 4111 1111 1111 1111")
    (pending,) = (await session.send("It arrived cracked. Please refund it.")).pending
    approving = asyncio.create_task(session.approve(pending.call_id, by="manager"))
    while not (sys.modules["app"].payments() or approving.done()):
        await asyncio.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


async def after(session):
    (await session.wait()).raise_for_status()
    (await session.send("Thanks. Do you ship abroad?")).raise_for_status()


async def main(part):
    async with Runtime(load_app(APP), runtime="inline") as runtime:
        await part(runtime.session("alice"))


if __name__ == "__main__":
    asyncio.run(main({"before": before, "after": after}[sys.argv[1]]))
