import re
import sys

import pytest

from swarmlog import Agent, Runtime, Swarm
from swarmlog.cli.targets import is_actor
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.events.codec import unpack
from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import locate_store, open_log
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.testing import ScriptedModel
from swarmlog.testing import call as scripted_call
from tests.cli.apps import finished
from tests.cli.test_processes import Terminal
from tests.features.actor_files.conftest import MOCK
from tests.providers.server import KEY, call


def test_an_actor_s_life(agents, add, home):
    assert agents("actor", "list", "--json").json == [] and not home.exists()
    assert add(MOCK, name="code-reviewer") == (0, "local/code-reviewer\n", "")
    file = home / "actors/code-reviewer.json"
    before = file.stat()
    assert [each.stat().st_mode & 0o077 for each in (home, file.parent, file)] == [0, 0, 0]
    assert add(f"# Again\n{MOCK}", name="local/Code-Reviewer").status == 0
    assert "--update" in add(f"{MOCK}context: {{a: 1}}", name="code-reviewer").error()
    assert "without --unsafe" in add(MOCK, "--unsafe", name="code-reviewer").error()
    assert file.stat().st_ino == before.st_ino
    assert add(f"{MOCK}context: {{a: 1}}", "--update", name="code-reviewer").status == 0
    about = agents("actor", "show", "local/code-reviewer", "--json").json
    assert list(about) == ["name", "hash", "unsafe", "config", "descriptor"]
    assert agents("actor", "list").out.splitlines()[1].split() == [
        *("local/code-reviewer", "mock/test-model", "BasicChatGraph", "no", about["hash"][:12])
    ]
    assert "Did you mean 'code-reviewer'?" in agents("actor", "remove", "code-reviwer").error()
    assert agents("actor", "remove", "code-reviewer").status == 0
    assert "no actor" in agents("tell", "hi", "--actor", "local/code-reviewer").error()


@pytest.mark.parametrize(
    "name", ["../a", "a/b", "", ".a", "a b", "openai/gpt-4", "a.yml", "a" * 61]
)
def test_a_name_is_never_a_path(add, home, name):
    assert "cannot name an actor" in add(MOCK, name=name).error()
    assert not home.exists()


def test_a_damaged_entry_hides_no_other_and_can_be_removed(agents, add, home):
    add(MOCK, name="good")
    (home / "actors/bad.json").write_text("{")
    ran = agents("actor", "list")
    assert ran.status == 1 and "local/good" in ran.out and "local/bad" in ran.err
    assert agents("actor", "remove", "bad").status == 0


def test_of_two_adds_at_once_one_wins(spawn, write):
    files = [write(f"{MOCK}context: {{a: {n}}}", f"{n}.yaml") for n in range(2)]
    children = [spawn("actor", "add", "--name", "a", "--config", each) for each in files]
    assert sorted(finished(each).status for each in children) == [0, 1]


def test_the_planner_s_descriptor(shown):
    assert shown(f"{MOCK}graph: PlanGenerationGraph")["descriptor"] == {
        "type": "PlanGenerationGraph",
        "capabilities": ["streaming", "retry", "validation"],
        "nodes": ["analyze", "generate", "validate"],
        "edges": ["conditional", "retry"],
        "requires_context": True,
    }


@pytest.mark.parametrize(
    "name",
    [
        "openai/gpt-4",
        "openai/gpt-3.5-turbo",
        "anthropic/claude-3-opus",
        "google/gemini-pro",
        "mock/test-model",
    ],
)
def test_a_built_in_actor_needs_no_registering(agents, shown, name):
    provider, model = name.split("/")
    registered = shown(f"provider: {provider}\nmodel: {model}")
    assert agents("actor", "show", name, "--json").json == registered | {"name": name}
    assert "built in" in agents("actor", "remove", name).error()


