import pytest

from tests.events.postgres.server import Server
from tests.markers import needs
from tests.server.chat.clients import answer, assistant


@pytest.fixture
@needs("postgres")
def store():
    with Server() as server:
        yield server.database()


async def test_retries_and_edits_are_found_on_postgresql(it):
    history = "a", assistant("heard a")
    await answer(it.alice, "a", session="s")
    for session in "s", None:
        for attempt in "01":
            headers = {"x-stainless-retry-count": attempt}
            await answer(it.alice, *history, "b", session=session, headers=headers)
    await answer(it.alice, *history, "x", session="s")
    assert len(it.model.seen) == 4 and [text for _, text in it.model.last] == ["a", "heard a", "x"]
