"""Projects with packages of their own, and replies as models really write them."""

import json
import subprocess
import sys

import pytest

from swarmlog.features.graphs.proposals import Unreadable, read_proposal
from tests.features.graphs.project import CHECK, FIX, RIGHT, Told, contents, edit, make, plan, whole

pytestmark = pytest.mark.usefixtures("project")


def test_the_check_has_the_project_s_packages_and_cannot_change_them(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    make(next(project.glob(".venv/lib/*/site-packages")), {"only_here.py": ""})
    make(project, {"node_modules/lint/run": "#!/bin/sh\n", "node_modules/.cache/old": ""})
    (project / "node_modules/lint/run").chmod(0o755)
    for link, target in {".bin/lint": "../lint/run", "@own/shop": "../../shop"}.items():
        (path := project / "node_modules" / link).parent.mkdir()
        path.symlink_to(target)
    before = contents(project)
    steps = [
        "python -c 'import only_here'",
        "lint",
        "grep -q 'price - price' node_modules/@own/shop/pricing.py",
        "mkdir node_modules/.cache",
        "! touch .venv/x",
        "! rm node_modules/lint/run",
        f"! cat {project}/.env",
        f".venv/bin/{CHECK}",
    ]
    told = Told("AutoDebugGraph", RIGHT, RIGHT, RIGHT, check=" && ".join(steps))
    assert told.reply.status == "done", told.reply.error
    assert contents(project) == before


def test_the_registry_is_neither_shown_nor_changed(project, monkeypatch):
    monkeypatch.setenv("AGENTS_HOME", str(project / "home"))
    make(project, {"home/actors/discount.json": '{"api_key": "sk-discount-42"}'})
    told = Told("PlanGenerationGraph", plan(whole("home/actors/new.json", "{}")), RIGHT)
    assert "sk-discount-42" not in told.prompts[0] and "off limits" in told.prompts[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_actor_file_with_its_key_written_out_is_not_shown(project, encoding):
    file = "# discount\nprovider: openai\noptions:\n  api_key: "
    make(project, {"a.yaml": f"{file}sk-42".encode(encoding), "b.yaml": file + "${MY_KEY}"})
    told = Told("PlanGenerationGraph", plan(edit("a.yaml", "openai", "groq")), RIGHT)
    assert "sk-42" not in told.prompts[0] and "${MY_KEY}" in told.prompts[0]
    assert "written out" in told.prompts[1]


@pytest.mark.parametrize("reply", ["It gave `{}`:\n{}", "```json\n{1}\n```\nNow it gives {0}."])
def test_code_that_is_quoted_around_a_plan_does_no_harm(reply):
    assert read_proposal(reply.format('{"total": total}', RIGHT))["steps"] == [FIX]


def test_a_part_of_a_broken_plan_is_not_taken_for_the_whole():
    with pytest.raises(Unreadable):
        read_proposal(f'Here: {{"edits": [{json.dumps(FIX)}] "files": []}}')


@pytest.mark.parametrize(("path", "is_kept"), [("a.js", False), ("README.md", True)])
def test_a_fence_around_a_file_is_taken_off(path, is_kept):
    fenced = "```js\nrun();\n```\n"
    content = read_proposal(plan(whole(path, fenced)))["steps"][0]["content"]
    assert content == (fenced if is_kept else "run();\n")


def test_a_wrong_path_gets_the_right_one():
    told = Told("PlanGenerationGraph", plan(edit("b/pricing.py", "+", "-")), RIGHT)
    assert "Did you mean shop/pricing.py?" in told.prompts[1]


def test_a_dictionary_in_fenced_code_is_not_taken_for_the_reply():
    told = Told("CodeExecutionGraph", 'So:\n```python\nprint(len({"code": "US"}) + 41)\n```', "Ok.")
    assert told.reply.text == "Ok." and "\n42\n" in told.prompts[1]
