import asyncio
import shlex
import signal
import socket
from urllib.parse import urlsplit

import httpx2
import psutil

from swarmlog.cli.commands.inspect import command_lines
from tests.cli.conftest import agents, folder, spawn  # noqa: F401
from tests.inspector.samples import say


def test_it_serves_on_loopback_without_ray_and_changes_nothing(filled, spawn, tmp_path):  # noqa: F811
    before = filled.read_bytes()
    with (tmp_path / "errors").open("w") as errors:
        arguments = "inspect", "alice", "--port", 0, "--store", filled
        process = spawn(*arguments, python=["-X", "importtime"], stderr=errors)
    url = urlsplit(process.stdout.readline().decode().strip())
    assert url.fragment == "session=alice"
    with httpx2.Client(base_url=f"http://{url.netloc}") as browser:
        for path in "/", "/api/outline?session=alice", "/api/outline?session=alice&token=é":
            assert browser.get(path).status_code == 403
        assert browser.get(url.geturl()).is_success
        assert browser.get("/api/outline?session=alice").json()["turns"] == 4
    sockets = psutil.Process(process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}

    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    printed = (tmp_path / "errors").read_text()
    assert "uvicorn" in printed
    assert not {"ray", "anthropic", "openai", "Traceback"} & set(printed.split())
    assert filled.read_bytes() == before


def test_the_commands_that_it_offers_run(agents, store):  # noqa: F811
    asyncio.run(say(store, "-it's mine", "Hi"))
    for line in command_lines(str(store), "-it's mine", 7).values():
        assert agents(*shlex.split(line)[1:]).status == 0
    copied = agents("log", "--json", "--store", store, "--", "-it's mine-at-7").events
    assert copied[7]["type"] == "forked"
    (recording,) = store.parent.glob("it-s-mine_*.jsonl")
    assert "Hi" in recording.read_text()


def test_its_exports_work_in_any_folder_and_overwrite_nothing(agents, tmp_path, monkeypatch):  # noqa: F811
    ids = ["a", "A", "a/", "../a"]
    for id in ids:
        asyncio.run(say(".swarmlog/log.db", id, "Hi"))
    lines = [shlex.split(command_lines(None, id, 3)["Export"])[1:] for id in ids]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert [agents(*line).status for line in lines] == [0] * 4
    assert len({each.name.lower() for each in elsewhere.iterdir()}) == 4
    assert "--force" in agents(*lines[0]).error(2)


def test_a_wrong_session_store_or_port_is_named(filled, agents, tmp_path):  # noqa: F811
    assert "Did you mean 'alice'?" in agents("inspect", "alise", "--store", filled).error()
    assert "There is no store" in agents("inspect", "--store", tmp_path / "none.db").error()
    assert not (tmp_path / "none.db").exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in agents("inspect", "--store", filled, "--port", port).error()
