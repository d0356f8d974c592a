"""`build` and `apply`, with the real SDKs against a local server."""

import json
import os
import pty
import subprocess
import sys
import threading

import pytest

from tests.features.graphs.project import (
    BROKEN,
    CHECK,
    FIX,
    REQUEST,
    RIGHT,
    WRONG,
    Told,
    contents,
    edit,
    make,
    plan,
    whole,
)
from tests.providers.server import PROTOCOLS, Fail

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def actor(server, monkeypatch):
    return server.model("chat", monkeypatch)["model"]


@pytest.fixture
def build(agents, server, actor):
    def build(*replies, flags=()):
        server.script(*replies)
        return agents("build", "--actor", actor, *flags)

    assert agents("tell", REQUEST, "--actor", "mock/echo").status == 0
    return build


def passes():
    return not subprocess.run(
        [sys.executable, "-B", "-m", "unittest"], capture_output=True
    ).returncode


def asked(server):
    return json.dumps(server.bodies[-1])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_build_changes_nothing_and_apply_makes_the_test_pass(
    agents, project, server, monkeypatch, protocol
):
    before = contents(project)
    server.script("Noted.", BROKEN, RIGHT)
    agents("tell", REQUEST, "--actor", server.model(protocol, monkeypatch)["model"])
    built = agents("build", "--option", "max_tokens=777")
    assert built.out.startswith("--- a/shop/pricing.py\n+++ b/shop/pricing.py\n@@"), built
    assert "777" in asked(server) and "never closed" in asked(server) and not server.faults
    assert contents(project) == before and not passes()
    assert agents("apply") == (0, "Changed shop/pricing.py\n", "")
    assert passes()


def test_a_registered_debugger_makes_a_plan_for_apply(agents, server, actor, tmp_path):
    config = {"provider": "groq", "model": "m", "graph": "AutoDebugGraph"}
    config["options"] = {"check": CHECK, "system_prompt": "Be brief."}
    (file := tmp_path / "debugger.json").write_text(json.dumps(config))
    assert agents("actor", "add", "--name", "d", "--config", file, "--unsafe").status == 0
    server.script(WRONG, RIGHT, plan(summary="It is done."))
    assert "The check passes" in agents("tell", REQUEST, "--actor", "d").out
    assert "Be brief." in asked(server) and not passes()
    assert agents("apply").status == 0 and passes()
    assert "It is done." in agents("build").err and "Be brief." in asked(server)


def test_a_build_finds_the_file_that_was_told(agents, tmp_path):
    (file := tmp_path / "a.yaml").write_text("provider: mock\nmodel: m\n")
    agents("tell", REQUEST, "--actor", file)
    assert agents("build").status == 0


def test_tell_takes_a_graph_s_options_but_grants_nothing(agents, server, actor, project, tmp_path):
    def tell(option, *flags, **options):
        config = {"provider": "groq", "model": "m", "graph": "AutoDebugGraph", "options": options}
        (file := tmp_path / "d.json").write_text(json.dumps(config))
        agents("actor", "add", "--name", "d", "--config", file, "--update", *flags)
        return agents("tell", REQUEST, "--actor", "d", "--new", "--option", option)

    make(project, {"discount.txt": "discount " * 1000})
    server.default = RIGHT
    assert tell("top_p=0.5").status == 0 and asked(server).count("discount") > 1000
    assert tell("context_tokens=900").status == 0 and asked(server).count("discount") < 300
    assert "context_tokens" in tell("context_tokens=few").error()
    assert "cannot allow" in tell("check=true").error()
    assert "cannot allow" in tell("allow_exec=true", "--unsafe", allow_exec=False).error()
    assert "No valid plan" in tell("run_timeout=0.1", "--unsafe", check="sleep 5").err
    waiting = tell("check=echo other", "--unsafe", check="false", allow_exec=False)
    assert waiting.status == 3 and "echo other" in waiting.err
    assert "echo other" in (waiting := agents(*waiting.offered("approve"))).err
    assert "The check passes" in agents(*waiting.offered("approve")).out


def test_retry_goes_on_with_a_failed_turn(agents, server, actor):
    server.script(Fail(400, "First."), Fail(400, "Second."), "Hello.")
    assert "First." in agents("tell", "Hi", "--actor", actor, "--session", "s").error()
    assert "Second." in agents("retry", "s").error()
    assert agents("retry", "s") == (0, "Hello.\n", "")
    assert "ended as done" in agents("retry", "s").error() and len(server.requests) == 3


def test_a_build_takes_what_any_actor_was_told_since_the_last(agents, build, server):
    agents("tell", "Second thing.", "--actor", "mock/other")
    agents("tell", "Third thing.", "--actor", "mock/echo")
    Told("BasicChatGraph", "Hi.", request="An app's message.")
    assert build(RIGHT).status == 0
    assert f"1. {REQUEST}\\n\\n2. Second thing.\\n\\n3. Third thing." in asked(server)
    assert "An app's" not in asked(server)
    agents("tell", "Fourth thing.", "--actor", "mock/echo")
    assert "takes the place" in build(WRONG).err
    assert "Fourth thing." in asked(server) and "Third thing." not in asked(server)


def test_with_no_new_instruction_a_build_shows_the_plan_that_waits(agents, build, server):
    assert build(RIGHT).out == build().out != ""
    assert build(flags=["--json"]).json["changes"] == [{"path": FIX["path"], "action": "modify"}]
    agents("apply")
    assert "nothing to build" in build().error() and len(server.requests) == 1


