"""`say` and `go-to`, by which an operator speaks to a client and takes a session over."""

from typing import Annotated

import typer

from swarmlog import blocking
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.options import SessionId
from swarmlog.cli.targets import RunTarget, with_target
from swarmlog.cli.terminal import line
from swarmlog.cli.view import show_next_commands
from swarmlog.projections.reply import all_pending
from swarmlog.projections.state import SessionState
from swarmlog.session import Session

commands = typer.Typer()


@commands.command()
@with_target
def say(
    target: RunTarget,
    session: SessionId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the client is told.")],
    by: Annotated[
        str | None, typer.Option("--by", metavar="NAME", help="The name of the person who writes.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="A repeat with this key is ignored.")
    ] = None,
) -> int:
    """Write to a session's client yourself. No model is called."""
    target = target.settled(state := _state(target, session))
    with target.running(target.swarm_of(session, state)) as running:
        handle = Session(running._ref, session, state.client, door="terminal")
        blocking.run(handle.say(text, by, key=key))
    return exits.DONE


@commands.command("go-to")
@with_target
def go_to(
    target: RunTarget,
    session: SessionId,
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="An agent or operator agent.")],
) -> int:
    """Hand a session to an agent. An operator agent can take over even a waiting session."""
    target = target.settled(state := _state(target, session))
    with target.running(target.swarm_of(session, state)) as running:
        handle = Session(running._ref, session, state.client, door="terminal")
        terminal.note(f"The active agent is {line(blocking.run(handle.go_to(agent)))}.")
    show_next_commands(all_pending(session, _state(target, session)), target)
    return exits.DONE


def _state(target: RunTarget, session: str) -> SessionState:
    return reading.run(target.store, lambda log: reading.state_of(log, session))
