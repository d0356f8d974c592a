"""Each plan passes on today's code, and breaks the named rule once its bug is planted."""

import pytest

from tests.simulator.bugs import BUGS, planted
from tests.simulator.bursts import Burst
from tests.simulator.checker import RULES
from tests.simulator.desk import Desk
from tests.simulator.edits import Rate, Regenerate
from tests.simulator.episode import run
from tests.simulator.plan import Erase, Fault, Fork, Plan, Project, Send
from tests.simulator.trips import Trip


def plan(*actions, **keywords):
    return Plan(actions, **keywords)


def say(script="", at=1, key="m1", session="s", **keywords):
    return Send(at, session, f"{key} {script}".strip(), **keywords)


REFUND, PAY = Desk(1, "d1 refund_later:d1"), Desk(1, "d1 pay_later:d1-slow")
CASES = {
    "every_death_counts_against_all": (
        "failed",
        plan(
            *(say("!slow", 1, f"mn{n}", f"n{n}") for n in range(5)), say("!poison", 1.2, "m2", "p")
        ),
    ),
    "suspect_calls_run_together": (
        "failed",
        plan(say("look:o-long"), say("look:p-poison", 1.1, "m2", "p")),
    ),
    "last_try_has_company": (
        "failed",
        plan(say("!ponder"), *(say("!poison", 1.2 + 0.6 * n, f"mp{n}", f"p{n}") for n in range(6))),
    ),
    "child_outlives_its_timeout": ("outlived", plan(say("hurry:pay:o-hang ?pay:o"))),
    "outcome_is_not_announced": ("announced", plan(PAY)),
    "pending_call_is_made_again": ("pending twice", plan(REFUND, Desk(2, "d2 refund_later:d1"))),
    "running_call_is_withdrawn": ("withdrawn", plan(PAY, Desk(1.2, "d2 withdraw"))),
    "repeat_in_the_turn_of_the_notice": ("repeat", plan(Desk(1, "d1 pay_later:d1-hang ?"))),
    "background_call_is_not_taken_over": ("open", plan(PAY, Fault(1.3, "kill runtime"))),
    "correction_is_ignored": ("corrected", plan(REFUND, Desk(2, "d2", "correct"))),
    "background_wait_is_not_listed": ("listed", plan(REFUND, Desk(2, "d2", "approve"))),
    "operator_is_not_heard": ("said", plan(Desk(1, "d1", "say"))),
    "operator_waits_for_the_manager": (
        "taken over",
        plan(Desk(1, "d1 refund:d1"), Desk(2, "d2", "take over")),
    ),
    "repeat_through_a_child": ("repeat", plan(say("pay:o-hang ?clerk:pay:o-hang", answer="deny"))),
    "repeat_in_the_next_turn": (
        "repeat",
        plan(say("pay:o-slow"), say("pay:o-slow", 1.3, "m2", way="interrupt", answer="deny")),
    ),
    "own_timeout_is_an_error": ("outcome", plan(say("pay:o-drop ?pay:o-drop", answer="deny"))),
    "none_from_reconcile_is_believed": (
        "outcome",
        plan(say("ship:o-linger ?ship:o-linger", answer="deny")),
    ),
    "idempotent_in_a_fork": (
        "unapproved",
        plan(say("charge:o"), Fork(2, "s", "f"), say("charge:o", 3, "m2", "f", answer="deny")),
    ),
    "late_approval": ("late", plan(say("refund:o", answer="late"))),
    "renamed_tool": (
        "repeat",
        plan(
            Fault(0.9, "kill runtime", "after effect"),
            say("wire:o ?wire:o", answer="deny"),
            renames=True,
        ),
    ),
    "lost_call_starts_again": ("twice", plan(Fault(0, "kill actor", "after effect"), say("pay:o"))),
    "failed_commit_counts_as_stored": (
        "lost",
        plan(
            Fault(0, "refuse commit", "before commit"),
            Fault(0, "kill runtime", "before commit"),
            say(way="leave"),
        ),
    ),
    "commit_is_answered_before_it_is_stored": ("early", plan(say(way="leave"))),
    "appends_are_unchecked": ("order", plan(say(), say("", 2, "m2", runtime=1), say("", 3, "m3"))),
    "keys_are_ignored": ("doubled", plan(say(way="twice"))),
    "every_message_interrupts": ("cancelled", plan(say("look:o-slow"), say("", 1.3, "m2"))),
    "orphans_are_not_swept": ("open", plan(Fault(0, "kill runtime", "model"), say(way="leave"))),
    "reply_is_cut": ("told", plan(say())),
    "key_is_stored": ("leak", plan(say(way="with key"))),
    "state_changes_are_lost": ("state", plan(say("count:a+count:b"))),
    "children_are_not_erased": ("erased", plan(say("clerk:look:o"), Erase(2, "s"))),
    "value_is_stored_without_its_checkpoint": (
        "projected",
        plan(say("look:o"), Project(2, "s", "client")),
    ),
    "erasure_spares_projections": (
        "projected",
        plan(say(), Project(2, "s", "shared"), Erase(3, "s")),
    ),
    "merged_text_is_lost": ("merged", plan(Burst(1, "b", "a1 look:o-slow"), Burst(1.3, "b", "a2"))),
    "overtaken_reply_stands": (
        "overtaken",
        plan(
            Fault(0, "freeze", "model", seconds=0.5),
            Burst(1, "b", "a1 pay:o"),
            Burst(1.2, "b", "a2"),
        ),
    ),
    "debounce_ignores_later_messages": (
        "debounce",
        plan(Burst(1, "b", "a1", "debounce"), Burst(1.25, "b", "a2", "debounce")),
    ),
    "timer_fires_early": ("timer", plan(Burst(1, "b", "a1", "schedule", after=0.2))),
    "model_is_asked_twice": ("asked again", plan(say())),
    "provider_is_not_retried": ("failed", plan(say("!down"))),
    "results_are_left_out": ("malformed", plan(say("look:o"))),
    "results_are_cut_in_silence": ("dropped", plan(say("look:o-big"))),
    "request_is_not_recorded_whole": ("request", plan(say())),
    "window_is_ignored": ("cost", plan(*(say("!long", n, f"m{n}") for n in range(1, 6)))),
    "tools_time_out_early": ("unknown", plan(say("pay:o-slow"))),
    "step_is_not_repeatable": ("replay", plan(say("invented:o"))),
    "exit_is_not_contained": ("escaped", plan(say("pay:o-exit"))),
    "deps_are_not_passed": ("deps", plan(say("look:o"))),
    "edit_drops_only_the_last_turn": (
        "branch",
        plan(say(), say("", 2, "m2"), say("", 3, "m3", way="edit", back=2)),
    ),
    "child_repeats_a_dropped_call": ("undone", plan(say("clerk:pay:o"), Regenerate(2, "s"))),
    "rating_is_not_stored": ("rating", plan(say(), Rate(2, "s"))),
    "message_is_not_redacted": ("leak", plan(say(), redacts=True)),
    "checkpoint_moves_without_its_deliveries": ("undelivered", plan(say(), delivers=True)),
    "failed_delivery_is_dropped": ("undelivered", plan(say("count:a count:b"), delivers=True)),
    "dead_owners_deliveries_are_left": (
        "undelivered",
        plan(Fault(0, "kill actor", "before effect"), say("count:a"), delivers=True),
    ),
    "latest_delivery_goes_first": ("misordered", plan(say("count:a count:b"), delivers=True)),
    "delivered_is_not_recorded": ("repeated", plan(say(), delivers=True)),
    "undo_is_called_twice": ("step twice", plan(Trip(0.1))),
    "unknown_call_is_undone_unasked": (
        "guessed",
        plan(Fault(0, "kill runtime", "before effect"), Trip(0.1)),
    ),
    "cancel_undoes_nothing": ("not undone", plan(Trip(0.1, cancel_after=0.25))),
    "signal_ignores_its_key": ("signal", plan(Trip(0.1, signals_early=True))),
    "input_is_not_checked": ("policy", plan(say("!forbidden"))),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_checker_catches(bug):
    rule, its_plan = CASES[bug]
    assert run(its_plan).broken == []
    with planted(bug):
        assert rule in run(its_plan).rules


def test_every_rule_has_a_bug():
    assert {rule for rule, _ in CASES.values()} == RULES.keys()
