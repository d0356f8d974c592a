import gc
import os

import pytest

from swarmlog.definitions.providers import PROVIDERS

pytest_plugins = ["tests.markers", "tests.scheduling"]

MEMORY = "/dev/shm"

# No test may reach a live provider, a real store or somebody's cluster.
for provider in PROVIDERS.values():
    for variable in provider.variables:
        os.environ.pop(variable, None)
for variable in [name for name in os.environ if name.startswith(("AGENTS_", "OTEL_"))]:
    os.environ.pop(variable)
os.environ.pop("RAY_ADDRESS", None)
# Nor may a cloud's SDK find real credentials, or ask the cloud's metadata address for some.
for variable in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
    os.environ.pop(variable)
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
for variable in "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "CLOUDSDK_CONFIG":
    os.environ[variable] = os.devnull
for variable in ("no_proxy", "NO_PROXY"):
    os.environ[variable] = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get(variable)]))


def pytest_configure():
    """Puts `tmp_path` in memory, where a commit does not wait for a disk, unless TMPDIR is set."""
    if "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK):
        mount = os.statvfs(MEMORY)
        # A container's /dev/shm is often small, and runs no programs.
        if mount.f_bavail * mount.f_frsize > 2 * 2**30 and not mount.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries and tests that are loaded here stay, so the garbage collector skips them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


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
