"""Which Pythons and systems work. The build reads this file too, so it imports no other."""

import os
import sys

OLDEST, NEWEST = (3, 11), (3, 14)


def refusal() -> "str | None":
    """Why swarmlog cannot run here, if it cannot."""
    if sys.platform not in ("linux", "darwin"):
        if sys.platform in ("win32", "cygwin", "msys"):
            return "swarmlog does not run on Windows itself. Install it inside WSL 2."
        return f"swarmlog does not run on {sys.platform}. Use Linux, or macOS on Apple silicon."
    if sys.platform == "darwin" and os.uname().machine != "arm64":
        return (
            "swarmlog does not run on an Intel Mac, or under Rosetta, since Ray has no build for "
            "that. Use a Python for Apple silicon, or Linux in a container."
        )
    name, version = sys.implementation.name, sys.version_info[:2]
    kind = "free-threaded Python" if "t" in sys.abiflags else name.replace("cpython", "Python")
    if kind != "Python" or not OLDEST <= version <= NEWEST:
        found, oldest, newest = (".".join(map(str, each)) for each in (version, OLDEST, NEWEST))
        return f"swarmlog does not run on {kind} {found}. Use CPython {oldest} to {newest}."
    return None
