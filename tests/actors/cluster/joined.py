"""A program that has a cluster already, and the programs that join it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

from swarmlog import StoreError
from swarmlog.actors.hosts.ray.cluster import private_environment
from tests.actors.cluster.probe import report, turn

GUEST = """
import json, os, sys
sys.path.append("library")
os.environ["COLOUR"] = "green"
from own_module import own_tool
from tests.actors.cluster.probe import turn
print(json.dumps({"around": turn(), "own": turn(own_tool)}))
"""


def guest(address, settings):
    """Another program, with a folder, a module and a variable that the cluster has never seen."""
    Path("guest/library").mkdir(parents=True)
    Path("guest/library/own_module.py").write_text("def own_tool():\n    return [__name__]\n")
    environment = os.environ | settings | {"RAY_ADDRESS": address}
    output = subprocess.check_output([sys.executable, "-c", GUEST], cwd="guest", env=environment)
    return json.loads(output)


def main():
    with private_environment():
        cluster = Cluster(initialize_head=True)
        settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    by_address = guest(cluster.address, settings)
    with private_environment():
        ray.init(address=cluster.address)
    by_init = turn()
    with private_environment():
        cluster.add_node()
    try:
        refusal = turn()
    except StoreError as error:
        refusal = str(error)
    report(address=cluster.address, by_address=by_address, by_init=by_init, refusal=refusal)
    ray.shutdown()
    cluster.shutdown()


if __name__ == "__main__":
    main()
