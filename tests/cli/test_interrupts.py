import subprocess
import sys

PROGRAM = """
import asyncio, signal, threading
from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call

async def interrupt() -> None:
    "The signal goes to the loop's thread, and so does not wake the one that waits."
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    await asyncio.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
agent = Agent("a", ScriptedModel([call("interrupt")]), tools=[interrupt])
with Runtime(agent, ":memory:", "inline", drain=0) as runtime:
    try:
        runtime.session("s").send_sync("Go.")
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_a_ctrl_c_that_wakes_no_wait_still_interrupts_it():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=60)
    assert done.stdout == b"interrupted\n", done.stderr
