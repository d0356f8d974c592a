"""What tenants cost each other: `python benchmarks/tenants.py [--tenants N] [--flood N]`.

First the same turns are run in one tenant and spread over N, by turns, each time on a new store.
Then a quiet tenant's turn is timed, alone and while another has a flood of callers, each of which
sends again at once, or about a second after a refusal. There the model takes its time, as a real
one does. The flood has saturated the runtime only if its own turns take well over the model's
time: see `flood_turn_ms`. Prints one JSON line.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from swarmlog import Agent, Overloaded, Runtime, Swarm, TurnContext
from swarmlog.testing import ModelRequest, ScriptedModel

AT_ONCE = 100


def swarm_of(model_seconds: float, limit: int | None, at_once: int | None = None) -> Swarm:
    async def instructions(ctx: TurnContext) -> str:
        return f"{ctx.tenant}"

    async def reply(request: ModelRequest) -> str:
        await asyncio.sleep(model_seconds)
        return request.system

    agent = Agent("desk", ScriptedModel(reply), instructions=instructions, max_concurrency=at_once)
    return Swarm("bench", [agent], settings={"max_tenant_turns": limit})


async def turn(runtime: Runtime, tenant: str, session: str) -> None:
    reply = await runtime.tenant(tenant).session(session).send("Who are you?")
    if reply.text != tenant:
        raise AssertionError(f"{tenant}/{session}: {reply}")


async def turns_per_second(given: argparse.Namespace, tenants: int, store: Path) -> float:
    async def caller(first: int) -> None:
        for number in range(first, given.tenants, AT_ONCE):
            for _ in range(given.turns):
                await turn(runtime, f"t{number % tenants}", f"s{number // tenants}")

    async with Runtime(swarm_of(0, None), store, given.runtime) as runtime:
        await turn(runtime, "warm", "up")
        began = time.perf_counter()
        await asyncio.gather(*map(caller, range(AT_ONCE)))
        return float(given.tenants * given.turns / (time.perf_counter() - began))


async def under_a_flood(given: argparse.Namespace, store: Path) -> dict[str, Any]:
    counts, flood_seconds = Counter[str](), list[float]()

    async def quiet_ms(session: str) -> float:
        times = []
        for _ in range(given.samples):
            began = time.perf_counter()
            await turn(runtime, "quiet", session)
            times.append((time.perf_counter() - began) * 1000)
        return median(times)

    async def flood(number: int) -> None:
        await asyncio.sleep(number / given.flood)
        while True:
            try:
                began = time.perf_counter()
                await turn(runtime, "loud", f"s{number}")
                flood_seconds.append(time.perf_counter() - began)
                counts["flood_turns"] += 1
            except Overloaded:
                counts["flood_refusals"] += 1
                await asyncio.sleep(random.uniform(0.5, 1.5))  # Not in step with the model.

    swarm = swarm_of(given.model_seconds, given.max_tenant_turns, given.max_concurrency)
    async with Runtime(swarm, store, given.runtime, drain=0) as runtime:
        alone = await quiet_ms("alone")
        callers = [asyncio.create_task(flood(each)) for each in range(given.flood)]
        await asyncio.sleep(1)
        flooded = await quiet_ms("flooded")
        for each in callers:
            if each.done():
                each.result()
            each.cancel()
        await asyncio.wait(callers)
    times = {"alone_ms": round(alone, 1), "flooded_ms": round(flooded, 1)}
    times["flood_turn_ms"] = round(median(flood_seconds or [0]) * 1000, 1)
    return times | {"slowdown": round(flooded / alone, 2), **counts}


async def measure(given: argparse.Namespace, folder: Path) -> dict[str, Any]:
    rates: dict[str, list[float]] = {"one": [], "many": []}
    for repeat in range(given.repeats):
        for name, tenants in ("one", 1), ("many", given.tenants):
            rates[name].append(await turns_per_second(given, tenants, folder / f"{name}{repeat}"))
    one, many = map(median, rates.values())
    figures = vars(given) | {"one_turns_per_s": round(one), "many_turns_per_s": round(many)}
    return figures | {"kept": round(many / one, 3)} | await under_a_flood(given, folder / "flood")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=1, help="in each session")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--flood", type=int, default=5000, help="the flooding tenant's callers")
    parser.add_argument("--samples", type=int, default=11, help="the quiet tenant's turns")
    parser.add_argument("--model-seconds", type=float, default=1.0, help="during the flood")
    parser.add_argument("--max-tenant-turns", type=int)
    parser.add_argument("--max-concurrency", type=int, help="the agent's, during the flood")
    parser.add_argument("--runtime", choices=("ray", "inline"), default="ray")
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(asyncio.run(measure(parser.parse_args(), Path(folder)))))


if __name__ == "__main__":
    main()
