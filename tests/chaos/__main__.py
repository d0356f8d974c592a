"""`make chaos`: faults under load, on a cluster of three nodes in a network of its own."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.actors.cluster.namespace import isolated

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--turns", type=int, default=10_000, help="the least number of turns")
given = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="swarmlog-chaos-"))
size = map(str, (given.seed, given.faults, given.turns))
isolated(folder, "-m", "tests.chaos.run", *size, timeout=None, shown=True)
if json.loads((folder / "report.json").read_text())["broken"]:
    sys.exit(f"The ledger, the events and the drivers' logs are in {folder}.")
shutil.rmtree(folder)
