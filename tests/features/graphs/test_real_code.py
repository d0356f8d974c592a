"""Long files, other Pythons and encodings, ignored files, and replies that are not quite a plan."""

import json
import sys

import pytest

from swarmlog.features.graphs import copies
from swarmlog.features.graphs.excerpts import excerpts
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.proposals import Unreadable, read_proposal
from swarmlog.features.graphs.validation import validate
from tests.features.graphs.project import CHECK, FIX, RIGHT, Told, edit, make, plan, whole
from tests.features.graphs.test_plans import validated

pytestmark = pytest.mark.usefixtures("project")
PLAN, DEBUG = "PlanGenerationGraph", "AutoDebugGraph"


def body(name, end=""):
    return "".join(f"    {name}_{n} = {n}{end}\n" for n in range(45))


def python(name):
    return f'@cache\ndef {name}(\n    a,\n):\n    """Text.\n\nAt the margin.\n"""\n{body(name)}'


LANGUAGES = {
    "a.py": python,
    "a.ts": lambda name: f"/** Text. */\nexport async function {name}(a) {{\n{body(name, ';')}}}\n",
    "a.go": lambda name: f"func (s *Shop) {name}(a int) {{\n{body(name)}}}\n",
    "a.c": lambda name: f"static int {name}(int a)\n{{\n{body(name, ';')}}}\n",
}
LONG = "\n".join(python(f"step{n}") for n in range(200))


@pytest.mark.parametrize("path", LANGUAGES)
def test_a_definition_that_is_named_is_shown_whole(project, path):
    write = LANGUAGES[path]
    make(project, {path: "\n".join(write(f"step{n}") for n in range(40)), "b.md": "x" * 4000})
    for n in (0, 7, 39):
        shown = excerpts(str(project), ["b.md", path], [], f"Fix `step{n}`.", 2000)["text"]
        assert write(f"step{n}") in shown and len(shown) <= 6000


@pytest.mark.parametrize(
    "wish",
    [
        *("a.py:5000-5200", "./a.py#L5000-L5200", "a.py (lines 5000 to 5200)"),
        {"path": "a.py", "start": 5000, "end": 5200},
    ],
)
def test_the_model_gets_the_lines_and_definitions_that_it_asks_for(project, wish):
    make(project, {"a.py": LONG})
    reads = json.dumps({"read": [wish]}), json.dumps({"read": ["a.py::step150"]})
    told = Told(PLAN, *reads, RIGHT, request="Fix step3.", context_tokens=6000)
    lines = "\n".join(LONG.split("\n")[4999:5200])
    assert "path:120-180" in told.prompts[0]
    assert [lines in each for each in told.prompts] == [False, True, True]
    assert [python("step150") in each for each in told.prompts] == [False, False, True]


@pytest.mark.parametrize("room", [2**20, 0], ids=["copied", "linked"])
def test_a_check_reads_ignored_files_and_the_model_does_not(project, monkeypatch, room):
    monkeypatch.setattr(copies, "_MAX_IGNORED_BYTES", room)
    files = {".gitignore": "_version.py\nout/\n", "shop/_version.py": "TOKEN = 'k-9f8e7d6c'\n"}
    files |= {"shop/__init__.py": "from shop._version import TOKEN\nprint(TOKEN)\n"}
    make(project, files | {"out/data": "some private words\n", "out/.env": "hunter2"})
    (project / "empty").mkdir()
    (project / "link").symlink_to(project / "shop")
    check = f"cat out/data && ! cat out/.env && ls empty link/pricing.py && {CHECK}"
    told = Told(DEBUG, plan(edit("shop/_version.py", "k-", "j-")), RIGHT, check=check)
    assert "The check passes" in told.reply.text
    assert "220.0 != 180" in told.prompts[0] and "git ignores it" in told.prompts[1]
    assert not any(each in "".join(told.prompts) for each in ("9f8e7d6c", "private words"))


@pytest.mark.parametrize(
    "remark",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "/* The other functions stay the same. */",
        "<!-- remaining content omitted -->",
        "[Rest of the document as before]",
        "...",
        "# …",
        '"""... rest of file ..."""',
    ],
)
def test_a_placeholder_for_text_that_is_left_out_is_sent_back(project, remark):
    make(project, {"a.txt": (text := body("x"))})
    for step in (whole("a.txt", f"new\n{remark}\n"), edit("a.txt", text[20:], f"\n{remark}\n")):
        assert "left out" in validated(project, step)["faults"][0]


