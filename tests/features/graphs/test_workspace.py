import os
import subprocess

import pytest

from swarmlog import Agent, Runtime
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import OutOfBounds, Workspace
from tests.features.graphs.project import make
from tests.programs import program


@pytest.mark.parametrize(
    "path",
    [
        *("../x", "shop/../../x", "../project2/x", "out/x", "to_env", "a\0b"),
        *(".git/config", "lib/.GIT/hooks/x", ".env", "shop/.Env.local", "prod.env", ".envrc"),
        *(".swarmlog/log.db", "my.db", "MY.DB", "my.db-wal", "my.db-shm", "my.db-owners/x"),
    ],
)
def test_a_path_out_of_bounds_is_refused(project, path):
    (project / "out").symlink_to(project.parent)
    (project / "to_env").symlink_to(".env")
    with Runtime(Agent("a", "mock/echo"), "my.db", "inline"), pytest.raises(OutOfBounds):
        Workspace().resolve(path)


def test_paths_inside_resolve_however_they_are_written(project):
    (project / "link").symlink_to("shop")
    for path in ("shop/new.py", "./link/new.py", "x/../shop/new.py", f"{project}/shop/new.py"):
        assert Workspace().resolve(path) == project / "shop/new.py"


def test_the_listing_has_only_regular_files_in_bounds(project):
    make(project, {"venv/pyvenv.cfg": "", "venv/x.py": "", "../secret": ""})
    (project / "secret").symlink_to("../secret")
    (project / "loop").symlink_to(".")
    os.mkfifo(project / "pipe")
    with Runtime(Agent("a", "mock/echo"), "my.db", "inline"):
        listed = [each for each in Workspace().files() if not each.startswith("shop/")]
    assert listed == [".gitignore", "README.md", "test_shop.py"]


@pytest.mark.parametrize("start", [".", "a"])
def test_the_listing_is_the_one_that_git_gives(tmp_path, start):
    git = program("git", "apt-get install git")
    names = ["x.log", "keep.log", "top", "build/keep.log", "doc/n.txt", "#n", "é.tmp", "own"]
    files = {f"{folder}{name}": "" for folder in ("", "a/", "a/b/") for name in names}
    files[".gitignore"] = "\ufeff*.log\r\n/top\r\nbuild/\r\n\\#n\r\n!\r\na/b/doc/*.txt\r\n"
    files["a/.gitignore"] = "!keep.log\n/top  \n*.tmp\n"
    files["a/b/.gitignore"] = "!*.tmp\n"
    subprocess.run([git, "init", "-q"], cwd=make(tmp_path, files), check=True)
    make(tmp_path, {".git/info/exclude": "own\n"})
    listing = [git, "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard"]
    kept = subprocess.check_output(listing, cwd=tmp_path / start, text=True).split("\0")[:-1]
    assert sorted(Workspace(tmp_path / start).files()) == sorted(kept)


def test_a_project_in_a_repository_that_ignores_everything_has_its_files(project):
    make(project.parent, {".git/HEAD": "", ".gitignore": "*\n"})
    assert "shop/pricing.py" in Workspace().files()


def test_an_atomic_write_keeps_the_mode_and_leaves_nothing_else(tmp_path):
    write_atomically(path := tmp_path / "bin/run", b"old")
    path.chmod(0o751)
    write_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o751)
    assert os.listdir(path.parent) == ["run"]
