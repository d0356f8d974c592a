"""`tell` with a pipe for its standard output."""

import asyncio
import threading

import pytest

from swarmlog.cli import view
from tests.cli.apps import CLERK, finished
from tests.providers.server import Say, server
from tests.puppet import script, use

__all__ = ["server"]


def tell(spawn, server, *more):
    return spawn("tell", "hi", "--actor", "openai/x", "--option", f"base_url={server.url}", *more)


@pytest.mark.parametrize(("cut", "rest"), [(None, " three four\n"), ("stream", "\nWhole.\n")])
def test_a_slow_answer_streams(spawn, server, cut, rest):
    server.script(Say("one two three four", hold=(hold := threading.Event()), cut=cut), "Whole.")
    child = tell(spawn, server, "--stream")
    assert child.stdout.read(7) == b"one two"
    hold.set()
    ran = finished(child)
    assert (ran.status, ran.out) == (0, rest)
    assert ("not the answer" in ran.err) == bool(cut)


@pytest.mark.parametrize("flags", [(), ("--no-stream",)])
def test_a_pipe_gets_the_answer_alone(spawn, server, flags):
    async def after_a_while(_):
        threading.Timer(view.HOLD * 1.5, (hold := threading.Event()).set).start()
        return Say("one two three four", hold=hold, cut="stream")

    server.script(after_a_while, "Whole.")
    assert finished(tell(spawn, server, *flags)).out == "Whole.\n"


def test_a_remark_before_a_call_is_not_the_answer(spawn):
    ran = finished(
        spawn("tell", script(["Let me look.", use("look")], "Found."), *CLERK, "--stream")
    )
    assert ran.out == "Found.\n" and "Let me look." in ran.err


async def test_a_blank_line_follows_a_remark_that_has_gone_into_the_pipe(monkeypatch, capfd):
    monkeypatch.setattr(view, "HOLD", 0)
    pipe = view.PipeStream()
    pipe.add("Let me look.")
    await asyncio.sleep(0.001)
    pipe.end()
    pipe.part()
    pipe.end("It is here.")
    assert capfd.readouterr().out == "Let me look.\n\nIt is here.\n"


@pytest.mark.parametrize("ending", ["", "\n"])
async def test_where_text_is_cut_makes_no_difference(monkeypatch, capfd, ending):
    monkeypatch.setattr(view, "HOLD", 0)
    text, pipe = f"a\r\n\ud83d\ude00\x1b[2J{ending}", view.PipeStream()
    for character in text:
        pipe.add(character)
        await asyncio.sleep(0.001)
    pipe.end(text)
    assert capfd.readouterr() == ("a\n😀\\x1b[2J\n", "")
