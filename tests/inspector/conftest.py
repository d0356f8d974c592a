import pytest

from tests.inspector import desk, samples, support


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    """A store with the session `alice` of examples/support, and the samples."""
    store = support.record(tmp_path_factory.mktemp("inspected"))
    samples.run(samples.add_samples(store))
    return store


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    store = tmp_path_factory.mktemp("shop") / "log.db"
    samples.run(desk.fill(store))
    return store
