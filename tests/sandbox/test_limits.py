import asyncio
import os
import pickle
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from swarmlog import ConfigurationError
from swarmlog.sandbox import errors, process_group
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code, run_script, run_shell
from tests.sandbox.watching import ROOMY, forged, roomy

BREACHES = {
    "loop": ("while True: pass", errors.TimeExceeded),
    "sleep": ("import time\ntime.sleep(60)", errors.TimeExceeded),
    "one call": ("return 7 ** 7 ** 9", errors.TimeExceeded),
    "gigabyte": ("return len('a' * 2**30)", errors.MemoryExceeded),
    "creep": ("x = [str(n) * 10**6 for n in range(200)]", errors.MemoryExceeded),
    "recursion": ("return run(input)", errors.RecursionExceeded),
    "flood": (
        "while True:\n try: print('a' * 9999)\n except Exception: pass",
        errors.OutputExceeded,
    ),
    "result": ("return 'a' * 2**21", errors.OutputExceeded),
}


@pytest.mark.parametrize("name", BREACHES)
async def test_each_breach_has_its_own_error_and_the_next_run_works(runner, name):
    body, error = BREACHES[name]
    limits = Limits(timeout_ms=300) if error is errors.TimeExceeded else ROOMY
    with pytest.raises(error):
        await run_code(forged(body), None, limits, runner)
    assert await run_code(forged("return input"), [1], ROOMY, runner) == [1]


@pytest.mark.parametrize("name", ["loop", "sleep"])
async def test_an_endless_run_ends_within_a_second_of_its_limit(runner, name):
    """A busy machine can delay any one run, but makes none quicker."""
    for _ in range(20):
        await run_code(forged("pass"), None, ROOMY, runner)
        began = time.monotonic()
        with pytest.raises(errors.TimeExceeded, match="500 ms"):
            await run_code(forged(BREACHES[name][0]), None, Limits(timeout_ms=500), runner)
        if (took := time.monotonic() - began) < 1.5:
            break
    assert 0.5 <= took < 1.5


async def test_others_go_on_beside_an_endless_run(runner):
    endless = asyncio.create_task(run_code(forged("while True: pass"), None, ROOMY, runner))
    await asyncio.sleep(0)
    assert await run_code(forged("return 2"), None, ROOMY, runner) == 2
    assert endless.cancel()
    await asyncio.wait([endless])


@pytest.mark.parametrize(
    "body",
    [
        "import os\nos.fork()",
        "import os\nos.system('true')",
        "import subprocess as s\ns.run('true')",
    ],
)
async def test_python_starts_no_child(body):
    with pytest.raises(errors.ChildrenExceeded):
        await run_code(forged(body), None, ROOMY, "process")


async def test_the_interpreter_has_no_way_to_start_a_child():
    with pytest.raises(errors.CodeFailed, match="subprocess"):
        await run_code(forged("import subprocess"), None, ROOMY)


async def test_a_shell_has_only_so_many_children_at_once(folder):
    limits = roomy(children=3)
    assert await run_shell("for n in 1 2 3 4 5 6; do /bin/true; done", folder, limits) == (0, "")
    with pytest.raises(errors.ChildrenExceeded, match="3 child"):
        await run_shell("for n in 1 2 3 4 5; do sleep 99 & done; wait", folder, limits)


HOLD = sys.executable + " -c \"import time; x = 'a' * {} * 2**20; time.sleep(99)\""
FILL = "for n in $(seq 100); do {}; sleep 0.01; done"
"""It goes on writing, since space that another program frees can hide one burst."""


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (HOLD.format(1024), errors.MemoryExceeded),
        (f"for n in 1 2 3; do {HOLD.format(60)} & done; wait", errors.MemoryExceeded),
        ("yes", errors.OutputExceeded),
        ("head -c 9M /dev/zero > big", errors.DiskExceeded),
        (FILL.format("head -c 1M /dev/zero > $n"), errors.DiskExceeded),
        ("cd; " + FILL.format("head -c 1M /dev/zero > $n"), errors.DiskExceeded),
        (FILL.format("touch $n.{1..100}"), errors.DiskExceeded),
    ],
)
async def test_a_shell_and_its_children_share_the_limits(folder, command, error):
    with pytest.raises(error):
        await run_shell(command, folder, roomy(disk_mb=2))
    assert all(each.stat().st_size <= 2 * 2**20 for each in folder.iterdir())


async def test_a_stopped_script_shows_how_far_it_got():
    with pytest.raises(errors.OutputExceeded) as caught:
        await run_script("print('first')\nwhile True: print('a' * 99)", roomy(output_kb=1))
    assert caught.value.output.startswith("first\n")
    assert len(caught.value.output) == 1024


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import os; os.abort()", errors.Crashed),
        ("x = bytes(2**30)", errors.MemoryExceeded),
        ("def f(): f()\nf()", errors.RecursionExceeded),
        ("open('a', 'wb').write(bytes(2**22))", errors.DiskExceeded),
    ],
)
async def test_a_script_has_the_same_breaches(source, error):
    with pytest.raises(error):
        await run_script(source, roomy(disk_mb=1))


@pytest.mark.parametrize("body", ["import os\nos.abort()", "import os\nos._exit(0)"])
async def test_a_crash_is_named(body):
    with pytest.raises(errors.Crashed):
        await run_code(forged(body), None, ROOMY, "process")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"memory": 1}, "Did you mean 'memory_mb'"),
        ({"memory_mb": "128"}, "memory_mb"),
        ({"timeout_ms": 0}, "timeout_ms"),
        ({"output_kb": True}, "output_kb"),
        ({"children": -1}, "children"),
        ({"cpus": 1.5}, "cpus"),
        ({"cpus": float("nan")}, "cpus"),
    ],
)
def test_wrong_limits_are_refused_by_name(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Limits(**given)


def test_limits_are_values():
    assert pickle.loads(pickle.dumps(Limits())) == Limits(memory_mb=128, timeout_ms=5e3)


def test_a_process_that_is_reaped_while_it_is_measured_counts_for_nothing(monkeypatch):
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=0))
    monkeypatch.setattr(psutil.Process, "threads", lambda _: [])
    assert not process_group.use_more_memory([os.getpid()], 1)
