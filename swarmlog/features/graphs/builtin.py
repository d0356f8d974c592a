"""The built-in graphs: first their nodes (analysis, planning, execution), then their tables."""

import os
import re
from contextlib import suppress

from swarmlog.events.codec import Blob
from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs import excerpts, plans, sandbox_tools, validation
from swarmlog.features.graphs.excerpts import AS_DATA, as_data
from swarmlog.features.graphs.graph import Graph, GraphEdge, GraphNode, GraphRun
from swarmlog.features.graphs.plans import Plan, readable
from swarmlog.features.graphs.proposals import (
    FORMAT,
    SCHEMA,
    Unreadable,
    json_values,
    read_proposal,
    without_thinking,
)
from swarmlog.tools.workspace import refuse_tenant

_READING, _RUNNING = ("context_tokens",), ("run_timeout", "run_memory_mb")

MAX_REGENERATIONS, MAX_FIXES, MAX_READS = 3, 3, 8
_MAX_FAULTS = 20
_FROM_SCRATCH = (
    "The files are shown as they are now. Your plan replaces any earlier one, so it must hold "
    "whatever is still wanted and is not in the files yet."
)
_RANGES = (
    'To see more of a file that is shown in part, put "path:120-180" in "read" for those lines, '
    'or "path:name" for a definition.'
)
_PLAN_TASK = f"You plan changes to the files of a project. {_FROM_SCRATCH}\n\n{FORMAT}"
_FIX_TASK = (
    "You find the cause of a fault in a project, and plan the smallest change that fixes it. "
    f"Do not weaken a test to make it pass. {_FROM_SCRATCH}\n\n{FORMAT}"
)

MAX_RUNS = 3
_CODE_SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_CODE_TASK = (
    "You write one Python program that prints what is needed to answer the request. It runs in an "
    'empty folder, with no network and no input. Reply with a JSON object whose "code" is the '
    "program, or is empty if the request needs none."
)
_PYTHON = re.compile(r"(?ms)^```(?:python3?|py)[ \t]*\r?\n(.*?)^```")
_FENCED = re.compile(r"(?ms)^```(?:python3?|py)?[ \t]*\r?\n(.*?)^```")


async def list_files(run: GraphRun) -> None:
    # The folder is recorded, so that a turn keeps it when it resumes elsewhere.
    run.folder = await run.read(os.getcwd)
    run.paths = await run.read(excerpts.list_files, run.folder)


async def read_imports(run: GraphRun) -> None:
    run.imports = await run.read(excerpts.read_imports, run.folder, run.paths)


async def rank(run: GraphRun) -> None:
    run.ranked = await run.read(excerpts.rank, run.folder, run.paths, run.imports, _topic(run))
    await show(run)


async def show(run: GraphRun) -> None:
    budget = run.options.context_tokens
    run.shown = await run.read(
        excerpts.excerpts, run.folder, run.ranked, run.paths, _topic(run), budget, run.asked
    )


async def summarize(run: GraphRun) -> None:
    task = "Answer my last message from these files, and name those that matter, best first."
    await run.flow.brief(f"{run.shown['text']}\n\n{AS_DATA} {task}")


def _topic(run: GraphRun) -> str:
    """Return the text to rank by. The check's output is reversed, since its end says what failed
    and only the first words count.
    """
    return "\n".join([run.request, *reversed(run.output.splitlines()[2:-1])])


async def analyze(run: GraphRun) -> None:
    refuse_tenant(run.flow.state.tenant, "make a plan")
    await list_files(run)
    if run.options.check:
        _, run.output = await sandbox_tools.check(run)
    await read_imports(run)
    await rank(run)


async def generate(run: GraphRun) -> None:
    await _propose(run, _PLAN_TASK)


async def validate(run: GraphRun) -> None:
    await _examine(run)
    if not may_generate_again(run):
        await finalize(run)


def may_generate_again(run: GraphRun) -> bool:
    return bool(run.faults) and run.attempts <= MAX_REGENERATIONS


async def fix(run: GraphRun) -> None:
    await _propose(run, _FIX_TASK)


async def validate_fix(run: GraphRun) -> None:
    await _examine(run)
    if run.plan and run.options.check:
        passed, output = await sandbox_tools.check(run)
        run.faults = [] if passed else [f"With the plan applied, the check fails. {output}"]


def may_fix_again(run: GraphRun) -> bool:
    return bool(run.faults) and run.attempts < MAX_FIXES


async def finalize(run: GraphRun) -> None:
    """Store the plan as the latest, in the same commit as the answer."""
    if run.faults or not run.plan:
        raise SwarmlogError(
            "\n".join([f"No valid plan came of {run.attempts} attempts. In the last:", *run.faults])
        )
    flow, blob, marks = run.flow, Blob.of(run.plan.plain()), run.uses_up
    store = flow.stream(plans.STREAM, lambda: plans.plan_store_of(flow.log))
    await store.refresh()
    events = [plans.planned(blob.digest, run.folder)]
    if marks:
        events.append(plans.built(marks))
    flow.emit(blob, store.appending(events))
    run.answer = _answer(run.plan, bool(run.options.check))


async def _propose(run: GraphRun, task: str) -> None:
    listed = set(run.paths)
    if wanted := [found for each in run.wanted if (found := excerpts.parse_wanted(each, listed))]:
        run.asked = [*wanted, *run.asked]
        run.ranked = list(dict.fromkeys([*(path for path, _ in wanted), *run.ranked]))
        await show(run)
    before = run.output and f"The check was run on the files as they are. {run.output}"
    await run.ask(
        task, [run.shown["text"], _RANGES if run.shown.get("is_cut") else "", before], SCHEMA
    )


