"""`start` and `signal`, which drive a workflow, and `check`, which comes before a deploy."""

from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.commands.notices import Client, destination
from swarmlog.cli.commands.turns import json_object
from swarmlog.cli.conversation import Conversation, conclude
from swarmlog.cli.options import Json, SessionId
from swarmlog.cli.targets import RunTarget, with_target
from swarmlog.cli.terminal import line
from swarmlog.events.log import Log
from swarmlog.events.plain import MAX_NESTING, parse_json
from swarmlog.history.stranded import Stranded, stranded

commands = typer.Typer()

Key = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="Run only once per key. A repeat changes nothing."),
]


@commands.command()
@with_target
def start(
    target: RunTarget,
    session: SessionId,
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="A workflow, or any other tool.")],
    arguments: Annotated[
        str, typer.Option(metavar="JSON", help="The workflow's or tool's arguments.")
    ] = "{}",
    key: Key = None,
    client: Client = None,
    as_json: Json = False,
) -> int:
    """Start a workflow or a tool, without calling a model."""
    given = json_object(arguments)
    target, swarm, state = destination(target, session)
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json, client=client)
        reply = conversation.continue_turn(
            lambda: conversation.session.start_tool(tool, given, key)
        )
    return conclude(reply, conversation.replies or [reply], target, as_json)


@commands.command()
@with_target
def signal(
    target: RunTarget,
    session: SessionId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="The signal's value, as JSON or text.")
    ] = None,
    key: Key = None,
    as_json: Json = False,
) -> int:
    """Send a signal to a waiting workflow, and continue it."""
    with suppress(ValueError):
        value = value and parse_json(value, MAX_NESTING)
    state = reading.run(target.store, lambda log: reading.state_of(log, session))
    target = target.settled(state)
    with target.running(target.swarm_of(session, state)) as running:
        conversation = Conversation(running, session, state, as_json)
        reply = conversation.continue_turn(lambda: conversation.session.signal(name, value, key))
        conversation.finish_background(target)
    return conclude(reply, conversation.replies or [reply], target, as_json)


@commands.command()
@with_target
def check(target: RunTarget, as_json: Json = False) -> int:
    """List the sessions that this code could not continue. It changes nothing."""
    swarm = target.swarm()

    async def find(log: Log) -> list[Stranded]:
        if await log.sessions(swarm=swarm.name, limit=1):
            return [each async for each in stranded(log, swarm, target.tenant)]
        # A swarm that has no session at all may be one that was renamed.
        listed = partial(log.sessions, tenant=target.tenant)
        others = [*await listed(status="waiting"), *await listed(status="running")]
        reason = "It belongs to swarm '{}', and the store has no session of '{}'."
        return [
            Stranded(e.id, "agent", reason.format(e.swarm, swarm.name), e.tenant) for e in others
        ]

    found = reading.run(target.store, find)
    if as_json:
        terminal.out_json([each._asdict() for each in found])
    elif found:
        terminal.out(
            "\n".join(
                f"{terminal.named(e.session, e.tenant)}  {e.kind}  {line(e.reason)}" for e in found
            )
        )
    if count := len({(each.tenant, each.session) for each in found}):
        terminal.note(f"Sessions that this code would strand: {count:,}.")
        return exits.FAILED
    terminal.note(f"This code strands no session of swarm '{line(swarm.name)}'.")
    return exits.DONE
