"""Real nodes, a real standby, and the commands of docs/guides/deploying.md."""

import json

import pytest

from tests.actors.cluster.namespace import ROOT, isolated
from tests.events.postgres.server import binaries
from tests.programs import missing

JOBS = ROOT / ".cache/ray-jobs"


@pytest.mark.ray
@pytest.mark.postgres
@pytest.mark.timeout(900)
def test_a_job_outlives_a_join_a_death_and_a_failover_and_drains_for_an_upgrade(tmp_path):
    binaries()
    if not JOBS.exists():
        missing("Ray's job server", ".ci/ray-jobs")
    path = {"PYTHONPATH": f"{ROOT}:{JOBS}"}
    isolated(tmp_path, "-m", "tests.actors.cluster.nodes", timeout=880, shown=True, **path)
    stages = json.loads((tmp_path / "report.json").read_text())["stages"]
    assert stages == ["submitted", "joined", "lost a node", "failed over", "drained", "delivered"]