async def _examine(run: GraphRun) -> None:
    assert run.reply
    run.plan, run.wanted = None, []
    if run.reply.stop == "refusal":
        raise SwarmlogError(f"The model refused to make a plan. {run.reply.text}".strip())
    if run.reply.stop == "length":
        run.faults = ["The reply was cut off at the limit (max_tokens). Use short edits."]
        return
    try:
        run.proposal = proposal = read_proposal(run.reply.text)
    except Unreadable as error:
        run.faults = [str(error)]
        return
    if proposal["read"] and not proposal["steps"]:
        run.faults = ["It only asked for files. Those that can be shown now are."]
        run.wanted, run.reads = proposal["read"], min(run.reads + 1, MAX_READS)
        return
    found = await run.read(validation.validate, run.folder, proposal, run.shown["whole"])
    run.faults, run.wanted = found.get("faults", [])[:_MAX_FAULTS], found.get("wanted", [])
    run.plan = None if run.faults else Plan.of(found)


def _answer(plan: Plan, is_checked: bool) -> str:
    if not plan.changes:
        return f"{plan.summary}\n\nThe plan changes no file.".strip()
    diff = readable(plan)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
    passes = "The check passes with this change. " if is_checked else ""
    ending = f"{passes}Nothing is written until you run `agents apply`."
    return f"{plan.summary}\n\n{fence}diff\n{diff}{fence}\n\n{ending}".strip()


async def write(run: GraphRun) -> None:
    await run.ask(_CODE_TASK, [], _CODE_SCHEMA)
    assert run.reply
    if run.reply.stop != "end":
        cause = "was cut off at its limit (max_tokens)" if run.reply.stop == "length" else "refused"
        raise SwarmlogError(f"The model {cause}, so no code was run.")
    run.code = _code_in(without_thinking(run.reply.text))


def has_code(run: GraphRun) -> bool:
    return bool(run.code.strip())


async def execute(run: GraphRun) -> None:
    passed, output = await sandbox_tools.call_tool(run, "run_python", {"code": run.code})
    run.output = f"This program was run.\n{as_data(run.code, 'from=you')}\n{output}"
    run.faults = [] if passed else [f"The program failed. {output}"]


def may_write_again(run: GraphRun) -> bool:
    return bool(run.faults) and run.visits["execute"] < MAX_RUNS


async def answer(run: GraphRun) -> None:
    if run.output:
        task = "Say that it failed, and why." if run.faults else "Answer me from its output."
        await run.flow.brief(f"{run.output}\n\n{AS_DATA} {task}")


def _code_in(reply: str) -> str:
    if fenced := _PYTHON.search(reply):  # First, since a dictionary in it may look like JSON.
        return fenced[1]
    with suppress(Unreadable):
        for value in json_values(reply):
            if isinstance(value, dict) and isinstance(value.get("code"), str):
                reply = value["code"]
    return fenced[1] if (fenced := _FENCED.search(reply)) else reply


PLANNING = Graph(
    "PlanGenerationGraph",
    {
        "analyze": GraphNode(analyze, reads_folder=True),
        "generate": GraphNode(generate),
        "validate": GraphNode(validate, ("validation",)),
    },
    (
        GraphEdge("analyze", "generate"),
        GraphEdge("generate", "validate"),
        GraphEdge("validate", "generate", may_generate_again),
    ),
    ("allow_exec", *_READING),
)

_OTHERS = (
    Graph("BasicChatGraph", {"model": GraphNode(None, ("memory",))}),
    Graph(
        "ToolAgentGraph",
        {"model": GraphNode(None, ("memory",)), "tools": GraphNode(None, ("tools",))},
        (
            GraphEdge("model", "tools", lambda run: bool(run.flow.state.turn.calls)),
            GraphEdge("tools", "model"),
        ),
    ),
    Graph(
        "ContextAnalysisAgent",
        {
            "list_files": GraphNode(list_files, reads_folder=True),
            "read_imports": GraphNode(read_imports, reads_folder=True),
            "rank": GraphNode(rank, ("context",), reads_folder=True),
            "summarize": GraphNode(summarize, ("memory",)),
        },
        (
            GraphEdge("list_files", "read_imports"),
            GraphEdge("read_imports", "rank"),
            GraphEdge("rank", "summarize"),
        ),
        ("allow_exec", *_READING),
    ),
    Graph(
        "AutoDebugGraph",
        {
            "analyze": GraphNode(analyze, reads_folder=True),
            "fix": GraphNode(fix),
            "validate": GraphNode(validate_fix, ("validation",)),
            "finalize": GraphNode(finalize),
        },
        (
            GraphEdge("analyze", "fix"),
            GraphEdge("fix", "validate"),
            GraphEdge("validate", "fix", may_fix_again),
            GraphEdge("validate", "finalize"),
        ),
        ("allow_exec", "check", *_READING, *_RUNNING),
        tools=sandbox_tools.check_tools,
    ),
    Graph(
        "CodeExecutionGraph",
        {
            "write": GraphNode(write),
            "execute": GraphNode(execute),
            "answer": GraphNode(answer, ("memory",)),
        },
        (
            GraphEdge("write", "execute", has_code),
            GraphEdge("write", "answer"),
            GraphEdge("execute", "write", may_write_again),
            GraphEdge("execute", "answer"),
        ),
        ("allow_exec", *_RUNNING),
        tools=sandbox_tools.code_tools,
        runs_code=True,
    ),
)

GRAPHS = {graph.name: graph for graph in (PLANNING, *_OTHERS)}
