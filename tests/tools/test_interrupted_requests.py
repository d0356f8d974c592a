"""A request that may have arrived is `unknown`. One that never left is an `error`."""

import asyncio
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from functools import partial

import aiohttp
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
import sqlalchemy
import urllib3

from swarmlog import Agent, Limits, OutcomeUnknown, Runtime, RuntimeClosed, StoreError, tool
from tests.puppet import Puppet, arrival, lines, note, outcomes, pass_gate_blocking, script, use

PATIENT = 30
WAITS = {("http", "silent"): 1.5, ("http", "full"): 0.2, ("https", "silent"): 0.2}
"""The faults that end in a time-out. The first must leave a busy machine the time to connect."""
ANSWERS = {
    "cut": b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf",
    "gateway": b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n",
    "declined": b"HTTP/1.1 402 Payment Required\r\nContent-Length: 0\r\n\r\n",
}


@pytest.fixture
def address():
    """Gives the address of a port of the test's own, which goes wrong in the named way."""
    sockets = []

    def serve(listener, fault):
        with suppress(OSError):
            while True:
                sockets.append(peer := listener.accept()[0])
                peer.recv(2**16)
                if fault == "reset":
                    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    peer.close()
                elif fault != "silent":
                    peer.sendall(ANSWERS.get(fault, b""))
                    peer.shutdown(socket.SHUT_WR)

    def make(fault):
        sockets.append(listener := socket.socket())
        listener.bind(("127.0.0.1", 0))
        if fault == "full":  # With its queue full, the kernel answers no further attempt.
            listener.listen(0)
            sockets.append(socket.create_connection(listener.getsockname()))
        elif fault != "refused":
            listener.listen()
            threading.Thread(target=serve, args=(listener, fault), daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    yield make
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


def with_httpx(url, wait=PATIENT, library=httpx):
    library.post(url, timeout=wait, verify=False).raise_for_status()


async def with_async_httpx(url, wait=PATIENT):
    async with httpx.AsyncClient(timeout=wait, verify=False) as client:
        (await client.post(url)).raise_for_status()


def with_requests(url, wait=PATIENT):
    requests.post(url, timeout=wait).raise_for_status()


def with_urllib(url, wait=PATIENT):
    with urllib.request.urlopen(url, b"", timeout=wait) as response:
        response.read()


def with_urllib3(url, wait=PATIENT):
    retries = urllib3.Retry(0, allowed_methods=None)
    if (status := urllib3.request("POST", url, timeout=wait, retries=retries).status) != 200:
        raise urllib.error.HTTPError(url, status, "", {}, None)


async def with_aiohttp(url, wait=PATIENT):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(wait)) as client:
        await (await client.post(url, raise_for_status=True)).read()


def with_an_sdk(url, wait=PATIENT):
    with openai.OpenAI(api_key="k", base_url=url, timeout=wait, max_retries=0) as client:
        client.post("/pay", cast_to=str)


CLIENTS = {
    "httpx": with_httpx,
    "httpx2": partial(with_httpx, library=httpx2),
    "async httpx": with_async_httpx,
    "requests": with_requests,
    "urllib": with_urllib,
    "urllib3": with_urllib3,
    "aiohttp": with_aiohttp,
    "sdk": with_an_sdk,
}
FAULTS = {
    "http": dict.fromkeys(["silent", "closed", "reset", "cut", "gateway"], "unknown")
    | dict.fromkeys(["refused", "full", "declined"], "error"),
    "https": dict.fromkeys(["silent", "closed", "reset", "declined"], "error"),
}


