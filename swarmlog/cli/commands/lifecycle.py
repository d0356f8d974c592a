"""`fork`, `erase`, `verify`, `copy` and `export`. They work on the log, with no runtime."""

import asyncio
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from swarmlog.actors.session import erasure, forks, retention
from swarmlog.cli import exits, reading, terminal, times
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Force, Json, SessionId, Store, TenantId
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log, new_incarnation, session_of
from swarmlog.events.stores.locations import MEMORY, locate_store
from swarmlog.events.tenants import qualified, tenant_of
from swarmlog.history.copying import Copied, Copy
from swarmlog.history.verify import Fault, Verifier
from swarmlog.recording import recording_of, write_recording
from swarmlog.saving import is_companion, saving
from swarmlog.sending import checked_id

commands = typer.Typer()


_STORE = "A SQLite file or a postgresql:// URL."


@commands.command()
def fork(
    session: SessionId,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The fork's id.")],
    at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="The last event to copy. By default all.")
    ] = None,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Start a new session as a copy of another."""

    async def copy(log: Log) -> int:
        await reading.stream_of(log, session)
        return await forks.fork(log, session, new, at, new_incarnation())

    checked_id(new, "A session id")
    session = qualified(session, tenant)
    last = reading.run(store, copy)
    terminal.note(terminal.line(f"Forked '{session}' at event {last} as '{new}'."))


@commands.command()
def erase(
    client: Annotated[str | None, typer.Argument(metavar="CLIENT", help="The client's id.")] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Erase only this session and its children.")
    ] = None,
    idle_for: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Erase all sessions idle for this long, such as 90d."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the sessions that would be erased.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Delete a client's data, a session or idle sessions for good. It covers every swarm.

    Bans stay. With --tenant alone, it deletes everything of that tenant, including its bans.
    """
    if tenant is not None and client is session is idle_for is None:
        _erase_tenant(store, tenant, dry_run, yes)
        return
    client, session = qualified(client, tenant), qualified(session, tenant)
    if (client is None and session is None) == (idle_for is None):
        raise UsageError("Name a CLIENT, a --session or a --tenant, or else give --idle-for.")
    if idle_for is not None:
        _erase_idle(store, tenant, idle_for, dry_run, yes)
        return
    kind, id = ("client", client) if session is None else ("session", session)
    subject = f"{kind} '{terminal.line(checked_id(id, f'A {kind} id'))}'"
    if dry_run or not yes:
        doomed = reading.run(store, lambda log: erasure.doomed(log, client, session))
        if not _confirmed(subject, doomed, dry_run):
            return
    if not (streams := reading.run(store, lambda log: erasure.erase(log, client, session))):
        hint = reading.run(store, lambda log: reading.tenant_hint(log, client, session))
        raise InvalidRequest(f"The store holds nothing of {subject}. {hint}".strip())
    sessions = sum(session_of(each) is not None for each in streams)
    state = " and its state" * (sessions < len(streams))
    terminal.note(f"Erased {subject}: {_counted(sessions, 'session')}{state}.")


def _erase_tenant(store: str | None, tenant: str, dry_run: bool, yes: bool) -> None:
    subject = f"all of tenant '{terminal.line(tenant)}'"
    if dry_run or not yes:
        doomed = reading.run(store, lambda log: log.sessions(tenant=tenant))
        if not _confirmed(subject, [each.id for each in doomed], dry_run):
            return
    if not (streams := reading.run(store, lambda log: erasure.erase_tenant(log, tenant))):
        raise InvalidRequest(f"The store holds no stream of tenant '{tenant}'.")
    sessions = sum(session_of(each) is not None for each in streams)
    terminal.note(f"Erased {subject}: {_counted(sessions, 'session')}, its state and its bans.")


def _erase_idle(
    store: str | None, tenant: str | None, idle_for: str, dry_run: bool, yes: bool
) -> None:
    before = retention.cutoff(times.parse_idle_time(idle_for, "--idle-for"))
    subject = f"what has been idle for {terminal.line(idle_for)}"
    if dry_run or not yes:
        idle = reading.run(store, lambda log: retention.idle_sessions(log, before, None, tenant))
        if not idle:
            terminal.note("No session has been idle for so long.")
        if not (idle and _confirmed(subject, [each.id for each in idle], dry_run)):
            return
    erased = reading.run(store, lambda log: retention.erase_idle(log, before, None, tenant))
    terminal.note(f"Erased {subject}: {_counted(len(erased), 'session')}.")


def _confirmed(subject: str, sessions: list[str], dry_run: bool) -> bool:
    """Ask whether to erase. A dry run lists the sessions instead."""
    count = _counted(len(sessions), "session")
    if dry_run:
        for id in sessions:
            terminal.out(terminal.named(id, tenant_of(id)))
        terminal.note(f"{count} would be erased. Nothing was.")
        return False
    terminal.note(f"Erase {subject} for good ({count})? [y/N]")
    if not sys.stdin or sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidRequest("Nothing was erased. Answer yes, or pass --yes.")
    return True


@commands.command()
def verify(
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> int:
    """Check the whole store for damage."""
    faults = reading.run(store, lambda log: _report(Verifier(log, tenant), as_json))
    return exits.FAILED if faults else exits.DONE


async def _report(verifier: Verifier, as_json: bool) -> int:
    """Each fault is written as it is found, since there may be more than memory holds."""
    found = 0
    if as_json:
        terminal.out('{"faults": [', end="")
    async for fault in verifier.faults():
        if as_json:
            terminal.out(", " * bool(found) + json.dumps(fault._asdict()), end="")
        else:
            terminal.out(terminal.line(f"{_place(fault)}: {fault.problem}"))
        found += 1
    checked = f"{_counted(verifier.events, 'event')} of {_counted(verifier.streams, 'stream')}"
    if as_json:
        terminal.out(f'], "streams": {verifier.streams}, "events": {verifier.events}}}')
    if found:
        exits.error(f"{_counted(found, 'fault')} in {checked}.")
    elif not as_json:
        terminal.out(f"No faults in {checked}.")
    return found


def _place(fault: Fault) -> str:
    return (fault.stream or "The store") + ("" if fault.seq is None else f", event {fault.seq}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@commands.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help=_STORE)],
    target: Annotated[str, typer.Argument(metavar="TO", help=_STORE)],
    as_json: Json = False,
) -> None:
    """Copy one store into another. Run it again to copy only what is still missing."""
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


@commands.command()
def export(
    to: Annotated[
        Path,
        typer.Option(
            metavar="PATH", help="The file. A .parquet name gives a table, else a recording."
        ),
    ],
    session: Annotated[
        str | None,
        typer.Argument(
            metavar="[SESSION]", help="The session. Omit it for a table of all sessions."
        ),
    ] = None,
    force: Force = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Write a session as a recording, or events as Parquet."""
    is_table = to.suffix.lower() == ".parquet"
    with saving(to.expanduser(), force=force, source=locate_store(store)) as file:
        if session is None and not is_table:
            raise UsageError("A recording holds one session. Name it, or name a .parquet file.")
        reading.run(store, lambda log: _write(log, tenant, session, is_table, file))
    terminal.note(f"Wrote {to}.")


async def _write(
    log: Log, tenant: str | None, session: str | None, is_table: bool, file: BinaryIO
) -> None:
    if (session := qualified(session, tenant)) is not None:
        await reading.stream_of(log, session)
    if session is None or is_table:
        from swarmlog.history.parquet import write_parquet  # pyarrow is slow to import.

        await write_parquet(log, None if session is None else [session], file, tenant)
    else:
        write_recording(await recording_of(log, session), file)
