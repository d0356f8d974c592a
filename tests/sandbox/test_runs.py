import os
import subprocess
import sys
import threading
import zlib
from functools import partial

import pytest

from swarmlog.sandbox import errors
from swarmlog.sandbox.checks import MODULES, check_source
from swarmlog.sandbox.imports import own_modules
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_code, run_function, run_limited, run_script, run_shell
from tests.sandbox.watching import ROOMY, forged


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_plain_data_goes_in_and_out(runner, kind):
    value = {"a": [1, 2.5, None, True, 10**30], "é\0": "😀\n" * 100_000}
    source = f"{kind} run(input):\n    print('noise')\n    return input"
    assert await run_code(source, value, ROOMY, runner) == value


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def run(input):\n    return 1 / 0  # MARKER", r"ZeroDivisionError.*line 2"),
        ("def run(input):\n    assert input == 'MARKER.'", r"AssertionError.*line 2"),
        ("x = 1\ndef run(input) 'MARKER'", r"SyntaxError.*line 2"),
        ("def run(input):\n    return {'MARKER'}", "not JSON serializable"),
        ("x = 'MARKER'", "'run' is not defined"),
        (forged("for _ in range(99): input = [input]\nreturn input"), "nests"),
    ],
)
async def test_an_error_quotes_neither_source_nor_input(runner, source, words):
    with pytest.raises(errors.CodeFailed, match=words) as caught:
        await run_code(source, "MARKER", ROOMY, runner)
    assert "MARKER" not in f"{caught.value} {vars(caught.value)}"


async def test_the_subset_has_the_modules_that_it_names():
    source = "".join(f"import {name}\n" for name in MODULES) + forged("return 1")
    assert check_source(source) == []
    assert await run_code(source, None, ROOMY) == 1


@pytest.mark.parametrize(
    ("source", "words", "in_process"),
    [
        ("def run(:", "Line 1: the code is not valid", True),
        ("def run(a, b): pass", "run(input)", True),
        ("\0", "not valid", True),
        ("-" * 90_000 + "1", "not valid", True),
        (forged("import socket"), "Line 2", True),
        (forged("import heapq"), "Line 2: heapq is not", False),
        (forged("import my_own"), "Line 2: that module", False),
        (f"```python\n{forged('pass')}\n```", "no Markdown fence", True),
        (forged("yield 1"), "yield", False),
        (forged("del input['a']"), "pop()", False),
    ],
    ids=range(10),
)
def test_the_static_check_names_what_would_fail(source, words, in_process):
    assert words in check_source(source)[0]
    assert bool(check_source(source, "process")) == in_process


async def test_a_script_has_installed_packages_threads_and_asyncio():
    source = """
import asyncio, sqlite3, numpy
sqlite3.connect("a.db").execute("create table t (a)")
print(asyncio.run(asyncio.to_thread(numpy.arange(4).sum)), "é", __name__)
exit(3)
"""
    assert await run_script(source, ROOMY) == (3, "6 é __main__\n")


async def test_a_shell_does_everyday_work(folder):
    command = """set -e; printf '#!/bin/sh\\necho ran >&2' > a; chmod +x a; ./a; cp -p a b; cat
    mkdir d; mv b d; sed -i s/ran/x/ d/b; touch -d 2020-01-01 a; date -r a +%Y; mktemp > /dev/null
    echo err > /dev/stderr; cat <(echo sub); yes | head -1; timeout 0.05 sleep 9 || exit $?"""
    assert await run_shell(command, folder, ROOMY) == (124, "ran\n2020\nerr\nsub\ny\n")


async def test_a_shell_runs_pytest(folder):
    (folder / "test_a.py").write_text("def test_a(tmp_path):\n    (tmp_path / 'a').touch()")
    status, output = await run_shell("pytest -q", folder, ROOMY)
    assert (status, "1 passed" in output) == (0, True), output


APP = """
import asyncio, dataclasses, datetime, os
from swarmlog import tool
from helpers.sums import double

@dataclasses.dataclass
class Order:
    amount: int

async def total(order):
    from helpers import late
    await asyncio.sleep(0)
    return {"total": double(order.amount) + late.ONE, "on": datetime.date(2020, 1, 2)}

@tool
def read(name: str) -> str:
    "Read a file."
    return open(os.path.join(os.path.dirname(__file__), name)).read()
"""
MAIN = """
import asyncio, functools, app
from swarmlog.sandbox.errors import CodeFailed
from swarmlog.sandbox.limits import Limits
from swarmlog.sandbox.runs import run_function

def own():
    return app.double(1)

def show(*call):
    try:
        print(asyncio.run(run_function(functools.partial(*call), Limits(timeout_ms=60_000))))
    except CodeFailed as error:
        print(error.raised)

show(own)
show(app.total, app.Order(2))
for name in (".env", "unused.py", "helpers/log.db"):
    show(app.read.function, name)
"""


def test_a_function_imports_its_app_and_reads_nothing_beside_it(folder):
    (folder / "helpers").mkdir()
    files = {"app.py": APP, "main.py": MAIN, "helpers/sums.py": "def double(n): return 2 * n"}
    files |= {"helpers/late.py": "ONE = 1", "helpers/__init__.py": ""}
    for name, text in (files | dict.fromkeys([".env", "unused.py", "helpers/log.db"], "a")).items():
        (folder / name).write_text(text)
    seen = subprocess.check_output([sys.executable, "main.py"], cwd=folder, text=True)
    assert seen.splitlines() == ["2", "{'total': 5, 'on': '2020-01-02'}", *["PermissionError"] * 3]


async def test_only_plain_data_comes_back_from_a_function():
    assert (await run_function(object, ROOMY)).startswith("[Not shown: an instance of object")


async def test_a_function_that_cannot_be_sent_says_why():
    with pytest.raises(errors.SandboxUnavailable, match="lock"):
        await run_function(partial(print, threading.Lock()), ROOMY)


async def test_a_limited_call_has_the_real_environment_and_files(host, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "real")
    (tmp_path / "a").write_bytes(b"\xff")
    assert await run_limited(os.getenv, "KEY", limits=ROOMY) == "real"
    assert await run_limited(type(tmp_path).read_bytes, tmp_path / "a", limits=ROOMY) == b"\xff"


async def test_a_limited_call_pays_for_memory_used_and_not_for_memory_reserved():
    def reserve():
        import mmap

        return len(mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE))

    assert await run_limited(reserve, limits=ROOMY) == 2**30
    with pytest.raises(errors.MemoryExceeded):
        await run_limited(
            zlib.decompress,
            zlib.compress(bytes(2**26), 1),
            limits=Limits(memory_mb=40, timeout_ms=60_000),
        )


async def test_a_scripts_mistake_is_in_its_output():
    status, output = await run_script("print('a')\n1 / 0", ROOMY)
    assert (status, output[:11]) == (1, "a\nTraceback")
    assert "line 2" in output
    assert "entrypoint" not in output


def test_an_object_that_poses_as_a_module_is_passed_over(monkeypatch):
    class Library:  # as cffi puts in sys.modules
        __slots__ = ()
        __class__ = type(sys)

    monkeypatch.setitem(sys.modules, "posing", Library())
    assert __name__ in own_modules() and "posing" not in own_modules()
