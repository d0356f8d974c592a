import asyncio
import os
import re
import signal
import socket
import sys

import pytest

from tests.cli.conftest import ROOT, agents, folder  # noqa: F401
from tests.puppet import arrival, held, lines, once, script, until, use
from tests.server.apps import Listener, client_of, error

APP = "--app", "tests.server.apps:swarm"
HOOK = "--identify", "tests.server.apps:identify"
ENVIRONMENT = """\
import os
from swarmlog import Agent
agent = Agent("a", "mock/echo")
print("token:", os.environ.get("AGENTS_TOKEN"))
"""


@pytest.fixture
async def start(stack, store):
    children = []

    async def start(*arguments, env=(), **headers):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "swarmlog.cli", "serve", "--port=0", f"--store={store}"),
            *arguments,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | dict(env),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        children.append(child)
        child.said = ""
        while not (found := re.search(r"Serving .* at (\S+)\n", child.said)):
            line = await child.stderr.readline()
            assert line, child.said
            child.said += line.decode()
        return child, await stack.enter_async_context(client_of(found[1], **headers))

    yield start
    for child in children:
        if child.returncode is None:
            child.kill()
        await child.wait()


async def ended(child):
    out, err = await child.communicate()
    assert (child.returncode, out) == (0, b"") and b"Traceback" not in err, err
    return child.said + err.decode()


@pytest.mark.ray
async def test_on_ray_sigterm_drains_and_the_next_server_finishes(start, gate, ledger, tmp_path):
    env, headers = {"AGENTS_TOKEN": "s3cret"}, {"Authorization": "Bearer s3cret", "user": "alice"}
    child, client = await start(*APP, *HOOK, env=env, **headers)
    paying = script(["Paying. ", use("pay", ledger=ledger, before=gate)], "Paid.")
    message = {"json": {"text": paying}, "headers": {"Idempotency-Key": "k"}}
    path, listener = "/sessions/s/messages", Listener()
    listening = asyncio.create_task(listener.listen(client, path, method="POST", **message))
    waiting = asyncio.create_task(client.post(path, **message))
    assert await arrival(gate) != child.pid
    await client.post("/sessions/w/messages", json={"text": script(use("whose"))})
    idle = await Listener().listen(client, "/sessions/w/turns/1/stream")
    async with client.stream("GET", "/sessions/w/turns/1/stream", headers=idle.headers) as held_on:
        child.terminate()
        await child.stderr.readuntil(b"Letting running steps finish")
        gate.touch()
        await held_on.aread()
    await listening
    assert (await waiting).status_code in (200, 503)
    assert "s3cret" not in await ended(child) and len(lines(ledger)) == 1

    child, client = await start(*APP, *HOOK, "--runtime=inline", env=env, **headers)
    if "reply" not in listener.types:
        await listener.listen(client, "/sessions/s/turns/1/stream")
    assert listener.text == "Paying. \n\nPaid." and len(lines(ledger)) == 1
    assert [each["outcome"] for each in listener.events if "outcome" in each] == ["ok"]
    assert (await client.post(path, **message)).json()["text"] == "Paid."


async def test_a_second_signal_ends_it_despite_a_stuck_step_and_a_silent_client(start, gate):
    child, client = await start(*APP, *HOOK, "--runtime=inline", user="alice")
    error(await client.get("/sessions", headers={"Host": "evil.example"}), 403)
    stuck = script(once(f"{gate}.once", held(gate, say="Lost"), "Found."))
    await client.post("/sessions/s/messages?wait=false", json={"text": stuck})
    listener = Listener()
    listening = asyncio.create_task(listener.listen(client, "/sessions/s/turns/1/stream"))
    await until(lambda: listener.text)
    with socket.create_connection((client.base_url.host, client.base_url.port)) as silent:
        silent.sendall(b"POST /sessions/t/messages HTTP/1.1\r\nHost: localhost\r\nX-User: a\r\n")
        silent.sendall(b"Content-Length: 9\r\n\r\n")
        await client.get("/health")
        child.send_signal(signal.SIGINT)
        await child.stderr.readuntil(b"Letting running steps finish")
        child.terminate()
        await ended(child)
    await listening
    child, client = await start(*APP, *HOOK, "--runtime=inline", user="alice")
    assert (await listener.listen(client, "/sessions/s/turns/1/stream")).text == "Found."


async def test_the_token_comes_from_a_file_as_editors_save_it(start, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    (tmp_path / "app.py").write_text(ENVIRONMENT)
    arguments = "--app=app.py:agent", "--runtime=inline", "--token-file=token"
    child, client = await start(*arguments, env={"AGENTS_TOKEN": "other"})
    for token, status in (("other", 401), ("s3cret", 200)):
        response = await client.get("/sessions", headers={"Authorization": f"Bearer {token}"})
        assert response.status_code == status
    child.terminate()
    assert "token: None" in await ended(child)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_another_address_is_refused_without_a_token(agents, monkeypatch, host):  # noqa: F811
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It would listen."))
    assert "AGENTS_TOKEN" in agents("serve", *APP, *HOOK, "--host", host).error()


def test_what_keeps_it_from_starting_is_named(agents, monkeypatch):  # noqa: F811
    def refusal(*arguments, status=1):
        return agents("serve", *APP, "--runtime=inline", "--port=0", *arguments).error(status)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal("--port", taken.getsockname()[1])
    assert "no origin" in refusal("--origin", "*")
    assert "module:name" in refusal("--identify", "hook", status=2)
    assert "no function 'nobody'" in refusal("--identify", "tests.server.apps:nobody")
    assert "s3cret" not in refusal("--token-file", "s3cret")
    for token, cause in ((" ", "empty"), ("s3cret word", "one word")):
        monkeypatch.setenv("AGENTS_TOKEN", token)
        assert cause in (said := refusal()) and "s3cret" not in said
