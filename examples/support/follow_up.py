"""A burst of messages gets one answer, and a follow-up outlives the runtime that planned it.

python examples/support/follow_up.py
"""

import asyncio
import tempfile
from pathlib import Path

from app import swarm
from screen import heading, note, say

from swarmlog import Runtime

BURST = ["Hi!", "Where is my order 1042?", "Sorry, I meant order 1043."]
FOLLOW_UP = "Follow up: ask whether order 1043 has arrived."
QUIET_SECONDS, FOLLOW_UP_SECONDS = 0.5, 1


async def main(store: Path) -> None:
    heading(1, "Three messages, one answer")
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("customer")
        for text in BURST:
            say("customer", text, "cyan")
            await session.start(text, debounce=QUIET_SECONDS)
        reply = await session.wait()
        say(reply.agent, reply.text)

        timer = await session.schedule(FOLLOW_UP, after=FOLLOW_UP_SECONDS, cancel_on_message=True)
        seen = len(await session.events())
    note(f"A follow-up is due at {timer.due.astimezone():%H:%M:%S}, and the runtime has closed.")

    heading(2, "A new runtime follows up")
    async with Runtime(swarm, store, "inline") as runtime:
        async for chunk in runtime.session("customer").follow(seen):
            if chunk.reply:
                say(chunk.reply.agent, chunk.reply.text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "log.db")))
