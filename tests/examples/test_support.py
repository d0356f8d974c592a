"""`make demo`, as its reader sees it."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.actors.cluster.namespace import isolated
from tests.markers import needs
from tests.providers.server import Fail, call, server

__all__ = ["server"]

DEMO = Path(__file__).parents[2] / "examples" / "support" / "demo.py"
LEDGER = ".swarmlog/support/ledger.jsonl"


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the leavings of an earlier run."""
    path = tmp_path_factory.mktemp("demo folder")
    (path / LEDGER).parent.mkdir(parents=True)
    (path / LEDGER).write_text('{"order": "1042", "amount": 1, "reference": "earlier"}\n')
    return path


@pytest.fixture(scope="module")
@needs("ray")
def run(folder):
    return isolated(folder, DEMO, COLUMNS="96")


def test_it_tells_the_story_in_order(run):
    story = words(run.stdout)
    for part in [
        "find_order(order_id='1042')",
        "hand-off triage → billing",
        "refund(order_id='1042', amount=49.0)",
        "kill -9 Process",
        "The bank's ledger shows $49.00 paid.",
        "$49.00 is on its way back to you.",
        "turn-resumed after a crash",
        "had started, and had no result",
        "One crash, one payment",
    ]:
        assert part in story
        story = story.partition(part)[2]
    assert run.stderr == ""


def test_the_ledger_holds_the_one_payment_that_it_shows(run, folder):
    [payment] = map(json.loads, (folder / LEDGER).read_text().splitlines())
    assert (payment["order"], payment["amount"]) == ("1042", 49)
    assert f"reference {payment['reference']}" in words(run.stdout)


def test_it_leaves_no_process(run):
    assert run.left == []


def test_the_commands_that_it_prints_work(run, folder):
    offered = run.stdout.partition("yours to explore:")[2].splitlines()
    commands = "\n".join(line for line in offered if line.startswith("    "))
    done = subprocess.run(
        ["sh", "-ec", commands],
        cwd=folder,
        input="Where is order 1043?\n",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "turn-resumed" in done.stdout
    assert "linen apron" in done.stdout


@pytest.mark.ray
def test_a_real_provider_may_hesitate_and_say_anything(server, monkeypatch, tmp_path):
    server.script(
        "It was [bold]delivered[/oops] \x1b[2J:smile:",
        "Are you sure?",
        call("transfer_to_billing"),
        call("refund", order_id="1042", amount=12.5),
        "I have sent a part of it.",
    )
    command = [sys.executable, DEMO, "--model", server.model("messages", monkeypatch)["model"]]
    shown = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "[bold]delivered[/oops]" in shown and ":smile:" in shown and "\x1b[2J" not in shown
    assert "I have sent a part of it." in shown and "One crash, one payment" in shown
    assert json.loads((tmp_path / LEDGER).read_text())["amount"] == 12.5
    assert len(server.requests) == 5


def failing(folder, model):
    command = [sys.executable, DEMO, "--model", model]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.strip().startswith("ERROR: ") and "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("model", "cause"),
    [("anthropic/claude-sonnet-5-5", "ANTHROPIC_API_KEY"), ("sonnet", "provider/model")],
)
def test_a_model_that_cannot_be_used_is_refused_before_anything_starts(model, cause, tmp_path):
    done = failing(tmp_path, model)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.ray
def test_a_model_that_never_pays_is_not_passed_off_as_a_success(tmp_path):
    done = failing(tmp_path, "mock/echo")
    assert "never paid" in done.stderr
    assert "one payment" not in done.stdout


@pytest.mark.ray
def test_a_terminal_shows_that_the_model_is_at_work(server, monkeypatch, tmp_path):
    noticed = threading.Event()

    async def think(_):
        await asyncio.to_thread(noticed.wait, 60)
        return Fail(401)

    server.script(think)
    command = [sys.executable, DEMO, "--model", server.model("chat", monkeypatch)["model"]]
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as demo:
        shown = b""
        while b"working" not in shown and (more := demo.stdout.read1()):
            shown += more
        noticed.set()
        demo.communicate()
    assert b"working" in shown
