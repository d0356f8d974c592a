"""Under `uv run`, Ray uploads no folder and starts no uv."""

import sys

import pytest

from tests.actors.cluster.namespace import isolated

pytestmark = pytest.mark.ray

PROGRAM = """
import os, sys
import ray
from ray.cluster_utils import Cluster
from swarmlog.actors.hosts.ray.cluster import private_environment
from tests.actors.cluster.probe import turn

def check():
    assert turn()["folder"] == os.getcwd()
    assert not ray.get_runtime_context().runtime_env.keys() & {"working_dir", "py_executable"}
    ray.shutdown()

check()
with private_environment():
    cluster = Cluster(initialize_head=True)
    os.environ["RAY_ADDRESS"] = cluster.address
    check()
cluster.shutdown()
"""
# Ray knows uv by the command line of an ancestor, which this gives a shell.
LAUNCHER = "import os; os.execv('/bin/sh', ['uv', 'run', 'app.py'])"


def test_a_private_and_a_joined_cluster_use_the_callers_own_files(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    (tmp_path / "run").write_text(f'"{sys.executable}" "$1"\nexit $?\n')
    isolated(tmp_path, "-c", LAUNCHER)
