import pytest

from swarmlog.read_models import reports
from tests.cli.conftest import agents, folder  # noqa: F401
from tests.events.conftest import connect, location, log  # noqa: F401


@pytest.fixture(params=["folded in memory", "stored", "partly stored"])
def checkpoints(request, monkeypatch):
    """Reports must give the same wherever their checkpoints stand, also in a small store."""
    if request.param != "folded in memory":
        monkeypatch.setattr(reports, "WORTH_STORING", 1 if request.param == "stored" else 12)
        monkeypatch.setattr(reports, "_PAGE", 7)
