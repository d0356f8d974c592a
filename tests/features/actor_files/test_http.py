"""Names are resolved by a stub. A refusal opens nothing, and all else goes to a server of ours."""

import asyncio
import gzip

import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

from swarmlog import InvalidRequest
from swarmlog.tools.builtin import web as tool
from swarmlog.tools.builtin.web import Allowance, permitted

PRIVATE = """127.0.0.1 127.8.9.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1
    192.0.0.9 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1
    ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""


@pytest.fixture(autouse=True)
def names(monkeypatch):
    names = {"ours.test": ["127.0.0.1"], "twin.test": ["127.0.0.1"], "asked": []}

    async def resolve(host, port):
        names["asked"].append(host)
        if host not in names:
            raise OSError
        return names[host]

    monkeypatch.setattr("swarmlog.tools.builtin.web.resolve", resolve)
    return names


@pytest.fixture
def no_client(monkeypatch):
    monkeypatch.setattr(httpx2, "AsyncClient", lambda **_: pytest.fail("It would have connected."))


@pytest.fixture
async def site():
    seen, over = [], asyncio.Event()

    async def answer(request):
        seen.append((request.method, request.path, dict(request.headers), await request.text()))
        if request.path == "/slow":
            await over.wait()
        if request.path == "/huge":
            body = gzip.compress(b"x" * 20 * tool.MAX_BYTES)
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        if target := request.query.get("to", "/loop" * (request.path == "/loop")):
            return web.Response(status=302, headers={"Location": target})
        return web.Response(text="héllo", charset="latin-1")

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with Site(app) as site:
        site.seen = seen
        site.url = f"http://ours.test:{site.port}"
        site.allowed = {"allowed_hosts": [f"ours.test:{site.port}", f"twin.test:{site.port}"]}
        yield site
        over.set()


@pytest.mark.parametrize("address", PRIVATE.split())
async def test_a_private_address_is_refused(names, no_client, address):
    names["inner.test"] = [address]
    with pytest.raises(InvalidRequest, match="refused"):
        await tool.Web(["other.test", "inner.test:81", "10.9.0.0/16"]).http_request(
            "http://inner.test"
        )


async def test_only_the_public_and_the_listed_addresses_of_a_name_are_used(names):
    names["mixed.test"] = ["10.0.0.1", "8.8.8.8", "10.9.0.1", "2600::1", "::1"]
    allowed = [Allowance.of(each) for each in ("10.9.0.0/16", "[::1]:80")]
    usable = await permitted("mixed.test", 80, allowed)
    assert list(map(str, usable)) == names["mixed.test"][1:]


@pytest.mark.parametrize(
    "url",
    ["file:///a", "ftp://ours.test", "ours.test", "http://", "http://a:99999", "http://none.test"],
)
async def test_only_the_web_is_reached(use, no_client, url):
    result = await use("http_request", url=url)
    assert result.outcome == "error" and ("http://" in result.content or "found" in result.content)


async def test_a_request_goes_to_the_address_that_was_checked(use, site, names, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.port}")
    monkeypatch.setenv("no_proxy", "")
    headers = {"X-A": "1", "host": "other.test"}
    result = await use(
        "http_request", site.allowed, url=f"{site.url}/a", method="PUT", headers=headers, body="é"
    )
    assert result.content == "HTTP 200 OK\nContent-Type: text/plain; charset=latin-1\n\nhéllo"
    ((method, path, sent, body),) = site.seen
    assert (method, path, body, sent["X-A"]) == ("PUT", "/a", "é", "1")
    assert (sent["Host"], names["asked"]) == (f"ours.test:{site.port}", ["ours.test"])


async def test_each_redirect_is_checked(use, site, names):
    names["inner.test"] = ["127.0.0.1"]
    url = f"{site.url}/?to=http://inner.test:{site.port}/inner"
    result = await use("http_request", site.allowed, url=url)
    assert "redirect, which was not followed" in result.content and len(site.seen) == 1
    assert (
        "more than 5" in (await use("http_request", site.allowed, url=f"{site.url}/loop")).content
    )


async def test_headers_do_not_follow_a_redirect_to_another_host(use, site):
    for target in ("/b", f"http://twin.test:{site.port}/c"):
        asked = {"method": "POST", "headers": {"X-Key": "k"}, "body": "x"}
        await use("http_request", site.allowed, url=f"{site.url}/a?to={target}", **asked)
    assert [(method, path, "X-Key" in sent) for method, path, sent, _ in site.seen[1::2]] == [
        ("GET", "/b", True),
        ("GET", "/c", False),
    ]


async def test_size_and_time_are_capped(use, site, monkeypatch):
    text = await tool.Web(["127.0.0.0/8"]).http_request(f"{site.url}/huge")
    assert "is cut" in text and len(text) < tool.MAX_BYTES + 200
    monkeypatch.setattr(tool, "MAX_SECONDS", 0.2)
    for method, outcome in (("GET", "error"), ("POST", "unknown")):
        result = await use("http_request", site.allowed, url=f"{site.url}/slow", method=method)
        assert (result.outcome, "took over" in result.content) == (outcome, True)
