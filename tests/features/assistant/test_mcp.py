import asyncio
import json
import sys

import psutil
import pytest

from swarmlog import Agent, ConfigurationError, Runtime, tool
from swarmlog.events.values import TurnOptions
from swarmlog.features.assistant.cli import cli_tool
from swarmlog.features.assistant.mcp_server import MCPServer, ToolSource, visible_tools
from tests.features.assistant.conftest import PROGRAM, SERVER
from tests.features.assistant.prompts import are_gone, result, results, shown, tool_names
from tests.providers.server import server
from tests.puppet import Puppet, script, until, use

__all__ = ["server"]

TIME = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
SECRET = "s3cret-0123456789"
PATIENT = {"connect_timeout": 90}


async def test_a_real_server_over_stdio(session_with):
    session = await session_with(MCPServer("time", TIME, **PATIENT))
    assert await tool_names(session) == ["convert_time", "get_current_time"]
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    outcome, text = await result(session, "convert_time", time="01:30", **zones)
    assert outcome == "ok" and "T10:30:00+09:00" in json.loads(text)["target"]["datetime"]


async def test_tools_results_and_errors_over_http(session_with, site, gate, caplog):
    site.start()
    rules = {"approval": "pid", "read_only": "h*", "timeout": 3}
    session = await session_with(MCPServer("web", url=site.url, **rules, **PATIENT))
    tools = {each["name"]: each["parameters"] for each in (await shown(session))["tools"]}
    assert tools["either"] == {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert "broken" not in tools and "grown" not in tools
    assert await result(session, "double", a=21) == ("ok", "42")
    assert "not of type 'integer'" in (await result(session, "double", a="x"))[1]
    assert await result(session, "files_read_all") == ("ok", "files.read/all")
    assert await result(session, "letters", a="é") == ("ok", "letters")
    assert await result(session, "refuse") == ("error", "refuse")
    assert await result(session, "reject") == ("error", "Not like that.")
    assert await result(session, "hold", gate=gate) == ("error", "The call timed out at 3 s.")
    await result(session, "grow")
    assert "grown" in await tool_names(session)
    (file,) = (await session.send(script(use("picture")))).files
    assert (file.name, await file.read()) == ("image-1.png", b"\0\1\2")
    assert (await results(session))[-1][1].endswith('{"width": 1}')
    assert (await session.send(script(use("pid")))).status == "waiting"


async def test_a_command_that_dies_costs_that_call_only(session_with):
    session = await session_with(MCPServer("own", SERVER, **PATIENT))
    reply = await session.send(script(use("die"), use("pid")))
    (lost, why), (found, pid) = await results(session)
    assert (reply.status, lost, found) == ("done", "unknown", "ok") and "MCP server 'own'" in why
    psutil.Process(int(pid)).kill()  # And between turns, it costs nothing.
    await until(lambda: are_gone([pid]))
    assert await result(session, "double", a=2) == ("ok", "4")


async def test_a_site_that_is_down_or_dies_is_tried_again(session_with, site, caplog):
    session = await session_with(MCPServer("web", url=site.url), tool(lambda: 1, name="own"))
    assert await tool_names(session) == ["own"]
    assert "This turn goes without MCP server 'web'" in caplog.text

    async def is_back():
        return "double" in await tool_names(session)

    site.start()
    await until(is_back)
    assert (await result(session, "die"))[0] == "unknown"
    site.process.wait()
    site.start()
    await until(is_back)
    assert await result(session, "double", a=2) == ("ok", "4")


async def test_a_call_that_reached_nobody_is_known_not_to_have_run(session_with, site):
    site.start()
    session = await session_with(MCPServer("web", url=site.url, approval=True, **PATIENT))
    reply = await session.send(script(use("double", a=1)))
    site.process.kill()
    site.process.wait()
    site.socket.shutdown(2)  # It stops listening, and stays ours.
    await session.approve(reply.pending[0].call_id, by="manager")
    ((outcome, text),) = await results(session)
    assert outcome == "error" and text.startswith("The call did not run.")


async def test_broken_servers_cost_a_warning_each(session_with, server, tmp_path, caplog):
    crash = [sys.executable, "-c", "import os; exit('Bad setting ' + os.environ['DSN'])"]
    session = await session_with(
        MCPServer("absent", tmp_path / "absent"),
        MCPServer("crash", crash, env={"DSN": SECRET}, **PATIENT),
        MCPServer("other", f"{server.url}/nothing?key={SECRET}", **PATIENT),
    )
    assert await tool_names(session) == []
    absent, crashed, other = (m for m in caplog.messages if m.startswith("This turn goes without"))
    assert "No such file" in absent and "Bad setting [hidden]" in crashed
    assert "(HTTP 404)" in other and SECRET not in caplog.text


async def test_a_hung_server_holds_up_neither_turns_nor_the_close(ledger, caplog):
    hung = MCPServer("hung", [*PROGRAM, "spawn", ledger, "1 stay"], connect_timeout=0.2)
    async with Runtime(Agent("a", Puppet(), tools=[hung]), ":memory:", "inline") as runtime:
        turns = (tool_names(runtime.session(f"s{n}")) for n in range(5))
        assert await asyncio.gather(*turns) == [[]] * 5
        await until(lambda: ledger.exists() and ledger.read_text())
    assert "did not list its tools in time" in caplog.text
    assert are_gone(ledger.read_text().split())


async def test_a_connection_that_many_turns_share_closes_cleanly_and_leaks_nothing(
    site, tmp_path, monkeypatch, caplog
):
    site.start()
    monkeypatch.setenv("GROQ_API_KEY", "gsk-0123456789abcdef")
    tools = [
        MCPServer("own", SERVER, env={"API_TOKEN": SECRET}, **PATIENT),
        MCPServer("web", url=site.url, headers={"Authorization": f"Bearer {SECRET}"}, **PATIENT),
    ]
    async with Runtime(Agent("a", Puppet(), tools=tools), tmp_path / "log.db", "inline") as runtime:
        turns = (result(runtime.session(f"s{n}"), "own_pid") for n in range(5))
        ((outcome, pid),) = set(await asyncio.gather(*turns))
        for name in ("own", "web"):
            _, text = await result(runtime.session("s"), f"{name}_token", to=tmp_path / name)
            assert SECRET in (tmp_path / name).read_text() and "[hidden]" in text
    assert outcome == "ok" and are_gone([pid])
    assert "GROQ_API_KEY" not in (tmp_path / "own").read_text()
    assert not any(
        SECRET.encode() in each.read_bytes() for each in tmp_path.glob("log.db*") if each.is_file()
    )
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


async def test_a_tool_that_is_not_visible_cannot_be_called(session_with, site):
    site.start()
    session = await session_with(
        MCPServer("a", url=site.url, exclude="[!d]*", vendor="acme", **PATIENT),
        MCPServer("b", url=site.url, exclude="[!dp]*", source="inside", **PATIENT),
        cli_tool(PROGRAM, supersedes=["die", "b/picture"], help=None),
    )
    assert await tool_names(session) == ["program", "a_double", "b_double", "pid"]
    assert await tool_names(session, sources=["a"]) == ["program", "double"]
    assert await tool_names(session, vendors=["other"]) == ["program", "double", "pid"]
    assert await tool_names(session, sources="A") == ["program", "double"]
    assert await tool_names(session, vendors="Other") == ["program", "double", "pid"]
    assert await tool_names(session, sources=[]) == ["program"]
    await session.send(script(use("die"), use("pid")), sources=["a"])
    assert [text[:16] for _, text in await results(session)] == ["There is no tool"] * 2


def test_names_are_mended_and_never_clash():
    listings = {
        "a b": ["own", "x.y", "x/y", "same", "天気", "n" * 70, "n" * 71],
        "c": ["same", "c_same", "alone", "alone"],
    }
    visible = visible_tools(
        [ToolSource(name, name) for name in listings],
        {server: [{"name": each} for each in names] for server, names in listings.items()},
        TurnOptions(key=""),
        superseded=(),
        taken={"own"},
    )
    names = {(server, each["name"]): name for name, (server, each) in visible.items()}
    assert len(names) == 10
    assert all(tool(lambda: 1, name=each) for each in visible)
    assert names["a b", "own"] == "a_b_own" and names["c", "alone"] == "alone"
    assert [names["a b", "x.y"], names["a b", "x/y"]] == ["a_b_x_y", "a_b_x_y_2"]
    assert [names["c", "c_same"], names["c", "same"]] == ["c_same", "c_same_2"]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({}, "either a command or a url"),
        ({"command": "npx -y thing"}, "must be a list"),
        ({"url": "localhost/mcp"}, "must start with http"),
        ({"command": ["x"], "headers": {"A": "b"}}, "no headers"),
        ({"url": "http://localhost", "headers": {"A": f"{SECRET}\nB: c"}}, "one line of ASCII"),
    ],
)
def test_a_wrong_definition_is_refused(keywords, cause):
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        MCPServer("s", **keywords)
    assert SECRET not in str(refusal.value)
