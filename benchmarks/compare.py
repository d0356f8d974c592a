"""Run swarmlog and its peers side by side: `python benchmarks/compare.py [WORKLOAD ...]`.

Prints a table and the targets, and saves every figure as JSON. A run of everything also draws the
chart. Use a quiet machine: only figures from one run can be compared.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import chart
import report
from report import INLINE, OPENAI, OURS, PEERS, POSTGRES, PRUNED, Results

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
WORKLOADS = ("throughput", "crowd", "latency", "long", "wire", "crash")
LONG_CAP_S = 12
SLOWEST = "pydantic-dbos"
SHARES = {"throughput": 0.3, "crowd": 0.25, "latency": 0.25}
"""How much of a workload a slow peer gets. Fewer sessions or turns make it no slower."""


class Run(NamedTuple):
    who: str
    command: list[str]
    is_short: bool


def peers_python() -> str:
    """The peers get an environment of their own, since their pins are not ours."""
    folder, pins = ROOT / ".cache/peers", HERE / "peers.txt"
    python, installed = str(folder / "bin/python"), folder / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing the peers into {folder}. This takes a minute, once.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        install = "-m pip install --quiet --disable-pip-version-check -r"
        subprocess.run([python, *install.split(), pins], check=True)
        shutil.copy(pins, installed)
    return python


def start_postgres(stack: ExitStack) -> Any:
    """A server of the tests' making, or None."""
    sys.path.append(str(ROOT))
    try:
        import pytest

        from tests.events.postgres.server import Server
    except ImportError as error:
        print(f"PostgreSQL is left out: {error}.", file=sys.stderr)
        return None
    try:
        return stack.enter_context(Server())
    except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
        print(f"PostgreSQL is left out: {error}", file=sys.stderr)
        return None


def our_runs(workload: str, scale: float, postgres: bool) -> Iterator[Run]:
    if workload == "crash":
        yield Run(OURS, [sys.executable, str(HERE / "crash.py")], False)
        return
    script = [str(HERE / "wire.py")] if workload == "wire" else [str(HERE / "turns.py"), workload]
    command = [sys.executable, *script, "--scale", str(scale)]
    yield Run(OURS, command, workload in ("throughput", "latency"))
    if workload == "latency":
        yield Run(INLINE, [*command, "--runtime", "inline"], True)
    if postgres and workload in ("throughput", "latency"):
        yield Run(POSTGRES, command, workload == "throughput")


def peers_runs(workload: str, scale: float, python: str) -> Iterator[Run]:
    for peer in PEERS:
        if workload == "crash" and peer != PRUNED:
            yield Run(peer, [python, str(HERE / "peers_crash.py"), peer], False)
        elif workload != "crash" and (workload != "wire" or peer == OPENAI):
            is_best = peer == OPENAI
            is_close = is_best or (workload == "crowd" and peer != SLOWEST)
            share = 1 if is_close else SHARES.get(workload, 1)
            sized = ["--scale", str(scale * share), "--cap", str(LONG_CAP_S)]
            command = [python, str(HERE / "peers.py"), peer, workload, *sized]
            yield Run(peer, command, is_best and workload in ("throughput", "latency"))


def perform(run: Run, postgres: Any) -> dict[str, Any]:
    store = ["--store", postgres.database()] if run.who == POSTGRES else []
    done = subprocess.run([*run.command, *store], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\nERROR: This failed: {' '.join(run.command)}")
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    return json.loads(lines[-1])


def medians(repeats: list[dict[str, Any]]) -> dict[str, Any]:
    numbers = [name for name, value in repeats[0].items() if type(value) in (int, float)]
    middle = {name: median(each[name] for each in repeats) for name in numbers}
    return repeats[0] | middle | {"repeats": repeats}


def measure(workload: str, runs: list[Run], repeats: int, postgres: Any) -> dict[str, Any]:
    """Repeats take turns, so that a slow minute of the machine hits everybody."""
    found: dict[str, list[dict[str, Any]]] = {}
    for number in range(repeats):
        for run in runs:
            if run.is_short or not number:
                start = time.monotonic()
                found.setdefault(run.who, []).append(perform(run, postgres))
                print(f"{workload}: {run.who}, {time.monotonic() - start:.0f} s", file=sys.stderr)
    return {who: medians(each) for who, each in found.items()}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", metavar="PYTHON", help="one that has peers.txt installed")
    parser.add_argument("--repeats", type=int, default=3, help="of the short runs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies turns or sessions")
    parser.add_argument("--json", type=Path, default=ROOT / ".cache/benchmarks.json")
    parser.add_argument("--chart", type=Path, help="for a whole run, docs/benchmarks.svg")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {min(unknown)!r}: choose from {', '.join(WORKLOADS)}")
    if args.repeats < 1 or not args.scale > 0:
        parser.error("--repeats and --scale must be above 0")
    if args.peers and not shutil.which(args.peers):
        parser.error(f"--peers: there is no program {args.peers}")
    if not args.workloads and args.scale == 1:
        args.chart = args.chart or ROOT / "docs/benchmarks.svg"
    return args


def main() -> None:
    args = arguments()
    python, workloads = args.peers or peers_python(), args.workloads or WORKLOADS
    results: Results = {}
    with ExitStack() as stack:
        postgres = start_postgres(stack) if {"throughput", "latency"} & {*workloads} else None
        for name in workloads:
            ours = our_runs(name, args.scale, postgres is not None)
            runs = [*ours, *peers_runs(name, args.scale, python)]
            results[name] = measure(name, runs, args.repeats, postgres)
    machine = (
        f"{os.cpu_count()} CPUs, {platform.system()} on {platform.machine()}, "
        f"Python {platform.python_version()}, Ray {version('ray')}"
    )
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps({"machine": machine, "results": results}, indent=1) + "\n")
    print(f"{report.markdown(results)}\n\nMeasured on {machine}. Every figure is in {args.json}.")
    if args.chart:
        args.chart.write_text(chart.draw(results, machine), encoding="utf-8")


if __name__ == "__main__":
    main()
