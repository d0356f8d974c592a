"""Every test in this folder runs on both runtimes."""

import uuid

import pytest

from swarmlog import Runtime
from tests.shop import clerk


@pytest.fixture(scope="package", params=["inline", "ray"])
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def folder(kind, tmp_path_factory):
    return tmp_path_factory.mktemp(kind)


@pytest.fixture(scope="package")
def runtime(kind, folder):
    agent = clerk(folder / "requests", instructions="Serve.")
    with Runtime(agent, folder / "log.db", kind) as running:
        yield running


@pytest.fixture(scope="package")
def neighbour(runtime, folder):
    """Another runtime on the same store."""
    with Runtime(clerk(instructions="Serve."), folder / "log.db", "inline") as running:
        yield running


@pytest.fixture
def session(runtime):
    return runtime.session(uuid.uuid4().hex)
