import hashlib
import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from swarmlog import Agent, ConfigurationError
from tests.cli.conftest import ROOT
from tests.features.actor_files.conftest import MOCK
from tests.features.actor_files.editor_schema import editor_schema

MINIMAL = "# The least\nprovider: openai\nmodel: gpt-4\n"
FULL = """\
graph: ToolAgentGraph
provider: openai
model: gpt-4
tools:
  - name: code_search
    description: Search codebase for patterns
  - name: file_reader
    description: Read file contents
  - name: tool_name
    description: What the tool does
    parameters:
      param1: string
      param2: number
options:
  temperature: 0.5
  max_tokens: 4000
  top_p: 0.9
  frequency_penalty: 0.0
  presence_penalty: 0.0
  stop: ["```", "\\n\\n"]
  system_prompt: |
    Sé breve 🙂
    Two lines.
context:
  Project_Type: web_app
  answer: no
  since: 2026-01-31
"""
PARSED = YAML(typ="safe").load(FULL.replace("2026-01-31", "'2026-01-31'"))
SAVED = {
    "bom.yaml": FULL.encode("utf-8-sig"),
    "crlf.yml": FULL.replace("\n", "\r\n"),
    "le.yaml": FULL.replace("\n", "\r\n").encode("utf-16"),
    "be.YAML": ("\ufeff" + FULL).encode("utf-16-be"),
    "marked.yaml": f"%YAML 1.2\n---\n{FULL}...\n",
    "case.yaml": FULL.replace("provider: openai", "Provider: OpenAI")
    .replace("graph: ToolAgentGraph", "GRAPH: toolagentgraph")
    .replace("name: code_search", "Name: Code_Search")
    .replace("temperature", "Temperature"),
    "tabs.json": json.dumps(PARSED, indent="\t", separators=(",", ":\t")),
    "dense.json": json.dumps(PARSED, separators=(",", ":"), ensure_ascii=False).encode("utf-16"),
    "json.txt": json.dumps(PARSED, indent="\t").encode("utf-8-sig"),
}


def digest(config):
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def test_the_hash_is_that_of_the_canonical_json(shown):
    known = "7c1e1898332568332995eaff426a76a9d46fedf4f8d585e3ca9c0b405f89c3f2"
    assert shown(MINIMAL)["hash"] == known
    assert shown('{"model": "gpt-4", "provider": "openai"}', file="a.json")["hash"] == known


@pytest.mark.parametrize("name", ["a.yaml", *SAVED])
def test_a_file_gives_one_actor_however_it_is_saved(shown, name):
    about = shown(SAVED.get(name, FULL), file=name)
    assert (about["config"], about["hash"]) == (PARSED, digest(PARSED))
    assert about["config"]["context"]["answer"] == "no"


def test_a_file_is_an_agent(write):
    agent = Agent.from_file(write(FULL, "helper.yml"))
    assert (type(agent), agent.name, agent.model_name) == (Agent, "helper", "openai/gpt-4")
    assert agent.options == {k: v for k, v in PARSED["options"].items() if k != "system_prompt"}
    assert agent.instructions == (
        "Sé breve 🙂\nTwo lines.\n\n"
        "Context:\n- Project_Type: web_app\n- answer: no\n- since: 2026-01-31"
    )
    assert [each.external for each in agent.tools.values()] == [False, False, True]
    assert agent.tools["code_search"].description == "Search codebase for patterns"
    assert agent.tools["tool_name"].schema == {
        "type": "object",
        "properties": {"param1": {"type": "string"}, "param2": {"type": "number"}},
        "required": ["param1", "param2"],
    }
    assert Agent.from_file("helper.yml", name="other").name == "other"


def test_anchors_merge_and_numbers_keep_their_spelling_as_names(shown):
    config = shown(
        "provider: mock\nmodel: 4.10\ntools:\ncontext:\n  a: &a {x: 1, y: 2}\n  b: {<<: *a, y: 3}\n"
    )["config"]
    assert (config["model"], config["context"]["b"]) == ("4.10", {"x": 1, "y": 3})


