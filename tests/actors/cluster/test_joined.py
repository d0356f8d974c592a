"""Clusters that are there before the runtime."""

import json

import pytest

from tests.actors.cluster.namespace import isolated
from tests.markers import needs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("joined")


@pytest.fixture(scope="module")
@needs("ray")
def report(folder):
    isolated(folder, "-m", "tests.actors.cluster.joined")
    return json.loads((folder / "report.json").read_text())


def test_ray_address_joins_that_cluster(report):
    assert report["by_address"]["around"]["cluster"] == report["address"]


def test_its_actors_get_the_drivers_folder_path_and_environment(report, folder):
    around = report["by_address"]["around"]
    assert around["folder"] == str(folder / "guest")
    assert str(folder / "guest" / "library") in around["path"]
    assert around["colour"] == "green"
    assert report["by_address"]["own"] == ["own_module"]


def test_an_earlier_ray_init_is_joined(report):
    assert report["by_init"]["cluster"] == report["address"]


def test_sqlite_is_refused_on_two_nodes(report):
    assert "SQLite" in report["refusal"] and "several nodes" in report["refusal"]


BAD_ADDRESSES = """
import json, os, socket, sys
from swarmlog import ConfigurationError
from tests.actors.cluster.probe import turn
closed = socket.socket()
closed.bind(("127.0.0.1", 7000))
for os.environ["RAY_ADDRESS"] in sys.argv[1:]:
    try:
        turn()
    except ConfigurationError as error:
        print(error)
"""


def test_a_dead_or_malformed_address_is_refused_before_ray_tries_it(tmp_path):
    dead = ["127.0.0.1:7000", " 127.0.0.1:7000\n", "ray://127.0.0.1:7000"]
    malformed = ["127.0.0.1", "127.0.0.1:port", "http://127.0.0.1:7000", "[::1"]
    errors = isolated(tmp_path, "-c", BAD_ADDRESSES, *dead, *malformed).stdout.splitlines()
    for address, error in zip(dead + malformed, errors, strict=True):
        assert address.strip() in error
        assert error.startswith("Nothing answers") if address in dead else "HOST:PORT" in error
