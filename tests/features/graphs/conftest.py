import pytest

from tests.cli.conftest import agents, spawn  # noqa: F401
from tests.features.graphs.project import make
from tests.providers.server import server  # noqa: F401


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder."""
    folder = make(tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("AGENTS_HOME", str(tmp_path / "home"))
    return folder
