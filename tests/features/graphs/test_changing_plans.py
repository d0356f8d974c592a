"""A build that follows a conversation, and plans that are dropped or taken back."""

import os

import pytest

from tests.cli.apps import ECHO
from tests.features.graphs.project import FIX, RIGHT, contents, edit, make, plan, whole
from tests.features.graphs.test_commands import actor, asked, build  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("project")
MANY = plan(FIX, whole("docs/new/a.md", "A"), "shop/shipping.py")


@pytest.mark.parametrize("builds_between", [False, True])
def test_the_planner_sees_the_answers_and_tell_remembers_the_actor(
    agents, server, actor, builds_between
):
    agents("tell", "Hello", *ECHO)
    server.script("1. Halve it. 2. Subtract it.", *[plan()] * builds_between, "Will do.", RIGHT)
    agents("tell", "What are the options?", "--actor", actor)
    if builds_between:
        assert agents("build").status == 0
    second = agents("tell", "Do option 2")
    assert second.out == "Will do.\n" and actor in second.err and "Halve it" in asked(server)
    assert agents("build").status == 0
    assert "2. Subtract it." in asked(server) and "Do option 2" in asked(server)


def test_with_no_earlier_actor_tell_asks_for_one(agents):
    assert "--actor" in agents("tell", "Hello").err


def test_a_discarded_plan_is_not_applied(agents, build, project):
    before = contents(project)
    build(RIGHT)
    assert "dropped" in agents("build", "--discard").err
    assert "no plan" in agents("apply").error() and "nothing to build" in build().error()
    assert contents(project) == before


def test_plans_are_undone_last_first_and_can_be_applied_again(agents, build, project):
    (project / "shop/shipping.py").chmod(0o750)
    assert "nothing to undo" in agents("apply", "--undo").error()
    states = [contents(project)]
    for reply in (MANY, plan(edit("docs/new/a.md", "A", "B"))):
        build(reply), agents("apply"), agents("build", "--discard")
        agents("tell", "More.", *ECHO)
        states.append(contents(project))
    assert agents("apply", "--undo").out == "Restored docs/new/a.md\n"
    assert contents(project) == states[1]
    assert agents("apply").status == 0 and contents(project) == states[2]
    assert all(agents("apply", "--undo", "--json").json["undone"] for _ in range(2))
    assert contents(project) == states[0]
    assert (project / "shop/shipping.py").stat().st_mode & 0o777 == 0o750
    assert "nothing to undo" in agents("apply", "--undo").error()


def test_undo_writes_nothing_over_a_later_edit(agents, build, project):
    build(MANY), agents("apply")
    before = contents(make(project, {"docs/new/a.md": "Mine."}))
    assert "docs/new/a.md" in agents("apply", "--undo").error()
    assert contents(project) == before


def test_an_undo_that_fails_halfway_is_finished_by_the_next(agents, build, project, monkeypatch):
    before = contents(project)
    build(MANY), agents("apply")
    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", lambda *_: os.mkdir("."))
        assert "partly undone" in agents("apply", "--undo").error()
    assert "half applied" in agents("build", "--discard").error()
    assert agents("apply", "--undo").status == 0 and contents(project) == before
