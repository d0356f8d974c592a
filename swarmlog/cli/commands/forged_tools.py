"""`tools`: the tools that agents have forged. It starts no runtime."""

import asyncio
from collections import defaultdict
from typing import Annotated, Any, NamedTuple

import typer

from swarmlog.actors.aggregate import Aggregate, agent_stream
from swarmlog.cli import reading, terminal
from swarmlog.cli.options import Json, Store, TenantId
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.log import Log, session_stream
from swarmlog.events.tenants import qualified, tenant_of_stream
from swarmlog.projections.forged import AGENT_STREAMS, Tally
from swarmlog.projections.loading import is_gone
from swarmlog.read_models.forged_tools import forging_sessions

commands = typer.Typer()

_COLUMNS = ("name", "tier", "swarm", "agent", "session", "mode", "status", "uses")


class _Found(NamedTuple):
    stream: str
    swarm: str
    agent: str
    session: str | None
    tool: ev.ForgedTool
    tally: Tally
    review: ev.ToolReviewed | None = None

    @property
    def tenant(self) -> str | None:
        return tenant_of_stream(self.stream)


def _only(kind: str) -> Any:
    return typer.Option(
        metavar="ID" if kind == "session" else "NAME", help=f"Only this {kind}'s tools."
    )


@commands.command()
def tools(
    retire: Annotated[
        str | None,
        typer.Option(metavar="TOOL", help="Take the tool with this name or id out of use."),
    ] = None,
    swarm: Annotated[str | None, _only("swarm")] = None,
    agent: Annotated[str | None, _only("agent")] = None,
    session: Annotated[str | None, _only("session")] = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """List the tools that agents have forged, or retire one."""
    only = {"swarm": swarm, "agent": agent, "session": qualified(session, tenant), "tenant": tenant}
    reports = asyncio.run(_tools(store, only, retire))
    if as_json:
        terminal.out_json(reports)
    elif retire is not None:
        terminal.note(f"Retired '{reports[0]['name']}'.")
    elif reports:
        table = [(*map(str.upper, _COLUMNS), "OK", "VERDICTS"), *map(_row, reports)]
        terminal.out_table(terminal.with_tenants(table, [each["tenant"] for each in reports]))
    else:
        terminal.note("No forged tools.")


async def _tools(
    store: str | None, only: dict[str, str | None], retire: str | None
) -> list[dict[str, Any]]:
    if retire is None and not await reading.store_exists(store):
        return []
    async with reading.opened(store) as log:
        found = [
            each
            for each in await _all(log, only["swarm"], only["session"])
            if all(wanted in (None, getattr(each, field)) for field, wanted in only.items())
        ]
        if retire is not None:  # A list covers all tenants, but a change is made in the named one.
            own = [each for each in found if each.tenant == only["tenant"]]
            found = [await _retire(log, own, retire)]
        return [await _report(log, each) for each in found]


async def _all(log: Log, swarm: str | None, session: str | None) -> list[_Found]:
    """All forged tools. A promoted tool's uses are summed from the sessions that used it."""
    found, totals = [], defaultdict[str, Tally](Tally)
    async for name, its_swarm, forged in forging_sessions(log, swarm, session):
        for id, tally in forged.tallies.items():
            totals[id] = totals[id].plus(tally)
        for each in forged.tools:
            record = forged.tally(each.tool.id), forged.reviews.get(each.tool.id)
            found.append(
                _Found(session_stream(name), its_swarm, each.agent, name, each.tool, *record)
            )
    promoted = [
        _Found(stream, each.swarm, each.agent, None, each.tool, totals[each.tool.id])
        for stream in await log.aggregates(AGENT_STREAMS)
        for each in (await agent_stream(log, stream).refresh()).tools.values()
    ]
    return [*promoted, *found]


async def _retire(log: Log, found: list[_Found], name: str) -> _Found:
    named = [each for each in found if name in (each.tool.name, each.tool.id)]
    if not named:
        choices = suggestion(name, (each.tool.name for each in found))
        raise InvalidRequest(f"There is no forged tool '{name}'. {choices}")
    if len(named) > 1:
        places = [f"{it.tool.id} ({it.agent}, {it.session or 'promoted'})" for it in named[:10]]
        raise InvalidRequest(
            f"{len(named)} tools are named '{name}'. Give an id, or --swarm, --agent or "
            f"--session: {', '.join(places)}."
        )
    removed = ev.ToolRemoved(id=named[0].tool.id, cause="retired")
    await Aggregate(log, named[0].stream, None, lambda *_: None).append(lambda _: [removed])
    return named[0]


async def _report(log: Log, found: _Found) -> dict[str, Any]:
    tool, (uses, successes) = found.tool, found.tally
    verdicts = *tool.verdicts, *(found.review.verdicts if found.review else ())
    return {
        "name": tool.name,
        "tier": "agent" if found.session is None else "session",
        "tenant": found.tenant,
        "swarm": found.swarm,
        "agent": found.agent,
        "session": found.session,
        "mode": "sandbox" if tool.source else "compose",
        "status": "unavailable" if await is_gone(log, tool) else "available",
        "uses": uses,
        "successes": successes,
        "confidence": successes / uses if uses else None,
        "verdicts": [each.model_dump() for each in verdicts],
        "source": tool.source and tool.source.model_dump(exclude={"holders"}),
        **tool.model_dump(include={"id", "description", "input_schema", "output_schema", "steps"}),
    }


def _row(report: dict[str, Any]) -> list[Any]:
    shown = report | {"session": report["session"] or "-"}
    verdicts = (
        f"{each['role']} {'yes' if each['approved'] else 'no'} {each['confidence']:.2f}"
        for each in report["verdicts"]
    )
    return [*(shown[each] for each in _COLUMNS), report["successes"], ", ".join(verdicts)]
