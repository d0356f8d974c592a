"""The life of a deployment, with the manual's commands. It expects a network of its own.

Each stage that holds is added to the report, and the first that does not ends the run.
"""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

from swarmlog.actors.hosts.ray.cluster import private_environment
from tests.actors.cluster.namespace import ADDRESS, ROOT
from tests.actors.cluster.probe import report
from tests.events.postgres.server import Server, binaries, sql
from tests.puppet import arrival, held, lines, script, use

PATIENCE = 240
MANUAL = (ROOT / "docs/guides/deploying.md").read_text()
SUBMIT = re.search(r"^ray job submit (?:.*\\\n)*.*", MANUAL, re.MULTILINE)[0].replace("\\\n", "")
PRE_STOP = re.search(r"command: \[(ray, job, stop.*)\]", MANUAL)[1].split(", ")
APP = """
import os
from swarmlog import Agent, Subscription, Swarm, ToolContext, tool
from tests.puppet import Puppet, note, pass_gate

@tool
async def pay(gate: str) -> str:
    note({ledger!r}, "{version} pays")
    await pass_gate(gate)
    return "paid"

@tool(idempotent=True)
async def look(gate: str) -> str:
    await pass_gate(gate)
    return "looked"

def hear(item):
    note({heard!r}, item.session)

swarm = Swarm(
    "shop",
    [Agent("clerk", Puppet(), tools=[pay, look])],
    subscriptions=[Subscription("ends", hear, types=["turn-ended"])],
)
"""


class Deployment:
    def __init__(self, primary, standby, stack):
        self.primary, self.standby, self._stack = primary, standby, stack
        self.here = Path.cwd()
        hosts = f"{primary.host}:{primary.port},{standby.host}:{standby.port}"
        self.store = f"postgresql://tester:{primary.password}@{hosts}/postgres"
        self.store += "?target_session_attrs=read-write"
        with private_environment():
            self._environment = dict(os.environ)
        # `ray start --address` refuses to keep to loopback. The namespace leads nowhere.
        del self._environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.nodes = []

    def start_node(self, *options, **environment):
        ports = 20_000 + 1000 * len(self.nodes)
        options += (f"--min-worker-port={ports + 10}", f"--max-worker-port={ports + 999}")
        # A node that is not told its agents' ports gives up on them after 15 s.
        agents = "dashboard-agent-listen dashboard-agent-grpc metrics-export runtime-env-agent"
        options += tuple(f"--{name}-port={ports + n}" for n, name in enumerate(agents.split()))
        options += ("--object-store-memory=100000000", f"--node-ip-address={ADDRESS}")
        with open(f"node-{len(self.nodes)}.log", "w") as log:
            node = psutil.Popen(
                ["ray", "start", "--block", *options],
                env=self._environment | environment,
                stdout=log,
                stderr=log,
            )
        self.nodes.append(node)
        self._stack.callback(kill, node)
        return node

    def add_worker(self):
        # In a shared folder, a worker would delete the head's copy of a job as it made its own.
        folder = f"--temp-dir={self._environment['RAY_TMPDIR']}/{len(self.nodes)}"
        return self.start_node(f"--address={ADDRESS}:6379", "--num-cpus=1", folder)

    async def ray(self, *command, folder=None):
        child = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=self._environment, stdout=sys.stderr
        )
        assert await child.wait() == 0, command

    async def submit(self, version, port):
        (folder := self.here / version).mkdir()
        files = {name: str(self.here / name) for name in ("ledger", "heard")}
        (folder / "app.py").write_text(APP.format(version=version, **files))
        command = SUBMIT.replace("swarmlog-1", f"swarmlog-{port - 8000}")
        await self.ray(*shlex.split(command), f"--port={port}", folder=folder)
        headers = {"Authorization": "Bearer s3cret"}
        api = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=PATIENCE
        )
        await eventually(lambda: is_healthy(api))
        return api


def kill(node):
    with suppress(psutil.NoSuchProcess):
        for each in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def actors_on(node):
    titles = []
    for each in node.children(recursive=True):
        with suppress(psutil.Error):
            titles += re.findall(r"^ray::(\w+)Actor", "".join(each.cmdline()[:1]))
    return set(titles) & {"Session", "Agent", "Subscription"}


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not await _value(condition()):
            await asyncio.sleep(0.5)


async def _value(value):
    return await value if asyncio.iscoroutine(value) else value


def is_listening(port):
    return any(e.laddr.port == port and e.status == "LISTEN" for e in psutil.net_connections())


async def is_healthy(api):
    with suppress(httpx.TransportError):
        return (await api.get("/health")).status_code == 200


