import re
from pathlib import Path

from swarmlog import Event
from swarmlog.actors.turn.journal import SNAPSHOT_EVERY
from swarmlog.events.codec import TYPES
from swarmlog.events.stores.revisions import FORMAT

PAGE = (Path(__file__).parents[2] / "docs/concepts/log.md").read_text()


def test_the_table_of_events_is_that_of_the_code():
    rows = re.findall(r"^\| `([a-z-]+)` \|([^|]*)\|", PAGE, re.MULTILINE)
    assert {name: set(re.findall(r"`(\w+)`", fields)) for name, fields in rows} == {
        name: kind.model_fields.keys() - Event.model_fields.keys() for name, kind in TYPES.items()
    }


def test_the_figures_are_those_of_the_code():
    assert f"format is {FORMAT}," in PAGE
    assert f"Every {SNAPSHOT_EVERY} events" in PAGE
