import pytest

from swarmlog.sandbox import dispatch
from tests.markers import needs


@pytest.fixture(params=["interpreter", "process"])
def runner(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "work").mkdir()
    return path


@pytest.fixture
@needs("ray")
def on_ray():
    from swarmlog.actors.hosts.ray import cluster, tasks

    cluster.connect()
    tasks.host_sandbox_on_ray()
    yield
    dispatch.use(dispatch.run_here)


@pytest.fixture(params=["here", "ray"])
def host(request):
    if request.param == "ray":
        request.getfixturevalue("on_ray")
