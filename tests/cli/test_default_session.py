"""With no `--session`, a message goes only to a session that the command line made."""

import asyncio

import httpx2
import pytest

from swarmlog import Agent, Runtime
from swarmlog.server import create_app
from tests.cli.apps import ECHO

AGENT = Agent("mock/echo", "mock/echo")


def from_code(session):
    with Runtime(AGENT, runtime="inline") as runtime:
        runtime.session(session, "local").send_sync("From code.")


def over_http(session):
    async def post():
        async with Runtime(AGENT, runtime="inline") as runtime:
            app = httpx2.ASGITransport(create_app(runtime))
            async with httpx2.AsyncClient(transport=app, base_url="http://localhost") as client:
                sent = await client.post(f"/sessions/{session}/messages", json={"text": "Hi."})
                assert sent.is_success

    asyncio.run(post())


def told(agents, *flags):
    return agents("tell", "Internal test", "--json", *ECHO, *flags).json["session"]


@pytest.mark.parametrize("opened", [from_code, over_http])
def test_a_customers_session_is_passed_over(agents, opened):
    opened("first")
    own = told(agents)
    opened("second")
    assert agents("fork", "second", "copy").status == 0
    assert told(agents) == own != "first"
    assert told(agents, "--client", "local") not in ("first", "second", "copy")


def test_so_is_one_that_a_client_has_taken_up(agents):
    over_http(own := told(agents, "--client", "local"))
    assert told(agents) != own


def test_a_clients_session_takes_a_message_only_with_its_client(agents):
    over_http("s")
    assert "--client" in agents("tell", "Hi.", "--session", "s").error()
    assert told(agents, "--session", "s", "--client", "local") == "s"


def test_a_clients_message_is_no_instruction_for_a_build(agents):
    over_http("s")
    assert "nothing to build" in agents("build").error()
