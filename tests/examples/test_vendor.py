"""examples/vendor serves two businesses, each with its instructions, key, documents and manager."""

import runpy
import subprocess
import sys
from pathlib import Path

from swarmlog import Runtime
from tests.providers.conftest import server
from tests.providers.server import call

__all__ = ["server"]
FOLDER = Path(__file__).parents[2] / "examples" / "vendor"


def test_the_demo_keeps_the_businesses_apart():
    lines = subprocess.check_output([sys.executable, FOLDER / "demo.py"], text=True).splitlines()
    assert [each.strip() for each in lines if each.startswith(" ")] == [
        "Brisk Bikes: Returns are free for 30 days.",
        "Quiet Books: Returns are taken for 14 days, if the book is unread.",
        "books-manager sees 0 waiting, and tries to approve. "
        "The session has no such call that waits.",
        "bikes-manager sees 1 waiting, and tries to approve. "
        "Brisk Bikes: bikes has refunded order 7 to ann.",
        "What is left: [('bikes', 's1')]",
    ]


async def test_each_business_calls_the_provider_with_its_own_key(server, store, monkeypatch):
    app = runpy.run_path(str(FOLDER / "app.py"))
    server.model("messages", monkeypatch)
    monkeypatch.setenv("BIKES_API_KEY", "key-of-the-bikes")
    monkeypatch.delenv("BOOKS_API_KEY", raising=False)
    server.script(*[call("search_documents", query="Returns"), "Fine."] * 2)
    async with Runtime(app["swarm"], store, "inline") as runtime:
        await app["load_documents"](runtime)
        bikes, books = (runtime.tenant(each).session("s1", "ann") for each in ("bikes", "books"))
        assert (await bikes.send("Returns?")).status == "done"
        assert (await books.send("Returns?")).status == "failed"
        monkeypatch.setenv("BOOKS_API_KEY", "key-of-the-books")
        assert (await books.retry()).status == "done"
    sent = [f"{r.headers} {body}" for r, body in zip(server.requests, server.bodies, strict=True)]
    of_bikes, of_books = ("the-bikes", "Brisk", "30 days"), ("the-books", "Quiet", "14 days")
    assert len(sent) == 4
    for request, own, other in (sent[1], of_bikes, of_books), (sent[3], of_books, of_bikes):
        assert all(each in request for each in own)
        assert not any(each in request for each in other)
