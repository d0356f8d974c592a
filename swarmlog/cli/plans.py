"""What `build` and `apply` do, and how a plan looks."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from swarmlog import blocking
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.actors import actor_named
from swarmlog.cli.building import run_build
from swarmlog.cli.instructions import Told, told_since
from swarmlog.cli.swarms import Target
from swarmlog.cli.terminal import line
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.stores.sqlite.owners import exclusively
from swarmlog.features.graphs import diffs
from swarmlog.features.graphs.applying import NO_PLAN, Applied, apply_latest
from swarmlog.features.graphs.ledger import Entry, Ledger, built, ledger_of, load_plan
from swarmlog.features.graphs.plans import Plan

_NOTHING_TOLD = "There is nothing to build. Give an actor an instruction with `agents tell`."
_GLIMPSE = 100
_COLOURS = {"+": 32, "-": 31, "@": 36}
_DONE = {"create": "Created", "modify": "Changed", "delete": "Deleted"}
_REORDERING = re.compile(r"[\u2028-\u202e\u2066-\u2069]")


def build(target: Target, options: Mapping[str, Any], as_json: bool) -> int:
    folder, (ledger, told) = os.getcwd(), blocking.run(_pending(target.store))
    if folder in ledger.unfinished:
        raise InvalidRequest("A plan is half applied. Run `agents apply` to finish it first.")
    waiting = ledger.latest if not ledger.is_applied else None
    earlier = waiting and waiting.folder == folder and blocking.run(_plan(target.store, waiting))
    if not told.instructions:
        if not (earlier and earlier.changes):
            raise InvalidRequest(_NOTHING_TOLD)
        terminal.note("There are no new instructions. This is the plan that waits to be applied.")
        _show(earlier, target, as_json)
        return exits.DONE
    actor = target.actor or os.environ.get("AGENTS_ACTOR") or _last_actor(told)
    for each in () if as_json else told.instructions:
        terminal.note(f"* {line(each.text, _GLIMPSE)}")
    reply = run_build(target._replace(actor=actor), told, options, folder, bool(target.actor))
    if reply.status != "done":
        terminal.note("The instructions are kept for the next build. --discard drops them.")
        return exits.FAILED
    if earlier and earlier.changes:
        terminal.note("This plan takes the place of one that was not applied.")
    latest = blocking.run(_pending(target.store))[0].latest
    _show(latest and blocking.run(_plan(target.store, latest)), target, as_json)
    return exits.DONE


def _last_actor(told: Told) -> str:
    last = told.instructions[-1].actor
    if not (actor := actor_named(last)):
        raise exits.UsageError(
            f"The last actor told, '{last}', has moved, or sends a variable to its own base_url. "
            "Name it again, as --actor FILE."
        )
    return actor


async def discard(store: str | None) -> int:
    """Use the instructions up without a plan, and give their number."""
    _, told = await _pending(store)
    if told.instructions:
        async with reading.opened(store) as log:
            await ledger_of(log).append(lambda _: [built(told.marks)])
    return len(told.instructions)


def apply(store: str | None, as_json: bool) -> int:
    plan, is_new = blocking.run(_apply(store))
    with suppress(BrokenPipeError):
        if as_json:
            terminal.out_json(_described(plan) | {"written": is_new})
        elif is_new:
            terminal.out("\n".join(f"{_DONE[c.action]} {line(c.path)}" for c in plan.changes))
        else:
            terminal.note("The plan is applied already." if plan.changes else "The plan is empty.")
    return exits.DONE


async def _apply(store: str | None) -> Applied:
    if not await reading.store_exists(store):
        raise InvalidRequest(NO_PLAN)
    async with reading.opened(store) as log:
        with exclusively(Path(folder := os.getcwd())):
            return await apply_latest(log, folder)


async def _pending(store: str | None) -> tuple[Ledger, Told]:
    if not await reading.store_exists(store):
        return Ledger(), Told([], {})
    async with reading.opened(store) as log:
        ledger = await ledger_of(log).refresh()
        return ledger, await told_since(log, ledger)


async def _plan(store: str | None, entry: Entry) -> Plan | None:
    """None if it has been erased."""
    async with reading.opened(store) as log:
        with suppress(InvalidRequest):
            return await load_plan(log, entry)
    return None


def _described(plan: Plan) -> dict[str, Any]:
    changes = [{"path": each.path, "action": each.action} for each in plan.changes]
    return {"folder": plan.folder, "summary": plan.summary, "changes": changes}


def _show(plan: Plan | None, target: Target, as_json: bool) -> None:
    if plan is None:
        raise InvalidRequest("The plan was erased as soon as it was made.")
    if as_json:
        terminal.out_json(_described(plan) | {"diff": diffs.readable(plan)})
        return
    if plan.summary:
        terminal.note(plan.summary)
    if not plan.changes:
        terminal.note("The plan changes no file.")
        return
    answers = terminal.answers()
    shown = (
        _coloured(plan).encode(answers.encoding, "backslashreplace") if answers.isatty() else b""
    )
    with open(answers.fileno(), "wb", closefd=False) as raw:
        raw.write(shown or diffs.patch(plan))
    command = Target(store=target.store).command("apply")
    terminal.note(f"Nothing is written until you run: {command}")


def _coloured(plan: Plan) -> str:
    text = _REORDERING.sub(lambda found: line(found[0]), terminal.inert(diffs.readable(plan)))
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return re.sub(r"(?m)^[-+@].*", lambda row: f"\x1b[{_COLOURS[row[0][0]]}m{row[0]}\x1b[0m", text)
