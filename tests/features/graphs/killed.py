"""Programs that die by SIGKILL, for `test_kills.py`."""

import asyncio
import os
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

from swarmlog import Runtime, Swarm
from swarmlog.actors.turn.journal import Journal
from swarmlog.cli.program import run
from swarmlog.events.stores.sqlite.log import SqliteLog
from tests.features.graphs.project import BROKEN, CHECK, REQUEST, RIGHT, WRONG, agent_of

WALKS = {
    "PlanGenerationGraph": ([BROKEN, RIGHT], "analyze generate validate generate validate"),
    "ContextAnalysisAgent": (["There."], "list_files read_imports rank summarize"),
    "AutoDebugGraph": ([WRONG, RIGHT], "analyze fix validate fix validate finalize"),
    "CodeExecutionGraph": (["1 / 0", "print(1)", "One."], "write execute write execute answer"),
}
PLACES = [(graph, n) for graph, (_, nodes) in WALKS.items() for n in range(len(nodes.split()))]


def team(requests):
    def member(graph):
        def script(request):
            with open(requests, "a") as file:
                print(graph, file=file)
            return WALKS[graph][0][request.number - 1]

        return agent_of(graph, script, graph, **{"check": CHECK} if "Debug" in graph else {})

    return Swarm("team", agents=[member(each) for each in WALKS])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def walk(requests):
    """Bring a session to each node of each graph, and die once all are there."""
    commit, parked = Journal.commit, set()

    async def commit_and_park(journal, draft):
        await commit(journal, draft)
        entered = sum(each.type == "node-entered" for each in journal.state.turn.step_results)
        if entered > int(journal.stream.split()[1]):
            parked.add(journal.stream)
            if len(parked) == len(PLACES):
                die()
            await asyncio.Event().wait()

    Journal.commit = commit_and_park
    async with Runtime(team(requests), runtime="inline") as runtime:
        sessions = [runtime.session(f"{graph} {n}") for graph, n in PLACES]
        for session, (graph, _) in zip(sessions, PLACES, strict=True):
            await session.go_to(graph)
        await asyncio.gather(*(each.send(REQUEST) for each in sessions))


def apply(steps):
    """Die before the step of that number. Each change to the files or the log is one."""
    left = int(steps)

    def counted(function):
        def step(*arguments, **keywords):
            nonlocal left
            if (left := left - 1) < 0:
                die()
            return function(*arguments, **keywords)

        return step

    for name in ("replace", "unlink", "mkdir", "rmdir", "fsync"):
        setattr(os, name, counted(getattr(os, name)))
    SqliteLog.append = counted(SqliteLog.append)
    return run(["apply"])


def apply_on_demand():
    """Run `apply` in a child for each line of input, which spares the imports."""
    import swarmlog.cli.builds  # noqa: F401

    with redirect_stdout(None):
        run(["apply", "--help"])
    for steps in sys.stdin:
        if not (child := os.fork()):
            os.dup2(2, 1)
            os.chdir(sys.argv[2])
            os._exit(apply(steps))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    apply_on_demand() if sys.argv[1] == "apply" else asyncio.run(walk(Path(sys.argv[2])))
