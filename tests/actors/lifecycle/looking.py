import subprocess

from swarmlog.history.verify import Verifier


async def faults(log):
    return [fault async for fault in Verifier(log).faults()]


def holds(store, marker):
    """Asked of another process: closing a file here would free this one's SQLite locks on it."""
    files = store.parent.glob(f"{store.name}*")
    return not subprocess.run(["grep", "-rqaF", marker, *files]).returncode
