import json
import subprocess
import sys

import pytest

from swarmlog import ConfigurationError
from swarmlog.features.assistant.cli import cli_tool
from tests.features.assistant.conftest import PROGRAM
from tests.features.assistant.prompts import are_gone, result, results, shown
from tests.puppet import lines, script, until, use


async def test_arguments_reach_the_program_as_they_are(session_with):
    session = await session_with(cli_tool(PROGRAM))
    words = ["a b", "$(id)", "; ls", "*", "", "é\n"]
    assert await result(session, "program", args=["echo", *words]) == ("ok", json.dumps(words))
    assert await result(session, "program", args=["read"]) == ("ok", "''")


async def test_failures_say_what_is_known(session_with, tmp_path):
    session = await session_with(cli_tool(PROGRAM), cli_tool(tmp_path / "absent"))
    outcome, text = await result(session, "program", args=["fail"])
    assert outcome == "error" and all(each in text for each in ("status 1", "half", "no such list"))
    outcome, text = await result(session, "program", args=["crash"])
    assert outcome == "unknown" and "signal 9" in text
    outcome, text = await result(session, "absent", args=[])
    assert outcome == "error" and "absent could not start" in text


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["fail"],
        ["echo"],
        ["echo", "ab"],
        ["echo a"],
        ["-x", "echo", "a"],
        ["echo", "--to", "a", "b"],
        ["--", "echo", "a"],
        ["echo", "a", "\0"],
    ],
)
async def test_what_is_not_allowed_neither_runs_nor_waits(session_with, args):
    session = await session_with(cli_tool(PROGRAM, allow="echo a", approval=True, help=None))
    outcome, text = await result(session, "program", args=args)
    assert outcome == "error" and text.startswith("The call did not run.")


async def test_approval_can_depend_on_the_arguments(session_with):
    tool = cli_tool(PROGRAM, allow=["echo a", "echo b"], approval=lambda args: args[1] == "b")
    session = await session_with(tool)
    assert await result(session, "program", args=["echo", "a", "-v"]) == ("ok", '["a", "-v"]')
    reply = await session.send(script(use("program", args=["echo", "b"])))
    await session.approve(reply.pending[0].call_id, by="manager")
    assert (await results(session))[-1] == ("ok", '["b"]')


async def test_long_output_is_cut_and_only_a_flood_is_stopped(session_with, ledger):
    session = await session_with(cli_tool(PROGRAM, max_output=10))
    outcome, text = await result(session, "program", args=["print", "999999", ledger])
    assert outcome == "ok" and ledger.exists()
    assert text.startswith("\ufffdxxxxxxxxx\n[Cut: these are the first 10 of 1,000,000 bytes.")
    outcome, text = await result(session, "program", args=["flood"])
    assert outcome == "unknown" and "printed without end" in text


@pytest.mark.parametrize(("read_only", "outcome"), [(False, "unknown"), (True, "error")])
async def test_a_timeout_leaves_no_process(session_with, ledger, read_only, outcome):
    session = await session_with(cli_tool(PROGRAM, timeout=2, read_only=read_only))
    got, text = await result(session, "program", args=["spawn", ledger, "3 stay"])
    assert got == outcome and "timed out at 2 s" in text
    await until(lambda: are_gone(lines(ledger)[0].split()), 10)


async def test_a_cancel_leaves_no_process(session_with, ledger):
    session = await session_with(cli_tool(PROGRAM))
    await session.start(script(use("program", args=["spawn", ledger, "3 stay"])))
    (pids,) = await until(lambda: lines(ledger))
    assert (await session.cancel()).status == "cancelled"
    await until(lambda: are_gone(pids.split()), 10)


async def test_children_that_hold_the_output_open_end_with_the_program(session_with, ledger):
    session = await session_with(cli_tool(PROGRAM))
    assert (await result(session, "program", args=["spawn", ledger, "2"]))[0] == "ok"
    assert are_gone(lines(ledger)[0].split())


async def test_the_program_ends_with_the_process_that_ran_it(ledger):
    code = (
        "import asyncio, os, sys; from swarmlog.features.assistant.cli import run\n"
        "async def main():\n"
        "    task = asyncio.create_task(run(sys.argv[2:], os.environ, None, 9))\n"
        "    while not (os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1])):\n"
        "        await asyncio.sleep(0.01)\n"
        "    await asyncio.sleep(0.01); os.kill(os.getpid(), 9)\n"
        "asyncio.run(main())"
    )
    command = [sys.executable, "-c", code, ledger, *PROGRAM, "spawn", ledger, "1 stay"]
    assert subprocess.run(command).returncode == -9
    await until(lambda: are_gone(lines(ledger)[0].split()), 10)


async def test_variables_are_passed_only_when_asked(session_with, monkeypatch):
    for name in ("GROQ_API_KEY", "COPY_OF_IT", "AGENTS_TOKEN"):
        monkeypatch.setenv(name, "gsk-0123456789abcdef")
    monkeypatch.setenv("DATABASE_URL", "postgresql://db")
    asked = cli_tool(
        PROGRAM, name="asked", env=lambda ctx: {"GROQ_API_KEY": "gsk-given-1", "WHO": ctx.client}
    )
    session = await session_with(cli_tool(PROGRAM), asked)
    _, text = await result(session, "program", args=["env"])
    env = json.loads(text)
    assert {"HOME", "PATH"} <= env.keys()
    assert not env.keys() & {"DATABASE_URL", "GROQ_API_KEY", "COPY_OF_IT", "AGENTS_TOKEN"}
    env = json.loads((await result(session, "asked", args=["env"]))[1])
    assert (env["GROQ_API_KEY"], env["WHO"]) == ("[hidden]", session.id)


async def test_help_is_taken_once_and_is_in_every_prompt(session_with):
    written = cli_tool(PROGRAM, name="written", help="Try echo.")
    session = await session_with(cli_tool(PROGRAM), written, cli_tool(PROGRAM, name="b", help=None))
    first, second = (await shown(session))["system"], (await shown(session))["system"]
    assert first == second
    assert first.startswith("# Help for program\n\n") and "usage: program COMMAND" in first
    assert first.endswith("# Help for written\n\nTry echo.")


@pytest.mark.parametrize(
    ("command", "keywords", "cause"),
    [
        ("git log", {}, "must be a list"),
        ([], {}, "must be a list"),
        ("git", {"allow": []}, "must name sub-commands"),
        ("git", {"allow": ["log", " "]}, "must name sub-commands"),
        ("git", {"env": {"TOKEN": None}}, "'TOKEN', which must be text"),
        ("git", {"timeout": 0}, "seconds above 0"),
    ],
)
def test_a_wrong_definition_is_refused(command, keywords, cause):
    with pytest.raises(ConfigurationError, match=cause):
        cli_tool(command, **keywords)
