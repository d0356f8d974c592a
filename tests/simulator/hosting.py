"""One runtime: the real session and agent hosts, each in a simulated process, as on Ray."""

import asyncio
import itertools
from contextlib import suppress
from functools import partial

from swarmlog import RuntimeClosed, StoreError
from tests.simulator import internals
from tests.simulator.internals import ActorLost
from tests.simulator.memory_log import MemoryLog

SESSIONS = "sessions"
RESTART_SECONDS = 0.2


class Actor:
    """A host in another process. Messages take time, and keep their order in each direction."""

    def __init__(self, process, id):
        self.process, self.id, self.host = process, id, None
        self._answers = {}
        self._last_arrival = {}
        process.on_death.append(self._fail_calls)

    async def call(self, method, *arguments, **keywords):
        if not self.process.is_alive:
            raise ActorLost
        caller, tasks = asyncio.get_running_loop(), []
        answer = caller.create_future()
        if progress := keywords.get("progress"):
            keywords["progress"] = partial(self._send, caller, partial(_report, answer, progress))

        async def serve():
            try:
                value = await method(self.host, *arguments, **keywords)
                self._send(caller, _settle, answer, answer.set_result, value)
            except Exception as error:
                self._send(caller, _settle, answer, answer.set_exception, error)

        self._send(self.process, lambda: tasks.append(self.process.create_task(serve())))
        self._answers[answer] = caller
        try:
            return await answer
        except asyncio.CancelledError:
            self._send(self.process, lambda: tasks[0].cancel())
            raise
        finally:
            del self._answers[answer]

    def tell(self, method, argument):
        self._send(self.process, method, self.host, argument)

    def _send(self, to, function, *arguments):
        earliest = self._last_arrival.get(to, 0) + 1e-6
        self._last_arrival[to] = max(earliest, to.time() + to.scheduler.latency())
        to.call_at(self._last_arrival[to], function, *arguments)

    def _fail_calls(self):
        for answer, caller in self._answers.items():
            self._send(caller, _settle, answer, answer.set_exception, ActorLost())


def _settle(answer, setter, value):
    if not answer.done():
        setter(value)


def _report(answer, progress, text):
    if not answer.done():
        progress(text)


class Hosting:
    """Its supervisor restarts actors that die, and sweeps the log for orphans and deadlines."""

    are_in_process = False

    def __init__(self, scheduler, store, swarm, id, idle_timeout):
        self._scheduler, self._store, self._swarm = scheduler, store, swarm
        self.id, self._idle_timeout = id, idle_timeout
        self.logs = {}
        """Each of its processes, with that one's connection."""
        self.actors = {}
        self._numbers = itertools.count()
        self._is_closing = False
        self._closing = asyncio.Lock()
        self.supervisor = self._process("supervisor")
        self.supervisor.create_task(self._supervise())

    def kill(self):
        for process in [*self.logs]:
            process.kill()

    async def close(self, drain):
        async with self._closing:  # Two deploys may overlap, and a runtime's closes never do.
            await self._close(drain)

    async def _close(self, drain):
        with suppress(ActorLost, RuntimeClosed):
            await internals.close_session_host(await self.locate(""), drain)
            for name in self._swarm.subscriptions:
                await internals.close_subscription_host(await self.find(name, ""), drain)
            self._is_closing = True  # Until now, steps that drain could need an actor restarted.
            for agent in internals.hosted_agents(self._swarm):
                await internals.close_agent_host(await self.find(agent, ""))

    async def locate(self, session):
        return await self.find(SESSIONS, session)

    def ready(self, name, session):
        actor = self.actors.get(name)
        return actor if actor and actor.process.is_alive else None

    async def find(self, name, session, runner=None):
        while not (actor := self.ready(name, session)):
            if self._is_closing or not self.supervisor.is_alive:
                raise RuntimeClosed("The simulated runtime has ended.")
            await asyncio.sleep(0.05)
        return actor

    async def replicas(self, agent):
        return [await self.find(agent, "")]

    def _process(self, name):
        process = self._scheduler.process(f"{self.id}/{name}")
        self.logs[process] = MemoryLog(self._store)
        process.on_death.append(self.logs[process].disconnect)
        return process

    async def _supervise(self):
        log = self.logs[self.supervisor]
        await log.hold(self.id)
        for name in (*internals.hosted_agents(self._swarm), *self._swarm.subscriptions, SESSIONS):
            self._start(name)
        await internals.sweep(self._swarm, log, self.id, self)

    def _start(self, name):
        if self._is_closing:
            return
        process = self._process(name)
        actor = Actor(process, internals.owner_name(self.id, next(self._numbers)))
        restart = partial(self.supervisor.call_later, RESTART_SECONDS, self._start, name)
        process.on_death.append(restart)
        process.create_task(self._host(name, actor))

    async def _host(self, name, actor):
        swarm, place = self._swarm, (self.logs[actor.process], actor.id, self)
        try:
            if name == SESSIONS:
                actor.host = await internals.start_session_host(swarm, *place, self._idle_timeout)
            elif name in swarm.subscriptions:
                actor.host = await internals.start_subscription_host(swarm, name, *place[:2])
            else:
                actor.host = await internals.start_agent_host(swarm, name, *place)
            self.actors[name] = actor
        except StoreError:
            actor.process.kill()
