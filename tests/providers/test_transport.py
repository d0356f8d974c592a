"""What the SDKs' own transport and event reader would do, which swarmlog has replaced."""

import asyncio
import gzip
import json
import re
import ssl
import subprocess
from contextlib import asynccontextmanager, closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai._streaming import SSEDecoder

from swarmlog import Agent, Runtime
from swarmlog.providers.sse import EventSplitter

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
LINES = [
    "",
    "",
    "",
    "data: a",
    "data:é",
    "data:  b",
    "data",
    "event: x",
    "event:y",
    ": hi",
    "id: 1",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\n", "\r\n", "\r"]))),
    st.lists(st.integers(0, 100)),
)
def test_events_are_split_as_by_the_sdk_wherever_reads_end(lines, cuts):
    stream, cuts = "".join(map("".join, lines)).encode(), sorted(cuts)
    reads = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    splitter = EventSplitter()
    ours = [(name.decode(), data.decode()) for each in reads for name, data in splitter.feed(each)]
    sdks = [(each.event or "", each.data) for each in SSEDecoder().iter_bytes(iter([stream]))]
    assert [each for each in ours if any(each)] == [each for each in sdks if any(each)]


def events(text):
    piece = {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}
    return f"data: {json.dumps(piece)}\n\ndata: [DONE]\n\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(data, *headers):
    return HEAD + b"".join(headers) + b"content-length: %d\r\n\r\n%s" % (len(data), data)


@asynccontextmanager
async def answering(*answers, hangs_up=False, tls=None):
    """A server of raw bytes. It gives its address, and the heads of the requests that it got."""
    heads = []

    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(int(re.search(r"(?i)content-length: (\d+)", head)[1]))
                answer = answers[len(heads) - 1]
                for part in answer if isinstance(answer, list) else [answer]:
                    await part() if callable(part) else writer.write(part)
                if hangs_up:
                    return

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def replies(url, count=1):
    agent = Agent("guide", "openai/m", options={"base_url": url}, settings={"provider_retries": 1})
    async with Runtime(agent, ":memory:", "inline") as runtime:
        return [(await runtime.session(str(n)).send("Hi.")).text for n in range(count)]


async def test_a_cookie_is_not_sent_back():
    answer = whole(events("Hello."), b"set-cookie: who=ann\r\n")
    async with answering(answer, answer) as (address, heads):
        url = f"http://{address.replace('127.0.0.1', 'localhost')}/v1"  # Jars refuse addresses.
        assert await replies(url, 2) == ["Hello."] * 2
    assert "cookie" not in heads[1].lower()


@pytest.mark.parametrize(
    ("answer", "hangs_up"),
    [
        (CHUNKED + chunk(events("Hello.")), False),
        (CHUNKED + chunk(events("Hello.")), True),
        (HEAD + b"\r\n" + events("Hello."), True),
        (whole(gzip.compress(events("Hello.")), b"content-encoding: gzip\r\n"), False),
        (whole(events("Hello."), b"x-long: %s\r\n" % (b"a" * 20_000)), False),
        (whole(b"\xef\xbb\xbf" + events("Hello.")), False),
    ],
    ids=["never ended", "cut after its end", "unframed", "gzip", "long header", "byte order mark"],
)
async def test_a_whole_reply_is_asked_for_once(answer, hangs_up):
    async with answering(answer, hangs_up=hangs_up) as (address, heads):
        assert await replies(f"http://{address}/v1") == ["Hello."]
    assert len(heads) == 1


@pytest.mark.parametrize("broken", [b"", b"nonsense\r\n\r\n", CHUNKED + b"zz\r\n"])
async def test_broken_http_is_tried_again(broken, monkeypatch):
    monkeypatch.setattr("swarmlog.providers.retries.FIRST_PAUSE", 0)
    async with answering(broken, whole(events("Hello.")), hangs_up=True) as (address, _):
        assert await replies(f"http://{address}/v1") == ["Hello."]


@pytest.mark.parametrize(
    ("rest", "requests"), [(b"HTTP/1.1 502 Bad Gateway\r\n\r\n", 2), (chunk(events("lo.")), 1)]
)
async def test_a_stream_is_given_up_if_malformed_but_not_if_slow(rest, requests, monkeypatch):
    monkeypatch.setattr("swarmlog.providers.retries.FIRST_PAUSE", 0)
    monkeypatch.setattr("swarmlog.providers.transport._CHECK_SECONDS", 0.01)
    start = CHUNKED + chunk(b'data: {"choices": [{"delta": {"content": "Hel"}}]}\n\n')
    first = [start, lambda: asyncio.sleep(0.05), rest]
    async with answering(first, whole(events("Hello."))) as (address, heads), asyncio.timeout(30):
        assert await replies(f"http://{address}/v1") == ["Hello."]
    assert len(heads) == requests


async def test_only_a_trusted_certificate_is_taken(tmp_path, monkeypatch):
    pem, tls = tmp_path / "server.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout - -out -"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.run([*make.split(), *names], capture_output=True, check=True).stdout)
    tls.load_cert_chain(pem)
    async with answering(whole(events("Hello.")), tls=tls) as (address, heads):
        agent = Agent("guide", "openai/m", options={"base_url": f"https://{address}/v1"})
        async with Runtime(agent, ":memory:", "inline") as runtime:
            refused = await runtime.session("ann").send("Hi.")  # It is not tried again.
        assert "CERTIFICATE_VERIFY_FAILED" in refused.error and not heads
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert await replies(f"https://{address}/v1") == ["Hello."]


async def test_a_proxy_variable_is_honoured(monkeypatch):
    async with answering() as (target, direct), answering(whole(events("Hi."))) as (proxy, heads):
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        assert await replies(f"http://{target}/v1") == ["Hi."]
    assert heads[0].startswith(f"POST http://{target}/v1/chat/completions ") and not direct
