"""`ban`, `unban` and `bans`. They write to the log alone, and start no runtime."""

import asyncio
from typing import Annotated, Any

import typer

from swarmlog.actors.turn.bans import BanChange, change_bans_alone
from swarmlog.cli import reading, terminal, times
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Actor, App, Json, Store, TenantId
from swarmlog.cli.targets import RunTarget
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.codec import iso_time
from swarmlog.events.log import Log, read_all, split_stream_name
from swarmlog.events.tenants import qualified, tenant_of
from swarmlog.projections.bans import fold_bans
from swarmlog.sending import checked_id

commands = typer.Typer()

Client = Annotated[str, typer.Argument(metavar="CLIENT", help="The client's id.")]
PolicyName = Annotated[
    str | None, typer.Option("--policy", metavar="NAME", help="The policy that the ban belongs to.")
]


@commands.command()
def ban(
    client: Client,
    policy: PolicyName = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reason to store with the ban.")
    ] = None,
    app: App = None,
    actor: Actor = None,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Ban a client, so that their messages are refused.

    Without an app or actor, the ban applies in every swarm that the client has used.
    """
    _change(RunTarget(app, actor, store), qualified(client, tenant), True, policy, reason)


@commands.command()
def unban(
    client: Client,
    policy: PolicyName = None,
    app: App = None,
    actor: Actor = None,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Lift a client's bans."""
    _change(RunTarget(app, actor, store), qualified(client, tenant), False, policy, None)


@commands.command()
def bans(
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """List the bans in force."""
    found = reading.run(store, lambda log: _in_force(log, tenant=tenant))
    if as_json:
        terminal.out_json([each | {"time": iso_time(each["time"])} for each in found])
    elif found:
        rows = [
            (b["client"], b["swarm"], b["policy"] or "", times.local(b["time"]), b["reason"] or "")
            for b in found
        ]
        table = [("CLIENT", "SWARM", "POLICY", "SINCE", "REASON"), *rows]
        terminal.out_table(terminal.with_tenants(table, [each["tenant"] for each in found]))
    else:
        terminal.note("No bans.")


def _change(
    target: RunTarget, client: str, banned: bool, policy: str | None, reason: str | None
) -> None:
    async def change(named: Swarm | None) -> None:
        async with reading.opened(target.store, writing=named is not None) as log:
            for swarm in [named] if named else await _swarms_of(log, client, banned):
                await change_bans_alone(log, swarm, BanChange(client, banned, policy, reason))
                left = [b for b in await _in_force(log, client) if b["swarm"] == swarm.name]
                state = "banned" if left else "not banned"
                terminal.note(f"Client '{terminal.line(client)}' is {state} in '{swarm.name}'.")

    checked_id(client, "A client")
    with terminal.only_answers():
        asyncio.run(change(target.named_swarm()))


async def _swarms_of(log: Log, client: str, banned: bool) -> list[Swarm]:
    """Placeholders for the client's swarms. They have no policy to check and no adapter to tell."""
    names = {each.swarm for each in await log.sessions(client=client)} if banned else set()
    names |= {each["swarm"] for each in await _in_force(log, client)}
    if not names and banned:
        raise UsageError(f"Client '{client}' has no session yet. Name the swarm with --app.")
    if not names:
        terminal.note(f"Client '{terminal.line(client)}' is not banned.")
    return [Swarm(name, [AgentDefinition("nobody")]) for name in sorted(names)]


async def _in_force(
    log: Log, client: str | None = None, tenant: str | None = None
) -> list[dict[str, Any]]:
    found = []
    for stream in await log.aggregates("bans", tenant or tenant_of(client)):
        swarm, whose = split_stream_name(stream)
        for each in fold_bans((), await read_all(log, stream)) if client in (None, whose) else ():
            fields = each.model_dump(include={"client", "policy", "reason", "time"})
            found.append({"swarm": swarm, "tenant": tenant_of(whose)} | fields)
    return found
