"""A workflow is crashed at each of its commits and effects, and cancelled at each of its steps."""

from itertools import count

import pytest

from tests.simulator.episode import run
from tests.simulator.plan import Fault, Plan
from tests.simulator.trips import Trip


@pytest.mark.parametrize(
    ("point", "in_background"),
    [
        ("before commit", False),
        ("after commit", True),
        ("before effect", True),
        ("after effect", False),
    ],
)
def test_a_crash_at_any_point_repeats_no_step_and_no_undo(point, in_background):
    trip = Trip(0.1, in_background=in_background)
    for skip in count():
        outcome = run(Plan((Fault(0, "kill runtime", point, skip), trip)))
        assert outcome.broken == [], skip
        if not outcome.counts["faults", "kill runtime"]:
            break
    assert skip >= 8


def test_a_cancel_at_any_step_undoes_what_has_run():
    booked = set()
    for after in [*(each / 50 for each in range(16)), *(each / 10 for each in range(4, 10))]:
        outcome = run(Plan((Trip(0.1, ending="finish", cancel_after=after, signals_early=True),)))
        assert outcome.broken == [], after
        if outcome.counts["turns", "cancelled"]:
            booked.add(sum("tool=book " in line for line in outcome.trace))
    assert booked >= {1, 3, 4}
