"""A forked process gets a reply or a clear error, and leaves its parent's runtime alone."""

import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, os, pickle, signal, sys
from swarmlog import Agent, ConfigurationError, Runtime

kind = sys.argv[1]
runtime = Runtime(Agent("a", "mock/echo"), sys.argv[2], kind, session_actors=1)
session = runtime.session("s")

def refused(action):
    try:
        action()
    except ConfigurationError as error:
        assert "fork" in str(error), error
    else:
        raise AssertionError("It was not refused.")

def in_a_fork(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work()
        sys.exit()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, status
"""
STARTED = """
def work():
    refused(lambda: session.send_sync("child"))
    for call in session.history, runtime.sessions, runtime.start, lambda: session.send("child"):
        refused(lambda: asyncio.run(call()))
    own = Runtime(Agent("a", "mock/echo"), "own.db", kind)
    if kind == "ray":
        refused(lambda: own.session("t").send_sync("child"))
        refused(lambda: pickle.loads(pickled).send_sync("child"))
    else:
        assert own.session("t").send_sync("child").status == "done"
    asyncio.run(runtime.close())

session.send_sync("before")
pickled = kind == "ray" and pickle.dumps(session)
in_a_fork(work)
assert session.send_sync("after").turn == 2
assert len(asyncio.run(runtime.sessions())) == 1
if kind == "ray":
    with Runtime(Agent("a", "mock/echo"), "later.db", session_actors=1) as later:
        assert later.session("s").send_sync("later").status == "done"
"""
UNSTARTED = """
in_a_fork(lambda: session.send_sync("child"))
with runtime:
    assert session.send_sync("parent").turn == 2
in_a_fork(lambda: runtime.__enter__().session("s").send_sync("child") and runtime.__exit__())
"""


def run(tmp_path, text, *arguments):
    command = [sys.executable, "-c", PRELUDE + text, *arguments]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr


@pytest.mark.parametrize("kind", ["inline", "ray"])
def test_a_fork_after_the_start_is_told_why_and_harms_nothing(tmp_path, kind):
    run(tmp_path, STARTED, kind, ":memory:")


def test_a_runtime_that_is_not_open_can_be_started_in_a_fork(tmp_path):
    run(tmp_path, UNSTARTED, "inline", "log.db")
