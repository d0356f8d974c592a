"""A cluster with two drivers on it, and what can befall them. It signals only its own offspring."""

import itertools
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from ray.cluster_utils import Cluster

from swarmlog.actors.hosts.ray.cluster import private_environment
from swarmlog.events.stores.postgres import connection
from tests.chaos.clients import CLIENTS
from tests.events.postgres.server import sql

PATIENCE = 240
"""Seconds after which something that should have happened counts as never happening."""


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE} s for {what}.")
        time.sleep(0.1)
    return value


def _signal(processes, how):
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            how(each)


class World:
    def __init__(self, database, seed, random, pause, ledger):
        self._ledger = ledger
        self._database, self._seed, self._random, self._pause = database, seed, random, pause
        self.store = database.database()
        # By default Ray makes its workers so nice that any busy program starves them.
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
        with private_environment():
            head = {"num_cpus": 1, "include_dashboard": False}
            self._cluster = Cluster(initialize_head=True, head_node_args=head)
            self._workers = [self._cluster.add_node() for _ in range(2)]
            ours = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        places = {"RAY_ADDRESS": self._cluster.address, "AGENTS_STORE": self.store}
        self._environment = os.environ | ours | places
        self._lives = itertools.count()
        self.drivers = {}
        for letter in "ab":
            self._start_driver(letter)

    def close(self):
        for driver in self.drivers.values():
            driver.kill()
        self._cluster.shutdown()

    def until_served(self):
        """Until every client has had a reply to a message that it sent after now."""
        ledger = self._ledger.from_now()

        def is_served():
            for name, driver in self.drivers.items():
                if driver.poll() is not None:
                    raise ChildProcessError(f"Driver {name} ended by itself: see its log.")
            asked = {each.text for each in ledger.read("asked")}
            served = {each.client for each in ledger.read("told") if each.text in asked}
            return served >= {f"{name}.{n}" for name in self.drivers for n in range(CLIENTS)}

        until(is_served, "every client to be served")

    def kill_session_actor(self):
        _signal([self._actor("SessionActor")], psutil.Process.kill)

    def kill_agent_actor(self):
        _signal([self._actor("AgentActor")], psutil.Process.kill)

    def kill_supervisor(self):
        _signal([self._actor("Supervisor")], psutil.Process.kill)

    def kill_node(self):
        """The worker with most actors, all at once, with no word to the head. A new one joins."""
        self._lose_node(meanwhile=lambda: None)

    def silence_node(self):
        """As after a power cut, no connection closes. All must go on before it is cleared away."""
        self._lose_node(meanwhile=self.until_served)

    def _lose_node(self, meanwhile):
        node = max(self._workers, key=lambda each: len(self._actors("Actor", [each])))
        family = self._family(node)
        _signal(family, psutil.Process.suspend)
        meanwhile()
        _signal(family, psutil.Process.kill)
        self._workers.remove(node)
        self._cluster.remove_node(node, allow_graceful=False)
        with private_environment():
            self._workers.append(self._cluster.add_node())

    def kill_driver(self):
        name = self._random.choice(sorted(self.drivers))
        (driver := self.drivers.pop(name)).kill()
        driver.wait()
        self._start_driver(name[0])

    def freeze_owner(self):
        with self._frozen():
            time.sleep(self._random.uniform(0.2, 1.5))

    def restart_database(self):
        self._database.restart(crash=self._random.random() < 0.5)

    def lose_database(self):
        """For longer than any call keeps trying."""
        self._database.kill()
        time.sleep(connection.PATIENCE + 5)
        self._database.start()

    def depose_frozen_owner(self):
        """It sleeps until it is taken for dead, and wakes as others take over its turns."""
        query = "SELECT 1 FROM swarmlog.holders WHERE pid = %s AND died IS NULL"
        with self._frozen() as owner:
            asking = time.monotonic() + 30  # Nobody asks after one whose driver has just died.
            while sql(self.store, query, owner.pid) and time.monotonic() < asking:
                time.sleep(0.1)

    @contextmanager
    def _frozen(self):
        owner = [self._actor("SessionActor")]
        _signal(owner, psutil.Process.suspend)
        yield owner[0]
        _signal(owner, psutil.Process.resume)

    def _start_driver(self, letter):
        name = f"{letter}{next(self._lives)}"
        command = [sys.executable, "-m", "tests.chaos.clients", name, self._seed, self._pause]
        with open(f"driver-{name}.log", "w") as log:
            self.drivers[name] = subprocess.Popen(
                list(map(str, command)), env=self._environment, stdout=log, stderr=log
            )

    def _family(self, node):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]

    def _actors(self, kind, nodes):
        found = []
        for process in (each for node in nodes for each in self._family(node)):
            with suppress(psutil.Error):
                title = "".join(process.cmdline()[:1])
                if title.startswith("ray::") and kind in title:
                    found.append(process)
        return found

    def _actor(self, kind):
        nodes = [self._cluster.head_node, *self._workers]
        found = until(lambda: self._actors(kind, nodes), f"any {kind}")
        return found[int(self._random.random() * len(found))]
