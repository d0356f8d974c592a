"""From a store's session to a recording, and to a verdict on it."""

from swarmlog import Runtime, Swarm
from swarmlog.cli.reading import opened
from swarmlog.history.check import check
from swarmlog.recording import read_recording, recording_of, write_recording


def running(swarm, store, **more):
    return Runtime(swarm, store, "inline", drain=0, **more)


async def taped(store, session="s"):
    async with opened(str(store)) as log:
        recording = await recording_of(log, session)
    with (path := store.with_name(f"{session}.jsonl")).open("wb") as file:
        write_recording(recording, file)
    return path


async def verdict(swarm, store, session="s", ignore=(), deps=None):
    recording = read_recording(await taped(store, session))
    return await check(Swarm.of(swarm), recording, frozenset(ignore), deps)


async def replays(swarm, store, session="s", *, holding=(), **how):
    """Every step was checked, none differs, and the session went through what it was meant to."""
    sessions = read_recording(await taped(store, session)).sessions.values()
    assert {event.type for events in sessions for event in events} >= set(holding)
    found = await verdict(swarm, store, session, **how)
    assert not found.difference, str(found.difference)
    assert (found.events, found.unchecked) == (sum(map(len, sessions)), {})