@pytest.mark.parametrize("replies", [[Fail(400)], [BROKEN] * 4])
def test_a_failed_build_keeps_the_instructions(build, server, replies):
    failed = build(*replies)
    assert (failed.status, failed.out, failed.err.count("ERROR: ")) == (1, "", 1)
    assert build(RIGHT).status == 0 and REQUEST in asked(server)


def test_a_wrong_option_is_refused_and_instructions_can_be_dropped(agents, build):
    assert "temperature" in build(flags=["--option", "temprature=1"]).err
    assert "context_tokens" in build(flags=["--option", "context_tokens=1"]).err
    assert agents("build", "--discard", "--json").json == {"discarded": 1}
    assert "nothing to build" in build().error()


def test_the_mock_actor_makes_an_empty_plan(agents, project):
    assert "nothing to build" in agents("build").error()
    assert "no plan" in agents("apply").error() and not (project / ".swarmlog").exists()
    agents("tell", "refactor this function", "--actor", "mock/test-model")
    status, out, err = agents("build", "--option", "temperature=0.2")
    assert (status, out) == (0, "") and "changes no file" in err
    assert agents("apply") == (0, "", "The plan is empty.\n")


def test_a_terminal_gets_colours_and_no_escape_from_a_file(build, spawn):
    build(plan(whole("a.txt", "\x1b]0;title\x07\n")))
    ours, theirs = pty.openpty()
    assert spawn("build", stdout=theirs, env={"TERM": "xterm", "NO_COLOR": ""}).wait() == 0
    seen = os.read(ours, 9999)
    os.close(ours), os.close(theirs)
    assert b"\x1b[32m+\\x1b]0;title\\x07\x1b[0m" in seen


def test_a_killed_build_goes_on_where_it_was(agents, build, server, actor, spawn):
    arrived = threading.Event()
    server.script(BROKEN, lambda _: (child.kill(), child.wait(), arrived.set(), "lost")[-1])
    child = spawn("build", "--actor", actor)
    assert arrived.wait(60)
    assert build(RIGHT).status == 0
    assert len(server.requests) == 3 and "never closed" in asked(server)
    assert agents("apply").status == 0 and passes()


@pytest.mark.parametrize("command", ["resume", "resume SESSION", "cancel SESSION"])
def test_a_killed_build_is_resumed_or_cancelled(agents, build, server, actor, spawn, command):
    server.script(lambda _: (child.kill(), child.wait(), "lost")[-1], RIGHT)
    child = spawn("build", "--actor", actor, "--option", "max_tokens=777")
    child.wait(60)
    session = agents("sessions", "--status", "running", "--json").json[0]["id"]
    assert agents(*command.replace("SESSION", session).split()).status == 0
    if command.startswith("cancel"):
        assert len(server.requests) == 1 and build().status == 0
    else:
        assert "777" in asked(server)
    assert agents("apply").status == 0 and passes()
    assert "nothing to build" in build().error()


def test_apply_keeps_modes_and_is_harmless_twice(agents, build, project):
    (project / FIX["path"]).chmod(0o750)
    build(plan(FIX, whole("docs/new/a.md", "A"), "shop/shipping.py"))
    assert agents("apply", "--json").json["written"]
    assert (project / FIX["path"]).stat().st_mode & 0o777 == 0o750
    (project / "docs/new/a.md").write_text("Mine.")
    before = contents(project)
    assert agents("apply") == (0, "", "The plan is applied already.\n")
    assert contents(project) == before and "shop/shipping.py" not in before


@pytest.mark.parametrize("path", [FIX["path"], "new/a.md", "shop/shipping.py", "new"])
def test_apply_writes_nothing_over_a_file_that_has_changed(agents, build, project, path):
    build(plan(edit("README.md", "Shop", "Store"), FIX, whole("new/a.md", "A"), "shop/shipping.py"))
    before = contents(make(project, {path: "mine"}))
    assert path in agents("apply").error()
    assert contents(project) == before


def test_apply_follows_no_link_that_has_appeared(agents, build, project):
    build(RIGHT)
    (project / "shop").symlink_to((project / "shop").rename(project.parent / "moved"))
    before = contents(project.parent / "moved")
    assert "Changed since" in agents("apply").error()
    assert contents(project.parent / "moved") == before


def test_apply_is_for_the_folder_that_the_plan_was_made_in(agents, build, project, monkeypatch):
    build(RIGHT)
    monkeypatch.chdir(twin := make(project.parent / "twin"))
    assert str(project) in agents("apply", "--store", project / ".swarmlog/log.db").error()
    assert not passes() and contents(twin) == contents(project)


@pytest.mark.parametrize("function", ["fchmod", "replace"])
def test_a_write_that_fails_takes_the_others_back(agents, build, project, monkeypatch, function):
    build(plan(whole("new/a.md", "A"), whole("README.md", "B"), FIX, "shop/shipping.py"))
    before, real, calls = contents(project), getattr(os, function), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, function, failing)
    assert "No space left" in agents("apply").error()
    assert contents(project) == before
    assert agents("apply").status == 0 and passes()


def test_a_fork_repeats_no_instruction(agents, build, server):
    assert agents("fork", agents("sessions", "--json").json[0]["id"], "copy").status == 0
    build(Fail(401))
    assert asked(server).count(json.dumps(REQUEST)[1:20]) == 1
