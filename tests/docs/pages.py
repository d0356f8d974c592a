"""The manual's pages, and the code in them."""

import re
import socket
from pathlib import Path
from typing import NamedTuple

from swarmlog.definitions.providers import PROVIDERS
from tests.providers.server import KEY

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
_FENCE = re.compile(r'^ *```(\w*)(?: title="([\w.]+)")?(.*)\n((?s:.*?))^ *```$', re.M)


class Block(NamedTuple):
    language: str
    file: str | None
    """The file that a reader saves the block as."""
    code: str
    line: int


def name_of(page):
    return re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/"))


def blocks(page):
    text = page.read_text()
    return [
        Block(each[1] + each[3], each[2], each[4], text.count("\n", 0, each.start(4)) + 1)
        for each in _FENCE.finditer(text)
    ]


def program(page):
    """The page's Python blocks as a reader would paste them, each line at its line in the page."""
    code = ""
    for each in blocks(page):
        if each.language == "python" and not each.file:
            code += "\n" * (each.line - 1 - code.count("\n")) + each.code
    return code


def saved(block, files):
    """The file's text after a reader has saved a Python block as it, or made a diff's changes."""
    if block.language == "python":
        return block.code
    lines = block.code.splitlines()
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[0] != mark) for mark in "+-")
    assert files[block.file].count(old) == 1, f"The diff at line {block.line} does not apply."
    return files[block.file].replace(old, new)


def offline(server, monkeypatch):
    """Send every provider's requests to the local server, and all others to a closed port."""
    server.default = "An answer."
    for provider in PROVIDERS.values():
        if provider.url_variable:
            monkeypatch.setenv(provider.url_variable, server.url)
            for variable in provider.key_variables:
                monkeypatch.setenv(variable, KEY)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    for variable in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, proxy)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
