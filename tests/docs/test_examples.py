"""Each page's Python blocks make one program, which runs and passes mypy and pyright."""

import ast
import json
import logging
import os
import re
import runpy
import subprocess
import sys

import pytest

from tests import programs
from tests.docs.pages import PAGES, ROOT, TUTORIAL, blocks, name_of, offline, program, saved
from tests.providers.server import server

__all__ = ["server"]

PROGRAMS = {name_of(page): code for page in PAGES if (code := program(page))}
LASTING = re.compile(r"set_tracer_provider|os\.environ|logging\.")
"""Such a program changes its process for good, so it gets one of its own."""


def starts_ray(code):
    opened = [ast.unparse(each) for each in ast.walk(ast.parse(code)) if type(each) is ast.withitem]
    return any(each.startswith("Runtime(") and "'inline'" not in each for each in opened)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.ray] if starts_ray(code) else [])
        for name, code in PROGRAMS.items()
    ],
)
def test_a_pages_examples_run(name, tmp_path, server, monkeypatch, caplog):
    offline(server, monkeypatch)
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / f"{name}.py").write_text(code := PROGRAMS[name])
    if starts_ray(code) or LASTING.search(code):
        done = subprocess.run([sys.executable, path], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    else:
        runpy.run_path(str(path), run_name="__main__")
        assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_example_escapes_the_tests(page):
    other = {"console", "diff", "js", "json", "markdown", "sh", "sql", "text", "toml", "ts", "yaml"}
    known = {"python", *other} | ({"pyi"} if "`make docs` writes" in page.read_text() else set())
    assert {each.language for each in blocks(page)} <= known
    assert page == TUTORIAL or not any(each.file for each in blocks(page))
    assert not re.search(r"# (type|pyright|mypy):", program(page))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds each page's program, and each version of the tutorial's files."""
    sources, files = {f"{name}.py": code for name, code in PROGRAMS.items()}, {}
    for each in blocks(TUTORIAL):
        if each.file:
            sources[f"tutorial_{each.line}.py"] = files[each.file] = saved(each, files)
    folder = tmp_path_factory.mktemp("examples")
    for name, code in (sources | files).items():
        (folder / name).write_text(code)
    return folder


def check(*command):
    # Without the variable, pyright's wrapper asks PyPI whether there is a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_mypy_accepts_the_examples(folder):
    check("mypy", "--strict", *sorted(folder.glob("*.py")))


@pytest.mark.slow
def test_pyright_accepts_the_examples(folder):
    programs.program("node", "apt-get install nodejs")
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    check("pyright", "--warnings", "--pythonpath", sys.executable, "--project", folder)
