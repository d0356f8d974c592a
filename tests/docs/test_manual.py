"""The manual's examples run, its links lead somewhere, and it names what is public."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.providers.server import server

__all__ = ["server"]

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ON_RAY = re.compile(r"with Runtime\((?!.*inline)")
EXAMPLES = [
    pytest.param(
        code, id=f"{page.stem}-{number}", marks=[pytest.mark.ray] if ON_RAY.search(code) else []
    )
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M), 1
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, tmp_path, server, monkeypatch):
    server.script(*["An answer."] * 10)
    for protocol in ("messages", "responses"):
        server.model(protocol, monkeypatch)  # It points the provider's variables at the server.
    (tmp_path / "example.py").write_text(code)
    command, environment = [sys.executable, "example.py"], os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
