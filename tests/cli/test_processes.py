"""What only a real process shows: imports, pipes, locales, signals, a terminal and Ray."""

import json
import os
import pty
import re
import select
import signal

import pytest

from tests.cli.apps import CLERK, ECHO, HOSTILE, arrived, eventually, finished
from tests.puppet import held, lines, script, use

ON_RAY = """\
import os
from swarmlog import Agent, tool
from swarmlog.testing import ScriptedModel, call

@tool
def where() -> int:
    print("noise")
    return os.getpid()

def reply(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("where")

agent = Agent("finder", ScriptedModel(reply), tools=[where])
"""


class Terminal:
    def __init__(self, spawn, *arguments):
        self._ours, theirs = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        self.child = spawn(*arguments, env={"TERM": "xterm", "COLUMNS": "100"}, **streams)
        os.close(theirs)
        self.shown, self._seen = b"", 0

    def type(self, text):
        os.write(self._ours, text.encode())

    def expect(self, text):
        while (found := self.shown.find(text.encode(), self._seen)) < 0:
            assert select.select([self._ours], [], [], 60)[0], self.shown
            self.shown += os.read(self._ours, 4096)
        self._seen = found + len(text)

    def close(self):
        status = self.child.wait()
        os.close(self._ours)
        return status


@pytest.mark.parametrize("command", [("--help",), ("sessions",), ("log", "s"), ("replay", "s")])
def test_reading_imports_neither_ray_nor_an_sdk(agents, spawn, command):
    agents("tell", "hi", *ECHO, "--session", "s")
    ran = finished(spawn(*command, python=["-X", "importtime"]))
    imported = set(re.findall(r"\| +(\w+)$", ran.err, re.MULTILINE))
    assert ran.status == 0 and ran.out and "swarmlog" in imported
    assert not imported & {"ray", "anthropic", "openai", "rich"}


def test_what_tools_print_is_no_part_of_the_answer(spawn):
    ran = finished(spawn("tell", script(use("noisy")), "--app", "tests.cli.apps:loud"))
    assert ran.out == "done\n" and "from the tool" in ran.err and "from its child" in ran.err


@pytest.mark.parametrize("command", [("log", "s"), ("tell", "hi", *ECHO)])
def test_a_closed_pipe_ends_a_command_quietly(agents, spawn, command):
    agents("tell", "hi", *ECHO, "--session", "s")
    source, sink = os.pipe()
    os.close(source)
    child = spawn(*command, stdout=sink)
    os.close(sink)
    assert (child.communicate()[1], child.returncode) == (b"", 0)


def test_what_the_locale_cannot_write_is_spelled_out(agents, spawn):
    agents("tell", "café 你", *ECHO, "--session", "s")
    for command in (("log", "s"), ("resume", "s")):
        ran = finished(spawn(*command, env={"PYTHONIOENCODING": "latin-1"}))
        assert ran.status == 0 and "You said: café \\u4f60" in ran.out


def test_follow_prints_new_events_until_interrupted(agents, spawn):
    agents("tell", "first", *ECHO, "--session", "s")
    child = spawn("log", "s", "--follow", "--json")
    events = map(json.loads, child.stdout)
    assert next(each for each in events if each["type"] == "turn-ended")["turn"] == 1
    agents("tell", "second", *ECHO)
    assert next(each for each in events if each["type"] == "message")["text"] == "second"
    child.send_signal(signal.SIGINT)
    ran = finished(child)
    assert (ran.status, ran.err.strip()) == (130, "")


def test_ctrl_c_cancels_only_a_turn_of_its_own(agents, spawn, gate):
    first = spawn("tell", script(held(gate)), *CLERK, "--session", "s")
    arrived(gate)
    second = spawn("tell", "queued", *CLERK, "--session", "s")
    eventually(lambda: "message-queued" in agents("log", "s").out)
    second.send_signal(signal.SIGINT)
    assert finished(second).status == 130 and "stop-requested" not in agents("log", "s").out
    first.send_signal(signal.SIGINT)
    assert finished(first) == (1, "", "Turn 1 was cancelled.\n")


def test_a_terminal_gets_markdown_that_stays_text(spawn):
    answer = f"**bold** List<int> [here](http://x.test) &#27;[2J\n\n`{HOSTILE}`\n\nend"
    terminal = Terminal(spawn, "tell", script(answer), *CLERK)
    for text in ("\x1b[1mbold", "List<int>", "http://x.test", "[red]a[/red]", "New session"):
        terminal.expect(text)
    assert terminal.close() == 0
    assert not re.search(rb"\x1b\]|\x1b\[2J|\xc2\x9b|[\x07\x08]", terminal.shown)


def test_chat_streams_cancels_and_approves_in_a_terminal(spawn, gate, ledger):
    terminal = Terminal(spawn, "chat", *CLERK)
    terminal.expect("> ")
    terminal.type(script(held(gate, say="\N{SNOWMAN}")) + "\n")  # which is typed as an escape
    terminal.expect("\N{SNOWMAN}")
    terminal.child.send_signal(signal.SIGINT)
    terminal.expect("Turn 1 was cancelled.")
    terminal.expect("> ")
    terminal.type(script(use("pay_approved", ledger=ledger)) + "\n")
    terminal.expect("Approve? [y/n] ")
    terminal.type("y\n")
    for text in ("pay_approved ok: paid", "done", "> "):
        terminal.expect(text)
    terminal.type("\x04")
    assert terminal.close() == 0 and len(lines(ledger)) == 1


def test_chat_takes_up_a_wait_and_leaves_one(agents, ledger):
    pay = use("pay_approved", ledger=ledger)
    agents("tell", script(pay, use("ask_browser", question="?")), *CLERK, "--session", "s")
    typed = ["", "maybe", "No", "Blue.", "x" * 2**21, "hi", script(pay)]
    ran = agents("chat", *CLERK, piped="\n".join(typed).encode())
    assert (ran.status, ran.out) == (3, "done\nheard hi\n") and not lines(ledger)
    assert "ask_browser ok: Blue." in ran.err and "max_message_bytes" in ran.err
    assert agents(*ran.offered("approve")).status == 0 and len(lines(ledger)) == 1


@pytest.mark.ray
def test_an_app_in_a_file_runs_on_ray(spawn, folder):
    (folder / "apps").mkdir()
    (folder / "apps/my-finder.py").write_text(ON_RAY)
    child = spawn("tell", "hi", "--app", "apps/my-finder.py:agent", "--runtime", "ray")
    ran = finished(child)
    assert ran.status == 0, ran.err
    assert int(ran.out) != child.pid