def test_an_ordinary_remark_is_no_placeholder(project):
    steps = edit("shop/pricing.py", "    return", "    # The rest of the price.\n    return")
    assert validated(project, steps, whole("a.pyi", "def f():\n    ...\n"))["changes"]


@pytest.mark.parametrize(
    "fields",
    [
        {"edits": [], "modifications": [FIX]},
        {"edits": [FIX], "new_files": [whole("a", "b")]},
        {"edits": [FIX], "remove": ["shop/old.py"]},
        {"files": [], "todo": {"shop/a.py": "x = 1"}},
    ],
)
def test_changes_under_an_unknown_key_are_sent_back(fields):
    with pytest.raises(Unreadable, match=list(fields)[1]):
        read_proposal(json.dumps(fields))


HUNK = (
    "@@ -1,9 +1,9 @@\n def discounted(price, percent):\n"
    "-    return price + price * percent / 100\n+    return price - price * percent / 100\n"
)
DIFF = f"--- a/shop/pricing.py\n+++ b/shop/pricing.py\n{HUNK}"
DRAFT = f"```json\n{plan(whole('draft', 'x'))}\n```"


@pytest.mark.parametrize(
    "reply",
    [
        f'A 5" screw:\n{{"summary": "a,]", "edits": [{json.dumps(FIX)[:-1]},}},\n],}}',
        json.dumps({"edits": [FIX], "notes": ["Be careful."], "touched": [FIX["path"]]}),
        f"<think>{DRAFT}</think>{RIGHT}",
        f"Perhaps:\n{DRAFT}\n</think>\n{RIGHT}",
        f"<think>\n{DIFF.replace('- price', '* price')}</think>\n{DIFF}",
        f"Subtract:\n```diff\ndiff --git a/x b/x\nindex 12..34 100644\n{DIFF}```\n- It is done.",
        DIFF.replace("@@ -1,9 +1,9 @@", "@@ ... @@").replace("\n", "\r\n"),
        json.dumps({"summary": "Subtract.", "patch": DIFF}),
        json.dumps({"edits": [{"path": FIX["path"], "diff": HUNK}]}),
    ],
    ids=range(9),
)
def test_a_reply_that_is_plainly_meant_gives_the_plan(project, reply):
    found = validate(str(project), read_proposal(reply), {})
    assert found.get("changes") == validated(project, FIX)["changes"], found


def test_a_diff_creates_deletes_and_tells_equal_lines_apart(project):
    make(project, {"a": "x\nx\nx\nend"})
    diff = (
        "--- a/a\n+++ b/a\n@@ -0,0 +1 @@\n+top\n@@ -2 +3 @@\n-x\n+y\n"
        "@@ -4 +5 @@\n-end\n\\ No newline at end of file\n+End\n"
        '--- /dev/null\n+++ b/b.json\n@@ -0,0 +1 @@\n+{"files": []}\n'
        "--- a/README.md\n+++ /dev/null\n@@ -1 +0,0 @@\n-# Shop\n"
    )
    made = Plan.of(validate(str(project), read_proposal(diff), {}))
    after = {"a": b"top\nx\ny\nx\nEnd\n", "b.json": b'{"files": []}\n', "README.md": None}
    assert {each.path: each.after for each in made.changes} == after


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{RIGHT}",
        DIFF.replace("b/shop/pricing", "b/shop/prices"),
        f"diff --git a/a b/b\nrename from a\nrename to b\ndiff --git a/x b/x\n{DIFF}",
        f"{DIFF}def unmarked():\n+    pass\n",
    ],
)
def test_a_part_of_a_diff_or_a_draft_is_not_taken_for_the_whole(reply):
    with pytest.raises(Unreadable):
        read_proposal(reply)


@pytest.mark.parametrize(
    ("path", "head"),
    [
        ("a.py", "#!/bin/python\n# -*- coding: cp1251 -*-\n"),
        ("a.xml", '<?xml version="1.0" encoding="windows-1251"?>\n'),
    ],
)
def test_a_file_is_read_and_written_in_the_encoding_that_it_declares(project, path, head):
    make(project, {path: f"{head}x = 'Привет'\n".encode("cp1251")})
    assert "Привет" in excerpts(str(project), [path], [], "", 1000)["text"]
    steps = edit(path, "Привет", "Пока"), whole(f"new/{path}", f"{head}x = 'Пока'\n")
    afters = [each.after for each in Plan.of(validated(project, *steps)).changes]
    assert afters == [f"{head}x = 'Пока'\n".encode("cp1251")] * 2


