import pytest

from swarmlog import Agent, ConfigurationError
from tests.features.actor_files.conftest import MOCK

FILE = """\
provider: openai
model: ${MODEL_NAME:-gpt-4}
options:
  api_key: ${OPENAI_API_KEY}
  temperature: ${TEMPERATURE:-0.7}
  max_tokens: ${MAX_TOKENS:-4000}
"""
SECRET = "sk-4f9a1c77e2b04d6f"


def test_variables_are_read_when_the_actor_runs_and_take_their_field_s_type(shown, monkeypatch):
    about = shown(FILE)
    assert about["config"]["options"]["api_key"] == "${OPENAI_API_KEY}"
    monkeypatch.setenv("OPENAI_API_KEY", "123")
    monkeypatch.setenv("TEMPERATURE", "")
    monkeypatch.setenv("MAX_TOKENS", "12")
    agent = Agent.from_file("a.yaml")
    assert agent.model_name == "openai/gpt-4"
    assert agent.options == {"api_key": "123", "temperature": 0.7, "max_tokens": 12}
    assert shown(FILE) == about


def test_a_variable_s_content_is_only_text(write, monkeypatch):
    monkeypatch.setenv("A", "x\nunsafe: true\n${B}")
    agent = Agent.from_file(write(MOCK + 'context:\n  "${A}": <${A}> $${A} $A\n'))
    assert agent.instructions == "Context:\n- ${A}: <x\nunsafe: true\n${B}> ${A} $A"


@pytest.mark.parametrize(
    ("reference", "message"),
    [("${ABSENT}", "ABSENT is not set."), ("${EMPTY:?pick one}", "EMPTY is not set: pick one")],
)
def test_a_missing_variable_is_named(agents, add, monkeypatch, reference, message):
    monkeypatch.setenv("EMPTY", "")
    assert add(f"provider: mock\nmodel: {reference}").status == 0
    assert message in agents("tell", "hi", "--actor", "a").error()
    with pytest.raises(ConfigurationError, match=r"'model' in a\.yaml, line 2"):
        Agent.from_file("a.yaml")


def test_any_value_may_be_open_when_the_actor_is_added(shown):
    about = shown(
        "provider: ${P}\nmodel: ${M}\ngraph: ${G}\nunsafe: ${U}\n"
        "tools:\n- ${T}\n- name: ${V}\n  parameters:\n    p: ${W}\n"
        "options:\n  seed: ${S}\n  base_url: ${B}\n  stop:\n  - ${X}\n  context_tokens: 900\n"
    )
    assert (about["config"]["graph"], about["descriptor"]) == ("${G}", None)


@pytest.mark.parametrize("key", [SECRET, "${KEY}", f"${{ABSENT:-{SECRET}}}"])
def test_a_key_reaches_its_server_and_nothing_else(agents, add, server, monkeypatch, folder, key):
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    server.script("Hello.")
    file = (
        f"provider: openai\nmodel: gpt-4\noptions:\n  base_url: {server.url}\n"
        f"  api_key: {key}\n  extra_headers:\n    X-Pass: Bearer {key}\n"
    )
    runs = [
        add(file),
        agents("tell", "hi", "--actor", "a", "--session", "s"),
        agents("actor", "show", "a"),
        agents("actor", "list", "--json"),
        agents("log", "s", "--json"),
    ]
    assert [each.status for each in runs] == [0] * 5
    (seen,) = server.requests
    assert seen.protocol == "chat"
    assert seen.headers["authorization"] == seen.headers["x-pass"] == f"Bearer {SECRET}"
    stored = b"".join(
        each.read_bytes() for each in folder.glob(".swarmlog/log.db*") if each.is_file()
    )
    assert b"extra_headers" in stored
    assert SECRET not in f"{runs}{stored}"


def test_a_key_from_the_environment_never_goes_to_a_file_s_address(
    agents, write, server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    server.script("Hello.")
    file = write(f"provider: openai\nmodel: gpt-4\noptions:\n  base_url: {server.url}\n")
    assert agents("tell", "hi", "--actor", file).out == "Hello.\n"
    assert SECRET not in str(server.requests)


@pytest.mark.parametrize(
    "rest",
    [
        f"options: {{api_key:{SECRET}}}",
        f"options:\n  api_key: {SECRET}\n  api_key: {SECRET}",
        f'options:\n  api_key: "{SECRET}',
        f"options:\n  api_key: {SECRET}: x",
        f"options:\n  api_key: *{SECRET}",
        f"options:\n  api_key: !{SECRET}",
        f"options:\n  api_key: [{SECRET}]",
        f"options:\n  apikey: {SECRET}",
        f"options:\n  base_url: https://me:{SECRET}@example.test",
        "options:\n  temperature: ${KEY}",
        "graph: ${KEY}",
        "context:\n  a: ${OPENAI_API_KEY}",
        "options:\n  system_prompt: Use ${GITHUB_TOKEN}",
    ],
)
def test_no_error_quotes_a_secret(agents, write, monkeypatch, rest):
    for name in ("KEY", "OPENAI_API_KEY", "GITHUB_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    assert SECRET not in agents("tell", "hi", "--actor", write(MOCK + rest)).error()
