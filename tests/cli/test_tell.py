import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from swarmlog.cli import terminal
from tests.cli.apps import CLERK, ECHO, HOSTILE
from tests.puppet import fail, once, script, stop, use


def first_message(agents, session):
    return agents("replay", session, "--json").json["history"][0]["text"]


def test_only_the_answer_goes_to_standard_output(agents):
    ran = agents("tell", script(["Let me look.", use("look")], "**Found** it."), *CLERK)
    assert (ran.status, ran.out) == (0, "**Found** it.\n")
    assert ran.err.startswith("Let me look.\n-> look\n<- look ok: seen\n")


def test_discarded_text_never_reaches_a_pipe(agents, ledger):
    broken = fail("The stream broke.", transient=True, say="Half of an")
    ran = agents("tell", script(once(ledger, broken, "Whole.")), *CLERK)
    assert (ran.status, ran.out) == (0, "Whole.\n")


def test_a_failed_turn_is_an_error(agents):
    ran = agents("tell", script(fail("No such model.", say="Half")), *CLERK)
    assert "No such model." in ran.error()


def test_a_cut_answer_is_said_to_be(agents):
    ran = agents("tell", script(stop("length", "It goes o")), *CLERK)
    assert ran.out == "It goes o\n" and "cut off" in ran.err


def test_json_is_the_reply_alone(agents):
    ran = agents("tell", script(["Wait.", use("look")], "Yes."), *CLERK, "--json", "--session", "s")
    assert ran.err == ""
    assert ran.json.items() >= {"text": "Yes.", "status": "done", "session": "s"}.items()


def test_the_default_session_is_the_latest_of_the_swarm_and_client(agents):
    def tell(*more):
        reply = agents("tell", "hi", "--json", *more).json
        return reply["session"], reply["turn"]

    first, _ = tell(*ECHO, "--client", "ann")
    assert tell(*CLERK)[0] != first
    assert tell("--actor", "Mock/echo") == (first, 2)
    second, turn = tell(*ECHO, "--new")
    assert second != first and turn == 1
    assert tell(*ECHO) == (second, 2)
    assert tell(*ECHO, "--client", "ann") == (first, 3)
    assert tell(*ECHO, "--client", "bob")[1] == 1
    assert tell("--session", first) == (first, 4)


@pytest.mark.parametrize("where", [(), ("--new",), ("--new", "--session", "s")])
def test_a_repeated_key_runs_nothing(agents, where):
    first, second = (agents("tell", text, *ECHO, "--key", "k", *where) for text in "ab")
    assert first.out == second.out == "You said: a\n"
    assert len(agents("sessions", "--json").json) == 1


def test_a_session_keeps_its_swarm_and_client(agents):
    agents("tell", "hi", *ECHO, "--session", "s")
    assert "Pass --actor mock/echo" in agents("tell", "hi", *CLERK, "--session", "s").error()
    assert "another client" in agents("tell", "hi", "--session", "s", "--client", "x").error()
    assert "exists" in agents("tell", "hi", "--session", "s", "--new").error()


def test_options_take_the_type_of_their_field(agents):
    typed = ["temperature=0.2", "max_tokens=7", "stop=12", "reasoning_effort=1", "api_key=a=b"]
    typed += ['extra_body={"a": [1]}']
    agents("tell", "hi", *ECHO, "--session", "s", *(f"--option={each}" for each in typed))
    agents("tell", "hi", *ECHO, "--option", 'stop=["a", "b"]')
    assert agents("replay", "s", "--request", 1, "--json").json["options"] == {
        "temperature": 0.2,
        "max_tokens": 7,
        "stop": ["12"],
        "reasoning_effort": "1",
        "extra_body": {"a": [1]},
    }
    assert agents("replay", "s", "--request", 2, "--json").json["options"] == {"stop": ["a", "b"]}


@pytest.mark.parametrize("data", [b"caf\xc3\xa9\nb\n", b"\xef\xbb\xbfcaf\xc3\xa9\r\nb\r\n"])
@pytest.mark.parametrize(("text", "start"), [(["Read"], "Read\n\n"), ([], ""), (["-"], "")])
def test_piped_input_is_attached(agents, data, text, start):
    agents("tell", *text, *ECHO, "--session", "s", piped=data)
    assert first_message(agents, "s") == f"{start}café\nb\n"


@pytest.mark.parametrize("flags", [(), ("--stdin",)])
def test_a_slow_pipe_is_waited_for(agents, monkeypatch, flags):
    source, sink = os.pipe()

    def write_once_waited_for(note):
        if note.startswith("Waiting"):
            with open(sink, "w") as file:
                file.write("late")

    monkeypatch.setattr(terminal, "SILENCE_SECONDS", 0.01)
    monkeypatch.setattr(terminal, "note", write_once_waited_for)
    assert agents("tell", "hi", *ECHO, *flags, piped=source).out == "You said: hi\n\nlate\n"


