from pathlib import Path

from swarmlog.actors.turn.journal import SNAPSHOT_EVERY
from swarmlog.events.stores.revisions import FORMAT

PAGE = (Path(__file__).parents[2] / "docs/concepts/log.md").read_text()


def test_the_figures_are_those_of_the_code():
    assert f"format is {FORMAT}," in PAGE
    assert f"Every {SNAPSHOT_EVERY} events" in PAGE
