"""The manual's links lead somewhere, and each page can be found, also on the site."""

import re
import shutil
import subprocess
import sys

import pytest

from scripts.reference import slug
from tests.docs.pages import DOCS, PAGES, ROOT, name_of


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        assert DOCS not in page.parents or DOCS.resolve() in target.resolve().parents, path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in map(slug, headings), f"{path}#{anchor}"


def test_the_index_and_the_navigation_list_every_page():
    listed = re.findall(r"^- \[.*?\]\((.*?)\)", (DOCS / "index.md").read_text(), re.M)
    navigation = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert navigation == ["index.md", "tutorial.md", *listed]
    assert sorted(navigation) == sorted(str(page.relative_to(DOCS)) for page in PAGES[1:])


def build(folder):
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    return tmp_path


@pytest.mark.slow
def test_the_site_loads_nothing_from_another_host(copy):
    assert (done := build(copy)).returncode == 0, done.stdout + done.stderr
    pages = list((copy / "site").rglob("*.html"))
    assert len(pages) >= len(PAGES) - 1
    for page in pages:
        assert not re.findall(r'<(?!a )\w+ [^>]*(?:src|href)="(?:https?:)?//.*', page.read_text())


@pytest.mark.slow
def test_a_broken_link_or_anchor_fails_the_build(copy):
    with (copy / "docs/tutorial.md").open("a") as page:
        page.write("\n[One](nowhere.md) and [two](index.md#no-such-heading).\n")
    done = build(copy)
    assert done.returncode != 0
    assert "page does not exist" in done.stdout + done.stderr
    assert "anchor does not exist" in done.stdout + done.stderr
