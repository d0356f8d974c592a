import json

import pytest

from swarmlog import Agent, ConfigurationError
from tests.features.actor_files.conftest import MOCK, UNSAFE
from tests.providers.server import call

WRITER = """\
tools:
  - name: file_write
    description: Write to filesystem
    parameters:
      path: string
      content: string
"""
DANGEROUS = {
    "tools:\n- name: shell_execute\n  description: Execute shell commands": "shell access",
    WRITER: "file writes",
    "tools:\n- name: http_request\n  description: Make HTTP requests": "network access",
    "graph: CodeExecutionGraph\noptions:\n  allow_exec: true": "CodeExecutionGraph",
    "graph: codeexecutiongraph": "CodeExecutionGraph",
    "options:\n  allow_exec: yes": "allow_exec",
    "graph: AutoDebugGraph\noptions:\n  check: ${CHECK}": "check",
    "unsafe: true": "unsafe: true",
    "tools: [Shell_Execute]": "shell access",
    "tools:\n- ${TOOL:-shell_execute}": "shell access",
    "tools: [runCommand]": "shell access",
    "tools: [delete-file]": "file writes",
    "tools: [fetch_url]": "network access",
    "tools: [{name: helper, description: Runs arbitrary Python code}]": "code execution",
}


@pytest.mark.parametrize(("rest", "found"), DANGEROUS.items())
def test_a_dangerous_file_needs_the_flag(agents, add, shown, monkeypatch, rest, found):
    monkeypatch.setenv("CHECK", "make")
    for error in (add(MOCK + rest).error(), agents("tell", "hi", "--actor", "a.yaml").error()):
        assert error.startswith(UNSAFE) and found in error.splitlines()[1]
    assert agents("actor", "list", "--json").json == []
    with pytest.raises(ConfigurationError, match="pass unsafe=True"):
        Agent.from_file("a.yaml")
    assert shown(MOCK + rest, "--unsafe")["unsafe"] is True
    assert shown(MOCK + "unsafe: false\n" + rest.replace("unsafe: true", ""))["unsafe"] is False


@pytest.mark.parametrize(
    "tool",
    [
        "{name: executive_summary, description: Write a summary for executives}",
        "{name: evaluate_essay, description: 'Grades it, as at https://example.test/rules'}",
        "{name: request_refund, description: In a nutshell it creates a profile}",
        "{name: file_reader, description: Read file contents}",
    ],
)
def test_harmless_words_need_no_flag(shown, tool):
    assert shown(f"{MOCK}options: {{allow_exec: false}}\ntools: [{tool}]")["unsafe"] is False


@pytest.fixture
def served(server):
    server.script(call("file_write", path="made", content="x"), "Done.")
    return f"provider: openai\nmodel: m\noptions:\n  base_url: {server.url}\n"


def test_consent_lets_the_tool_run(agents, add, served, folder):
    assert add(served + WRITER, "--unsafe").err == ""
    assert agents("tell", "Go.", "--actor", "a").status == 0
    assert (folder / "made").read_text() == "x"


@pytest.mark.parametrize("actor", ["a", "a.yaml"])
@pytest.mark.parametrize("tools", [WRITER, "tools:\n- ${TOOL:-code_search}"])
def test_unsafe_false_grants_nothing(
    agents, add, served, server, monkeypatch, folder, actor, tools
):
    assert add(f"{served}unsafe: false\n{tools}").status == 0
    monkeypatch.setenv("TOOL", "file_write")
    ran = agents("tell", "Go.", "--actor", actor)
    assert "not added with --unsafe" in ran.err
    assert "tools" not in server.bodies[0] and not (folder / "made").exists()


@pytest.mark.parametrize("rest", ["tools:\n- ${X:-code_search}", "graph: ${Y:-BasicChatGraph}"])
def test_a_variable_cannot_bring_a_danger_in_later(agents, add, monkeypatch, rest):
    assert add(MOCK + rest).status == 0
    monkeypatch.setenv("X", "shell_execute")
    monkeypatch.setenv("Y", "CodeExecutionGraph")
    assert agents("tell", "hi", "--actor", "a").error().startswith(UNSAFE)


@pytest.mark.parametrize(
    "rest", ["graph: CodeExecutionGraph", "graph: AutoDebugGraph\noptions: {check: make}"]
)
def test_a_dangerous_graph_does_not_run_on_the_file_s_word(agents, add, rest):
    assert "will not run" in add(f"{MOCK}unsafe: false\n{rest}").err
    for actor in ("a", "a.yaml"):
        assert "cannot run without --unsafe" in agents("tell", "hi", "--actor", actor).error()


@pytest.mark.parametrize("option", ["unsafe=true", "allow_exec=true", "check=ls", "tools=x"])
def test_no_option_grants_anything(agents, add, option):
    add(f"{MOCK}graph: AutoDebugGraph")
    refusal = "cannot allow" if option.startswith(("allow_exec", "check")) else "Unknown option"
    assert refusal in agents("tell", "hi", "--actor", "a", "--option", option).error()


def test_consent_does_not_pass_to_other_content(agents, add, shown, write, home):
    assert add(MOCK + WRITER, "--unsafe").status == 0
    write(f"{MOCK}tools: [shell_execute]")
    assert "shell_execute" not in agents("actor", "show", "a").out
    assert add(f"{MOCK}tools: [shell_execute]", "--update").error().startswith(UNSAFE)

    kept = json.loads((path := home / "actors/a.json").read_text())
    kept["config"]["tools"] = ["shell_execute"]
    path.write_text(json.dumps(kept))
    assert "changed or damaged" in agents("tell", "hi", "--actor", "a").error()
    assert shown(f"{MOCK}unsafe: false\ntools: [shell_execute]")["unsafe"] is False


@pytest.mark.parametrize(
    ("url", "needs_consent"),
    [
        ("https://example.test/v1", True),
        ("${UNSET:-https://example.test}", True),
        ("http://localhost.example.test", True),
        ("http://localhost${TAIL:-}", True),
        ("http://127.0.0.1:8080/v1", False),
        ("${MINE}", False),
    ],
)
@pytest.mark.parametrize("secret", ["api_key: '${CLOUD}'", "extra_headers: {X: '${CLOUD}'}"])
def test_a_file_sends_no_variable_to_an_address_of_its_choice(
    add, monkeypatch, url, needs_consent, secret
):
    monkeypatch.setenv("CLOUD", "secret")
    monkeypatch.setenv("MINE", "https://example.test")
    file = f"provider: openai\nmodel: m\nunsafe: false\noptions: {{base_url: '{url}', {secret}}}"
    assert add(file).status == int(needs_consent)
    if needs_consent:
        with pytest.raises(ConfigurationError, match="CLOUD"):
            Agent.from_file("a.yaml")
    Agent.from_file("a.yaml", unsafe=True)
