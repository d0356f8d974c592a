"""Each decision of some simulated episodes is made twice, with no clock and no random numbers."""

import copy
from dataclasses import replace
from typing import get_args

from swarmlog.actors.session import driver
from swarmlog.actors.turn.core.commands import Command
from swarmlog.actors.turn.core.decide import decide
from swarmlog.events import ambient
from tests.simulator.episode import run
from tests.simulator.plan import generate


class Forbidden:
    def __init__(self, faults):
        self.faults = faults

    def __getattr__(self, name):
        self.faults.append(f"The core used {name}.")
        raise AssertionError(name)


def comparable(decision):
    """Two errors are never equal, so their words are compared."""
    return replace(decision, refusal=repr(decision.refusal), faults=repr(decision.faults))


def contents(state, command, env):
    held = env, env.privates, env.runners, dict.fromkeys(env.in_flight)
    return repr(state.turn), repr(state.queue), repr(command), [*map(copy.copy, held)]


def test_the_same_inputs_give_the_same_decision_and_are_left_as_they_were(monkeypatch):
    faults, seen = [], set()  # The driver would take an assertion's error for a step's failure.

    def decide_twice(state, command, env):
        seen.add(type(command))
        before = contents(state, command, env)
        with ambient.replaced(Forbidden(faults), Forbidden(faults)):
            first, second = decide(state, command, env), decide(state, command, env)
        if comparable(first) != comparable(second):
            faults.append(f"{command} was decided in two ways.")
        if contents(state, command, env) != before:
            faults.append(f"Deciding {command} changed an argument.")
        return first

    monkeypatch.setattr(driver, "decide", decide_twice)
    for number in range(6):
        assert run(generate(f"1.{number}")).broken == []
    assert faults == []
    assert len(seen & {*get_args(Command)}) >= 5
