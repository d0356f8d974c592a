"""`export`: a session as a recording, or events as a Parquet table."""

from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Force, Store
from swarmlog.events.log import Log
from swarmlog.events.stores.locations import locate_store
from swarmlog.history.recording import recording_of, write_recording
from swarmlog.saving import saving

commands = typer.Typer()


@commands.command()
def export(
    to: Annotated[
        Path,
        typer.Option(metavar="PATH", help="*.parquet for a table; any other for a recording."),
    ],
    session: Annotated[
        str | None,
        typer.Argument(metavar="[SESSION]", help="Without one, a table holds every session."),
    ] = None,
    force: Force = False,
    store: Store = None,
) -> None:
    """Write a session as a recording, or events as Parquet."""
    is_table = to.suffix.lower() == ".parquet"
    with saving(to.expanduser(), force=force, source=locate_store(store)) as file:
        if session is None and not is_table:
            raise UsageError("A recording holds one session. Name it, or name a .parquet file.")
        reading.run(store, lambda log: _write(log, session, is_table, file))
    terminal.note(f"Wrote {to}.")


async def _write(log: Log, session: str | None, is_table: bool, file: BinaryIO) -> None:
    if session is not None:
        await reading.stream_of(log, session)
    if session is None or is_table:
        from swarmlog.history.parquet import write_parquet  # pyarrow is slow to import.

        await write_parquet(log, None if session is None else [session], file)
    else:
        write_recording(await recording_of(log, session), file)
