"""Only an operator answers an external tool, unless it is declared to be the client's."""

import pytest

from swarmlog import Agent, Runtime, Swarm, tool
from swarmlog.server import create_app
from tests.puppet import Puppet, script, use
from tests.server.apps import error, identify

FILE = """
provider: mock
model: echo
tools:
  - {name: confirm, parameters: {code: string}}
  - {name: pick, parameters: {code: string}, external: client}
"""


@tool(external=True)
def confirm(code: str) -> str: ...


@tool(external="client")
def pick(code: str) -> str: ...


@pytest.fixture(params=["own", "child", "file"])
async def asking(request, stack, serve, store, tmp_path):
    (tmp_path / "a.yaml").write_text(FILE)
    own = Agent("own", tools=[confirm, pick])
    agents = {"own": own, "child": Agent("top", tools=[own.as_tool()])}
    agent = agents.get(request.param) or Agent.from_file(tmp_path / "a.yaml")
    runtime = Runtime(Swarm("s", [agent]), store, "inline", Puppet())
    client = await serve(
        create_app(await stack.enter_async_context(runtime), identify=identify), "ann"
    )

    async def ask(name):
        text = script(use(name, code="X1"))
        text = script(use("own", input=text)) if request.param == "child" else text
        (call,) = (await client.post("/sessions/s/messages", json={"text": text})).json()["pending"]
        return client, call, f"/sessions/s/calls/{call['call_id']}"

    return ask


async def test_a_client_cannot_stand_in_for_an_operator(asking):
    client, call, url = await asking("confirm")
    assert (call["for_client"], call["arguments"]) == (False, {})
    error(await client.post(f"{url}/answer", json={"result": "Yes."}), 403)
    error(await client.post(f"{url}/deny"), 403)
    given = await client.post(f"{url}/answer", json={"result": "Yes."}, headers={"X-User": "boss"})
    assert given.json()["status"] == "done"


@pytest.mark.parametrize(("verb", "body"), [("answer", {"result": "Red."}), ("deny", {})])
async def test_a_client_answers_the_front_ends_tools(asking, verb, body):
    client, call, url = await asking("pick")
    assert (call["for_client"], call["arguments"]) == (True, {"code": "X1"})
    assert (await client.post(f"{url}/{verb}", json=body)).json()["status"] == "done"


@pytest.mark.parametrize(
    "entry", ["{name: a, external: clinet}", "{name: file_reader, external: client}"]
)
def test_a_file_with_a_wrong_external_is_refused(tmp_path, entry):
    (tmp_path / "a.yaml").write_text(f"provider: mock\nmodel: echo\ntools: [{entry}]")
    with pytest.raises(ValueError, match="external"):
        Agent.from_file(tmp_path / "a.yaml")
