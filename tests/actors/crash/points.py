"""The named points of a turn, and a client that parks one session at each.

Every process that imports this module stops at the points around a commit. Actors import it
along with the agent's model. Run as a program, it is the driver that gets killed.
"""

import asyncio
import sys
from pathlib import Path
from typing import NamedTuple

from swarmlog import Agent, Runtime
from swarmlog.actors.turn.journal import Journal
from tests.puppet import Puppet, held, note, pass_gate, script, use
from tests.shop import TOOLS

COMMITS = ["turn-started", "tool-call", "tool-started", "tool-result", "turn-ended"]
WAITS = ["call-waiting", "turn-waiting", "call-approved"]
INSIDE = ["in-first-reply", "in-tool-before-effect", "in-tool-after-effect", "in-last-reply"]


class Case(NamedTuple):
    folder: Path
    tool: str
    point: str

    @property
    def id(self):
        return f"crash {self.tool} {self.point} {self.folder}"

    def file(self, kind):
        return self.folder / f"{self.tool} {self.point}.{kind}"

    @property
    def message(self):
        gate, ledger = self.file("gate"), self.file("ledger")
        places = {"in-tool-before-effect": "before", "in-tool-after-effect": "after"}
        gates = {places[self.point]: gate} if self.point in places else {}
        first, last = use(self.tool, ledger=ledger, **gates), "The end."
        return script(
            held(gate, first, say="So") if self.point == "in-first-reply" else first,
            held(gate, last, say="The") if self.point == "in-last-reply" else last,
        )


def cases(folder):
    def around(commits):
        return [f"{when}-{commit}" for commit in commits for when in ("before", "after")]

    points = around(COMMITS) + INSIDE
    return [
        *(Case(folder, tool, each) for tool in ("pay", "pay_reconciled") for each in points),
        *(Case(folder, "pay_idempotent", each) for each in points),
        *(Case(folder, "pay_approved", each) for each in points + around(WAITS)),
    ]


_commit = Journal.commit


async def _commit_or_park(journal, unit):
    name, *parts = journal.stream.split(" ", 3)
    if name != "session/crash":
        await _commit(journal, unit)
        return
    case, kinds = Case(Path(parts[2]), *parts[:2]), [event.type for event in unit.events]
    when, _, kind = case.point.partition("-")
    if when == "before" and kind in kinds:
        await pass_gate(case.file("gate"))
    await _commit(journal, unit)
    if when == "after" and kind in kinds:
        await pass_gate(case.file("gate"))


Journal.commit = _commit_or_park


class Parking(Puppet):
    """Defined here so that loading the agent loads this module."""


def agent(folder):
    return Agent("clerk", Parking(folder / "requests"), tools=TOOLS)


async def client(runtime, case):
    session = runtime.session(case.id)
    await session.start(case.message, key="the key")
    note(case.file("told"), "accepted")
    reply = await session.wait()
    if reply.status == "waiting":
        reply = await session.approve(reply.pending[0].call_id)
    return reply


async def drive(folder, kind):
    async with Runtime(agent(folder), folder / "log.db", kind, session_actors=1) as runtime:
        await asyncio.gather(*(client(runtime, case) for case in cases(folder)))


def main():
    asyncio.run(drive(Path(sys.argv[1]), sys.argv[2]))