@pytest.mark.parametrize(
    ("parameters", "fields", "required"),
    [
        ("{type: string}", ["type"], ["type"]),
        ("{type: object, n: integer}", ["type", "n"], ["type", "n"]),
        ("{n: {type: integer, minimum: 1}, s: Str}", ["n", "s"], ["n", "s"]),
        ("{type: object, properties: {n: {type: integer}}}", ["n"], None),
        ("{properties: {type: {type: string}}, required: [type]}", ["type"], ["type"]),
    ],
)
def test_parameters_are_shorthand_or_a_schema(write, parameters, fields, required):
    agent = Agent.from_file(write(f"{MOCK}tools: [{{name: t, parameters: {parameters}}}]"))
    schema = agent.tools["t"].schema
    assert (list(schema["properties"]), schema.get("required")) == (fields, required)


@pytest.mark.parametrize(
    ("content", "first_line"),
    [
        ("model: gpt-4", "ERROR: Configuration missing required field 'provider'"),
        ("", "ERROR: Configuration missing required field 'provider'"),
        ("provider: openai\nmodel:", "ERROR: Configuration missing required field 'model'"),
        ("provider: invalid\nmodel: x", "ERROR: Unknown provider 'invalid'"),
        (
            f"{MOCK}unsafe: true",
            "ERROR: Configuration appears unsafe. Add --unsafe flag to confirm.",
        ),
    ],
)
def test_the_fixed_messages(add, content, first_line):
    assert add(content).error().splitlines()[0] == first_line


def test_a_parse_error_gives_the_parser_s_reason_and_place(add):
    assert add('{\n"provider"}', file="a.json").error() == (
        "ERROR: Failed to parse configuration: Expecting ':' delimiter (line 2, column 11)\n"
    )


BOMB = "context:\n  a0: &a0 [xxxxxxxx]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
BAD = [
    ("provder: mock\nmodel: m", "Unknown key 'provder'", "line 1", "Did you mean 'provider'?"),
    ("model: m\nProvider: opnai", "Unknown provider 'opnai'", "line 2", "'openai'?"),
    (f"{MOCK}graph: ToolAgent", "Unknown graph 'ToolAgent'", "line 3", "'ToolAgentGraph'?"),
    (f"{MOCK}options:\n  temprature: 1", "'options.temprature'", "line 4", "'temperature'?"),
    (f"{MOCK}temperature: 1", "line 3", "belongs under 'options'"),
    (f"{MOCK}options:\n  tools: []", "line 4", "belongs at the top"),
    (f"{MOCK}options:\n  temperature: 0,7", "Invalid 'temperature'", "line 4", "number"),
    (f"{MOCK}options:\n  max_tokens: ${{N:-many}}", "Invalid 'max_tokens'", "line 4"),
    (f"{MOCK}options:\n  max_tokens: yes", "Invalid 'max_tokens'", "line 4"),
    (f"{MOCK}options:\n  max_tokens: true", "Invalid 'max_tokens'", "line 4"),
    (f"{MOCK}options: [1]", "Invalid 'options'", "line 3"),
    ("provider: anthropic\nmodel: m\noptions:\n  seed: 1", "has no option 'seed'", "line 4"),
    (f"{MOCK}options:\n  check: make", "no option 'check'", "AutoDebugGraph"),
    (f"{MOCK}options:\n  allowed_hosts: [a]", "http_request", "line 4"),
    (f"{MOCK}tools: [http_request]\noptions:\n  allowed_hosts: ['http://a/']", "host:port"),
    (f"{MOCK}graph: BasicChatGraph\ntools: [a]", "cannot use tools", "ToolAgentGraph"),
    (f"{MOCK}tools:\n- name: a\n  descripton: b", "'tools[0].descripton'", "'description'?"),
    (f"{MOCK}tools:\n- description: b", "missing required field 'name'", "line 4"),
    (f"{MOCK}tools:\n- a\n- a", "'a' is listed twice", "line 5"),
    (f"{MOCK}tools:\n- a b", "Invalid 'name'", "line 4"),
    (f"{MOCK}tools:\n- name: a\n  parameters: {{p: strng}}", "'p'", "line 5", "'string'?"),
    (f"{MOCK}tools:\n- name: a\n  parameters: {{p: {{type: 1}}}}", "JSON Schema", "line 5"),
    (f"{MOCK}\n{MOCK}", "Failed to parse", "'provider' of line 1 is repeated", "line 4"),
    (f"{MOCK}Model: b", "'Model' is repeated", "line 3"),
    ('{"model": "a",\n"model": "b"}', "'model' of line 1 is repeated", "line 2"),
    (f"{MOCK}---\n{MOCK}", "Failed to parse", "single document", "line 3"),
    (f"{MOCK}options:\n\tseed: 1", "Failed to parse", "line 4, column 1"),
    (f"{MOCK}context: !!python/object/apply:os.getcwd []", "tags are not supported", "line 3"),
    (f"{MOCK}context: &a {{a: *a}}", "nests more than 64"),
    (f"{MOCK}context: {'[' * 50_000}", "nests more than 64"),
    (MOCK + BOMB, "aliases expand past"),
    (MOCK + "#" * 2**20, "over the limit"),
    (f"{MOCK}# é".encode("latin-1"), "not UTF-8", "line 3"),
    (f"{MOCK}\x01", "Failed to parse", "line 3"),
    ("provider:\xa0mock\nmodel: m", "no-break space on line 1"),
    (f"{MOCK}options:\n\xa0\xa0seed: 1", "no-break space", "line 4"),
    ("provider:mock", "a space after each colon"),
    (f"{MOCK}context:\n  a: ${{A:-${{B}}}}", "inside another", "line 4"),
]


