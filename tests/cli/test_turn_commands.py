import subprocess

import pytest

from swarmlog.cli.targets import RunTarget
from swarmlog.cli.terminal import shell_word
from tests.cli.apps import CLERK, ECHO
from tests.programs import program
from tests.puppet import lines, script, use


@pytest.fixture
def waiting(agents, ledger):
    ran = agents("tell", script(use("pay_approved", ledger=ledger)), *CLERK, "--session", "s")
    assert (ran.status, ran.out) == (3, "")
    return ran


def results(agents):
    return [each for each in agents("log", "s", "--json").events if each["type"] == "tool-result"]


@pytest.mark.parametrize("session", ["s", "it's $HOME", "-s"])
def test_the_printed_command_goes_on_once(agents, ledger, store, session):
    turn = script(use("pay_approved", ledger=ledger))
    ran = agents("tell", turn, *CLERK, f"--session={session}", "--store", store)
    assert ran.status == 3 and str(ledger) in ran.err and not lines(ledger)
    for _ in range(2):
        assert agents(*ran.offered("approve"))[:2] == (0, "done\n")
    assert len(lines(ledger)) == 1


def test_a_printed_command_asks_for_a_url_again_without_showing_it():
    target = RunTarget(None, "mock/echo", "postgresql://me:secret@db/log", None)
    assert target.command("deny", "s", "c") == "agents deny s c --actor mock/echo --store URL"


@pytest.mark.parametrize("word", ["a b", "it's", "\x1b[2J\n", "é\udcff", ""])
def test_a_shell_reads_a_printed_word_back(word):
    shown, bash = shell_word(word), program("bash", "apt-get install bash")
    read = subprocess.run([bash, "-c", f"printf %s {shown}"], capture_output=True, check=True)
    assert shown.isprintable() and read.stdout.decode(errors="surrogateescape") == word


def test_a_denial_records_who_and_why(agents, waiting, ledger):
    ran = agents(*waiting.offered("deny"), "--reason", "Too much.", "--by", "ann", "--json")
    (result,) = results(agents)
    assert ran.json["status"] == "done" and not lines(ledger)
    assert (result["outcome"], result["by"]) == ("denied", "ann")
    assert "Too much." in result["content"]


@pytest.mark.parametrize(("given", "data"), [(["Blue."], b"ignored"), ([], b"Blue.")])
def test_an_answer_is_an_argument_or_piped(agents, given, data):
    ran = agents("tell", script(use("ask_browser", question="?")), *CLERK, "--session", "s")
    command = [each for each in ran.offered("answer") if each != "RESULT"]
    assert "missing" in agents(*command).error(2)
    assert "waits for `answer`" in agents("approve", *command[1:]).error()
    assert agents(*command, *given, piped=data).out == "done\n"
    assert results(agents)[0]["content"] == "Blue."


def test_a_turn_that_waits_again_says_so(agents, ledger):
    pay = use("pay_approved", ledger=ledger)
    first = agents("tell", script(pay, pay), *CLERK)
    second = agents(*first.offered("approve"))
    assert second.status == 3 and second.offered("approve") != first.offered("approve")


@pytest.mark.parametrize(("command", "out"), [("approve", "done\n"), ("cancel", "")])
def test_messages_queued_during_a_wait_are_answered(agents, waiting, command, out):
    queued = agents("tell", "more", *CLERK)
    assert queued.status == 3 and "queued" in queued.err
    arguments = queued.offered("approve") if command == "approve" else ["cancel", "s", *CLERK]
    assert agents(*arguments)[:2] == (0, f"{out}heard more\n")


def test_cancel_ends_a_wait_and_is_harmless_after(agents, waiting, ledger):
    ran = agents("cancel", "s", *CLERK, "--json")
    assert (ran.status, ran.json["status"]) == (0, "cancelled")
    again = agents("cancel", "s")
    assert again.status == 0 and "Nothing to cancel" in again.err
    assert agents(*waiting.offered("approve")).status == 1 and not lines(ledger)


def test_a_terminal_without_the_app_is_told_of_the_variable(agents, waiting):
    for session in ("s", "new"):
        error = agents("tell", "Hi", "--session", session).error(2)
        assert "AGENTS_APP" in error and "file.py:name" in error


def test_a_message_without_quotes_is_told_of_them(agents):
    ran = agents("tell", "Refund", "40", *ECHO)
    assert ran.status == 2 and "put it in quotes" in ran.err


def test_a_wrong_call_or_swarm_says_what_to_pass(agents, waiting):
    call_id = waiting.offered("approve")[2]
    assert f"{call_id} (pay_approved)" in agents("approve", "s", "c", *CLERK).error()
    assert "swarm 'clerk'. Pass the --app" in agents("approve", "s", call_id).error(2)
    assert "not 'mock/echo'" in agents("cancel", "s", *ECHO).error()


def test_resume_leaves_a_wait_and_says_how_to_end_it(agents, waiting):
    assert agents("resume", *CLERK) == (0, "", "Nothing to resume.\n")
    ran = agents("resume", "s", *CLERK)
    assert ran.status == 3 and ran.offered("approve") == waiting.offered("approve")
