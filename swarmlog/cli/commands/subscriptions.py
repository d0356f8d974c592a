"""`subscriptions`. It reads and writes the store alone, and running runtimes notice the changes."""

from functools import partial
from typing import Annotated

import typer

from swarmlog.actors.feed.status import SubscriptionStatus, statuses
from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, Store, TenantId
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.log import Log, session_stream, stream_name
from swarmlog.events.tenants import qualified, tenant_of, tenant_of_stream

commands = typer.Typer()


@commands.command()
def subscriptions(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Only this subscription.")
    ] = None,
    swarm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Include only this swarm.")
    ] = None,
    skip: Annotated[
        str | None,
        typer.Option(metavar="SESSION", help="Skip the event whose delivery blocks this session."),
    ] = None,
    rewind: Annotated[
        int | None,
        typer.Option(
            metavar="POSITION", min=0, help="Deliver all events after this position again."
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Restart deliveries, and retry blocked sessions now.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Forget a subscription that the app no longer has.")
    ] = False,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> None:
    """Show how far subscriptions have got, or repair one."""
    changes = sum([skip is not None, rewind is not None, resume, remove])
    if changes > 1:
        raise UsageError("Give only one of --skip, --rewind, --resume and --remove.")
    if tenant is not None and changes and skip is None:
        raise UsageError(
            "A subscription serves all tenants, so of the changes only --skip takes one."
        )
    if changes and name is None:
        raise UsageError("Name the subscription, as in: agents subscriptions NAME --resume")

    async def work(log: Log) -> list[SubscriptionStatus]:
        found = _named(await statuses(log, swarm, tenant), name)
        if not changes:
            return found
        if len(found) > 1:
            swarms = ", ".join(terminal.line(each.swarm) for each in found)
            raise UsageError(f"Several swarms have '{name}'. Name one with --swarm: {swarms}.")
        consumer, table = stream_name(found[0].kind, found[0].swarm, found[0].name), log.deliveries
        if skip is not None:
            await _skip(log, consumer, qualified(skip, tenant))
        elif rewind is not None:
            await _rewind(log, consumer, rewind)
        else:
            await (table.resume if resume else table.remove)(consumer)
        return [each for each in await statuses(log, found[0].swarm, tenant) if each.name == name]

    found = reading.run(store, work)
    (_print_json if as_json else partial(_print, is_asked=not changes))(found)


def _named(found: list[SubscriptionStatus], name: str | None) -> list[SubscriptionStatus]:
    named = [each for each in found if name in (None, each.name)]
    if name is not None and not named:
        near = suggestion(name, [each.name for each in found]) if found else ""
        raise InvalidRequest(f"The store has no subscription '{name}'. {near}".strip())
    return named


async def _skip(log: Log, consumer: str, session: str) -> None:
    is_own = tenant_of_stream(session) == tenant_of(session)  # It may be a stream's name.
    for stream in session_stream(session), *[str(session)] * is_own:
        for each in await log.deliveries.of_stream(consumer, stream, 100):
            if each.error:
                await log.deliveries.skip(each)
                terminal.note(f"Skipped event {each.seq} of '{terminal.line(session)}'.")
                return
    raise InvalidRequest(
        f"'{session}' is not held up. `agents subscriptions` lists those that are."
    )


async def _rewind(log: Log, consumer: str, position: int) -> None:
    if (checkpoint := await log.deliveries.checkpoint(consumer)) is None:
        raise InvalidRequest("Hooks and adapters cannot be rewound. Use --skip or --resume.")
    if position > checkpoint.position:
        raise InvalidRequest(
            f"The subscription has read only up to position {checkpoint.position}, so it cannot "
            f"go back to {position}."
        )
    await log.deliveries.rewind(consumer, position)


def _print_json(found: list[SubscriptionStatus]) -> None:
    terminal.out_json(
        [each._asdict() | {"held_up": [held._asdict() for held in each.held_up]} for each in found]
    )


def _print(found: list[SubscriptionStatus], is_asked: bool) -> None:
    if not found:
        terminal.note("No subscriptions." if is_asked else "Nothing is left of it.")
        return
    rows = [
        (
            *(each.name, each.swarm, "" if each.position is None else str(each.position)),
            *(str(each.lag), str(each.held_up_count), each.stopped or ""),
        )
        for each in found
    ]
    terminal.out_table([("NAME", "SWARM", "POSITION", "LAG", "HELD UP", "STOPPED"), *rows])
    held = [
        (each.name, one.session, str(one.seq), str(one.attempts), one.error)
        for each in found
        for one in each.held_up
    ]
    if held:
        terminal.out("")
        table = [("NAME", "SESSION", "EVENT", "ATTEMPTS", "ERROR"), *held]
        tenants = [one.tenant for each in found for one in each.held_up]
        terminal.out_table(terminal.with_tenants(table, tenants))
