import json

import pytest

from tests.actors.cluster.namespace import isolated


@pytest.mark.ray
@pytest.mark.timeout(300)
def test_ray_starts_though_its_helpers_take_longer_than_it_would_wait(tmp_path):
    isolated(tmp_path, "-m", "tests.actors.cluster.slow_start", "17", timeout=280)
    assert json.loads((tmp_path / "report.json").read_text())["found"]["folder"] == str(tmp_path)
