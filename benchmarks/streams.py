"""Time streaming: `python benchmarks/streams.py [--runtime inline] [--streams N]`.

Prints one JSON line, or fails if any stream lost or reordered a word. The time to the first token
is all ours, since the model writes its first word at once: it takes in the sync of the message to
disk and every hop between actors. The store goes under TMPDIR.
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from swarmlog import Agent, Runtime, Session
from swarmlog.testing import ModelRequest, ScriptedModel

WORD_SECONDS = 0.02
WARM_UP, TURNS = 10, 200


def words(name: str, count: int) -> str:
    return " ".join(f"{name}.{number}" for number in range(count))


def script(request: ModelRequest) -> str:
    name, count = request.messages[-1].text.split()
    return words(name, int(count))


async def stream(session: Session, count: int) -> tuple[float, int]:
    """Check one stream, and give the milliseconds to its first text and its number of texts."""
    start, first, chunks = time.perf_counter(), 0.0, []
    async for chunk in session.stream(f"{session.id} {count}", modes="messages"):
        first = first or (time.perf_counter() - start) * 1000
        chunks.append(chunk)
    *texts, last = chunks
    seqs = [each.seq for each in chunks]
    assert last.reply and seqs == sorted(seqs), session
    assert "".join(each.text for each in texts) == last.reply.text == words(session.id, count)
    return first, len(texts)


def spread(name: str, times: list[float]) -> dict[str, float]:
    p99 = sorted(times)[(len(times) * 99 - 1) // 100]  # nearest rank
    return {f"{name}_p50_ms": median(times), f"{name}_p99_ms": p99}


async def measure(kind: Any, streams: int, length: int, store: Path) -> dict[str, float]:
    agent = Agent(
        "bench", ScriptedModel(script, word_delay=WORD_SECONDS), settings={"keep_messages": 15}
    )
    async with Runtime(agent, store / "log.db", kind) as runtime:
        alone = [(await stream(runtime.session("alone"), 3))[0] for _ in range(WARM_UP + TURNS)]
        start = time.perf_counter()
        sessions = [runtime.session(f"s{number}") for number in range(streams)]
        crowd = await asyncio.gather(*(stream(each, length) for each in sessions))
        seconds = time.perf_counter() - start
    return {
        **spread("first_token", alone[WARM_UP:]),
        "streams": streams,
        "words": streams * length,
        "chunks": sum(count for _, count in crowd),
        **spread("crowd_first_token", [first for first, _ in crowd]),
        "crowd_s": seconds,
        "model_s": length * WORD_SECONDS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["ray", "inline"], default="ray")
    parser.add_argument("--streams", type=int, default=200, help="how many run at once")
    parser.add_argument("--words", type=int, default=200, help="in each of those")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        result = asyncio.run(measure(args.runtime, args.streams, args.words, Path(store)))
    print(json.dumps({"runtime": args.runtime} | {k: round(v, 2) for k, v in result.items()}))


if __name__ == "__main__":
    main()
