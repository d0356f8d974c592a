"""`make simulate`: seeded episodes of clients and faults, each checked against the promises."""

import argparse
import hashlib
import itertools
import multiprocessing
import os
import sys
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulator.bugs import BUGS, planted
from tests.simulator.episode import run, shrink
from tests.simulator.plan import generate


def outcomes(seed, jobs, bug):
    """The episodes come in their own order, however many processes run them."""
    seeds = (f"{seed}.{number}" for number in itertools.count())
    if jobs == 1:
        yield from (episode(each, bug) for each in seeds)
    # A process that is not forked cannot import a function from a package's `__main__`.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        running = deque(pool.submit(episode, next(seeds), bug) for _ in range(2 * jobs))
        while True:
            running.append(pool.submit(episode, next(seeds), bug))
            yield running.popleft().result()


def episode(seed, bug):
    with planted(bug) if bug else nullcontext():
        return seed, run(generate(seed))


def report(seed, outcome, bug):
    rule, sentence = outcome.broken[0]
    print(f"Episode {seed} breaks the rule '{rule}': {sentence}")
    again = f"--episode {seed}" + (f" --bug {bug}" if bug else "")
    print(f'To see it again: make simulate ARGS="{again}"', flush=True)
    with planted(bug) if bug else nullcontext():
        shortest = run(plan := shrink(generate(seed), rule))
    print("\nThe shortest plan found:", *plan.actions, sep="\n  ")
    print(" ", *(f"{name}={value!r}" for name, value in vars(plan).items() if name != "actions"))
    print("\nIts trace:", *shortest.trace, sep="\n")
    print("", *(f"{rule}: {sentence}" for rule, sentence in shortest.broken), sep="\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000, help="the least number of faults")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--episode", help="run only this episode, as a failure names it")
    parser.add_argument("--bug", choices=BUGS, help="plant this bug first")
    parser.add_argument("--keep-going", action="store_true", help="list failures, with no traces")
    given = parser.parse_args(arguments)
    counts, digest, began, failures = Counter(), hashlib.sha256(), time.monotonic(), 0
    if given.episode:
        results = [episode(given.episode, given.bug)]
    else:
        results = outcomes(given.seed, given.jobs, given.bug)
    for seed, outcome in results:
        if outcome.broken and not given.keep_going:
            report(seed, outcome, given.bug)
            return 1
        if outcome.broken:
            failures += 1
            print(seed, *outcome.broken[0], flush=True)
        counts += outcome.counts
        digest.update(outcome.digest.encode())
        if sum(count for (group, _), count in counts.items() if group == "faults") >= given.faults:
            break
    for group in ("faults", "turns", "calls"):
        found = {name: count for (of, name), count in counts.most_common() if of == group}
        print(
            f"{sum(found.values()):,} {group}:", ", ".join(f"{v:,} {k}" for k, v in found.items())
        )
    print(f"{failures} episodes failed. The digest of the run is {digest.hexdigest()[:16]}.")
    print(f"It took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
