import io
import json
import os
import subprocess
import sys
from pathlib import Path

import docx
import pypdfium2
import pytest

from swarmlog import Agent, Runtime, Swarm, tool
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.model import Completion
from swarmlog.events.values import TurnOptions
from swarmlog.features.assistant.cli import cli_tool
from swarmlog.features.assistant.documents import export_document
from swarmlog.features.assistant.mcp_server import MCPServer
from swarmlog.features.assistant.persona import Persona
from swarmlog.features.assistant.skills import Skill, Skills
from swarmlog.testing import ScriptedModel
from tests.features.assistant.conftest import PROGRAM
from tests.features.assistant.prompts import are_gone, result, results
from tests.features.assistant.test_mcp import PATIENT, TIME
from tests.features.assistant.test_persona import notes
from tests.providers.server import server
from tests.puppet import Puppet, lines, script, until, use

__all__ = ["server"]

EXAMPLE = Path(__file__).parents[3] / "examples" / "assistant"


async def test_the_prompt_has_its_stable_parts_first():
    agent = Agent.assistant(
        model=ScriptedModel(lambda request: request.system),
        tools=[Persona("Be brief."), cli_tool(PROGRAM, help="Try echo.")],
        skills=Skill("tea", "Brewing tea", "Warm the pot."),
    )
    async with Runtime(agent, ":memory:", "inline") as runtime:
        prompt = (await runtime.session("s").send("A report on tea", surface="web")).text
    parts = ["You are an assistant", "Try echo.", "# Skill: reports", "Warm the pot.", "Be brief."]
    assert sorted(parts, key=prompt.index) == parts


def test_what_the_user_gives_counts_above_the_preset():
    usual = Agent.assistant()
    assert isinstance(usual, Agent) and list(usual.tools) == ["export_document"]
    assert usual.defaults.given() == {"max_tool_calls": 8, "compact": True, "rescue": "recomplete"}
    own = tool(lambda: "", name="export_document")
    agent = Agent.assistant(
        "b", tools=[own], skills=Skills(), persona=False, settings={"compact": False}, replicas=2
    )
    assert agent.tools["export_document"] is own and agent.replicas == 2
    assert [(each.name, each.skills) for each in agent.capabilities] == [("skills", {})]
    settings = Setups(Swarm("s", [agent], settings={"max_tool_calls": 2})).settings(
        agent, TurnOptions(key="")
    )
    assert (settings.compact, settings.max_tool_calls, settings.rescue) == (False, 2, "recomplete")
    mine = Skill("reports", instructions="Mine.")
    assert Agent.assistant(skills=[mine]).capabilities[0].skills == {"reports": mine}


@pytest.mark.parametrize("model", [None, "anthropic/claude-sonnet-4-6"])
async def test_the_providers_row_and_the_memory_model(server, monkeypatch, model):
    server.model("messages", monkeypatch)
    server.script("Hello.", '{"add": ["Likes tea."], "remove": []}')
    async with Runtime(Agent.assistant(model=model), ":memory:", "inline") as runtime:
        await runtime.session("s").send("I like tea.", surface="web")
        assert await until(lambda: notes(runtime.session("s")), 20) == ["Likes tea."]
    chat, memory = server.bodies
    assert (chat["max_tokens"], chat["temperature"]) == (4096, 0.1)
    assert memory["model"] == "claude-haiku-4-5"


async def test_documents_are_in_the_reply_and_warnings_reach_the_model(session_with):
    session = await session_with(export_document)
    calls = [
        use("export_document", title="Plan", content="Привет \U00013460", format="pdf"),
        use("export_document", title="a/b", content="**Bold** step", format="docx"),
        use("export_document", title="Empty", content=" "),
    ]
    files = {each.name: await each.read() for each in (await session.send(script(calls))).files}
    assert files.keys() == {"Plan.pdf", "a b.docx"}
    assert "Привет" in pypdfium2.PdfDocument(files["Plan.pdf"])[0].get_textpage().get_text_range()
    assert docx.Document(io.BytesIO(files["a b.docx"])).paragraphs[-1].text == "Bold step"
    told = await results(session)
    assert ("error", "Cannot export: the content is empty.") in told
    assert any("Plan.pdf" in text and "lacks a font" in text for _, text in told)


class Noting(Puppet):
    async def complete(self, request, on_text):
        if request.purpose == "memory":
            return Completion('{"add": ["Likes tea."]}')
        return await super().complete(request, on_text)


@pytest.mark.ray
async def test_all_of_it_on_ray(site, store, ledger):
    site.start()
    web = MCPServer("web", url=site.url, **PATIENT)
    tools = [cli_tool(PROGRAM), MCPServer("time", TIME, **PATIENT), web]
    agent = Agent.assistant(model=Noting(), tools=tools, persona="Be brief.")
    async with Runtime(agent, store, session_actors=1) as runtime:
        session = runtime.session("s")
        calls = [
            use("program", args=["echo", "a"]),
            use("double", a=4),
            use("get_current_time", timezone="UTC"),
            use("export_document", title="Plan", content="Go.", format="docx"),
        ]
        reply = await session.send(script(calls), surface="web")
        assert [outcome for outcome, _ in await results(session)] == ["ok"] * 4
        assert (await reply.files[0].read()).startswith(b"PK")
        assert await until(lambda: notes(session), 20) == ["Likes tea."]
        await session.start(script(use("program", args=["spawn", ledger, "3 stay"])))
        (pids,) = await until(lambda: lines(ledger))
        await session.cancel()
        await until(lambda: are_gone(pids.split()), 10)
        assert (await result(session, "die"))[0] == "unknown"


def run(folder, *command):
    env = {name: value for name, value in os.environ.items() if name != "ASSISTANT_MODEL"}
    ran = subprocess.run([sys.executable, *command], cwd=folder, env=env, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    return ran.stdout.decode()


def test_the_example_finds_companies_and_creates_a_list_in_one_turn(tmp_path):
    app, text = f"{EXAMPLE / 'app.py'}:swarm", "find SaaS companies and create a list"
    run(tmp_path, "-m", "swarmlog.cli", "tell", "--app", app, "--session", "s", text)
    log = map(json.loads, run(tmp_path, "-m", "swarmlog.cli", "log", "s", "--json").splitlines())
    calls = [
        (e["turn"], e["tool"], *e["arguments"]["args"][:2]) for e in log if e["type"] == "tool-call"
    ]
    assert calls == [(1, "crm", "companies", "search"), (1, "crm", "lists", "create")]
    lists = json.loads(run(tmp_path, EXAMPLE / "crm.py", "lists", "show"))
    assert lists == {"SaaS companies": ["Ledgerfern", "Quillstack", "Rotamint"]}


def test_the_example_runs_by_itself(tmp_path):
    printed = run(tmp_path, EXAMPLE / "app.py")
    assert "Logistics employs the most" in printed and "You told me: I sell in Germany" in printed
    assert (tmp_path / ".swarmlog/assistant/Headcount by industry.pdf").stat().st_size
