"""Webhooks, against a receiver on loopback that verifies with the standard's own library."""

import asyncio
import base64
import socket
from contextlib import suppress

import pytest
from standardwebhooks import webhooks

from swarmlog import Agent, ConfigurationError, Subscription, Swarm, Webhook
from swarmlog.actors.feed import receivers
from tests.actors.feed.waiting import caught_up, status_when
from tests.puppet import until

KEY = b"a key that must not be stored..."
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


class Receiver:
    """Answers with the next of `statuses`, and then with 204. At None it hangs."""

    def __init__(self):
        self.statuses, self.requests = [], []

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode().strip():
                first, *lines = head.split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines)
                signed = dict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers["content-length"]))
                self.requests.append((first, signed, webhooks.Webhook(SECRET).verify(body, signed)))
                if status := self.statuses.pop(0) if self.statuses else 204:
                    answer = f"HTTP/1.1 {status} X\r\nlocation: /moved\r\ncontent-length: 0\r\n\r\n"
                    writer.write(answer.encode())
        writer.close()


@pytest.fixture
async def receiver():
    receiver = Receiver()
    server = await asyncio.start_server(receiver.serve, "127.0.0.1", 0)
    receiver.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/hook?token=hidden"
    yield receiver
    server.close()


async def test_each_attempt_is_signed_anew_and_no_redirect_is_followed(
    start, receiver, store, monkeypatch
):
    times = iter(range(int(receivers.time.time()) - 10, 2**40))
    monkeypatch.setattr(receivers, "time", type("Clock", (), {"time": lambda: next(times)}))
    receiver.statuses = [500, 307, None]
    hook = Webhook("crm", receiver.url, secret=SECRET, types=["reply"], timeout=2)
    runtime = await start(hook)
    await runtime.session("s", client="ann").send("héllo")
    await caught_up(runtime)
    item = await anext(runtime.feed(types=["reply"]))
    lines, headers, bodies = zip(*receiver.requests, strict=True)
    assert lines == ("POST /hook?token=hidden HTTP/1.1",) * 4
    assert {each["webhook-id"] for each in headers} == {item.id}
    assert len({each["webhook-signature"] for each in headers}) == 4
    assert (bodies[3]["client"], bodies[3]["event"]["text"]) == ("ann", "You said: héllo")
    stored = b"".join(path.read_bytes() for path in store.parent.glob("log.db*") if path.is_file())
    assert not any(each in stored for each in (KEY, SECRET[6:].encode(), b"hidden"))
    assert repr(hook) == "Webhook('crm')"


async def test_410_stops_it_until_an_operator_resumes_it(start, receiver, command):
    receiver.statuses = [410]
    hook = Webhook("crm", receiver.url, secret=SECRET, types=["reply"])
    first = await start(hook)
    await first.session("a").send("1")
    assert "410" in (await status_when(first, lambda s: s.stopped)).stopped
    await first.close()
    second = await start(hook, drain=30)
    await second.session("b").send("2")
    await second.close()
    assert len(receiver.requests) == 1 and "410" in (await command())[1]
    await start(hook)
    await command("crm", "--resume")
    await until(lambda: len(receiver.requests) == 3)
    assert sorted(body["session"] for *_, body in receiver.requests) == ["a", "a", "b"]


async def test_a_receiver_that_is_away_holds_the_session_up(start):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"http://user:hidden@127.0.0.1:{closed.getsockname()[1]}/hidden"
    runtime = await start(Webhook("crm", url, secret=SECRET, types=["reply"]))
    await runtime.session("s").send("hi")
    (held,) = (await status_when(runtime, lambda s: s.held_up and s.held_up[0].attempts)).held_up
    assert "cannot be reached" in held.error and "hidden" not in held.error


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Subscription("s", "print"), "must be a function"),
        (lambda: Subscription("s", lambda: None), "must be a function that takes a FeedItem"),
        (lambda: Subscription(" ", print), "subscription"),
        (lambda: Subscription("s" * 201, print), "at most 200"),
        (lambda: Subscription("s", print, types=["tool_result"]), "tool-result"),
        (lambda: Subscription("s", print, start="begining"), "beginning"),
        (lambda: Subscription("s", print, timeout=0), "seconds"),
        (lambda: Webhook("w", "crm.example/hook", secret=SECRET), "https://"),
        (lambda: Webhook("w", "https://crm.example:x/", secret=SECRET), "https://"),
        (lambda: Webhook("w", "https://crm.example", secret=""), "base64"),
        (lambda: Webhook("w", "https://crm.example", secret=None), "base64"),
        (lambda: Webhook("w", "https://crm.example", secret="whsec_abcde"), "base64"),
        (lambda: swarm_with(print), "Subscription"),
        (lambda: swarm_with(*[Subscription("s", print)] * 2), "2 subscriptions named 's'"),
    ],
)
def test_a_mistake_is_refused_at_once(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()


def swarm_with(*subscriptions):
    return Swarm("shop", [Agent("clerk", "mock/chat")], subscriptions=subscriptions)
