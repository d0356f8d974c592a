"""Schemas, paging, instructions, resources, questions, credentials and the older transport."""

import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider

from swarmlog import Agent, ConfigurationError, MCPServer, Policy, Runtime, Swarm
from swarmlog.testing import assert_replays
from tests.features.assistant import rich_server
from tests.features.assistant.prompts import result, results, shown, tool_names
from tests.features.assistant.rich_server import SEAT, serving
from tests.puppet import Puppet, script, use

TOOLS = ["area", "book", "list_resources", "photo", "read_resource"]
BOOK = script(use("book"))


@pytest.fixture(params=["streamable", "sse"])
async def rich(request):
    is_old = request.param == "sse"
    app = rich_server.sse_only() if is_old else rich_server.make().streamable_http_app()
    async with serving(app) as url:
        yield MCPServer("rich", url=url, connect_timeout=90)


async def test_all_that_a_server_offers_reaches_the_model(rich, session_with):
    session = await session_with(rich)
    request = await shown(session)
    assert [each["name"] for each in request["tools"]] == TOOLS
    assert request["system"].endswith("# MCP server: rich\n\nBook before you pay.")
    assert "Book before" not in (await shown(session, sources=[]))["system"]
    kinds = request["tools"][0]["parameters"]["properties"]["kind"]
    assert kinds == {"anyOf": [{"const": "circle"}, {"const": "square"}]}
    assert await result(session, "area", kind="circle", radius=1) == ("ok", "Done.")
    assert await result(session, "area", kind="square", side=1) == ("ok", "Done.")
    assert (await result(session, "area", kind="square", radius=1))[0] == "error"
    assert (await result(session, "refresh"))[0] == "error"
    _, listed = await result(session, "list_resources")
    assert json.loads(listed) == [{"name": "n", "uri": "doc://terms"}]
    assert await result(session, "read_resource", uri="doc://terms") == ("ok", "No refunds.")
    (file,) = (await session.send(script(use("photo")))).files
    last = (await shown(session))["messages"]
    assert [it["name"] for each in last for it in each.get("files", ())] == [file.name]


async def test_a_question_is_a_wait_for_its_own_client(rich, tmp_path):
    agent = Agent("a", Puppet(), tools=[rich])
    async with Runtime(agent, store := tmp_path / "log.db", "inline") as runtime:
        one, two, three = sessions = [runtime.session(name) for name in "123"]
        first, second, _ = [(await each.send(BOOK)).pending[0] for each in sessions]
        assert (first.kind, first.for_client, first.reason) == ("external", True, "Which seat?")
        assert first.arguments == {"message": "Which seat?", "schema": SEAT}
        await two.deny(second.call_id)
        (again,) = (await one.answer(first.call_id, "by the window")).pending
        assert "did not fit" in again.reason
        assert (await one.answer(again.call_id, {"seat": 7})).status == "done"
        await three.cancel()
        assert [(await results(each))[-1] for each in (one, two)] == [
            ("ok", "accept {'seat': 7}"),
            ("ok", "decline None"),
        ]
        assert (await results(three))[-1][0] == "unknown"
    export = ["export", "1", "--to", tmp_path / "1.jsonl", "--store", store]
    await asyncio.to_thread(subprocess.check_call, [sys.executable, "-m", "swarmlog.cli", *export])
    await assert_replays(agent, tmp_path / "1.jsonl")


async def test_a_call_that_loses_its_process_in_a_wait_is_unknown(rich, tmp_path):
    agent = Agent("a", Puppet(), tools=[rich])
    async with Runtime(agent, tmp_path / "log.db", "inline") as runtime:
        (pending,) = (await runtime.session("s").send(BOOK)).pending
    async with Runtime(agent, tmp_path / "log.db", "inline") as runtime:
        assert (await runtime.session("s").answer(pending.call_id, "7")).status == "done"
        assert (await results(runtime.session("s")))[-1][0] == "unknown"


async def test_output_policies_check_a_question(rich):
    policy = Policy("seats", check_output=lambda text: "Which seat" not in text)
    swarm = Swarm("s", [Agent("a", Puppet(), tools=[rich])], policies=[policy])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        assert await result(runtime.session("s"), "book") == ("ok", "decline None")


class Renewing(httpx2.Auth):
    def auth_flow(self, request):
        if (yield request).status_code == 401:
            request.headers["authorization"] = "Bearer fresh"
            yield request


async def test_auth_is_given_to_the_transport(session_with, caplog):
    async with serving(rich_server.guarded(b"Bearer fresh")) as url:
        assert await tool_names(await session_with(MCPServer("rich", url=url))) == []
        assert "HTTP 401" in caplog.text and "auth=" in caplog.text
        for auth in (Renewing(), Renewing):
            assert await tool_names(await session_with(MCPServer("r", url=url, auth=auth))) == TOOLS
    for wrong in ({"url": url, "auth": "token"}, {"command": ["x"], "auth": Renewing()}):
        with pytest.raises(ConfigurationError, match="auth"):
            MCPServer("rich", **wrong)


class Tokens:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize("kind", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
async def test_the_sdks_oauth_provider_and_a_question_on_either_runtime(tmp_path, kind):
    async with serving(rich_server.guarded(b"Bearer fresh")) as url:
        issuer = url.removesuffix("/mcp")
        auth = ClientCredentialsOAuthProvider(url, Tokens(), "app", "secret", issuer=issuer)
        agent = Agent("a", Puppet(), tools=[MCPServer("r", url=url, auth=auth, connect_timeout=90)])
        async with Runtime(agent, tmp_path / "log.db", kind) as runtime:
            (pending,) = (await (session := runtime.session("s")).send(BOOK)).pending
            await session.answer(pending.call_id, "7")
            assert (await results(session))[-1] == ("ok", "accept {'seat': 7}")
            assert (await result(session, "photo"))[1].endswith("the user gets this file.]")


async def test_a_redirect_to_the_endpoint_is_followed(session_with):
    async with serving(rich_server.make().streamable_http_app()) as url:
        assert await tool_names(await session_with(MCPServer("rich", url=f"{url}/"))) == TOOLS
