"""Measure the feed: `python benchmarks/feed.py follow|cost|migrate [--size N] [--store URL]`.

`follow` has six processes run turns while this one follows, and fails at any gap. It then times how
soon an idle follower gets another process's event. `cost` compares turns a second with and without
the numbering. `migrate` grows a store of format 1 to `--size` events, kills its migration at
several points, and then lets it finish. Each prints one JSON line.
"""

import argparse
import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from swarmlog import Agent, Runtime
from swarmlog.cli.reading import store_exists
from swarmlog.events.stores.locations import open_log

WRITERS, SESSIONS, PINGS, ROUNDS, KILLS, MAX_MB = 6, 20, 50, 5, 4, 300
SIZES = {"follow": 500, "cost": 2000, "migrate": 1_000_000}
OLD = Path(__file__).parents[1] / "tests/fixtures/v1-killed"
AGENT = Agent("bench", "mock/echo")


async def turns(store: str, name: str, count: int, sessions: int = SESSIONS) -> float:
    """Run the turns, and give how many there were a second."""

    async def chat(number: int) -> None:
        for _ in range(count // sessions):
            (await runtime.session(f"{name}-{number}").send("Hello.")).raise_for_status()

    async with Runtime(AGENT, store, "inline", resume=False) as runtime:
        began = time.perf_counter()
        await asyncio.gather(*map(chat, range(sessions)))
        return count // sessions * sessions / (time.perf_counter() - began)


async def pings(store: str) -> None:
    async with Runtime(AGENT, store, "inline", resume=False) as runtime:
        for number in range(PINGS):
            await asyncio.sleep(0.05 + number % 7 / 100)
            await runtime.session("pings").emit("ping", time.time())


def spawn(store: str, name: str, size: int) -> subprocess.Popen[bytes]:
    arguments = ["follow", "--store", store, "--size", str(size), "--writer", name]
    return subprocess.Popen([sys.executable, __file__, *arguments])


async def follow(store: str, size: int) -> dict[str, Any]:
    async with Runtime(AGENT, store, "inline", resume=False) as runtime:
        writers = [spawn(store, f"writer{number}", size) for number in range(WRITERS)]
        seen, ended, last = Counter[str | None](), 0, 0
        async for item in runtime.feed(follow=True):
            seen[item.session] += 1
            if item.position <= last or item.event.seq != seen[item.session]:
                sys.exit(f"A gap or a repeat before {item}.")
            last, ended = item.position, ended + (item.event.type == "turn-ended")
            if ended == WRITERS * (size // SESSIONS * SESSIONS):
                break
        stored = {each.id: each.seq for each in await runtime.sessions()}
        if any(each.wait() for each in writers) or stored != dict(seen):
            sys.exit("The follower has not seen every event.")
        delays, pinger = [], spawn(store, "pings", 0)
        async for item in runtime.feed(last, ["ping"], follow=True):
            delays.append(time.time() - item.event.model_dump()["data"])
            if len(delays) == PINGS:
                break
        pinger.wait()
    idle = round(median(delays) * 1000)
    return {"writers": WRITERS, "events": seen.total(), "gaps": 0, "idle_median_ms": idle}


def execute(store: str, script: str) -> None:
    if "://" not in store:
        with closing(sqlite3.connect(store)) as db:
            db.executescript(script)
        return
    import psycopg

    with psycopg.connect(store, autocommit=True) as server:
        server.execute(script.encode())


async def fresh(store: str, is_numbered: bool) -> None:
    if "://" in store:
        execute(store, "DROP SCHEMA IF EXISTS swarmlog CASCADE")
    else:
        Path(store).unlink(missing_ok=True)
    await (await open_log(store)).close()
    if not is_numbered and "://" in store:  # A trigger drops each row before it is written.
        execute(
            store,
            "CREATE FUNCTION swarmlog.skip() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN RETURN NULL; END'; CREATE TRIGGER skip BEFORE INSERT ON swarmlog.unnumbered "
            "FOR EACH ROW EXECUTE FUNCTION swarmlog.skip()",
        )
    elif not is_numbered:
        execute(store, "DROP TRIGGER number_event")


async def cost(store: str, size: int) -> dict[str, Any]:
    figures = {}
    for shape, sessions in (("many_sessions", 50), ("one_session", 1)):
        rates: dict[bool, list[float]] = {True: [], False: []}
        for is_numbered in (True, False) * ROUNDS:
            await fresh(store, is_numbered)
            count = size if sessions > 1 else size // 5
            rates[is_numbered].append(await turns(store, shape, count, sessions))
        ours, bare = median(rates[True]), median(rates[False])
        figures[shape] = {
            "turns_per_s": round(ours),
            "cost_percent": round(100 - 100 * ours / bare),
        }
    return figures


def grow_old_store(store: str, size: int) -> None:
    """Copy a finished session of the release's own store until there are so many events."""
    if "://" in store:
        execute(store, (OLD / "postgres.sql").read_text())
        start, name = "SET search_path = swarmlog;", "convert_to('session/copy-' || n, 'UTF8')"
        done, first = "'session/done'", "'session/copy-1'"
    else:
        shutil.copyfile(OLD / "store.db", store)
        start, name = "", "CAST('session/copy-' || n AS BLOB)"
        done, first = "CAST('session/done' AS BLOB)", "CAST('session/copy-1' AS BLOB)"
    columns = "origin, head, swarm, client, status, tokens, created, updated"
    original = f"(SELECT * FROM streams WHERE name = {done}) original"
    script = f"""{start}
        WITH RECURSIVE copies (n) AS (
            SELECT 1 UNION ALL SELECT n + 1 FROM copies, {original} WHERE n * head < {size}
        ) INSERT INTO streams (name, {columns}) SELECT {name}, {columns} FROM copies, {original};"""
    copied = {"events": "seq, crc, data", "keys": "key, seq", "blob_uses": "digest"}
    for table, rest in copied.items():
        script += f"""
        WITH own AS MATERIALIZED (SELECT {rest} FROM {table}, {original} WHERE stream = id)
        INSERT INTO {table} (stream, {rest}) SELECT id, {rest} FROM streams CROSS JOIN own
        WHERE id >= (SELECT id FROM streams WHERE name = {first});"""
    execute(store, script)


def migrating(store: str, kill_after: float | None) -> tuple[float, float, bool]:
    """Give the seconds from the migration's announcement, the peak memory, and whether it ended."""
    command = [sys.executable, "-m", "swarmlog.cli", "migrate", "--store", store]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr
        watched, peak = psutil.Process(process.pid), 0
        process.stderr.readline()
        began = time.perf_counter()
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            if kill_after is not None and time.perf_counter() - began > kill_after:
                process.kill()
            time.sleep(0.005)
    return time.perf_counter() - began, peak / 1e6, process.returncode == 0


async def is_whole(store: str) -> tuple[bool, int]:
    """Check the store's structure, and give whether it is migrated and its last position."""
    log = await open_log(store, create=False)
    try:
        if faults := await log.faults():
            sys.exit(f"The store is damaged: {faults[0]}")
        return not log.is_outdated, await log.last_position()
    finally:
        await log.close()


async def migrate(store: str, size: int) -> dict[str, Any]:
    grow_old_store(store, size)
    _, events = await is_whole(store)
    kills = 0
    for kill_after in [*(size / 1e6 * (each + 0.5) / 5 for each in range(KILLS)), None]:
        seconds, megabytes, has_ended = migrating(store, kill_after)
        is_migrated, last = await is_whole(store)
        if last != events or (has_ended and not is_migrated) or megabytes > MAX_MB:
            sys.exit(f"A migration left {last:,} of {events:,} positions, in {megabytes:.0f} MB.")
        if is_migrated:
            break
        kills += 1
    return {"events": events, "kills": kills, "seconds": round(seconds, 1), "mb": round(megabytes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=list(SIZES))
    parser.add_argument("--size", type=int, help="turns of a writer or a round, or events")
    parser.add_argument("--store", metavar="URL", help="an empty PostgreSQL database")
    parser.add_argument("--writer", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.writer:
        asyncio.run(turns(args.store, args.writer, args.size) if args.size else pings(args.store))
        return
    if args.store and "://" not in args.store:
        parser.error("--store takes a postgresql:// URL")
    if args.store and asyncio.run(store_exists(args.store)):
        parser.error("--store must be an empty database, since its store is dropped and made again")
    work = {"follow": follow, "cost": cost, "migrate": migrate}[args.workload]
    with tempfile.TemporaryDirectory() as folder:
        store = args.store or str(Path(folder, "log.db"))
        result = asyncio.run(work(store, args.size or SIZES[args.workload]))
    kind = "postgres" if args.store else "sqlite"
    print(json.dumps({"workload": args.workload, "store": kind, **result}))


if __name__ == "__main__":
    main()
