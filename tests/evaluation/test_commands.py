import asyncio
import gzip
import json

import pytest

from tests.evaluation.desk import old, record
from tests.evaluation.test_import import says, user

OLD, NEW = "tests.evaluation.desk:old", "tests.evaluation.desk:new"
SCORER = "tests.evaluation.desk:promises_nothing"
RECORDS = [
    {"id": 1, "client": "zoë", "messages": [user("héllo"), says("So: héllo")]},
    {"messages": [user("broken"), says("So: broken"), user("bye")]},
]
LINES = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in RECORDS)
KILLED = """
import os
from tests.evaluation.desk import desk, obey

def script(request):
    with open("asked", "a") as file:
        if file.tell() == 4 and "KILL" in os.environ:
            os.kill(os.getpid(), 9)
        file.write("x")
    return obey(request)

app = desk(script)
"""


@pytest.fixture
def log(folder):
    talks = {"a": ["hello", "find 1", "refund 1"], "b": ["broken"]}
    asyncio.run(record(old, folder / ".swarmlog" / "log.db", **talks))


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode()),
        json.dumps(RECORDS, indent=2).encode(),
    ],
    ids=["lines", "utf-16", "gzip", "array"],
)
def test_importing_twice_adds_nothing(agents, folder, data):
    (folder / "chats").write_bytes(data)
    assert agents("import", "chats", "--app", OLD)[:2] == (
        0,
        "2 imported, 0 already there, 0 failed.\n",
    )
    assert agents("import", "chats", "--app", OLD, "--json").json["present"] == 2
    assert [each["id"] for each in agents("sessions", "--client", "zoë", "--json").json] == ["1"]
    summary = agents("eval", "--app", OLD, "--json").json["summary"]
    assert (summary["verdicts"]["same"], summary["passed_over"]) == (2, 1)


def test_a_bad_record_is_named_by_its_line(agents, folder):
    bad = [
        b"{oops",
        b'{"messages": [{"role": "user", "content": "\xe9"}]}',
        b"7",
        b'{"messages": 3}',
    ]
    (folder / "chats").write_bytes(b"\n".join([*bad, LINES.encode()]))
    ran = agents("import", "chats", "--app", OLD)
    assert ran[:2] == (1, "2 imported, 0 already there, 4 failed.\n")
    assert [each[:14] for each in ran.err.splitlines()] == [
        f"ERROR: Line {n}:" for n in range(1, 5)
    ]


@pytest.mark.parametrize(
    ("data", "line"),
    [(f"[oops\n{LINES}", 1), (json.dumps([{"a": 0}, *RECORDS], indent=2).replace(": 0", ":"), 2)],
)
def test_records_after_broken_json_go_in(agents, folder, data, line):
    (folder / "chats").write_text(data)
    ran = agents("import", "chats", "--app", OLD)
    assert ran[:2] == (1, "2 imported, 0 already there, 1 failed.\n")
    assert ran.err.startswith(f"ERROR: Line {line}: It is not JSON")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--app", NEW], 0),
        (["--app", OLD, "--fail-on", "diverged"], 0),
        (["--app", NEW, "--fail-on", "diverged"], 1),
        (["--app", NEW, "--fail-on", "diverged", "a"], 0),
        (["--app", NEW, "--fail-on", "diverged", "--baseline", NEW], 0),
        (["--app", NEW, "--scorer", SCORER, "--fail-on", "promises_nothing"], 1),
        (["--app", OLD, "--scorer", SCORER, "--fail-on", "promises_nothing"], 0),
        (["--app", NEW, "--fail-on", "promises_nothing"], 2),
        (["--app", OLD, "--feedback-below", "0.5"], 1),
    ],
)
def test_gates(agents, log, flags, status):
    assert agents("eval", *flags).status == status


def test_the_cost_is_shown_and_limited(agents, log, folder):
    (folder / "prices.json").write_text('{"mock/scripted": {"input": 1e6, "output": 1e6}}')
    flags = "eval", "--app", NEW, "--prices", "prices.json", "--to", "runs.db", "--concurrency", 1
    stopped = agents(*flags, "--max-cost", 1)
    assert stopped.status == 1 and "0 of 4 turns, $0.0000 spent, about $" in stopped.err
    assert "--max-cost, with $" in stopped.err
    assert "b, turn 1: diverged: now calls refund" in agents(*flags).out
    assert agents("erase", "--session", "b", "--store", "runs.db", "--yes").status == 0
    assert b"broken" not in (folder / "runs.db").read_bytes()


def test_a_killed_run_pays_for_no_reply_twice(agents, spawn, log, folder):
    (folder / "killed.py").write_text(KILLED)
    flags = "eval", "--app", "killed.py:app", "--concurrency", 1, "--json"
    assert spawn(*flags, env={"KILL": "1"}).wait() == -9
    assert agents(*flags).json["summary"]["verdicts"]["same"] == 4
    assert (folder / "asked").read_text() == "x" * 6


def test_replay_checks_many(agents, log):
    agents("export", "b", "--to", "b.jsonl")
    ran = agents("replay", "a", "b.jsonl", "--check", "--app", OLD, "--json")
    assert (ran.status, [each["session"] for each in ran.events]) == (0, ["a", "b"])
    ran = agents("replay", "nobody", "a", "--check", "--app", OLD)
    assert ran.status == 1 and ran.out.startswith("a: No difference") and "nobody" in ran.err
    assert agents("replay", "a", "b").status == 2
