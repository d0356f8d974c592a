import gc
import os

import pytest

from swarmlog.definitions.providers import PROVIDERS

pytest_plugins = ["tests.markers", "tests.scheduling"]

# No test may reach a live provider, a real store or somebody's cluster.
for provider in PROVIDERS.values():
    for variable in (*provider.key_variables, provider.url_variable or ""):
        os.environ.pop(variable, None)
for variable in [name for name in os.environ if name.startswith("AGENTS_")] + ["RAY_ADDRESS"]:
    os.environ.pop(variable, None)
for variable in ("no_proxy", "NO_PROXY"):
    os.environ[variable] = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get(variable)]))


def pytest_collection_finish():
    # Every library that any test uses is loaded by now. Full collections need not go through them.
    gc.collect()
    gc.freeze()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def gate(tmp_path):
    """A file that holds tools and models up until it exists."""
    path = tmp_path / "gate"
    yield path
    path.touch()


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"
