"""A supervised actor, with stand-ins for Ray's actors."""

import asyncio

import pytest

from swarmlog import StoreError
from swarmlog.actors.hosts.ray import supervised
from tests.puppet import until


async def test_a_later_caller_does_not_hear_of_an_old_failure(monkeypatch):
    monkeypatch.setattr(supervised.ray, "kill", lambda actor: None)
    monkeypatch.setattr(supervised, "until_death", lambda actor: asyncio.Future())
    starts = iter([("first", StoreError("away")), ("second", None)])

    def spawn(replaces):
        name, error = next(starts)
        return name, name, asyncio.sleep(0, error)

    actor = supervised.SupervisedActor(spawn, "An actor", 300)
    with pytest.raises(StoreError, match="away"):
        await actor.name()
    await until(lambda: not actor._wanted.is_set())
    assert actor.latest == "first"
    assert await actor.name() == "second"
    actor.kill()
