"""Two runtimes on one store, and the faults that befall them."""

import asyncio
import itertools
from random import Random

from tests.simulator import app
from tests.simulator.deliveries import delivering
from tests.simulator.hosting import Hosting
from tests.simulator.internals import HostedRuntime, session_of
from tests.simulator.ledger import Ledger
from tests.simulator.memory_log import MemoryLog, MemoryStore
from tests.simulator.plan import Fault
from tests.simulator.scheduler import Scheduler

TOOL_SECONDS = 1.0
WAIT_SECONDS = 2.0
LEASE_SECONDS = 1.0
"""A runtime that is silent for this long is taken for dead."""


class World:
    def __init__(self, plan):
        self.plan = plan
        self.scheduler = Scheduler(Random(f"schedule {plan.seed}"), self._escaped)
        self.ledger = Ledger(self.scheduler.monotonic)
        self.store = MemoryStore(self.scheduler.latency, self._point, self._committed)
        self.outside = self.scheduler.process("clients")
        """The process of the clients, which no fault touches."""
        self.log = MemoryLog(self.store)
        self.swarms = [
            app.swarm(self.ledger, self._point, TOOL_SECONDS, WAIT_SECONDS, each, plan.loads_deps)
            for each in range(1 + plan.renames)
        ]
        if plan.delivers:
            self.swarms = [delivering(each, self.ledger, self._point) for each in self.swarms]
        if plan.redacts:
            self.swarms = [app.redacting(each) for each in self.swarms]
        self.armed = []
        self.latest_skew = 0
        """The furthest that the clock has jumped ahead, where deadlines may have been set."""
        self._lives = itertools.count()
        self._hostings, self.runtimes = [None, None], [None, None]
        for place in range(2):
            self._start(place, self.swarms[place * plan.renames])

    def processes(self):
        return [process for each in self._hostings for process in each.logs]

    def inject(self, fault):
        if fault.point:
            self.armed.append([fault, fault.skip])
        else:
            living = [each for each in self._hostings[fault.runtime].logs if each.is_alive]
            if living:
                self._strike(fault, self.scheduler.random.choice(living))

    async def _point(self, name):
        process, failure = asyncio.get_running_loop(), None
        if name == "poison" and process is not self.outside:
            self._strike(Fault(0, "poison"), process)
            await asyncio.sleep(0)
        if "commit" not in name:  # The pause alone must never time a tool out.
            await asyncio.sleep(min(10 * self.scheduler.latency(), TOOL_SECONDS / 10))
        for entry in self.armed if process is not self.outside else ():
            fault, skip = entry
            if fault.point == name:
                entry[1] -= 1
                if skip <= 0:
                    self.armed.remove(entry)
                    failure = self._strike(fault, process)
                    await asyncio.sleep(0)  # A process that is dead or frozen gets no further.
                    break
        return failure

    def _strike(self, fault, process):
        """Give the fault's name, if it is for the log to carry out."""
        hosting = next((each for each in self._hostings if process in each.logs), None)
        if hosting is None:
            return None
        kind, seconds, later = fault.kind, fault.seconds, self.outside.call_later
        if kind == "kill actor" and process is hosting.supervisor:
            kind = "kill runtime"
        until = self.scheduler.now + seconds * (kind != "jump clock")
        facts = {"process": process.name, "point": fault.point, "seconds": seconds}
        self.ledger.note("fault", kind=kind, until=until, **facts)
        match kind:
            case "kill actor" | "poison":
                process.kill()
            case "kill runtime":
                self._replace(hosting)
            case "freeze":
                self._freeze([process], seconds)
            case "depose":
                self._freeze([*hosting.logs], seconds)
                later(LEASE_SECONDS, lambda: [log.take_for_dead() for log in hosting.logs.values()])
                later(seconds + 0.3, self._replace, hosting)  # It runs on until it has noticed.
            case "deploy":
                closing = self.outside.create_task(hosting.close(seconds))
                closing.add_done_callback(lambda _: self._replace(hosting))
            case "outage":
                self.store.outages += 1
                later(seconds, lambda: setattr(self.store, "outages", self.store.outages - 1))
            case "jump clock":
                self.scheduler.skew += seconds
                self.latest_skew = max(self.latest_skew, self.scheduler.skew)
                if seconds < -WAIT_SECONDS:  # Waits would last until the clock has caught up.
                    later(2 * WAIT_SECONDS, self._correct_clock)
            case _:
                return kind
        return None

    def _correct_clock(self):
        self.scheduler.skew = self.latest_skew

    def _freeze(self, processes, seconds):
        def change(by):
            for each in processes:
                each.freezes += by

        change(1)
        self.outside.call_later(seconds, change, -1)

    def _replace(self, hosting):
        if hosting.supervisor.is_alive:
            self.ledger.note("exit", runtime=hosting.id, until=self.scheduler.now)
            hosting.kill()
            self.outside.call_later(
                0.3, self._start, self._hostings.index(hosting), self.swarms[-1]
            )

    def _start(self, place, swarm):
        name = f"{'ab'[place]}{next(self._lives)}"
        hosting = Hosting(self.scheduler, self.store, swarm, name, self.plan.idle_timeout)
        self._hostings[place] = hosting
        self.runtimes[place] = HostedRuntime(swarm, self.log, hosting)

    def _committed(self, appends):
        for each in appends:
            if each.events:
                stream, last = session_of(each.stream) or each.stream, each.events[-1]
                events = " ".join(map(_summary, each.events))
                self.ledger.note(
                    "commit", stream=stream, seq=last.seq, events=events, id=last.commit
                )

    def _escaped(self, process, error):
        self.ledger.note("escaped", process=process.name, error=repr(error))


def _summary(event):
    fields = ("tool", "call_id", "outcome", "status", "after", "owner", "error")
    shown = [str(value) for name in fields if (value := getattr(event, name, None))]
    return f"{event.type}({', '.join(shown)})" if shown else event.type
