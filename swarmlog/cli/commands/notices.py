"""`notify`, `schedule`, `timers` and `unschedule`."""

import time
from typing import Annotated

import typer

from swarmlog import blocking
from swarmlog.cli import exits, reading, terminal, times
from swarmlog.cli.conversation import Conversation, check_usual_address, conclude
from swarmlog.cli.options import Json, SessionId, Store, TenantId
from swarmlog.cli.targets import RunTarget, check_model, with_target
from swarmlog.cli.terminal import line
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.timer import Timer, timer_set
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.tenants import qualified
from swarmlog.projections.state import SessionState
from swarmlog.session import Session

commands = typer.Typer()

Text = Annotated[str, typer.Argument(metavar="TEXT", help="What the agent is told.")]
Client = Annotated[
    str | None,
    typer.Option("--client", metavar="ID", help="The client that the session belongs to."),
]


@commands.command()
@with_target
def notify(
    target: RunTarget,
    session: SessionId,
    text: Text,
    key: Annotated[
        str | None,
        typer.Option(
            "--key", metavar="KEY", help="Run only once per key. A repeat prints the first answer."
        ),
    ] = None,
    client: Client = None,
    as_json: Json = False,
) -> int:
    """Send the agent a notice, which the client does not see."""
    target, swarm, state = destination(target, session)
    check_model(swarm, state, None)
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json, client=client)
        reply = conversation.continue_turn(lambda: conversation.session.notify(text, key))
    return conclude(reply, conversation.replies, target, as_json)


@commands.command()
@with_target
def schedule(
    target: RunTarget,
    session: SessionId,
    text: Text,
    after: Annotated[
        str | None, typer.Option(metavar="SPAN", help="The delay: seconds, or a span such as 90m.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A time with a zone, such as 2027-01-31T09:00Z."),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            "--key", metavar="KEY", help="The timer's key. It replaces a timer with the same key."
        ),
    ] = None,
    cancel_on_message: Annotated[
        bool,
        typer.Option("--cancel-on-message", help="Cancel the timer if the client writes first."),
    ] = False,
    client: Client = None,
    as_json: Json = False,
) -> int:
    """Set a timer that sends the agent a notice. A server or `resume` fires it."""
    seconds = None if after is None else times.parse_span(after, "--after")
    moment = None if at is None else times.parse_moment(at, "--at")
    timer_set(session, text, seconds, moment, key, cancel_on_message)  # A refusal makes no store.
    target, swarm, state = destination(target, session)
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json, client=client)
        timer = blocking.run(
            conversation.session.schedule(text, seconds, moment, key, cancel_on_message)
        )
        if as_json:
            terminal.out_json(timer.model_dump(mode="json"))
        else:
            terminal.out(_timer_text(timer))
        if timer.due.timestamp() <= time.time():
            return exits.status_of([conversation.continue_turn(conversation.session.wait)])
    return exits.DONE


@commands.command()
def timers(
    session: SessionId,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> int:
    """List a session's pending timers, earliest first."""
    state = reading.run(store, lambda log: reading.state_of(log, qualified(session, tenant)))
    pending = [Timer.of(each) for each in state.timers]
    if as_json:
        terminal.out_json([each.model_dump(mode="json") for each in pending])
    elif pending:
        terminal.out("\n".join(map(_timer_text, pending)))
    else:
        terminal.note("The session has no timers.")
    return exits.DONE


@commands.command()
@with_target
def unschedule(
    target: RunTarget,
    session: SessionId,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The timer's key.")],
) -> int:
    """Cancel a timer."""
    state = reading.run(target.store, lambda log: reading.state_of(log, session))
    if all(each.key != key for each in state.timers):
        raise InvalidRequest(
            f"Session '{session}' has no timer '{key}'. `agents timers` lists those that it has."
        )
    with target.settled(state).running(target.swarm_of(session, state)) as running:
        blocking.run(Session(running._ref, session, state.client).unschedule(key))
    return exits.DONE


def destination(target: RunTarget, session: str) -> tuple[RunTarget, Swarm, SessionState]:
    state = blocking.run(reading.state_or_empty(target.store, session))
    if not state.seq:
        return target.settled(), target.swarm(), state
    check_usual_address(target.store, session, state)
    return target.settled(state), target.swarm_of(session, state), state


def _timer_text(timer: Timer) -> str:
    return f"{line(timer.key)}  {times.local(timer.due.timestamp())}  {line(timer.text)}"
