"""`feed` and `migrate`. They work on the log, with no runtime."""

import logging
from typing import Annotated

import typer

from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Store, TenantId
from swarmlog.events.feed import BUILT_IN, TypeFilter
from swarmlog.events.log import Log
from swarmlog.events.types import Custom
from swarmlog.read_models.feed import read_feed

commands = typer.Typer()


@commands.command()
def feed(
    after: Annotated[
        int, typer.Option(metavar="POSITION", min=0, help="Start after this position in the feed.")
    ] = 0,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--types",
            "--type",
            metavar="NAME,...",
            help="Only these event types, custom events' names, or 'reply'. Repeatable.",
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print new events too, until Ctrl-C.")
    ] = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Print the events of the whole store in order, as JSON lines."""
    picks = TypeFilter.parse(",".join(types) if types else None, UsageError)

    async def write(log: Log) -> None:
        unseen = set(picks.custom)
        async for item in read_feed(log, after, picks, follow, tenant=tenant):
            terminal.out_json(item.as_json())
            if isinstance(item.event, Custom):
                unseen.discard(item.event.name)
        for name in sorted(unseen - BUILT_IN):
            terminal.note(terminal.line(f"'{name}' is no event type, and no custom event had it."))

    reading.run(store, write)


@commands.command()
def migrate(store: Store = None) -> None:
    """Convert an older store to the current format. Stop its runtimes first."""

    async def work(log: Log) -> None:
        if log.is_outdated:
            await log.append()  # The first write migrates a store.
            terminal.note(f"Migrated {log.title}.")
        else:
            terminal.note(f"{log.title} has today's format already.")

    with terminal.showing(logging.getLogger("swarmlog.migration")):
        reading.run(store, work)
