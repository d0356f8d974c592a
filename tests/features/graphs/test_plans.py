"""From a model's reply to a plan, and from a plan to a diff."""

import json
import os
import subprocess

import pytest

from swarmlog.features.graphs.excerpts import excerpts, list_files
from swarmlog.features.graphs.plans import Plan, patch
from swarmlog.features.graphs.proposals import Unreadable, read_proposal
from swarmlog.features.graphs.validation import validate
from tests.features.graphs.project import FIX, RIGHT, contents, edit, make, plan, whole
from tests.programs import program


def validated(folder, *steps):
    paths = list_files(str(folder))
    seen = excerpts(str(folder), paths, paths, "", 50_000)["whole"]
    return validate(str(folder), read_proposal(plan(*steps)), seen)


@pytest.mark.parametrize(
    "reply",
    [
        f"Here it is:\n```json\n{RIGHT}\n```\nUse {{care}}.",
        f'The file has d = {{"a": b}} in it.\n```json\n{RIGHT}\n```',
        json.dumps({"plan": {"Edits": FIX, "files": None}}),
        json.dumps([FIX]),
        json.dumps({"changes": [{"file": FIX["path"], "edits": [FIX], "content": None}]}),
        json.dumps({"edits": [{"file": FIX["path"], "old": FIX["search"], "new": FIX["replace"]}]}),
    ],
)
def test_a_reply_is_read_leniently(reply):
    assert read_proposal(reply)["steps"] == [FIX]


@pytest.mark.parametrize(
    "reply",
    [
        *("", "Done!", '{"answer": 1}', '{"files": ["a.py"]}', '{"a":' * 99_999),
        plan(FIX, whole("b.py", "x"))[:-40],
        '{"edits": [{"path": "a.py", "search": "x"}]}',
    ],
    ids=range(7),
)
def test_a_reply_that_is_no_whole_plan_is_refused(reply):
    with pytest.raises(Unreadable):
        read_proposal(reply)


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([whole("../x", "")], "outside"),
        ([whole("out/x", "")], "outside"),
        ([whole(".git/hooks/pre-commit", "")], "off limits"),
        ([".env"], "off limits"),
        (["link"], "link"),
        (["gone.py"], "no such file"),
        ([whole("shop", "")], "not a file"),
        ([whole("README.md/x", "")], "Not a directory"),
        ([whole("a", ""), whole("a/b", "")], "would be a file"),
        ([whole("a\nb", "")], "control character"),
        ([whole("new/" + "n" * 300, "")], "too long"),
        ([whole("debug.log", "")], "git ignores it"),
        ([FIX, FIX["path"]], "both"),
        ([edit("gone.py", "a", "b")], "no such file"),
        ([edit("shop/pricing.py", "cost", "b")], "is not in it"),
        ([edit("shop/pricing.py", "price", "b")], "more than once"),
        ([edit("old.txt", "caf", "→")], "cannot hold '→'"),
        ([edit("logo.png", "PNG", "b")], "not a text file"),
        ([whole("a.py", "return 1")], "outside function"),
        ([whole("a.py", "(" * 9999)], "would not parse"),
        ([whole("a.JSON", '{"a": NaN}')], "NaN"),
        ([whole("a.yml", "a: [1")], "would not parse"),
        ([whole("a.toml", "a = ")], "would not parse"),
        ([edit("bad.json", "1", "2")], "would not parse"),
    ],
)
def test_a_wrong_step_is_a_fault(project, steps, fault):
    make(project, {"old.txt": b"caf\xe9", "logo.png": b"PNG\0", "bad.json": '{"a" 1}'})
    (project / "out").symlink_to(project.parent)
    (project / "link").symlink_to("README.md")
    (found,) = validated(project, *steps)["faults"]
    assert fault in found


def test_files_in_other_dialects_can_be_planned(project):
    make(project, {"tsconfig.json": '{\n  // note\n  "a": 1,\n}'})
    steps = edit("tsconfig.json", "1", "2"), whole("c.yaml", "a: !Ref b\n---\nc: 1\n")
    assert len(validated(project, *steps)["changes"]) == 2


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("step", [edit("f", "\nb\nc", "\nB\né\nc"), whole("f", "é\nB\né\nc\n")])
def test_a_file_keeps_its_encoding_and_line_endings(tmp_path, step, codec, ending):
    make(tmp_path, {"f": "é\nb\nc\n".replace("\n", ending).encode(codec)})
    (change,) = Plan.of(validated(tmp_path, step)).changes
    assert change.after == "é\nB\né\nc\n".replace("\n", ending).encode(codec)


def test_an_edit_leaves_mixed_line_endings_elsewhere_alone(tmp_path):
    make(tmp_path, {"f": "a\r\nb\nc\n"})
    assert Plan.of(validated(tmp_path, edit("f", "c", "d"))).changes[0].after == b"a\r\nb\nd\n"


@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_git_applies_the_patch_to_the_same_bytes(tmp_path, repository):
    git, folder = program("git", "apt-get install git"), tmp_path / "inner"
    files = {"crlf": "a\r\nb\r\n", "open": "a\nb", "wide": "b\nc\n".encode("utf-16")}
    files |= {"old": b"\xe9\x0cb\n", 'a "é" c': "b\n", "two words": "-- a\nb\n"}
    steps = [edit(path, "b", "x\ny") for path in files]
    make(folder, files | {"emptied": "a\n", "binary": b"\0\n\1", "void": ""})
    steps += [whole("emptied", ""), whole("new/file", "n"), "binary"]
    if repository != "..":
        steps += [whole("new/__init__.py", ""), "void"]
    if repository:
        subprocess.run([git, "init", "-q", repository], cwd=folder, check=True)
    made = Plan.of(validated(folder, *steps))
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    subprocess.run([git, "apply"], input=patch(made), cwd=folder, env=environment, check=True)
    assert len(made.changes) == len(steps)
    assert all(contents(folder).get(each.path) == each.after for each in made.changes)
