"""`inspect`. It only reads, and starts no runtime."""

import asyncio
import re
import secrets
from functools import partial
from typing import Annotated
from urllib.parse import quote, urlencode

import typer

from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Actor, App, Store, TenantId
from swarmlog.cli.targets import RunTarget
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.stores.locations import locate_store
from swarmlog.events.tenants import qualified, tenant_of
from swarmlog.events.types.sessions import hashed

commands = typer.Typer()

_PUBLIC = {
    *("host", "hostaddr", "port", "user", "dbname", "service", "passfile"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding", "require_auth"),
}


@commands.command()
def inspect(
    session: Annotated[
        str | None, typer.Argument(metavar="[SESSION]", help="The session to show first.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            metavar="PORT",
            min=0,
            max=65535,
            help="By default 7410, or a free port if that is taken.",
        ),
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="The evaluation to show first, or 'latest'.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="PATH", help="The store that `eval --to` has written.")
    ] = None,
    app: App = None,
    actor: Actor = None,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Browse sessions in a local web page, until Ctrl-C."""
    if session is not None and run is not None:
        raise UsageError("Name a session or a --run, not both.")
    with terminal.only_answers():
        swarm = RunTarget(app, actor).named_swarm()
        asyncio.run(_inspect(store, tenant, session, port, swarm, run, to and locate_store(to)))


async def _inspect(
    store: str | None,
    tenant: str | None,
    session: str | None,
    port: int | None,
    swarm: Swarm | None,
    run: str | None,
    runs: str | None,
) -> None:
    from swarmlog.actors.session.evaluation_store import runs_path

    if runs and not await reading.store_exists(runs):
        raise UsageError("--to names no store. Give what you gave to `agents eval`.")
    if (run or runs) and not await reading.store_exists(store):  # Recordings were evaluated.
        store = runs or str(runs_path(None))
    async with reading.opened(store) as log:
        if session is not None:
            await reading.stream_of(log, qualified(session, tenant))
    from swarmlog.diagram import describe
    from swarmlog.inspector import routes, serving
    from swarmlog.inspector.store import InspectedStore

    drawn, location = await describe(swarm) if swarm else None, locate_store(store)
    token, lines = secrets.token_hex(24), partial(command_lines, location)
    app = routes.inspector(inspected := InspectedStore(location), token, lines, drawn, runs)
    try:
        with serving.listen(port) as listener:
            terminal.note("The inspector is at this address until Ctrl-C:")
            address = serving.address(listener, token, session, None if run else tenant)
            terminal.out(f"{address}#{urlencode({'run': run})}" if run else address)
            await serving.serve(app, listener)
    finally:
        await inspected.close()


def command_lines(store: str | None, session: str, seq: int) -> dict[str, str]:
    """The command lines that the page offers to copy. They mean the same in any folder."""
    location, command = locate_store(store), RunTarget(tenant=tenant_of(session)).command
    where = "--store", _without_secrets(location) if "://" in location else location
    return {
        "Fork": command("fork", session, f"{session}-at-{seq}", flags=["--at", str(seq), *where]),
        "Export": command("export", session, flags=["--to", _file_name(session), *where]),
    }


def _without_secrets(url: str) -> str:
    """The same database, whose password libpq then takes from PGPASSWORD or `~/.pgpass`."""
    from psycopg.conninfo import conninfo_to_dict

    if not re.search(r"://.*:.*@|\?", url):
        return url
    kept = {name: each for name, each in conninfo_to_dict(url).items() if name in _PUBLIC}
    return f"postgresql://?{urlencode(kept, quote_via=quote)}"


def _file_name(session: str) -> str:
    """A name that no other session has, even on a file system that ignores case."""
    name = re.sub(r"[^a-z0-9]+", "-", session.lower())[:80].strip("-") or "session"
    if name != session:  # A tenant's session always differs.
        name += "_" + hashed(session)[:8]
    return f"{name}.jsonl"
