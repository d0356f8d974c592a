"""A reader who follows the tutorial sees what it shows."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import TUTORIAL, blocks, offline, saved
from tests.providers.server import server

__all__ = ["server"]

ID = r"\b[0-9a-f]{24}\b"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def pattern(shown):
    """Ids and times may differ, and a line of `…` stands for one or more lines."""
    parts = re.split(f"({ID}|{TIME}|…\n)", shown)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [
        "(?:.*\n)+" if each == "…\n" else f"({ID})" if re.match(ID, each) else TIME
        for each in parts[1::2]
    ]
    return "".join(parts)


def run(command):
    done = subprocess.run(
        ["bash", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout + ("Killed\n" if done.returncode == -signal.SIGKILL else "")


@pytest.mark.slow
def test_each_command_prints_what_is_shown(tmp_path, server, monkeypatch):
    offline(server, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    files, ids, printed = {}, {}, ""
    for block in blocks(TUTORIAL):
        if block.file:
            assert not server.requests, "Only the last step may need a key."
            files[block.file] = saved(block, files)
            Path(block.file).write_text(files[block.file])
        elif block.language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block.code, re.M):
                if command.startswith("export "):
                    monkeypatch.setenv(*command.removeprefix("export ").split("="))
                    continue
                printed = run(re.sub(ID, lambda found: ids[found[0]], command))
                found = re.fullmatch(pattern(shown), printed)
                assert found, f"$ {command}\n{printed}"
                ids.update(zip(re.findall(ID, shown), found.groups(), strict=True))
    assert (len(server.requests), printed) == (1, "An answer.\n")