@pytest.mark.parametrize("client", CLIENTS)
async def test_the_outcome_says_whether_the_request_may_have_arrived(client, address, result_of):
    got = {scheme: {} for scheme in FAULTS}
    for scheme, faults in FAULTS.items():
        for fault in faults:
            url = f"{scheme}://ann:hunter2@{address(fault)}/pay?token=hunter2"
            url = url.replace("ann:hunter2@", "") if client == "urllib" else url
            wait = WAITS.get((scheme, fault), PATIENT)
            result = await result_of(partial(CLIENTS[client], url=url, wait=wait))
            got[scheme][fault] = result.outcome
            assert "hunter2" not in result.content
    assert got == FAULTS


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_name_that_is_not_found_is_an_error(client, result_of, monkeypatch):
    def not_found(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", not_found)
    assert (await result_of(partial(CLIENTS[client], url="http://localhost/"))).outcome == "error"


@pytest.mark.parametrize("client", [with_httpx, with_requests, with_urllib])
@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        ("silent", "refused", "unknown"),
        ("refused", "closed", "unknown"),
        ("full", "refused", "error"),
    ],
)
async def test_every_request_in_the_chain_counts(
    client, first, second, outcome, address, result_of
):
    def pay():
        try:
            client(f"http://{address(first)}")
        except Exception:
            try:
                client(f"http://{address(second)}")
            except Exception:
                raise RuntimeError("The bank is away.") from None

    assert (await result_of(pay)).outcome == outcome


@pytest.mark.parametrize(("fault", "outcome"), [("silent", "unknown"), ("full", "error")])
async def test_a_bare_socket(fault, outcome, address, result_of):
    def connect():
        with socket.create_connection(address(fault).split(":"), 1) as line:
            line.sendall(b"pay")
            line.recv(1)

    assert (await result_of(connect)).outcome == outcome


async def test_a_database_that_drops_a_statement_or_is_not_there(result_of, address):
    listener = socket.create_server(("127.0.0.1", 0))

    def greet_and_hang_up():
        with listener, listener.accept()[0] as peer:
            peer.recv(2**16)
            peer.sendall(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")
            peer.recv(2**16)

    def pay(where):
        psycopg.connect(f"postgresql://a@{where}/b?sslmode=disable&gssencmode=disable").execute("")

    def pay_through_an_engine(url):
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as db:
            db.exec_driver_sql("SELECT 'timed out' FROM timeout")

    threading.Thread(target=greet_and_hang_up, daemon=True).start()
    calls = [
        partial(pay, where=f"127.0.0.1:{listener.getsockname()[1]}"),
        partial(pay, where=address("closed")),
        partial(pay_through_an_engine, url=f"postgresql+psycopg://a@{address('refused')}/b"),
        partial(pay_through_an_engine, url="sqlite://"),
    ]
    assert [(await result_of(each)).outcome for each in calls] == ["unknown", *["error"] * 3]


async def test_a_program_that_times_out(result_of):
    def pay():
        subprocess.run([sys.executable, "-Sc", "import time; time.sleep(60)"], timeout=0.01)

    assert (await result_of(pay)).outcome == "unknown"


@pytest.mark.parametrize("kind", [TimeoutError, StoreError, RuntimeClosed, OutcomeUnknown])
async def test_a_cause_counts_inside_a_group_and_behind_another_error(kind, result_of):
    async def pay():
        raise ValueError("Sorry.") from ExceptionGroup("", [KeyError(), kind("No answer.")])

    assert (await result_of(pay)).outcome == "unknown"


@pytest.mark.parametrize(("kind", "outcome"), [(TimeoutError, "unknown"), (KeyError, "error")])
async def test_a_sandboxed_tool_follows_the_same_rule(kind, outcome, result_of):
    @tool(sandbox=Limits(timeout_ms=60_000))
    def pay():
        raise ExceptionGroup("", [ValueError("Sorry.")]) from kind()

    result = await result_of(pay)
    assert result.outcome == outcome and "ValueError: Sorry" in result.content


def pay_in_a_thread(gate, ledger, **rules):
    def work():
        pass_gate_blocking(gate)
        note(ledger, "paid")

    @tool(reconcile=lambda: lines(ledger) or None, **rules)
    async def pay():
        await asyncio.to_thread(work)

    return pay


async def test_a_cancel_is_no_proof_that_the_work_has_stopped(gate, ledger, result_of):
    result = await result_of(pay_in_a_thread(gate, ledger, timeout=0.1))
    gate.touch()
    assert result.outcome == "unknown"


async def test_neither_is_the_close_of_an_inline_runtime(gate, ledger, store):
    agent = Agent("a", Puppet(), tools=[pay_in_a_thread(gate, ledger)])
    async with Runtime(agent, store, "inline", drain=0) as runtime:
        await runtime.session("s").start(script(use("pay")))
        await arrival(gate)
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").wait()
        gate.touch()
        assert await outcomes(runtime.session("s")) == ["unknown"]