async def send(api, session, text):
    """The reply. As the manual asks of a client, it repeats the key while the answer is 503."""
    body, key = {"text": text}, {"Idempotency-Key": str(abs(hash(text)))}
    while (got := await api.post(f"/sessions/{session}/messages", json=body, headers=key)).is_error:
        assert got.status_code == 503, got.text
        await asyncio.sleep(0.5)
    return got.json()


async def outcomes(api, session):
    feed = await api.get("/feed", params={"types": "tool-result", "follow": "false"})
    own = [line for line in feed.text.splitlines() if f'"{session}"' in line]
    return re.findall(r'"outcome": ?"(\w+)"', "".join(own))


async def live(it, passed):
    secrets = {"AGENTS_STORE": it.store, "AGENTS_TOKEN": "s3cret", "RAY_JOB_STOP_WAIT_TIME_S": "45"}
    head = it.start_node("--head", "--num-cpus=0", **secrets)
    await eventually(lambda: "Ray runtime started" in Path("node-0.log").read_text())
    await eventually(lambda: is_listening(20_000))  # The agent that starts jobs.
    old = await it.submit("old", 8001)
    assert (await send(old, "a", "hello"))["text"] == "heard hello"
    assert actors_on(head) == {"Session", "Agent", "Subscription"}
    passed("submitted")

    gate = it.here / "joins"
    paying = asyncio.create_task(send(old, "pays", script(use("pay", gate=gate))))
    await arrival(gate)
    first = it.add_worker()
    await eventually(lambda: actors_on(first) == {"Session", "Agent", "Subscription"})
    await eventually(lambda: "Subscription" not in actors_on(head))
    assert (await send(old, "a", "again"))["text"] == "heard again"
    gate.touch()
    assert ((await paying)["status"], await outcomes(old, "pays")) == ("done", ["ok"])
    await eventually(lambda: not actors_on(head))
    passed("joined")

    gate = it.here / "dies"
    looking = asyncio.create_task(send(old, "looks", script(use("look", gate=gate))))
    await arrival(gate)
    second = it.add_worker()
    await eventually(lambda: "Session" in actors_on(second))  # The pool has grown.
    kill(first)
    gate.touch()
    assert ((await looking)["status"], await outcomes(old, "looks")) == ("done", ["ok"])
    passed("lost a node")

    gate = it.here / "fails over"
    thinking = asyncio.create_task(send(old, "thinks", script(held(gate, "thought"))))
    await arrival(gate)
    it.primary.kill()
    sql(it.standby.url(), "SELECT pg_promote()")
    gate.touch()
    assert (await thinking)["text"] == "thought"
    assert len((await old.get("/sessions/a/messages")).json()["messages"]) == 4
    passed("failed over")

    new, gate = await it.submit("new", 8002), it.here / "drains"
    text = script(use("pay", gate=gate), use("pay", gate=it.here / "joins"))
    await old.post("/sessions/upgrades/messages?wait=false", json={"text": text})
    await arrival(gate)
    stopping = asyncio.create_task(it.ray(*PRE_STOP))

    async def has_stopped_listening():
        return not await is_healthy(old)

    await eventually(has_stopped_listening)
    await asyncio.sleep(4)  # Left to itself, Ray kills a job after 3 s.
    gate.touch()
    await stopping
    assert (await new.get("/sessions/upgrades/turns/1")).json()["status"] == "done"
    assert await outcomes(new, "upgrades") == ["ok", "ok"]
    assert lines("ledger") == ["old pays", "old pays", "new pays"]
    passed("drained")

    await eventually(lambda: set(lines("heard")) == {"a", "pays", "looks", "thinks", "upgrades"})
    passed("delivered")


def follow(primary, standby):
    """Make one server the synchronous standby of the other."""
    with (primary.folder / "data/pg_hba.conf").open("a") as rules:
        rules.write("host replication all all scram-sha-256\n")
    sql(primary.url(), "SELECT pg_reload_conf()")
    standby.stop()
    (standby.folder / "data").rename(standby.folder / "unused")
    command = [binaries() / "pg_basebackup", "-d", primary.url(), "-Ddata", "-RN", "-cfast"]
    subprocess.run(command, check=True, cwd=standby.folder, **standby._user)
    standby.password = primary.password
    standby.start()
    sql(primary.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
    sql(primary.url(), "SELECT pg_reload_conf()")


def main():
    stages = []

    def passed(stage):
        print("Passed:", stage, flush=True)
        stages.append(stage)

    with Server() as primary, Server() as standby, ExitStack() as stack:
        follow(primary, standby)
        it = Deployment(primary, standby, stack)
        asyncio.run(live(it, passed))
    report(stages=stages)


if __name__ == "__main__":
    main()
