"""One caller's body or connections do not keep the server from the others."""

import asyncio
import os
import re
import resource
import sys
import threading

import pytest
import uvicorn

from swarmlog import Agent, Runtime, session, tool
from swarmlog.server import create_app, parsing, process
from swarmlog.server.connections import HttpConnection
from tests.cli.conftest import ROOT
from tests.puppet import Puppet, script, use
from tests.server.apps import client_of, error

JSON = {"Content-Type": "application/json"}


@tool(external="client")
def pick() -> str: ...


@pytest.fixture
async def runtime(stack, store):
    runtime = Runtime(Agent("a", tools=[pick]), store, "inline", Puppet())
    return await stack.enter_async_context(runtime)


@pytest.fixture
async def answer(runtime, serve):
    client = await serve(create_app(runtime))
    sent = await client.post("/sessions/s/messages", json={"text": script(use("pick"))})
    (call,) = sent.json()["pending"]
    url = f"/sessions/s/calls/{call['call_id']}/answer"
    return lambda body: client.post(url, content=body, headers=JSON, timeout=60)


def lists(count):
    return b'{"result": [' + b"[]," * count + b"[]]}"


async def test_a_large_answer_is_parsed_and_written_off_the_event_loop(answer, monkeypatch):
    threads = []

    def noted(function):
        return lambda *given: threads.append(threading.current_thread()) or function(*given)

    monkeypatch.setattr(parsing, "parse_json", noted(parsing.parse_json))
    monkeypatch.setattr(session, "to_text", noted(session.to_text))
    assert (await answer(lists(700_000))).json()["status"] == "done"
    assert len(threads) == 2 and threading.current_thread() not in threads


async def test_a_body_of_too_many_values_is_refused_unparsed(answer, monkeypatch):
    monkeypatch.setattr(parsing, "parse_json", None)
    response = await answer(lists(3_000_000))
    error(response, 400)
    assert "max_result_bytes" in response.text


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /hea", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"],
)
async def test_a_connection_that_sends_no_request_is_closed(runtime, sent):
    config = {
        "http": HttpConnection,
        "timeout_keep_alive": 0.05,
        "lifespan": "off",
        "log_config": None,
    }
    server = uvicorn.Server(uvicorn.Config(create_app(runtime), **config))
    with process.listen("127.0.0.1", 0, False) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        assert (b"200 OK" in await asyncio.wait_for(reader.read(), 20)) == (b"Host" in sent)
        writer.close()
        server.should_exit = True
        await serving


async def test_a_body_that_stalls_times_out(runtime, serve, monkeypatch):
    monkeypatch.setattr(parsing, "BODY_SECONDS", 0.05)
    url = (await serve(create_app(runtime))).base_url
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(b"POST /sessions/t/messages HTTP/1.1\r\nHost: localhost\r\n")
    writer.write(b"Content-Length: 9\r\n\r\n{")
    assert b" 408 " in await asyncio.wait_for(reader.readline(), 20)
    writer.close()


@pytest.mark.parametrize(("hard", "is_enough"), [(128, False), (512, True)])
async def test_readers_past_the_file_limit_are_refused_with_one_warning(store, hard, is_enough):
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "swarmlog.cli", "serve", "--port=0", f"--store={store}"),
        *("--app", "tests.server.apps:swarm", "--runtime", "inline"),
        env=os.environ | {"PYTHONPATH": str(ROOT), "AGENTS_TOKEN": "t"},
        stderr=asyncio.subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard)),
    )
    writers = []

    async def read_feed():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writers.append(writer)
        writer.write(b"GET /feed?follow=true HTTP/1.1\r\nHost: localhost\r\n")
        writer.write(b"Authorization: Bearer t\r\n\r\n")
        try:
            return (await reader.readline())[9:12]
        except ConnectionError:
            return b""

    try:
        port = int(re.search(rb":(\d+)\n", await child.stderr.readline())[1])
        answers = await asyncio.gather(*(read_feed() for _ in range(160)))
        assert answers.count(b"200") == 160 if is_enough else 60 < answers.count(b"200") < 100
        assert (b"503" in answers) != is_enough
        async with client_of(f"http://127.0.0.1:{port}") as client:
            assert (await client.get("/health")).status_code == 200
    finally:
        for writer in writers:
            writer.close()
        child.terminate()
        said = (await child.communicate())[1].decode()
    assert said.count("ulimit -n") == (not is_enough) and "Traceback" not in said
