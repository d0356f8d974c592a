"""A place for an actor, with stand-ins for Ray's actors."""

import asyncio

import pytest

from swarmlog import StoreError
from swarmlog.actors.hosts.ray import slot
from tests.puppet import until


async def test_a_later_caller_does_not_hear_of_an_old_failure(monkeypatch):
    monkeypatch.setattr(slot.ray, "kill", lambda actor: None)
    monkeypatch.setattr(slot, "until_death", lambda actor: asyncio.Future())
    starts = iter([("first", StoreError("away")), ("second", None)])

    def spawn(replaces):
        name, error = next(starts)
        return name, name, asyncio.sleep(0, error)

    place = slot.Slot(spawn, "An actor")
    with pytest.raises(StoreError, match="away"):
        await place.name()
    await until(lambda: not place._wanted.is_set())
    assert place.latest == "first"
    assert await place.name() == "second"
    place.kill()
