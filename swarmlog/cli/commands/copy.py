"""`copy`. It starts no runtime."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json
from swarmlog.events.stores.locations import MEMORY, locate_store
from swarmlog.history.copying import Copied, Copy
from swarmlog.saving import is_companion

commands = typer.Typer()

_STORE = "A SQLite file or a postgresql:// URL."


@commands.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help=_STORE)],
    target: Annotated[str, typer.Argument(metavar="TO", help=_STORE)],
    as_json: Json = False,
) -> None:
    """Copy one store into another, and check the copy. Run it again to go on or catch up."""
    if {source.strip(), target.strip()} & {"", MEMORY}:
        raise UsageError("FROM and TO must each be a SQLite file or a postgresql:// URL.")
    if locate_store(source) == locate_store(target):
        raise UsageError("FROM and TO are the same store.")
    if "://" not in (location := locate_store(target)) and is_companion(Path(location)):
        raise UsageError(f"{target} is a part of another store. Name another file.")
    copied = asyncio.run(_copy(source, target))
    if as_json:
        terminal.out_json(asdict(copied))
    else:
        terminal.out(
            f"Copied and checked. Streams: {copied.streams:,}. "
            f"Events: {copied.events:,}, of which {copied.added:,} new."
        )


async def _copy(source: str, target: str) -> Copied:
    async with reading.opened(source) as ours, reading.opened(target, writing=True) as theirs:
        return await Copy(ours, theirs, lambda text: terminal.note(f"WARNING: {text}")).run()