@pytest.mark.parametrize("case", BAD, ids=[each[1] for each in BAD])
def test_a_bad_file_gets_one_error_and_changes_nothing(agents, add, shown, case):
    before = shown(MOCK)
    error = add(case[0], "--update", "--unsafe").error()
    assert all(part in error for part in case[1:]), error
    assert agents("actor", "list", "--json").json == [before]


def test_a_missing_file_is_named():
    with pytest.raises(ConfigurationError, match=r"none\.yaml cannot be read: No such file"):
        Agent.from_file("none.yaml")


def test_the_schema_for_editors_is_current():
    """Renew it with: python -m tests.features.actor_files.editor_schema > docs/actor.schema.json"""
    assert json.loads((ROOT / "docs/actor.schema.json").read_text()) == editor_schema()


def test_the_schema_for_editors_takes_good_files_alone():
    Draft202012Validator.check_schema(editor_schema())
    is_valid = Draft202012Validator(editor_schema()).is_valid
    examples = [YAML(typ="safe").load(each) for each in (ROOT / "examples/actors").glob("*.yaml")]
    assert all(map(is_valid, [PARSED, *examples, PARSED | {"options": {"seed": "${N:-1}"}}]))
    wrong = [{"provder": "x"}, {"provider": "x"}, {"options": {"context_tokens": 1}}]
    assert not any(is_valid(PARSED | each) for each in wrong)


@pytest.mark.parametrize(
    ("name", "graph", "flags"),
    [
        ("reviewer", "ToolAgentGraph", []),
        ("planner", "PlanGenerationGraph", []),
        ("debugger", "AutoDebugGraph", ["--unsafe"]),
    ],
)
def test_the_examples_register(shown, name, graph, flags):
    path = ROOT / f"examples/actors/{name}.yaml"
    assert shown(path.read_text(), *flags)["descriptor"]["type"] == graph
    assert Agent.from_file(path, unsafe=bool(flags)).instructions
