"""Kill swarmlog while its tool is running, then resume: `python benchmarks/crash.py`.

The counterpart of `peers_crash.py`, with the same tool and the same fields. Every process of the
first runtime is killed, Ray's too.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from timing import question

from swarmlog import Agent, Runtime
from swarmlog.testing import ModelRequest, ScriptedModel, call

QUESTION = question(7, 0)


def script(request: ModelRequest) -> object:
    return "Answered." if request.messages[-1].role == "tool" else call("add", a=7, b=0)


async def child(kind: Any, store: Path, phase: str) -> None:
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        with (store / "effects").open("a") as file:
            file.write(f"{phase}\n")
        await asyncio.sleep(60 if phase == "start" else 0.1)
        return a + b

    agent = Agent("bench", ScriptedModel(script), tools=[add])
    async with Runtime(agent, store / "log.db", kind) as runtime:
        session = runtime.session("7")
        reply = await (session.send(QUESTION) if phase == "start" else session.wait())
        kept = (await session.history())[0].text == QUESTION
    print(json.dumps({"message_kept": kept, "turn_finished": reply.text == "Answered."}))


def kill_family(victim: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [first := psutil.Process(victim.pid), *first.children(True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def crash(kind: str, store: Path) -> dict[str, Any]:
    effects = store / "effects"
    command = [sys.executable, __file__, "--runtime", kind, "--child", str(store)]
    with subprocess.Popen([*command, "start"]) as victim:
        try:
            deadline = time.monotonic() + 120
            while not (effects.exists() and effects.read_text()):
                if victim.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the tool never started")
                time.sleep(0.05)
        finally:
            kill_family(victim)
    result = json.loads(subprocess.check_output([*command, "resume"], timeout=120))
    return {"effects": effects.read_text().split(), **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        asyncio.run(child(args.runtime, Path(args.child[0]), args.child[1]))
        return
    with tempfile.TemporaryDirectory() as store:
        peer = "swarmlog" if args.runtime == "ray" else "swarmlog-inline"
        print(json.dumps({"peer": peer, **crash(args.runtime, Path(store))}))


if __name__ == "__main__":
    main()
