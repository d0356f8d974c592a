"""The folds do no I/O, and give the same state whenever they run."""

import ast
from pathlib import Path

import pytest

from swarmlog import projections

FILES = sorted(Path(projections.__file__).parent.rglob("*.py"))
IMPURE = {"Log", "read_all", "read_pages", "ambient", "new_id", "loading", "stores", "open"}
IMPURE |= {"asyncio", "datetime", "logging", "os", "pathlib", "random", "secrets", "time", "uuid"}
ALLOWED = {
    "loading.py": {"Log", "read_pages", "async"},
    "reply.py": {"async"},  # `File.read` awaits the function that its session handle gives it.
    "snapshot.py": {"pathlib"},  # It reads the folds' own source, for their version.
}


def impurities(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.AsyncFunctionDef):
            yield "async"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", ""), *(each.name for each in node.names)]
            yield from IMPURE.intersection(".".join(names).split("."))
        elif isinstance(node, ast.Name) and node.id == "open":
            yield "open"
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "erase"):
            yield from ["a write"] * (getattr(node.value, "id", None) == "log")


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_only_the_loader_touches_a_log_and_it_only_reads(file):
    assert set(impurities(file)) == ALLOWED.get(file.name, set())
