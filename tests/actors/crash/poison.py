"""An inline runtime in which one session's work kills the process, beside five that are slow.

Run again and again, as a service manager would, it ends by itself once all have come to rest.
"""

import asyncio
import os
import sys
from pathlib import Path

from swarmlog import Agent, Hooks, Policy, Runtime, Subscription, Swarm, tool
from swarmlog.actors.feed import consumer
from tests.puppet import Puppet, held, lines, note, script, until, use

CULPRITS = ("tool", "background call", "input policy", "output policy", "hook", "subscription")


def swarm(folder, culprit):
    def die(where):
        is_mended = where in ("hook", "subscription") and len(lines(folder / "deaths")) == 4
        if where == culprit and not is_mended:
            note(folder / "deaths", where)
            os._exit(9)

    @tool(idempotent=True)
    async def poison() -> None:
        die("tool")

    @tool(idempotent=True, background=True)
    async def poison_later() -> None:
        die("background call")

    @tool(idempotent=True)
    async def slow() -> None:
        await asyncio.sleep(0.3)

    def check(where, word):
        async def allows(text):
            if word in text:
                die(where)
            return True

        return allows

    def told(where):
        async def hear(event):
            text = getattr(getattr(event, "event", event), "text", "")
            if "arsenic" in text:
                die(where)
            note(folder / "heard", text[:7])

        return hear

    policy = Policy("p", check("input policy", "arsenic"), check("output policy", "cyanide"))
    return Swarm(
        "shop",
        [Agent("clerk", Puppet(), tools=[poison, poison_later, slow])],
        policies=[policy],
        hooks=Hooks(on_event=told("hook")) if culprit == "hook" else Hooks(),
        subscriptions=[Subscription("s", told("subscription"))] * (culprit == "subscription"),
    )


async def live(runtime, folder, culprit):
    """The model answers four of the neighbours only once the poison has been dealt with."""
    gate = folder / "gate"
    for number, cue in enumerate([*[held(gate)] * 4, use("slow")]):
        await runtime.session(f"n{number}").start(script(cue), key="k")
    await until(lambda: len(lines(f"{gate}.arrived")) >= 4)
    cue = {"tool": use("poison"), "background call": use("poison_later")}.get(culprit, "cyanide")
    poisoned = runtime.session("poisoned")
    await poisoned.send(script(cue, "arsenic"), key="k")

    async def is_dealt_with():
        if culprit in ("hook", "subscription"):  # A delivery is never given up.
            return "cyanide" in lines(folder / "heard")
        return any(getattr(each, "code", None) == "stalled" for each in await poisoned.events())

    await until(is_dealt_with)
    gate.touch()
    return [(await runtime.session(f"n{number}").wait()).status for number in range(5)]


async def main(folder, culprit):
    consumer._CUT_OFF_PAUSE = 0.01
    async with Runtime(swarm(folder, culprit), folder / "log.db", "inline") as runtime:
        (folder / "statuses").write_text(" ".join(await live(runtime, folder, culprit)))


if __name__ == "__main__":
    # Each life is a fork, since importing swarmlog takes longer than all the rest.
    for _ in range(10):
        if not (child := os.fork()):
            asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
            sys.exit()
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != 9:
            break
    sys.exit(status)
