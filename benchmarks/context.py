"""Time `agents tell` from process start: with the mock actor, and analysing 5,000 files.

    python benchmarks/context.py [FILES]

It exits with 1 if the wrong file ranks first, or if the token budget or a time limit is passed.
"""

import asyncio
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.features.graphs.excerpts import BYTES_PER_TOKEN
from swarmlog.features.graphs.graph import GraphOptions

RUNS = 5
QUESTION = "Why is the refund of an expired voucher rounded down when a customer cancels an order?"
TARGET = "shop/area7/credit.py"
WORDS = ["order", "customer", "invoice", "cancel", "total", "round", "stock", "price", "refund"]


def make_project(folder: Path, files: int) -> int:
    """Modules that share most of the question's words. Gives their size in bytes."""
    chance, sources = random.Random(1), {}
    for number in range(files - 1):
        imported = chance.sample(range(files - 1), 5)
        lines = [f"from shop.area{each % 100} import module{each}" for each in imported]
        for _ in range(chance.randrange(20, 140)):
            one, two, three = chance.sample(WORDS, 3)
            lines.append(f"\n\ndef {one}_{two}({three}):\n    return {three}.{one} + {three}.{two}")
        sources[f"shop/area{number % 100}/module{number}.py"] = "\n".join(lines)
    sources[TARGET] = "def refund(voucher):\n    return int(voucher.value) * voucher.expired\n"
    for path, source in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(source)
    (folder / ".gitignore").write_text("*.py[cod]\n/build/\n**/dist/\n*.egg-info\n*.yaml\n")
    return sum(map(len, sources.values()))


def seconds(folder: Path, actor: str, name: str) -> float:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("AGENTS_", "RAY_"))}
    times = []
    for run in range(RUNS):
        command = [sys.executable, "-m", "swarmlog.cli", "tell", QUESTION, "--no-stdin"]
        command += ["--actor", actor, "--session", f"{name}{run}"]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def briefing(folder: Path, session: str) -> str:
    log = await open_log(str(folder / ".swarmlog/log.db"), create=False)
    try:
        events = await read_all(log, session_stream(session))
    finally:
        await log.close()
    return next(each.text for each in events if each.type == "briefed")


def main(files: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        size = make_project(folder := Path(name), files)
        (folder / "a.yaml").write_text("provider: mock\nmodel: m\ngraph: ContextAnalysisAgent\n")
        chat, analysis = seconds(folder, "mock/m", "chat"), seconds(folder, "a.yaml", "analysis")
        shown = asyncio.run(briefing(folder, "analysis0"))
    first = re.findall(r'file="(.*?)"', shown)[0]
    tokens, budget = len(shown.encode()) // BYTES_PER_TOKEN, GraphOptions().context_tokens
    print(f"mock actor: {chat:.2f} s")
    print(f"{files:,} files, {size / 1e6:.0f} MB: {analysis:.2f} s")
    print(f"{tokens:,} of {budget:,} tokens; first: {first}")
    return chat < 1 and analysis < 5 and tokens <= budget and first == TARGET


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 5000))
