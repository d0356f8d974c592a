import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from itertools import count

import pytest

from swarmlog import Runtime
from tests.cli.conftest import ROOT
from tests.features.graphs.killed import PLACES, WALKS, team
from tests.features.graphs.project import FIX, Told, contents, make, plan, whole

PROGRAM = [sys.executable, "-m", "tests.features.graphs.killed"]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}
CHANGE = plan(FIX, whole("new/deep/a.md", "A"), whole("README.md", "B"), "shop/shipping.py")
KILLED = -signal.SIGKILL


async def test_a_graph_killed_at_any_node_resumes_at_that_node(project, tmp_path):
    requests = tmp_path / "requests"
    died = subprocess.run([*PROGRAM, "walk", requests], env=os.environ | ENVIRONMENT)
    assert died.returncode == KILLED
    async with Runtime(team(requests), runtime="inline") as runtime:
        sessions = [runtime.session(f"{graph} {n}") for graph, n in PLACES]
        replies = await asyncio.gather(*(each.wait() for each in sessions))
        for (graph, n), session, reply in zip(PLACES, sessions, replies, strict=True):
            events = await session.events()
            way = [each for each in events if each.type in ("node-entered", "turn-resumed")]
            nodes = WALKS[graph][1].split()
            assert [getattr(each, "node", "kill") for each in way] == [
                *nodes[: n + 1],
                "kill",
                *nodes[n + 1 :],
            ]
            assert reply.status == "done"
    asked = {graph: len(replies) * len(nodes.split()) for graph, (replies, nodes) in WALKS.items()}
    assert Counter(requests.read_text().split()) == asked


class Trials:
    """A folder with a plan, which can be put back as it was, and `apply` with a kill at a step."""

    def __init__(self, project, child):
        Told("PlanGenerationGraph", CHANGE)
        self.project, self.child = project, child
        self.before = contents(project)
        self.save()
        assert self.apply() == 0
        self.after = contents(project)

    def save(self):
        shutil.rmtree(saved := self.project.with_name("saved"), ignore_errors=True)
        shutil.copytree(self.project, saved)

    def apply(self, steps=10**6):
        print(steps, file=self.child.stdin, flush=True)
        return int(self.child.stdout.readline())

    def kills(self):
        """Each time from what was saved, one step further."""
        for steps in count():
            for each in self.project.iterdir():
                shutil.rmtree(each) if each.is_dir() else each.unlink()
            shutil.copytree(self.project.with_name("saved"), self.project, dirs_exist_ok=True)
            if self.apply(steps) != KILLED:
                assert steps > 10
                return
            yield contents(self.project)


@pytest.fixture
def trials(project):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PROGRAM, "apply", project], env=os.environ | ENVIRONMENT, **pipes) as c:
        yield Trials(project, c)


def is_half(left, trials):
    return left[FIX["path"]] == trials.after[FIX["path"]] and "shop/shipping.py" in left


def test_apply_killed_at_any_step_is_whole_once_run_again(trials, project, agents):
    halves = 0
    for left in trials.kills():
        halves += is_half(left, trials)
        assert agents("apply").status == 0
        assert contents(project) == trials.after != trials.before
    assert halves


def test_an_edit_after_the_kill_is_kept_with_all_of_the_rest_or_none(trials, project, agents):
    statuses = set()
    for _ in trials.kills():
        make(project, {"README.md": "Mine."})
        statuses.add(status := agents("apply").status)
        rest = trials.before if status else trials.after
        assert contents(project) == rest | {"README.md": b"Mine."}
    assert statuses == {0, 1}


def test_apply_killed_while_it_takes_changes_back_leaves_none(trials, project, agents):
    next(left for left in trials.kills() if left["README.md"] == b"B")
    make(project, {"shop/shipping.py": "Mine."})
    assert "half applied" in agents("build").error()
    trials.save()
    for _ in trials.kills():
        assert "shop/shipping.py" in agents("apply").error()
        assert contents(project) == trials.before | {"shop/shipping.py": b"Mine."}


def test_a_plan_that_is_half_applied_is_finished_before_a_newer_one(trials, project, agents):
    next(left for left in trials.kills() if is_half(left, trials))
    Told("PlanGenerationGraph", plan(whole("later", "L")))
    assert agents("apply").status == 0
    assert contents(project) == trials.after | {"later": b"L"}
