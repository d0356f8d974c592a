import json

import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call
from tests.cli.conftest import agents, folder, spawn
from tests.providers.server import server

__all__ = ["agents", "folder", "server", "spawn"]

MOCK = "provider: mock\nmodel: test-model\n"
UNSAFE = "ERROR: Configuration appears unsafe. Add --unsafe flag to confirm.\n"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AGENTS_HOME", str(path := tmp_path_factory.mktemp("user") / "home"))
    return path


@pytest.fixture
def write(folder):
    def write(content, name="a.yaml"):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def add(agents, write):
    def add(content, *flags, name="a", file="a.yaml"):
        return agents("actor", "add", "--name", name, "--config", write(content, file), *flags)

    return add


@pytest.fixture
def shown(agents, add):
    """What `actor show` says of a file."""

    def shown(content, *flags, file="a.yaml"):
        ran = add(content, "--update", *flags, file=file)
        assert (ran.status, ran.out) == (0, "local/a\n"), ran
        return agents("actor", "show", "a", "--json").json

    return shown


@pytest.fixture
def use(write):
    """Has an actor with consent call one tool, and gives the event of the result."""

    async def use(tool, options=None, runtime="inline", tenant=None, **arguments):
        config = {"provider": "mock", "model": "m", "tools": [tool], "options": options}
        agent = Agent.from_file(write(json.dumps(config), "user.json"), unsafe=True)
        model = ScriptedModel(lambda r: "Done." if r.number % 2 == 0 else call(tool, **arguments))
        async with Runtime(agent, runtime=runtime, model=model) as running:
            session = (running.tenant(tenant) if tenant else running).session("s")
            await session.send("Go.")
            return [each for each in await session.events() if each.type == "tool-result"][-1]

    return use
