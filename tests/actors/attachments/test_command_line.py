import asyncio
import errno
from pathlib import Path

import pytest

from swarmlog import Agent, Runtime, ToolContext, tool
from swarmlog.cli.conversation import save_new
from swarmlog.testing import ScriptedModel
from tests.cli.conftest import agents, folder, spawn
from tests.puppet import Puppet, script, use

__all__ = ["agents", "folder", "spawn"]

APP = "--app", "tests.actors.attachments.test_command_line:writer"
ECHO = "--actor", "mock/echo"


def write(context: ToolContext, name: str, text: str, token: str = "") -> str:
    context.attach(name, text.encode())
    return "Written."


@tool(approval=True)
def sign() -> str:
    return "Signed."


def forbid_renaming() -> str:
    def refuse(*_):
        raise OSError(errno.EPERM, "This file system cannot rename")

    Path.replace = refuse  # Only in the command's own process.
    return "Forbidden."


writer = Agent("writer", Puppet(), tools=[write, sign])
in_place = Agent("writer", Puppet(), tools=[write, forbid_renaming], settings={"skip_rename": True})


def test_tell_attaches_files_with_or_without_text(agents, folder):
    (folder / "a.csv").write_text("Code;Price\n007;1,50\n")
    (folder / "b.txt").write_bytes("Grüße".encode("cp1252"))
    ran = agents("tell", "Read.", "--file", "a.csv", "--file", "b.txt", "--session", "s", *ECHO)
    assert "| 007 | 1,50 |" in ran.out and "Grüße" in ran.out
    assert "WARNING: 'b.txt'" in ran.err and "[a.csv, 20 bytes]" in agents("log", "s").out
    assert "| 007 | 1,50 |" in agents("tell", "--file", "a.csv", *ECHO).out
    assert "'c.txt': there is no such file" in agents("tell", "--file", "c.txt", *ECHO).error()


def test_a_replys_file_is_saved_once_and_overwrites_nothing(agents, folder):
    (folder / "a.txt").write_text("Mine.")
    text = script(use("write", name="../a.txt", text="New."), use("sign"))
    waiting = agents("tell", text, *APP)
    assert f"Saved {folder / 'a (2).txt'}" in waiting.err
    assert agents(*waiting.offered("approve")).status == 0
    saved = {each.name: each.read_text() for each in folder.glob("*.txt")}
    assert saved == {"a.txt": "Mine.", "a (2).txt": "New."}


@pytest.mark.parametrize("named", [[], ["s"]])
def test_resume_saves_files_too(agents, folder, named):
    async def abandon():
        stuck = Agent("writer", ScriptedModel(["never"], delay=600))
        async with Runtime(stuck, runtime="inline", resume=False, drain=0) as runtime:
            await runtime.session("s").start(script(use("write", name="a.txt", text="New.")))

    asyncio.run(abandon())
    assert f"Saved {folder / 'a.txt'}" in agents("resume", *named, *APP).err
    assert (folder / "a.txt").read_text() == "New."


def test_skip_rename_holds_for_a_replys_files(spawn, folder):
    text = script(use("forbid_renaming"), use("write", name="a.txt", text="New."))
    assert spawn("tell", text, "--no-stdin", "--app", f"{__name__}:in_place").wait() == 0
    assert (folder / "a.txt").read_text() == "New."


def test_chat_saves_files_too(agents, folder):
    typed = script(use("write", name="a.txt", text="New.")) + "\n"
    assert f"Saved {folder / 'a.txt'}" in agents("chat", *APP, piped=typed.encode()).err
    assert (folder / "a.txt").read_text() == "New."


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reports/2026/a.pdf", "a.pdf"),
        ("..\\.env", "env"),
        ("..", "file"),
        ("-rf\n\0\ud800.txt", "rf___.txt"),
        ("é" * 300 + ".pdf", "é" * 100 + ".pdf"),
    ],
    ids=range(5),
)
def test_a_name_is_only_ever_a_base_name(folder, name, expected):
    assert save_new(name, b"x") == folder / expected


def test_a_link_is_not_followed(folder):
    (folder / "a.txt").symlink_to(folder / "elsewhere")
    assert save_new("a.txt", b"x").name == "a (2).txt"
    assert not (folder / "elsewhere").exists()


def test_markers_show_on_standard_error_without_secrets(agents):
    text = script(use("write", name="a.txt", text="New.", token="hunter2"), "Done.")
    info = agents("tell", f"[info] {text}", *APP)
    assert info.out == "Done.\n" and info.err.count("[info] write") == 1
    assert "[debug]" not in info.err and "hunter2" not in info.err
    assert agents("tell", "[debug] hi", *APP).err.count("[debug] re") == 2
    assert len(agents("tell", "[debug] hi", "--json", *APP).json["notes"]) == 2
