"""The cluster that a runtime starts when it is given none."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.actors.cluster.namespace import ADDRESS, isolated
from tests.markers import needs


def run_program(name, folder, **keywords):
    (folder / "home").mkdir()
    run = isolated(
        folder, "-m", "tests.actors.cluster.private", name, HOME=f"{folder}/home", **keywords
    )
    report = folder / "report.json"
    return run, json.loads(report.read_text()) if report.exists() else None


@pytest.fixture(scope="module")
def swarmlog_first(tmp_path_factory):
    return run_program("swarmlog_first", tmp_path_factory.mktemp("cluster"), traced=True)


@pytest.fixture(scope="module")
@needs("ray")
def ray_first(tmp_path_factory):
    return run_program("ray_first", tmp_path_factory.mktemp("cluster"), traced=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def long_tmpdir(folder):
    path = folder / ("long" * 30)
    path.mkdir()
    return path


@pytest.fixture(scope="module")
@needs("ray")
def life(folder, long_tmpdir):
    """Two runtimes, a worker's death, `ray.shutdown()` and a third runtime, with a long TMPDIR."""
    return run_program("whole_life", folder, TMPDIR=str(long_tmpdir))


def test_the_trace_shows_a_program_that_strays(tmp_path):
    stray = f"""
import socket, contextlib
socket.create_server(("127.0.0.1", 7001))
socket.create_server(("", 7002))
with contextlib.suppress(OSError):
    socket.create_connection(("{ADDRESS}", 7003))
"""
    strays = isolated(tmp_path, "-c", stray, traced=True).beyond_loopback()
    assert len(strays) == 2
    assert "7002" in strays[0] and "7003" in strays[1]


@pytest.mark.parametrize("order", ["swarmlog_first", "ray_first"])
@pytest.mark.ray
def test_it_listens_and_connects_on_loopback_only(order, request):
    run, _ = request.getfixturevalue(order)
    assert any(" bind(" in call for call in run.calls)
    assert any(" connect(" in call for call in run.calls)
    assert run.beyond_loopback() == []
    if not run.interface:
        pytest.skip("This kernel has no veth, so Ray had no wrong interface to pick.")


def test_it_admits_only_those_who_can_read_its_token(ray_first):
    _, report = ray_first
    assert report["owner"] == "admitted"
    assert "AuthenticationError" in report["stranger"]
    assert "AuthenticationError" in report["anonymous"]
    assert report["mode"] == 0o700


def test_tools_and_tasks_see_the_real_home_and_ray_leaves_it_alone(life, folder):
    assert {turn["home"] for turn in life[1]["turns"]} == {f"{folder}/home"}
    assert life[1]["task_home"] == f"{folder}/home"
    assert list((folder / "home").iterdir()) == []


def test_the_programs_environment_is_put_back(life):
    assert life[1]["changed"] == []
    assert set(life[1]["added"]) <= {"RAY_CLIENT_MODE", "PYTHONBREAKPOINT"}  # Ray's own doing


def test_prints_and_notices_go_to_standard_error(life):
    run, _ = life
    assert run.stdout == ""
    assert "A tool printed this." in run.stderr and "A worker died" in run.stderr


def test_runtimes_share_it_and_get_a_new_one_after_a_shutdown(life):
    first, second, _ = (turn["cluster"] for turn in life[1]["turns"])
    assert first == second
    assert len(set(life[1]["folders"])) == 2


def test_a_normal_end_leaves_no_process_and_no_folder(life, long_tmpdir):
    run, report = life
    assert run.left == []
    assert not any(Path(each).parents[1].exists() for each in report["folders"])
    assert list(long_tmpdir.iterdir()) == []


def in_private_environment(code, **environment):
    """No Ray is started."""
    start = "from swarmlog.actors.hosts.ray.cluster import private_environment\n"
    command = [sys.executable, "-c", f"{start}with private_environment(): {code}"]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_the_folders_of_killed_programs_are_removed_in_time():
    with tempfile.TemporaryDirectory(prefix="swarmlog-ray.", dir="/tmp") as recent:
        old, in_use = (tempfile.mkdtemp(prefix="swarmlog-ray.", dir="/tmp") for _ in range(2))
        lock = os.open(in_use, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)
        for each in (old, in_use):
            os.utime(each, (0, 0))
        in_private_environment("pass", TMPDIR="/tmp")
        kept = [os.path.exists(each) for each in (old, in_use, recent)]
        os.rmdir(in_use)
        os.close(lock)
    assert kept == [False, True, True]


def test_rays_processes_find_packages_that_were_installed_for_the_user(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUSERBASE", raising=False)
    child = "[sys.executable, '-c', 'import site; print(site.getuserbase())']"
    code = f"import subprocess, sys; subprocess.run({child})"
    assert Path(in_private_environment(code, HOME=str(tmp_path))).is_relative_to(tmp_path)
