"""Run swarmlog and its peers side by side: `python benchmarks/compare.py [WORKLOAD ...]`.

Prints each figure as it comes, and then one table with the targets. It saves every run as JSON,
and a run of everything draws the chart. Use a quiet machine: only one run's figures compare.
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
from typing import Any

import chart
import report
from report import DBOS, INLINE, NAMES, OPENAI, OURS, PEERS, POSTGRES, PRUNED, Result, Results

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
WORKLOADS = ("wire", "support", "throughput", "crowd", "latency", "crash")
USUAL = (OURS, OPENAI, PRUNED, DBOS)
PEERS_SHARE = {"crowd": 0.2, "latency": 0.05}
"""With all its sessions or turns, a peer's run would last for minutes. Fewer make it no slower."""
SLOWEST_SHARE = 0.3
LONG_SCALE = 5
"""This gives swarmlog's `latency` 1,000 turns, so that the same run serves as `long`."""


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
    sys.path.append(str(ROOT))
    from tests.events.postgres.server import Server

    return stack.enter_context(Server())


def takes_part(who: str, workload: str) -> bool:
    if workload == "wire":
        return who in (OURS, INLINE, OPENAI)
    return (workload, who) not in [("crowd", DBOS), ("crash", POSTGRES)]


def command(who: str, workload: str, args: argparse.Namespace, postgres: Any) -> list[str]:
    """One process does all the repeats, so that they share its start."""
    if who in PEERS:
        script = ["peers_crash.py", who] if workload == "crash" else ["peers.py", who, workload]
        python, scale = args.peers, PEERS_SHARE.get(workload, SLOWEST_SHARE if who == DBOS else 1)
    else:
        script = [f"{workload}.py"] if workload in ("wire", "crash") else ["turns.py", workload]
        script += ["--runtime", "inline"] if who == INLINE else []
        script += ["--store", postgres.database()] if who == POSTGRES else []
        python, scale = sys.executable, LONG_SCALE if workload == "latency" else 1
    if workload != "crash":
        script += [f"--scale={scale * args.scale}", f"--seconds={args.seconds}"]
        script += [f"--repeats={args.repeats}"]
    return [python, str(HERE / script[0]), *script[1:]]


def measure(args: argparse.Namespace, postgres: Any) -> Iterator[tuple[str, str, Result | None]]:
    """A run that fails gives None, and does not cost the others."""
    for workload in args.workloads:
        for who in (each for each in args.who if takes_part(each, workload)):
            run = command(who, workload, args, postgres)
            done = subprocess.run(run, capture_output=True, text=True)
            if done.returncode:
                print(f"{done.stderr}\nERROR: This failed: {' '.join(run)}", file=sys.stderr)
                yield workload, who, None
            else:
                lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
                yield workload, who, json.loads(lines[-1])


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", metavar="PYTHON", help="one that has peers.txt installed")
    parser.add_argument("--who", nargs="+", choices=NAMES, default=USUAL)
    parser.add_argument("--seconds", type=float, default=10, help="the least that a run lasts")
    parser.add_argument("--repeats", type=int, default=3, help="runs, whose median counts")
    parser.add_argument("--scale", type=float, default=1, help="multiplies turns or sessions")
    parser.add_argument("--json", type=Path, default=ROOT / ".cache/benchmarks.json")
    parser.add_argument("--chart", type=Path, help="for a whole run, docs/concepts/benchmarks.svg")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {min(unknown)!r}: choose from {', '.join(WORKLOADS)}")
    if args.repeats < 1 or not args.scale > 0:
        parser.error("--repeats and --scale must be above 0")
    if args.peers and not shutil.which(args.peers):
        parser.error(f"--peers: there is no program {args.peers}")
    is_usual = (args.who, args.scale, args.seconds, args.repeats) == (USUAL, 1, 10, 3)
    if is_usual and not args.workloads:
        args.chart = args.chart or ROOT / "docs/concepts/benchmarks.svg"
    args.workloads = args.workloads or WORKLOADS
    return args


def main() -> None:
    args = arguments()
    if not args.peers and PEERS.keys() & args.who:
        args.peers = peers_python()
    machine = (
        f"{os.cpu_count()} CPUs, {platform.system()} on {platform.machine()}, "
        f"Python {platform.python_version()}, Ray {version('ray')}"
    )
    args.json.parent.mkdir(parents=True, exist_ok=True)
    results: Results = {}
    start, failed = time.monotonic(), []
    with ExitStack() as stack:
        postgres = start_postgres(stack) if POSTGRES in args.who else None
        for workload, who, result in measure(args, postgres):
            if result is None:
                failed.append(f"{workload} of {who}")
                continue
            results.setdefault(workload, {})[who] = result
            line = report.progress(workload, who, result)
            print(f"{time.monotonic() - start:4.0f} s  {line}", file=sys.stderr)
            saved = json.dumps({"machine": machine, "results": results}, indent=1)
            args.json.write_text(saved + "\n")
    print(f"{report.markdown(results)}\n\nMeasured on {machine}. Every run is in {args.json}.")
    if failed:
        sys.exit(f"ERROR: These runs failed, and the table lacks them: {', '.join(failed)}.")
    if args.chart:
        args.chart.write_text(chart.draw(results, machine), encoding="utf-8")


if __name__ == "__main__":
    main()