def test_an_idle_pipe_that_was_only_inherited_holds_nothing_up(tmp_path):
    tell = [sys.executable, "-m", "swarmlog.cli", "tell", "hi", *ECHO]
    caller = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", *tell]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(caller, cwd=tmp_path, **pipes) as child:
        assert child.stdout.read() == b"You said: hi\n"


def test_no_stdin_leaves_the_pipe_alone(agents):
    assert agents("tell", "hi", *ECHO, "--no-stdin", piped=b"more").out == "You said: hi\n"


@pytest.mark.parametrize(
    ("arguments", "data", "status", "cause"),
    [
        (("hi", "--actor", "antropic/claude"), b"", 1, "Did you mean 'anthropic'?"),
        (("hi", "--actor", "anthropic/claude-sonnet-5-5"), b"", 1, "ANTHROPIC_API_KEY"),
        (("hi", *ECHO, "--option", "temprature=1"), b"", 1, "Did you mean 'temperature'?"),
        (("hi", *ECHO, "--option", "max_tokens=many"), b"", 1, "max_tokens"),
        (("hi", *ECHO, "--option", "extra_body={"), b"", 2, "JSON object"),
        (("hi", *ECHO, "--option", "seed"), b"", 2, "NAME=VALUE"),
        (("hi", *ECHO), "/dev/zero", 1, "max_message_bytes"),
        (("hi", *ECHO), bytes(range(256)), 1, "not text"),
        ((" ", *ECHO), b"\n", 2, "empty"),
        (("hi",), b"", 2, "--actor"),
        (("hi", *ECHO, *CLERK), b"", 2, "not both"),
        (("hi", *ECHO, "--runtime", "dask"), b"", 2, "'ray', 'inline'"),
        (("hi", *ECHO, "--sesion", "s"), b"", 2, "--session"),
    ],
)
def test_bad_input_gets_one_error_and_no_store(agents, folder, arguments, data, status, cause):
    assert cause in agents("tell", *arguments, piped=data).error(status)
    assert not (folder / ".swarmlog").exists()


def test_an_oversized_message_is_not_stored(agents):
    assert "max_message_bytes" in agents("tell", "x" * (2**20 + 1), *ECHO).error()
    assert agents("sessions", "--json").json == []


@pytest.mark.parametrize("command", [("tell", "hi", *ECHO), ("sessions",), ("resume",)])
def test_a_foreign_or_newer_store_is_left_as_it_is(agents, store, ledger, command):
    ledger.write_text("Not a database, though long enough for one. " * 9)
    agents("tell", "hi", *ECHO, "--store", store)
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 999")
    before = ledger.read_bytes(), store.read_bytes()
    assert "not a swarmlog store" in agents(*command, "--store", ledger).error()
    assert "newer" in agents(*command, "--store", store).error()
    assert (ledger.read_bytes(), store.read_bytes()) == before


def test_a_store_in_memory_leaves_nothing(agents, folder):
    assert agents("tell", "hi", *ECHO, "--store", ":memory:").out == "You said: hi\n"
    assert os.listdir(folder) == ["piped"]


def test_variables_stand_in_for_flags(agents, monkeypatch, store):
    monkeypatch.setenv("AGENTS_STORE", str(store))
    monkeypatch.setenv("AGENTS_ACTOR", "mock/echo")
    assert agents("tell", "hi").out == "You said: hi\n" and store.exists()
    assert agents("tell", "hi", *CLERK).out == "heard hi\n"
    monkeypatch.setenv("AGENTS_APP", CLERK[1])
    assert "both set" in agents("tell", "hi").error(2)
    monkeypatch.delenv("AGENTS_ACTOR")
    assert agents("tell", "hi").out == "heard hi\n"


def test_the_runtime_is_ray_only_if_asked_for_or_addressed(agents, monkeypatch):
    import swarmlog

    kinds, real = [], swarmlog.Runtime

    def inline(swarm, store, kind, **more):
        kinds.append(kind)
        return real(swarm, store, "inline", **more)

    monkeypatch.setattr(swarmlog, "Runtime", inline)
    agents("tell", "hi", *ECHO)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    agents("tell", "hi", *ECHO)
    monkeypatch.setenv("AGENTS_RUNTIME", "inline")
    agents("tell", "hi", *ECHO)
    agents("tell", "hi", *ECHO, "--runtime", "ray")
    assert kinds == ["inline", "ray", "inline", "ray"]


def test_text_stays_text_in_every_command(agents):
    text = f"{HOSTILE} \ud83d"
    turn = script([text, use("echo", value=text)], use("pay_approved", ledger=text))
    runs = [
        agents("tell", text, *ECHO),
        agents("tell", script(fail(text)), *CLERK),
        agents("tell", turn, *CLERK, "--session", text),
        *(agents(command, text) for command in ("log", "replay")),
        agents("replay", text, "--request", 2),
        agents("sessions"),
        agents("log", f"{text}!"),
    ]
    for ran in runs:
        assert "[red]a[/red] [/] \\x1b]0;title" in ran.out + ran.err
        assert (ran.out + ran.err).replace("\n", "").isprintable()
    assert agents("log", text, "--json").events[0]["client"] == text