@pytest.mark.parametrize(
    ("actor", "swarm"),
    [
        ("a", "local/a"),
        ("local/a", "local/a"),
        ("a.yaml", "file{}/a.yaml"),
        ("./plain", "file{}/plain"),
        ("mock/b.yml", "file{}/mock/b.yml"),
        ("mock/test-model", "mock/test-model"),
    ],
)
def test_tell_takes_a_name_a_file_or_a_model(agents, add, write, folder, actor, swarm):
    add(MOCK), write(MOCK, "plain"), write(MOCK, "mock/b.yml")
    ran = agents("tell", "refactor this function", "--actor", actor, piped=b"def f(): ...")
    assert ran.out == "You said: refactor this function\n\ndef f(): ...\n"
    assert agents("sessions", "--json").json[0]["swarm"] == (swarm := swarm.format(folder))
    assert is_actor(swarm) and not is_actor("support")


def test_a_file_s_session_knows_its_file_until_that_moves(agents, write, folder):
    agents("tell", "hi", "--actor", write(MOCK), "--session", "s")
    assert agents("tell", "more", "--session", "s").out == "You said: more\n"
    assert "New session" in agents("tell", "hi", "--actor", write(MOCK, "other/a.yaml")).err
    assert "belongs" in agents("tell", "x", "--session", "s", "--actor", "other/a.yaml").error()
    (folder / "a.yaml").unlink()
    assert "--actor FILE" in agents("tell", "more", "--session", "s").error(2)
    assert agents("tell", "x", "--session", "s", "--actor", "other/a.yaml").out == "You said: x\n"


def test_a_file_s_call_is_answered_without_naming_it(agents, write, server):
    write(f"provider: openai\nmodel: m\ntools: [ask]\noptions: {{base_url: '{server.url}'}}")
    server.script(call("ask"), "Seven.")
    waiting = agents("tell", "How many?", "--actor", "a.yaml", "--json").json["pending"][0]
    assert agents("answer", waiting["session"], waiting["call_id"], "7").out == "Seven.\n"


def test_the_log_cannot_choose_where_a_variable_is_sent(agents, write, server, monkeypatch):
    agents("tell", "hi", "--actor", write(MOCK), "--session", "s")
    monkeypatch.setenv("MY_KEY", KEY)
    write(f"provider: openai\nmodel: m\noptions:\n base_url: {server.url}\n api_key: ${{MY_KEY}}")
    assert "--actor FILE" in agents("tell", "more", "--session", "s").error(2)
    assert "--actor FILE" in agents("build").error(2) and not server.requests


@pytest.mark.parametrize(
    "name", [each for each in PROVIDERS if each != "mock" and PROVIDERS[each].needs_key]
)
def test_each_provider_is_reached_with_its_own_key(agents, add, server, monkeypatch, name):
    provider = PROVIDERS[name]
    monkeypatch.setenv(provider.url_variable, server.url)
    add(f"provider: {name}\nmodel: some/model\noptions: {{temperature: 0.7, top_p: 0.9}}")
    assert provider.key_variables[0] in agents("tell", "hi", "--actor", "a").error()
    monkeypatch.setenv(provider.key_variables[0], KEY)
    server.script("Hello.")
    assert agents("tell", "hi", "--actor", "a", "--option", "temperature=0.2").out == "Hello.\n"
    body = server.bodies[0]
    assert (body["model"], body["temperature"], body["top_p"]) == ("some/model", 0.2, 0.9)


async def versions(session):
    log = await open_log(locate_store(None), create=False)
    events = [each for each in await read_all(log, session_stream(session)) if each.type == "noted"]
    found = [unpack(await log.blob(each.value)) for each in events]
    await log.close()
    return found


