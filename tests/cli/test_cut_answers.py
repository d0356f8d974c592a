"""No command lets a script take an answer that stopped at the output cap for a whole one."""

import pytest

from tests.cli.apps import CLERK
from tests.providers.server import Say, server
from tests.puppet import fail, once, script, stop, use

__all__ = ["server"]

CUT = stop("length", "def f(")
HERE = "--session", "s", *CLERK


def check(ran):
    assert ran.status == 1 and "def f(" in ran.out
    assert "ERROR: The answer was cut off" in ran.err


@pytest.mark.parametrize("flags", [(), ("--json",), ("--no-stream",)])
def test_tell_and_its_repeat(agents, flags):
    for _ in range(2):
        check(agents("tell", script(CUT), "--key", "k", *HERE, *flags))


def test_chat_remembers_a_cut_answer_before_its_last(agents):
    check(agents("chat", *HERE, piped=f"{script(CUT)}\nhi\n".encode()))


@pytest.mark.parametrize("command", ["approve", "deny"])
def test_after_a_wait(agents, ledger, command):
    waiting = agents("tell", script(use("pay_approved", ledger=ledger), CUT), *HERE)
    check(agents(*waiting.offered(command)))


@pytest.mark.parametrize("command", ["deny", "cancel"])
def test_among_queued_messages(agents, ledger, command):
    waiting = agents("tell", script(use("pay_approved", ledger=ledger)), *HERE)
    for text in script(CUT), "hi":
        assert agents("tell", text, *HERE).status == 3
    check(agents(*waiting.offered("deny")) if command == "deny" else agents("cancel", "s", *CLERK))


def test_retry_and_resume(agents, ledger):
    assert agents("tell", script(once(ledger, fail("No."), CUT)), *HERE).status == 1
    check(agents("retry", "s", *CLERK))
    check(agents("resume", "s", *CLERK))


@pytest.mark.parametrize("graph", ["BasicChatGraph", "ContextAnalysisAgent"])
def test_an_actors_graph(agents, folder, server, graph):
    options = f"options: {{base_url: '{server.url}'}}"
    (folder / "a.yaml").write_text(f"provider: openai\nmodel: x\ngraph: {graph}\n{options}")
    server.default = Say("def f(", stop="length")
    check(agents("tell", "hi", "--actor", "a.yaml"))
