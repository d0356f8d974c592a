"""`usage`. It starts no runtime."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from swarmlog.cli import reading, terminal, times
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, Store, TenantId
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log
from swarmlog.events.tenants import sought
from swarmlog.read_models.prices import Prices
from swarmlog.read_models.usage import (
    GROUPS,
    UsageRow,
    checked_groups,
    heaviest_sessions,
    usage_rows,
)

commands = typer.Typer()

_COLUMNS = {
    "calls": "CALLS",
    "input_tokens": "INPUT",
    "cached_tokens": "CACHED",
    "cache_write_tokens": "CACHE-WRITE",
    "output_tokens": "OUTPUT",
    "reasoning_tokens": "REASONING",
    "total_tokens": "TOTAL",
}
_RARE = ("cache_write_tokens", "reasoning_tokens")
"""Many providers report neither, so the table has these columns only where they count something."""
_NONE = {"tenant": "-"}
_HEAVIEST = 100
"""How many sessions the table has when no grouping is asked for."""


@commands.command()
def usage(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help=f"Group by {', '.join(GROUPS)}. Repeatable."),
    ] = None,
    client: Annotated[
        str | None, typer.Option(metavar="ID", help="Include only this client.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only calls made since then, such as 2h."),
    ] = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON file with your own model prices.")
    ] = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Sum the tokens and the cost of model calls."""
    try:
        groups = checked_groups(name for each in by or ["session"] for name in each.split(","))
    except InvalidRequest as error:
        raise UsageError(str(error)) from None
    start = None if since is None else times.parse_since(since, datetime.now())
    priced, client = read_prices(prices), sought(client, tenant)

    async def rows_by(log: Log, by: list[str], only: set[str] | None = None) -> list[UsageRow]:
        return await usage_rows(
            log,
            by,
            priced,
            tenant=tenant,
            client=client,
            since=start,
            sessions=only,
            warns=by is groups,
        )

    async def show_table(log: Log) -> None:
        heaviest = None if by else await heaviest_sessions(log, _HEAVIEST, tenant, client, start)
        rows = await rows_by(log, groups, heaviest)
        if not (total := await rows_by(log, [])):
            terminal.note("No model calls.")
            return
        shown = rows if by else rows[:_HEAVIEST]
        has_tenants = "tenant" not in groups and any(row.get("tenant") for row in shown)
        terminal.out_table(_table(["tenant"] * has_tenants + groups, shown, total[0]))
        if not by and sum(row["calls"] for row in shown) < total[0]["calls"]:
            terminal.note("These are the sessions with the most tokens. For all, add --by session.")
        if total[0]["unpriced_calls"]:
            terminal.note(_unpriced(await rows_by(log, ["model"])))

    if as_json:
        terminal.out_json(reading.run(store, lambda log: rows_by(log, groups)))
    else:
        reading.run(store, show_table)


def read_prices(file: Path | None) -> Prices:
    try:
        return Prices(None if file is None else json.loads(file.expanduser().read_bytes()))
    except (OSError, ValueError, RecursionError, InvalidRequest) as error:
        raise UsageError(f"The prices in {file} cannot be read: {error}") from None


def _table(groups: list[str], rows: list[UsageRow], total: UsageRow) -> list[list[str]]:
    shown = [each for each in _COLUMNS if each not in _RARE or total[each]]
    total = total | dict.fromkeys(groups, "") | {groups[0]: "(all)"}
    return [
        [*map(str.upper, groups), *(_COLUMNS[each] for each in shown), "COST"],
        *(
            [
                *(
                    _NONE.get(each, "(erased)") if row[each] is None else row[each]
                    for each in groups
                ),
                *(f"{row[each]:,}" for each in shown),
                _dollars(row),
            ]
            for row in [*rows, total]
        ),
    ]


def _dollars(row: UsageRow) -> str:
    if (cost := row["cost"]) is None:
        return "unknown"
    return f"${cost:,.{6 if 0 < cost < 0.0001 else 4}f}" + "+" * bool(row["unpriced_calls"])


def _unpriced(models: list[UsageRow]) -> str:
    names = ", ".join(terminal.line(row["model"]) for row in models if row["unpriced_calls"])
    return (
        f"No price is known for {names}. A cost that ends in + lacks those calls. "
        "Give their prices with --prices."
    )
