"""One run: load, faults, then the check. It expects a network and a folder of its own."""

import asyncio
import json
import os
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.chaos.faults import World, until
from tests.chaos.ledger import Ledger
from tests.chaos.recovery import recovery_times
from tests.events.postgres.server import Server
from tests.simulator.checker import turns_in, violations
from tests.simulator.internals import read_sessions

WEIGHTS = {
    "kill_session_actor": 36,
    "kill_agent_actor": 30,
    "freeze_owner": 24,
    "kill_node": 3,
    "silence_node": 0.5,
    "kill_driver": 3,
    "kill_supervisor": 1,
    "restart_database": 2,
    "lose_database": 0.5,
    "depose_frozen_owner": 0.5,
}
TARGETS = {"kill_session_actor": 3, "kill_agent_actor": 3, "kill_node": 20, "silence_node": 20}
PAUSE = 0.3
"""Between a client's requests, while faults are struck: the cores must have room for recovery."""


def plan(chance, count):
    """Rounds of faults: each kind alone, then any, alone or close upon each other."""
    rounds = [[kind] for kind in WEIGHTS][:count]
    while (left := count - sum(map(len, rounds))) > 0:
        size = min(left, chance.choice([1, 1, 1, 6, 12]))
        rounds.append(chance.choices(list(WEIGHTS), WEIGHTS.values(), k=size))
    return rounds


def strike(world, ledger, rounds, turns):
    world.until_served()
    for number, faults in enumerate(rounds, 1):
        ledger.note("round", faults=faults, load=os.getloadavg()[0])
        began = time.time()
        for fault in faults:
            getattr(world, fault)()
        world.until_served()
        ledger.note("fault", kind="chaos", time=began, until=time.time())
        took, asked = time.time() - began, len(ledger.read("asked"))
        print(f"{number}/{len(rounds)}, {asked:,} messages, {took:.1f} s:", *faults, flush=True)
    ledger.note("round", faults=[], load=os.getloadavg()[0])
    while len(ledger.read("asked")) < turns:
        world.until_served()
    (ledger.folder / "stop").touch()
    until(lambda: all(each.poll() is not None for each in world.drivers.values()), "turns to end")
    if any(each.returncode for each in world.drivers.values()):
        raise ChildProcessError("A driver failed as it stopped: see its log.")


def print_times(sessions, rounds):
    times = defaultdict(list)
    seconds = recovery_times(sessions, [each.time for each in rounds])
    for each, longest in zip(rounds[:-1], seconds, strict=False):
        times[each.faults[0] if len(each.faults) == 1 else "several at once"].append(longest)
    print(f"\n{'Longest stop of a turn':24}{'rounds':>7}{'median':>9}{'most':>9}{'target':>9}")
    for kind, all in times.items():
        figures = f"{len(all):7}{statistics.median(all):7.1f} s{max(all):7.1f} s"
        target = TARGETS.get(kind)
        verdict = f"{target:7} s, met in {sum(s <= target for s in all)}" if target else ""
        print(f"{kind.replace('_', ' '):24}{figures}{verdict}")
    load = statistics.mean(each.load for each in rounds)
    print(f"The load average was {load:.1f}, on {len(os.sched_getaffinity(0))} cores.")


def main(seed, faults, turns):
    ledger, broken, began = Ledger("."), [], time.monotonic()
    with Server() as database:
        world = World(database, seed, random.Random(seed), PAUSE, ledger)
        try:
            strike(world, ledger, plan(random.Random(seed), faults), turns)
        except (TimeoutError, ChildProcessError) as error:
            broken.append(("stuck", str(error)))
        finally:
            world.close()
        sessions = asyncio.run(read_sessions(world.store))
    broken += violations(sessions, ledger)
    events = [event for each in sessions.values() for event in each]
    report = {
        "faults": Counter(fault for each in ledger.read("round") for fault in each.faults),
        "turns": Counter(str(each.status) for each in turns_in(sessions)),
        "results": Counter(each.outcome for each in events if each.type == "tool-result"),
        "resumes": Counter(each.after for each in events if each.type == "turn-resumed"),
    }
    print(f"\nSeed {seed}, {time.monotonic() - began:.0f} s")
    for name, counts in report.items():
        print(f"{counts.total():,} {name}:", ", ".join(f"{n:,} {k}" for k, n in counts.items()))
    if rounds := ledger.read("round"):
        print_times(sessions, rounds)
    print(f"\n{len(broken)} promises were broken.", *map(": ".join, broken[:30]), sep="\n")
    Path("report.json").write_text(json.dumps(report | {"broken": broken}))
    if broken:
        lines = [
            json.dumps([id, e.model_dump()], default=repr) for id in sessions for e in sessions[id]
        ]
        Path("events.jsonl").write_text("\n".join(lines))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
