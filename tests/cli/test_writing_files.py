"""No command replaces a file unasked, or a store at all, and what it exports stays private."""

import os
import stat
import threading

import pytest

from tests.actors.attachments.test_command_line import APP
from tests.cli.apps import ECHO, finished
from tests.puppet import script, use

STORE = ".swarmlog/log.db"
WRITERS = [
    pytest.param(("export", "s"), "out.jsonl", id="recording"),
    pytest.param(("export",), "out.parquet", id="table"),
    pytest.param(("diagram", *ECHO), "out.puml", id="diagram"),
]


@pytest.fixture(autouse=True)
def told(agents, folder):
    before = os.umask(0o022)
    assert agents("tell", "hi", "--session", "s", *ECHO).status == 0
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_file_is_replaced_only_with_force(agents, folder, command, name):
    (path := folder / name).write_text("mine")
    path.chmod(0o600)
    (folder / f"link-{name}").symlink_to(path)
    for to in name, f"link-{name}":
        assert "--force" in agents(*command, "--to", to).error(2)
    assert path.read_text() == "mine"
    assert agents(*command, "--to", name, "--force").status == 0
    assert path.read_bytes() != b"mine" and mode(path) == 0o600
    assert not list(folder.glob(".swarmlog-*"))


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_store_is_never_replaced(agents, folder, command, name):
    assert agents("tell", "hi", "--session", "p", "--store", "prod.db", *ECHO).status == 0
    (folder / name).symlink_to("prod.db-wal")
    (folder / "soft").symlink_to("prod.db")
    (folder / "hard").hardlink_to(folder / "prod.db")
    (folder / "linked").symlink_to(".swarmlog")
    parts = [f"{base}{end}" for base in (STORE, "prod.db") for end in ("", "-wal", "-shm")]
    for to in *parts, name, "soft", "hard", "linked/log.db", "prod.db-owners/a":
        for force in [], ["--force"]:
            assert "store" in agents(*command, "--to", to, *force).error(2)
    for store in STORE, "prod.db":
        assert agents("verify", "--store", store).status == 0


def test_the_place_of_a_store_that_is_still_to_be_made_is_kept_free(agents, monkeypatch):
    monkeypatch.setenv("AGENTS_STORE", "later.db")
    assert "store" in agents("diagram", *ECHO, "--to", "later.db").error(2)


def test_a_copy_does_not_become_a_part_of_a_store(agents):
    assert "store" in agents("copy", STORE, f"{STORE}-wal").error(2)


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize("stores", [0o600, 0o644])
def test_an_export_is_as_private_as_its_store(agents, folder, name, stores):
    (folder / STORE).chmod(stores)
    assert agents("export", "s", "--to", name).status == 0
    assert mode(folder / name) == stores
    (folder / name).chmod(0o644)
    assert agents("export", "s", "--to", name, "--force").status == 0
    assert mode(folder / name) == stores


def test_a_failed_export_leaves_no_file(agents, folder):
    assert "no session" in agents("export", "t", "--to", "out.jsonl").error()
    assert not list(folder.glob("*out*")) and not list(folder.glob(".swarmlog-*"))


def test_a_pipe_and_standard_output_need_no_force(agents, spawn, folder):
    os.mkfifo(pipe := folder / "pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_bytes()))).start()
    assert agents("export", "s", "--to", pipe).status == 0
    reader.join()
    (path := folder / "all.jsonl").write_bytes(b"mine\n")
    with path.open("ab") as file:
        child = spawn("export", "s", "--to", "/dev/stdout", stdout=file)
        assert child.wait() == 0, finished(child)
    assert path.read_bytes() == b"mine\n" + read[0]


def test_a_replys_file_is_private_and_takes_no_name_of_a_store(agents, folder):
    text = script(use("write", name="my.db-journal", text="New."))
    assert agents("tell", text, *APP, "--store", "my.db").status == 0
    assert mode(folder / "my (2).db-journal") == 0o600
