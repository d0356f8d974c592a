"""A short seeded run, and what the simulator promises of itself."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.simulator import episode
from tests.simulator.__main__ import main
from tests.simulator.bugs import planted
from tests.simulator.episode import run, shrink
from tests.simulator.plan import FAULTS, Cancel, Fault, Plan, Send, generate


def test_the_promises_hold_through_faults_of_each_kind_on_one_thread(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
    counts = Counter()
    for number in range(20):
        outcome = run(generate(seed := f"1.{number}"))
        assert outcome.broken == [], f'See: make simulate ARGS="--episode {seed}"'
        counts += outcome.counts
    assert {kind for group, kind in counts if group == "faults"} == {*FAULTS, "poison"}
    assert counts["turns", "done"] > 100 and counts["calls", "unknown"] > 10


DEATH_IN_LINE = (
    *(Send(1 + 0.02 * n, f"p{n}", f"mp{n} charge:p-long") for n in range(2)),
    Send(1.05, "p3", "mp3 charge:q-poison"),
    Fault(1.65, "kill actor", "before commit"),
)


@pytest.mark.parametrize(
    "plan",
    [
        pytest.param(Plan(DEATH_IN_LINE), id="a dead caller has a place in line"),
        pytest.param(generate("4.119"), id="a suspect queues at an agent"),
        pytest.param(generate("7.788"), id="a suspect stops its child"),
    ],
)
def test_suspects_do_not_wait_for_each_other_until_their_time_is_up(plan, monkeypatch):
    monkeypatch.setattr(episode, "PATIENCE", 30)
    assert run(plan).broken == []


def test_a_seed_gives_the_same_run_under_any_hash_seed_and_number_of_jobs():
    def output(hash_seed, jobs):
        command = [sys.executable, "-m", "tests.simulator", "--faults", "40", "--jobs", jobs]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.check_output(command, env=environment, cwd=root, text=True)

    assert output("1", "1") == output("2", "2")


def test_a_failing_plan_is_cut_down_to_what_matters():
    noise = Send(0.2, "t", "m1 look:a"), Fault(0.3, "jump clock", seconds=2), Cancel(0.5, "t")
    with planted("own_timeout_is_an_error"):
        plan = shrink(Plan((*noise, Send(1, "s", "m2 look:b pay:c-drop !long"))), "outcome")
    assert plan.actions == (Send(1, "s", "m2 pay:c-drop"),)


def test_a_failure_prints_its_seed_and_its_trace(capsys):
    assert main(["--seed", "7", "--jobs", "1", "--bug", "reply_is_cut"]) == 1
    printed = capsys.readouterr().out
    assert "--episode 7.0 --bug reply_is_cut" in printed
    assert printed.count("Send(") == 1 and "turn-ended(done)" in printed
