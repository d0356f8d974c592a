"""Snapshots save time, and change nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import swarmlog
from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.events.stores.sqlite.log import SqliteLog
from swarmlog.projections import snapshot
from swarmlog.projections.session import apply
from swarmlog.projections.snapshot import from_snapshot, to_snapshot
from swarmlog.projections.state import SessionState
from tests.events.test_sqlite import sql
from tests.projections.conftest import Talk

TURNS = [f"{number:03} think look \ud800" for number in range(25)]


async def states(store):
    log = await open_log(str(store), create=False)
    folded = [SessionState(15)]
    for event in await read_all(log, session_stream("s")):
        folded.append(apply(folded[-1], event))
    await log.close()
    return folded


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM snapshots",
        "UPDATE snapshots SET data = x''",
        "UPDATE snapshots SET data = 7",
        "UPDATE snapshots SET data = substr(data, 1, 100)",
        "UPDATE snapshots SET data = data || 'x'",
        "UPDATE snapshots SET seq = 5",
    ],
)
async def test_a_lost_or_damaged_snapshot_changes_nothing(talk, tmp_path, damage):
    await talk.say(*TURNS)
    assert sql(talk.store, "SELECT count(*) FROM snapshots") == [(1,)]
    twin = Talk(tmp_path / "twin.db")
    sql(talk.store, f"VACUUM INTO '{twin.store}'")
    sql(twin.store, damage)
    await talk.say("next")
    await twin.say("next")
    assert twin.requests[-1] == talk.requests[-1]


async def test_waking_reads_only_what_follows_the_snapshot(talk, monkeypatch):
    await talk.say(*TURNS)
    [(seq,)] = sql(talk.store, "SELECT seq FROM snapshots")
    starts, read = [], SqliteLog.read

    def noted(log, stream, after=0, *rest, **more):
        starts.append(after)
        return read(log, stream, after, *rest, **more)

    monkeypatch.setattr(SqliteLog, "read", noted)
    await talk.say("next")
    assert min(starts) == seq


async def test_a_snapshot_at_any_event_gives_that_state(talk):
    async with talk.running() as session:
        for text in ("think look look aloud \ud800", "think stumble", "fail", "plain"):
            await session.start(text, options={"extra_body": {"\udc00": 10**30}})
        await session.wait()
    for state in await states(talk.store):
        assert from_snapshot(to_snapshot(state), 15) == state


async def test_a_snapshot_with_a_changed_byte_or_from_other_code_is_not_used(talk, monkeypatch):
    await talk.say("pay 100")
    taken = to_snapshot((await states(talk.store))[-1])
    assert from_snapshot(taken, 15).seq == taken.seq
    changed = taken._replace(data=taken.data.replace(b"pay 100", b"pay 900"))
    assert from_snapshot(changed, 15) == SessionState(15)
    monkeypatch.setattr(snapshot, "_fold_version", lambda module: 0)
    assert from_snapshot(taken, 15) == SessionState(15)


_SNAPSHOT_OF_NOTHING = """
from swarmlog.projections.snapshot import to_snapshot
from swarmlog.projections.state import SessionState
print(to_snapshot(SessionState(0)).data.hex())
"""


def test_a_change_to_any_part_of_the_fold_outdates_snapshots_wherever_that_part_lives(tmp_path):
    copy = tmp_path / "swarmlog"
    shutil.copytree(Path(swarmlog.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))

    def snapshot_after_editing(file):
        with (copy / file).open("a") as source:
            source.write("# An edit.\n")
        command = [sys.executable, "-c", _SNAPSHOT_OF_NOTHING]
        return subprocess.check_output(command, cwd=tmp_path)

    moved = "features/moved.py"
    (copy / "projections/forged.py").rename(copy / moved)
    for file in (copy / "projections").glob("*.py"):
        file.write_text(file.read_text().replace("projections.forged", "features.moved"))
    parts = moved, "projections/tokens.py", "events/types/calls.py", "events/codec.py"
    snapshots = [snapshot_after_editing(each) for each in (moved, *parts)]
    assert len(set(snapshots)) == len(snapshots)
    assert snapshot_after_editing("runtime.py") == snapshots[-1]


async def test_the_size_of_the_state_is_flat(talk):
    await talk.say(*TURNS * 8)
    sizes = {
        state.turn.number: len(to_snapshot(state).data)
        for state in await states(talk.store)
        if state.is_idle
    }
    assert sizes[200] < 1.05 * sizes[20]
