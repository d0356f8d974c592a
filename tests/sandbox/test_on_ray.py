import asyncio
import os
import uuid
from pathlib import Path

import psutil
import pytest
import ray

from swarmlog.actors.hosts.ray import tasks
from swarmlog.sandbox import dispatch, errors
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code, run_function, run_shell
from tests.sandbox.watching import ROOMY, Sleepers, forged, until

pytestmark = pytest.mark.usefixtures("on_ray")


def busy_workers():
    ours = psutil.Process().children(recursive=True)
    return [
        each
        for each in ours
        if psutil.pid_exists(each.pid) and "sandboxed_run" in str(each.as_dict(["cmdline"]))
    ]


async def test_a_run_reserves_its_limits_and_dies_with_its_worker_for_good(folder):
    sleepers, total = Sleepers(), ray.cluster_resources()
    limits = Limits(timeout_ms=60_000, cpus=1, memory_mb=200)
    running = asyncio.create_task(run_shell(f"echo >> runs; {sleepers.command}", folder, limits))
    await sleepers.started()

    def taken(name):
        return total[name] - ray.available_resources().get(name, 0)

    await until(lambda: (taken("CPU"), taken("memory")) == (1, 200 * 2**20))
    [worker] = busy_workers()
    worker.kill()
    with pytest.raises(errors.SandboxLost):
        await running
    await until(lambda: not sleepers.alive())
    assert (folder / "runs").read_text() == "\n"


async def test_a_glutton_is_stopped_and_its_neighbour_is_not(runner):
    glutton = run_code(forged("x = [str(n) * 10**6 for n in range(400)]"), 0, ROOMY, runner)
    neighbour = run_function(lambda: 1, ROOMY)
    stopped, result = await asyncio.gather(glutton, neighbour, return_exceptions=True)
    assert (type(stopped), result) == (errors.MemoryExceeded, 1)


async def test_a_run_that_finds_no_room_says_so(monkeypatch):
    monkeypatch.setattr(dispatch, "QUEUE_SECONDS", 0.3)
    with pytest.raises(errors.SandboxBusy, match="9999 CPUs"):
        await run_code(forged("pass"), None, Limits(cpus=9999))


async def test_source_and_input_reach_no_log_or_command_line(runner):
    marker = uuid.uuid4().hex
    source = forged(f"import time\nprint(input, {marker!r})\ntime.sleep(0.3)\n1 / 0")
    running = asyncio.create_task(run_code(source, [marker] * 9999, ROOMY, runner))
    while not (await asyncio.wait([running], timeout=0.05))[0]:
        assert not any(marker in str(each.info) for each in psutil.process_iter(["cmdline"]))
    with pytest.raises(errors.CodeFailed, match="ZeroDivisionError"):
        await running
    session = ray._private.worker.global_worker.node.get_session_dir_path()
    files = [each for each in Path(session).rglob("*") if os.path.isfile(each)]
    assert files
    assert not [each for each in files if marker.encode() in each.read_bytes()]


def test_an_actor_can_start_and_cancel_runs():
    class Caller:
        async def call(self):
            tasks.host_sandbox_on_ray()
            first = await run_code("def run(input): return input", 1, ROOMY)
            try:
                async with asyncio.timeout(0.2):
                    await run_code("def run(input):\n    while True: pass", None, ROOMY)
            except TimeoutError:
                return first

    caller = ray.remote(num_cpus=0)(Caller).remote()
    assert ray.get(caller.call.remote()) == 1
