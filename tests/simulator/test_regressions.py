"""Races that the simulator has found, each as a plan that does not depend on its seed."""

from tests.simulator.edits import Regenerate
from tests.simulator.episode import run
from tests.simulator.plan import Fault, Plan, Send


def test_deps_that_come_back_while_a_started_call_is_resumed_are_used():
    actions = (
        Fault(0, "kill actor", "after commit", skip=2),  # The third commit starts the call.
        Send(1, "s", "m1 pay:o", way="leave"),
        Fault(1.2, "freeze", "model", seconds=0.8),  # The agent is slow to say what it knows.
        Send(1.2, "other", "m2"),
        Send(1.9, "s", "m1 pay:o"),
    )
    outcome = run(Plan(actions, loads_deps=False))
    assert outcome.broken == []
    assert outcome.counts["turns", "done"] == 2


def test_a_waiting_turn_keeps_its_key_when_an_outage_fails_its_wake_up():
    actions = (
        Send(1, "s", "m1 pay:o", answer="deny"),
        Regenerate(1.5, "s"),
        Fault(2.5, "outage", "before commit", seconds=2),
        Send(2.6, "other", "m2"),
        Send(2.8, "s", "m3", answer="approve"),
    )
    assert run(Plan(actions, idle_timeout=0.3)).broken == []
