"""The nodes that make a plan of changes, and those that debug."""

import re

from swarmlog.events.codec import Blob
from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs import analysis, ledger, running, validation
from swarmlog.features.graphs.diffs import readable
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.proposals import FORMAT, SCHEMA, Unreadable, read_proposal
from swarmlog.features.graphs.walk import Walk

SENT_BACK, FIXES = 3, 3
_MAX_FAULTS = 20
_FROM_SCRATCH = (
    "The files are shown as they are now. Your plan replaces any earlier one, so it must hold "
    "whatever is still wanted and is not in the files yet."
)
_PLAN = f"You plan changes to the files of a project. {_FROM_SCRATCH}\n\n{FORMAT}"
_FIX = (
    "You find the cause of a fault in a project, and plan the smallest change that fixes it. "
    f"Do not weaken a test to make it pass. {_FROM_SCRATCH}\n\n{FORMAT}"
)


async def analyze(walk: Walk) -> None:
    await analysis.list_files(walk)
    if walk.options.check:
        _, walk.output = await running.check(walk)
    await analysis.read_imports(walk)
    await analysis.rank(walk)


async def generate(walk: Walk) -> None:
    await _propose(walk, _PLAN)


async def validate(walk: Walk) -> None:
    await _examine(walk)
    if not may_generate_again(walk):
        await finalize(walk)


def may_generate_again(walk: Walk) -> bool:
    return bool(walk.faults) and walk.visits["generate"] <= SENT_BACK


async def fix(walk: Walk) -> None:
    await _propose(walk, _FIX)


async def validate_fix(walk: Walk) -> None:
    await _examine(walk)
    if walk.plan and walk.options.check:
        passed, output = await running.check(walk)
        walk.faults = [] if passed else [f"With the plan applied, the check fails. {output}"]


def may_fix_again(walk: Walk) -> bool:
    return bool(walk.faults) and walk.visits["fix"] < FIXES


async def finalize(walk: Walk) -> None:
    """The plan becomes the latest in the very commit that stores the answer."""
    if walk.faults or not walk.plan:
        attempts = walk.visits["validate"]
        raise SwarmlogError(
            "\n".join([f"No valid plan came of {attempts} attempts. In the last:", *walk.faults])
        )
    flow, blob, marks = walk.flow, Blob.of(walk.plan.plain()), walk.uses_up
    plans = flow.stream(ledger.STREAM, lambda: ledger.ledger_of(flow.log))
    await plans.refresh()
    events = [ledger.planned(blob.digest, walk.folder), *([ledger.built(marks)] if marks else [])]
    flow.emit(blob, plans.appending(events))
    walk.answer = _answer(walk.plan, bool(walk.options.check))


async def _propose(walk: Walk, task: str) -> None:
    if wanted := [each for each in walk.wanted if each in walk.paths]:
        walk.ranked = list(dict.fromkeys([*wanted, *walk.ranked]))
        await analysis.show(walk)
    before = walk.output and f"The check was run on the files as they are. {walk.output}"
    await walk.ask(task, [walk.shown["text"], before], SCHEMA)


async def _examine(walk: Walk) -> None:
    assert walk.reply
    walk.plan, walk.wanted = None, []
    if walk.reply.stop == "refusal":
        raise SwarmlogError(f"The model refused to make a plan. {walk.reply.text}".strip())
    if walk.reply.stop == "length":
        walk.faults = ["The reply was cut off at the limit (max_tokens). Use short edits."]
        return
    try:
        walk.proposal = proposal = read_proposal(walk.reply.text)
    except Unreadable as error:
        walk.faults = [str(error)]
        return
    if proposal["read"] and not proposal["steps"]:
        walk.faults = ["It only asked for files. Those that can be shown now are."]
        walk.wanted = [each.removeprefix("./") for each in proposal["read"]]
        return
    found = await walk.read(validation.validate, walk.folder, proposal, walk.shown["whole"])
    walk.faults, walk.wanted = found.get("faults", [])[:_MAX_FAULTS], found.get("wanted", [])
    walk.plan = None if walk.faults else Plan.of(found)


def _answer(plan: Plan, is_checked: bool) -> str:
    if not plan.changes:
        return f"{plan.summary}\n\nThe plan changes no file.".strip()
    diff = readable(plan)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
    passes = "The check passes with this change. " if is_checked else ""
    ending = f"{passes}Nothing is written until you run `agents apply`."
    return f"{plan.summary}\n\n{fence}diff\n{diff}{fence}\n\n{ending}".strip()