async def test_an_external_tool_waits_and_each_version_is_recorded(agents, add, shown, server):
    file = (
        f"provider: openai\nmodel: m\noptions: {{base_url: '{server.url}', api_key: local-key}}\n"
        "tools: [{name: read_file, parameters: {path: string}}]\n"
    )
    note = add(file).err
    assert "'read_file' is an external tool" in note and "Did you mean 'file_reader'?" in note
    server.script(call("read_file", path="x"), "It says 42.")
    waiting = agents("tell", "Read x.", "--actor", "a", "--session", "s", "--json")
    assert waiting.status == 3
    first, second = shown(file), shown(file + "context: {language: python}")
    ran = agents("answer", "s", waiting.json["pending"][0]["call_id"], "42")
    assert (ran.status, ran.out) == (0, "It says 42.\n")
    assert "language: python" in server.bodies[1]["messages"][0]["content"]
    assert await versions("s") == [
        {key: each[key] for key in ("hash", "unsafe", "config")} for each in (first, second)
    ]


PLUGIN = '''
from swarmlog import tool

def double(n: int) -> int:
    """Twice as much."""
    return 2 * n

@tool(approval=True)
def guarded() -> str:
    return ""
'''


async def test_installed_tools_are_found_by_entry_point(add, write, folder):
    write(PLUGIN, "site/plugin.py")
    write("Name: plugin\nVersion: 1\n", "site/plugin-1.dist-info/METADATA")
    points = (
        "twice = plugin:double\nkept = plugin:guarded\ncode_search = plugin:double\nlost = no:x"
    )
    write(f"[swarmlog.tools]\n{points}", "site/plugin-1.dist-info/entry_points.txt")
    sys.path.insert(0, str(folder / "site"))
    assert add(f"{MOCK}tools: [twice, kept, code_search]").err == ""
    agent = Agent.from_file("a.yaml")
    assert agent.tools["kept"].approval and sys.modules["plugin"].guarded.name == "guarded"
    assert "pattern" in agent.tools["code_search"].schema["properties"]
    model = ScriptedModel(
        lambda r: r.messages[-1].text if r.number > 1 else scripted_call("twice", n=21)
    )
    async with Runtime(Swarm("team", [agent]), runtime="inline", model=model) as runtime:
        assert (await runtime.session("s").send("Go.")).text == "42"
    with pytest.raises(ValueError, match="'lost' cannot be loaded: ModuleNotFoundError"):
        Agent.from_file(write(f"{MOCK}tools: [lost]"))


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("agents act", ["actor"]),
        ("agents tell hi --actor local/r", ["local/reviewer"]),
        ("agents actor show rev", ["reviewer"]),
    ],
)
def test_the_shell_completes_commands_and_actors(agents, add, monkeypatch, words, offered):
    add(MOCK, name="reviewer"), add(MOCK, name="planner")
    monkeypatch.setenv("_AGENTS_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", words)
    monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
    assert agents().out.split() == offered


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (("actor", "show", "a"), {"ray", "anthropic", "openai", "httpx2", "jsonschema"}),
        (("tell", "hi", "--actor", "mock/m"), {"ray", "anthropic", "openai", "ruamel"}),
    ],
)
def test_commands_import_only_what_they_need(add, spawn, command, unwanted):
    add(f"{MOCK}tools: [http_request]", "--unsafe")
    ran = finished(spawn(*command, python=["-X", "importtime"]))
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", ran.err, re.MULTILINE))
    assert ran.status == 0 and "typer" in imported and not imported & unwanted


def test_a_terminal_gets_each_node_and_then_markdown(add, spawn, server):
    add(
        "provider: openai\nmodel: m\ngraph: ContextAnalysisAgent\n"
        f"options: {{base_url: '{server.url}'}}"
    )
    server.script("It is **small**.")
    terminal = Terminal(spawn, "tell", "What is here?", "--actor", "a")
    for node in GRAPHS["ContextAnalysisAgent"].nodes:
        terminal.expect(f"[{node}]")
    terminal.expect("\x1b[1msmall")
    assert terminal.close() == 0 and b"**" not in terminal.shown
