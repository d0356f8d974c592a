"""`usage`. It only reads, and starts no runtime."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Annotated

import typer

from swarmlog.cli import reading, terminal, times
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, Store
from swarmlog.events.errors import suggestion
from swarmlog.events.log import Log
from swarmlog.history.reports import GROUPS, costs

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


@commands.command()
def usage(
    by: Annotated[str, typer.Option(metavar="WHAT", help=f"{', '.join(GROUPS)}.")] = "session",
    client: Annotated[str | None, typer.Option(metavar="ID", help="Only this client's.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only calls made since, such as 2026-01-31 or 2h."),
    ] = None,
    as_json: Json = False,
    store: Store = None,
) -> None:
    """Sum the tokens of model calls."""
    if (by := by.lower()) not in GROUPS:
        raise UsageError(f"Tokens cannot be summed by '{by}'. {suggestion(by, GROUPS)}")
    start = None if since is None else times.parse_since(since, datetime.now())
    sums = reading.run(store, lambda log: _sums(log, by, client, start))
    names = sorted(sums, key=lambda name: (by != "day" and -sums[name]["total_tokens"], name))
    if as_json:
        terminal.out_json([{by: name, **sums[name]} for name in names])
    elif names:
        rows = [*((name, sums[name]) for name in names), ("(all)", sum(sums.values(), Counter()))]
        shown = [each for each in _COLUMNS if each not in _RARE or rows[-1][1][each]]
        cells = [(name, *(f"{row[each]:,}" for each in shown)) for name, row in rows]
        terminal.out_table([(by.upper(), *(_COLUMNS[each] for each in shown)), *cells])
    else:
        terminal.note("No model calls.")


async def _sums(
    log: Log, by: str, client: str | None, since: float | None
) -> dict[str, Counter[str]]:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    async for cost in costs(log, client, since):
        used = cost.usage
        sums[getattr(cost, by)].update(calls=1, **used.model_dump(), total_tokens=used.total)
    return sums
