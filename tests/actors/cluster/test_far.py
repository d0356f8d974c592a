"""What reaches actors on other machines, and where actors go."""

import io
import json
import sys
import zipfile
from collections import Counter

import pytest

from swarmlog import ConfigurationError
from swarmlog.actors.hosts.ray import worker_environment
from swarmlog.actors.hosts.ray.balancer import ClusterNode, NodeBalancer
from swarmlog.actors.hosts.ray.worker_environment import variables_to_send
from tests.actors.cluster.far import SECRETS
from tests.actors.cluster.namespace import isolated
from tests.events.postgres.server import binaries
from tests.markers import needs

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
@needs("ray", "postgres")
def report(tmp_path_factory):
    binaries()
    folder = tmp_path_factory.mktemp("far")
    isolated(folder, "-m", "tests.actors.cluster.far", timeout=570)
    return json.loads((folder / "report.json").read_text())


def test_the_apps_modules_reach_a_node_that_cannot_see_them(report):
    look = report["look"]
    assert (look["machine"], look["sees_the_app"]) == ("far", False)
    assert look["words"] == ["late", "deep"]
    assert (report["plugged"], report["confined"]) == ("plugin", "shop.tools")


def test_nothing_else_of_its_folder_does(report):
    assert report["look"]["files"] == [
        "job.py",
        "late.py",
        "main.py",
        "plugins/by-path.py",
        "shop/__init__.py",
        "shop/deep/__init__.py",
        "shop/tools.py",
    ]


def test_a_jobs_working_dir_is_the_actors_folder(report):
    assert report["job"] == "far late Be kind.\n"


def test_keys_addresses_and_named_variables_arrive_and_no_others(report):
    environment = report["look"]["environment"]
    assert SECRETS.items() <= environment.items()
    assert environment["OPENAI_BASE_URL"] == "http://127.0.0.1:7000/v1"
    assert "UNNAMED" not in environment
    app = environment["APP"].removesuffix("/main.py")
    assert app not in environment["HOME"] and app not in environment["PATH"]


def test_no_secret_is_in_rays_logs_or_tables(report):
    assert {"tables", "gcs_server.out", "raylet.out"} <= set(report["searched"])
    assert report["leaks"] == []


def test_the_supervisor_stays_with_the_caller(report):
    actors = report["actors"]
    assert actors["SessionActor"] == actors["AgentActor"] == "far" != actors["Supervisor"]


@pytest.mark.parametrize(
    ("value", "error"), [("TOKEN=hunter2", "only names"), ("HOME,NO_SUCH", "NO_SUCH, which is not")]
)
def test_a_wrong_list_of_variables_is_refused(value, error, monkeypatch):
    monkeypatch.setenv("AGENTS_SEND_ENV", value)
    with pytest.raises(ConfigurationError, match=error) as raised:
        variables_to_send()
    assert "hunter2" not in str(raised.value)


def test_a_huge_app_sends_what_it_has_imported_and_never_swarmlog(tmp_path, monkeypatch, caplog):
    (tmp_path / "small_module.py").write_text("")
    (tmp_path / "huge_module.py").write_text("#" * worker_environment.MAX_SOURCE_BYTES)
    monkeypatch.syspath_prepend(tmp_path)
    __import__("small_module")
    names = zipfile.ZipFile(io.BytesIO(worker_environment.pack_sources())).namelist()
    del sys.modules["small_module"]
    files = {name.rpartition("/")[2] for name in names}
    assert files & {"small_module.py", "huge_module.py", "worker_environment.py"} == {
        "small_module.py"
    }
    assert "runtime_env" in caplog.text


NODES = [
    ClusterNode("head", "a", 0),
    ClusterNode("small", "b", 2),
    ClusterNode("large", "c", 4),
    ClusterNode("other", "d", 2),
]


def test_actors_spread_by_cpus():
    balancer = NodeBalancer()
    places = Counter(balancer.place(f"actor{number}", NODES).id for number in range(8))
    assert places == {"small": 2, "large": 4, "other": 2}


def test_no_actor_goes_to_a_node_whose_actors_have_all_died():
    balancer = NodeBalancer()
    places = {name: balancer.place(name, NODES).id for name in "abcdefgh"}
    lost_first = sorted(places, key=lambda name: places[name] != "large")
    assert "large" not in {balancer.place(name * 2, NODES, name).id for name in lost_first[:5]}
