"""However a run ends, nothing of it is left."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from swarmlog.sandbox import errors
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code, run_shell
from tests.sandbox.watching import ROOMY, Sleepers, forged, is_alive, until


@pytest.fixture
def sleepers():
    yield (sleepers := Sleepers())
    assert not sleepers.alive()


async def test_after_a_time_out(host, folder, sleepers):
    for limit in (500, 3000, 20_000):  # On a busy machine, the shell may be slow to start.
        with pytest.raises(errors.TimeExceeded) as caught:
            await run_shell(f"echo began; {sleepers.command}", folder, Limits(timeout_ms=limit))
        if caught.value.output:
            break
    assert caught.value.output == "began\n"
    assert not sleepers.alive()


async def test_after_the_command_returns(folder, sleepers):
    status, _ = await run_shell(f"{sleepers.one} & setsid {sleepers.one} & true", folder, ROOMY)
    assert (status, sleepers.alive()) == (0, [])


async def test_by_the_time_that_a_cancel_comes_out(host, folder, sleepers):
    running = asyncio.create_task(run_shell(sleepers.command, folder, ROOMY))
    await sleepers.started()
    processes = sleepers.alive()
    while running.cancel():  # Again and again, as an impatient caller would.
        await asyncio.sleep(0)
    assert running.cancelled()
    assert not any(map(is_alive, processes))


async def test_after_a_cancel_at_any_moment(host, runner):
    for delay in (0, 0.002, 0.02, 0.3):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(delay):
                await run_code(forged("import time\ntime.sleep(60)"), None, ROOMY, runner)
    assert await run_code(forged("return 1"), None, ROOMY, runner) == 1


async def test_after_the_monitor_is_killed(folder, sleepers):
    running = asyncio.create_task(run_shell(sleepers.command, folder, ROOMY))
    await sleepers.started()
    sleepers.monitor().kill()
    with pytest.raises(errors.SandboxLost):
        await running
    assert not sleepers.alive()


async def test_after_the_caller_is_killed(folder, sleepers):
    program = f"""
import asyncio
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code, run_shell
async def main():
    limits, source = Limits(timeout_ms=60_000), "def run(input):\\n    while input: pass"
    await run_code(source, False, limits)
    command = run_shell({sleepers.command!r}, ".", limits)
    await asyncio.gather(run_code(source, True, limits), command)
asyncio.run(main())
"""
    environment = {"TMPDIR": str(folder), "PYTHONPATH": ":".join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", program], cwd=folder, env=environment) as caller:
        try:
            await sleepers.started()
            named = (
                each for each in psutil.process_iter(["cmdline"]) if str(folder) in str(each.info)
            )
            monitors = list(named)
            processes = [child for each in monitors for child in each.children(recursive=True)]
        finally:
            caller.kill()
    assert len(monitors) == 2
    await until(lambda: not any(map(is_alive, monitors + processes)))
    assert not list(folder.iterdir())