GENERIC = "def f[T](a: T) -> T:\n    return a\n"


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nrequires-python = ">=3.12,<3.15"\n'},
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.12"\n'},
        {".python-version": "3.13.1\n", "pyproject.toml": 'requires-python = ">=3.9"\n'},
        {".venv/pyvenv.cfg": "version_info = 3.12.1\n", ".gitignore": ".venv\n"},
        {"shop/a.py": "type Id = int\n"},
    ],
)
def test_a_newer_python_of_the_project_decides_what_parses(project, files):
    make(project, files)
    assert "changes" in validated(project, whole("shop/a.py", GENERIC))


def test_it_still_finds_faults_and_so_does_an_older_one(project):
    make(project, {".python-version": "3.12", "old/.python-version": "3.9"})
    steps = whole("a.py", f"{GENERIC}x = = 1\n"), whole("b.py", "return 1\n")
    steps += (whole("old/c.py", "match 1:\n    case 1: pass\n"),)
    first, second, third = validated(project, *steps)["faults"]
    assert "line 3" in first and "outside function" in second and "is 3.9" in third
    if sys.version_info < (3, 12):
        assert validated(project, whole("old/c.py", GENERIC))["faults"]


def test_code_for_a_newer_python_is_parsed_and_never_run(project):
    make(project, {".python-version": "3.14"})
    code = f"from __future__ import annotations\nwhile True: pass\n{GENERIC}"
    assert "changes" in validated(project, whole("a.py", code))


def test_an_encoding_that_is_not_declared_is_detected_and_kept(project):
    text = "// Привет, это расчёт цены заказа\nint price = 1;\n"
    make(project, {"a.c": text.encode("cp1251")})
    (change,) = Plan.of(validated(project, edit("a.c", "Привет", "Пока"))).changes
    assert change.after == text.replace("Привет", "Пока").encode("cp1251")


@pytest.mark.parametrize("graph", [PLAN, DEBUG])
def test_asking_for_files_is_no_attempt_and_has_an_end(graph):
    read, wrong = '{"read": ["shop/pricing.py"]}', plan(edit("shop/pricing.py", "absent", ""))
    assert Told(graph, wrong, *[read] * 8, wrong, RIGHT).reply.status == "done"
    assert len(Told(graph, *[read] * 20).prompts) == (12 if graph == PLAN else 11)


def test_the_secrets_that_a_check_prints_are_withheld_and_its_reports_are_not(project):
    files = {".gitignore": "local/\n", "local/a.py": "PASSWORD = 'horse-battery'\n"}
    files |= {"local/settings.xml": "<server><password>open-sesame</password></server>"}
    files |= {"local/junit.xml": '<?xml version="1.0"?><testsuites>\nassert one == two\n'}
    make(project, files | {"local/b.txt": "private words\n"})
    (project / "discount.txt").symlink_to(project / "local/b.txt")
    check = f"cut -d= -f2 local/a.py; grep -o 'open[a-z-]*' local/s*; cat local/j*; {CHECK}"
    prompts = "".join(Told(DEBUG, '{"read": ["discount.txt"]}', RIGHT, check=check).prompts)
    assert "assert one == two" in prompts
    assert not any(each in prompts for each in ("horse-battery", "open-sesame", "private words"))


@pytest.mark.parametrize(
    "remark", ["# keep all below as is", "pass  # etc.", "// f1 to f9 go here"]
)
def test_any_remark_in_the_place_of_half_a_program_is_sent_back(project, remark):
    make(project, {"a.c": body("x")})
    assert "left out" in validated(project, whole("a.c", f"new\n{remark}\n"))["faults"][0]
    assert "changes" in validated(project, whole("a.c", f"{remark}\nnew\n"))


def test_a_plan_in_two_parts_is_sent_back_and_a_draft_is_passed_over():
    first, second = (f"```json\n{each}\n```\n" for each in (plan(whole("a.txt", "x")), RIGHT))
    with pytest.raises(Unreadable, match="several plans"):
        read_proposal(first + second)
    assert read_proposal(second.replace("- price", "* price") + second)["steps"] == [FIX]
