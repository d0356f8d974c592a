import uuid

import pytest

from swarmlog import Runtime
from tests.actors.hosts.probes import probe
from tests.markers import needs


@pytest.fixture(scope="package")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts") / "log.db"


@pytest.fixture(scope="package")
@needs("ray")
def runtime(shared_store):
    """On Ray. It resumes nothing of others', but must still mend all that is its own."""
    with Runtime(probe(), shared_store, session_actors=1, resume=False, drain=0) as running:
        yield running


@pytest.fixture
def new_session(runtime):
    return lambda: runtime.session(uuid.uuid4().hex)


@pytest.fixture
def session(new_session):
    return new_session()


@pytest.fixture(params=["inline", "ray"])
def kind(request):
    return request.param
