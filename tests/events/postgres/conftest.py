import pytest

from swarmlog.events.stores.postgres import owners
from tests.events.conftest import connect, log  # noqa: F401
from tests.events.postgres.proxy import Proxy
from tests.events.postgres.server import Server, sql
from tests.markers import needs


@pytest.fixture(scope="package")
@needs("postgres")
def server():
    """Its defaults are the worst that a log has to put up with."""
    with Server(synchronous_commit="off", default_transaction_isolation="serializable") as running:
        yield running


@pytest.fixture
def location(server):
    """The database is dropped, since a server that has crashed syncs every file before it serves.

    With all earlier tests' databases, that can outlast the retries of the log under test.
    """
    yield (url := server.database())
    sql(server.url(), f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
async def proxy(server, location):
    async with Proxy(server, location) as running:
        yield running


@pytest.fixture
def hasty(monkeypatch):
    """This process gives up on a silent holder after seconds."""
    monkeypatch.setattr(owners, "GRACES", owners.Graces(2, 1.5, 2, 1))


@pytest.fixture
def elsewhere(monkeypatch):
    """This process cannot see the holders' processes, as if it were on another machine."""
    monkeypatch.setattr(owners, "_is_gone", lambda machine, pid: False)
