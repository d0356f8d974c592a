"""swarmlog as users get it: installed, and far from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import swarmlog
from tests.programs import program

ROOT = Path(__file__).parents[2]
OFFLINE = ["--isolated", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
OFFLINE += ["--disable-pip-version-check"]
BUILD = "import sys, hatchling.build as b; getattr(b, f'build_{sys.argv[1]}')('dist')"
APP = """
from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call

def whence() -> list:
    import ray, swarmlog.events.log
    return [ray.get_runtime_context().get_actor_id(), swarmlog.events.log.__file__]

def script(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("whence")

with Runtime(Agent("app", ScriptedModel(script), tools=[whence]), session_actors=1) as runtime:
    print(runtime.session("one").send_sync("Where are you?").text)
"""


def run(*command, cwd, fails=False):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, committed or not, in a repository of their own."""
    git, copy = program("git", "apt-get install git"), tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT,
        copy,
        symlinks=True,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "__pycache__"),
    )
    shutil.copy(ROOT / ".gitignore", copy)
    settings = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(git, "init", cwd=copy)
    run(git, "add", ".", cwd=copy)
    run(git, *settings, "commit", "--no-gpg-sign", "--no-verify", "-m", "Copy", cwd=copy)
    return copy


def build_wheel(source, folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, source, cwd=folder)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    return build_wheel(repository, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def wheel_from_sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=repository)
    [sdist] = folder.glob("*.tar.gz")
    return build_wheel(sdist, folder)


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


def new_environment(folder):
    """It borrows the dependencies by path, which does not bring the editable checkout along."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    borrowed = [each for each in sys.path if each.endswith("-packages")]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    return packages


@pytest.mark.parametrize("source", ["wheel", "wheel_from_sdist", "git_url"])
@pytest.mark.ray
def test_once_installed_it_runs_a_turn_on_ray(source, request, tmp_path):
    packages, programs = new_environment(tmp_path / "venv"), tmp_path / "venv" / "bin"
    install = [programs / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed"]
    run(*install, request.getfixturevalue(source), cwd=tmp_path)
    (tmp_path / "app.py").write_text(APP)

    actor, file = json.loads(run(programs / "python", "app.py", cwd=tmp_path))

    assert actor
    assert Path(file).resolve() == packages.resolve() / "swarmlog" / "events" / "log.py"
    assert "Where are you?" in run(programs / "agents", "log", "one", cwd=tmp_path)
    assert (packages / f"swarmlog-{swarmlog.__version__}.dist-info").is_dir()
    assert run(programs / "agents", "--version", cwd=tmp_path).split()[1] == swarmlog.__version__


@pytest.mark.parametrize("source", ["wheel", "wheel_from_sdist"])
def test_a_wheel_holds_every_file_under_one_name(source, request, repository):
    walked = os.walk(repository / "swarmlog", followlinks=True)
    files = {
        str(Path(folder, name).relative_to(repository))
        for folder, _, names in walked
        for name in names
    }
    with zipfile.ZipFile(request.getfixturevalue(source)) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == files
    assert {"swarmlog/py.typed", "swarmlog/events/__init__.pyi", "swarmlog/events/log.py"} <= held


def test_a_checkout_without_links_is_refused_with_a_remedy_that_works(repository, tmp_path):
    run("git", "clone", "--config", "core.symlinks=false", repository, ".", cwd=tmp_path)
    assert (tmp_path / "swarmlog" / "events").read_text() == "../events"
    build = [sys.executable, "-c", BUILD]

    for kind in ("wheel", "sdist", "editable"):
        error = run(*build, kind, cwd=tmp_path, fails=True)
        assert "swarmlog/events" in error and "must be symbolic links" in error
    assert not list(tmp_path.glob("dist/*"))

    run("sh", "-c", re.search("To get the links, run: (git .*)", error)[1], cwd=tmp_path)
    run(*build, "wheel", cwd=tmp_path)


def test_a_build_on_an_unsupported_system_is_refused_by_name(repository):
    elsewhere = BUILD.replace("; ", "; sys.abiflags = 't'; ")
    assert "free-threaded" in run(
        sys.executable, "-c", elsewhere, "wheel", cwd=repository, fails=True
    )
