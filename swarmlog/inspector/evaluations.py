"""The JSON of the evaluations' pages. Their store is opened for each request, as it may be new."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from swarmlog.actors.session.evaluation_store import RUNS, runs_path
from swarmlog.evaluation.report import SpooledTurns, TurnResult
from swarmlog.evaluation.runs import StoredRun, stored_runs, stored_turns
from swarmlog.evaluation.summary import summarize
from swarmlog.events.log import Log
from swarmlog.events.stores.locations import open_log
from swarmlog.inspector.sessions import NotFound

LATEST = "latest"
_PAGE = 50
_WORST_FIRST = "failed", "diverged", "reworded", "same"

api = APIRouter(prefix="/api")


@asynccontextmanager
async def _runs(request: Request) -> AsyncIterator[Log]:
    """The store that `--to` names, or the one beside the log, or else the inspected store."""
    log: Log = request.app.state.log
    path = Path(request.app.state.runs or runs_path(log))
    if not path.is_file() or (not request.app.state.runs and await log.streams(RUNS)):
        yield log
        return
    runs = await open_log(str(path), create=False)
    try:
        yield runs
    finally:
        await runs.close()


def _heading(run: StoredRun) -> dict[str, Any]:
    own = {"id": run.id, "started": run.started, "is_complete": run.is_complete}
    return own | {"swarm": run.about["swarm"]}


def _rank(turn: TurnResult) -> tuple[Any, ...]:
    fallen = sum(after < before for before, after in turn.scores.values())
    worse = _WORST_FIRST.index(turn.verdict), -fallen, turn.preference != "before"
    return *worse, turn.session, turn.turn


@api.get("/runs")
async def runs(request: Request) -> Response:
    async with _runs(request) as log:
        found = [_heading(each) for each in await stored_runs(log)]
    return Response(json.dumps(found), media_type="application/json")


@api.get("/run")
async def run(
    request: Request, run: str, verdict: str = "", after: Annotated[int, Query(ge=0)] = 0
) -> Response:
    turns, ranks = SpooledTurns(), list[tuple[Any, int]]()
    async with _runs(request) as log:
        found = next((each for each in await stored_runs(log) if run in (each.id, LATEST)), None)
        if found is None:
            raise NotFound(f"There is no run '{run}'. `agents eval` makes one.")
        async for turn in stored_turns(log, found):
            ranks += [(_rank(turn), len(turns))] if verdict in ("", turn.verdict) else []
            turns.add(len(turns), turn)
    page = [turns[place].model_dump() for _, place in sorted(ranks)[after : after + _PAGE]]
    for outcome in filter(
        None, (e[side] for e in page for side in ("before", "after", "baseline"))
    ):
        for call in outcome["calls"]:  # A browser would round a long number.
            call["arguments"] = json.dumps(call["arguments"], ensure_ascii=False)
    view = _heading(found) | {"turns": page, "matching": len(ranks)}
    if not after:
        view["summary"] = summarize(
            turns, found.about["passed_over"], found.about["judge"]
        ).model_dump()
    return Response(json.dumps(view), media_type="application/json")
