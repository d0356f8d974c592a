"""Cancel flights across restarts and a deploy: `python examples/airline/demo.py`."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from app import first, second

from swarmlog import Runtime


def check(app: str, store: Path) -> None:
    print(f"$ agents check --app app:{app}", flush=True)
    command = [sys.executable, "-m", "swarmlog.cli", "check", "--app", f"app:{app}"]
    done = subprocess.run([*command, "--store", str(store)], cwd=Path(__file__).parent, check=False)
    print(f"  It exits with {done.returncode}.")


async def main(store: Path) -> None:
    print("A cancellation waits for the airline, and the runtime closes.")
    async with Runtime(first, store, "inline") as runtime:
        await runtime.session("alice").start_tool("cancel_flight", {"booking": "AB1"})

    async with Runtime(first, store, "inline") as runtime:
        alice = runtime.session("alice")
        print("After a restart, the airline confirms and a manager approves the refund.")
        [refund] = (await alice.signal("airline", "confirmed")).pending
        print(f"  {(await alice.approve(refund.call_id)).text}")

        print("The next refund is denied, so the workflow undoes itself.")
        await alice.start_tool("cancel_flight", {"booking": "CD2"})
        [refund] = (await alice.signal("airline", "confirmed")).pending
        await alice.deny(refund.call_id, "The fare is not refundable.")

        print("A third cancellation is still waiting when version 2 is ready.")
        await alice.start_tool("cancel_flight", {"booking": "EF3"})

    check("careless", store)
    check("second", store)

    async with Runtime(second, store, "inline") as runtime:
        alice = runtime.session("alice")
        print("Version 2 goes on with it.")
        [refund] = (await alice.signal("airline", "confirmed")).pending
        print(f"  {(await alice.approve(refund.call_id)).text}")
        print(f"  Refunds: {await alice.state('refunds').get()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "log.db"))
