"""`pending`, which lists the calls that wait for people. It only reads the log."""

from typing import Annotated, get_args

import typer

from swarmlog.cli import reading, terminal, times
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, Store, TenantId
from swarmlog.cli.terminal import line
from swarmlog.events.errors import check_choice
from swarmlog.events.tenants import sought
from swarmlog.events.values import WaitKind
from swarmlog.pending import PendingQuery, pending_page
from swarmlog.projections.reply import Pending

commands = typer.Typer()

_KINDS = get_args(WaitKind)


@commands.command()
def pending(
    client: Annotated[
        str | None, typer.Option(metavar="ID", help="Include only this client.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option("--kind", metavar="KIND", help=f"Only this kind: {', '.join(_KINDS)}."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="List at most N calls.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="CALL_ID", help="Continue the list after this call.")
    ] = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """List the tool calls that are waiting, oldest first."""
    if kind is not None:
        check_choice(kind := kind.lower(), _KINDS, "kind", UsageError)
    query = PendingQuery(client=sought(client, tenant), kind=kind, tenant=tenant)
    found = reading.run(store, lambda log: pending_page(log, query, limit, after))
    if as_json:
        terminal.out_json([each.model_dump(mode="json") for each in found])
    elif found:
        terminal.out("\n\n".join(map(_entry, found)))
    else:
        terminal.note("No call waits.")


def _entry(call: Pending) -> str:
    """The arguments are whole, since they are what gets approved."""
    since = times.local(call.created)
    until = f", until {times.local(call.deadline)}" if call.deadline else ""
    tenant = "" if call.tenant is None else f"tenant {line(call.tenant)}, "
    lines = [
        f"{line(call.session)} {call.call_id}  {call.kind} since {since}{until}",
        f"{tenant}client {line(call.client)}, agent {line(call.agent)}",
        f"{line(call.tool)} {line(call.arguments)}",
        line(call.reason),
        *(f"unread: {line(text)}" for text in call.unread),
    ]
    return "\n  ".join(lines)
