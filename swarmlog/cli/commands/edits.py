"""`regenerate`, `edit` and `feedback`."""

from typing import Annotated, Any

import typer

from swarmlog import blocking
from swarmlog.actors.requests import LAST_MESSAGE
from swarmlog.cli import reading, terminal
from swarmlog.cli.commands.chat import Client, Files, Key, Metadata, metadata_of
from swarmlog.cli.conversation import Conversation, conclude, options_for_session
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, ModelOptions, SessionId, model_options
from swarmlog.cli.targets import RunTarget, answering, apply_options, with_target
from swarmlog.projections.state import SessionState
from swarmlog.sending import as_edit, checked_turn, rating_of
from swarmlog.session import Session

commands = typer.Typer()

Turn = Annotated[int, typer.Argument(metavar="TURN", help="The turn's number, from 1.")]


@commands.command()
@with_target
def regenerate(
    target: RunTarget,
    session: SessionId,
    client: Client = None,
    key: Key = None,
    option: ModelOptions = None,
    as_json: Json = False,
) -> int:
    """Answer a session's last message again."""
    keywords = as_edit(LAST_MESSAGE, {"key": key})
    return _replace(target, session, client, "", keywords, option, as_json)


@commands.command()
@with_target
def edit(
    target: RunTarget,
    session: SessionId,
    turn: Turn,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="The message. By default, piped input.")
    ] = None,
    client: Client = None,
    key: Key = None,
    file: Files = None,
    metadata: Metadata = None,
    option: ModelOptions = None,
    as_json: Json = False,
) -> int:
    """Replace an earlier message. Later turns are dropped, and the new answer is printed."""
    given = {"key": key, "files": file or (), "metadata": metadata_of(metadata)}
    keywords = as_edit(checked_turn(turn), given)
    return _replace(target, session, client, text, keywords, option, as_json)


@commands.command()
@with_target
def feedback(
    target: RunTarget,
    session: SessionId,
    turn: Turn,
    score: Annotated[
        float, typer.Argument(metavar="SCORE", help="The rating, from 0 (worst) to 1 (best).")
    ],
    comment: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A comment on the rating.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who gives the rating. By default, the client."),
    ] = None,
) -> int:
    """Rate a turn."""
    rating_of(turn, score, comment, by)
    state = _state(target, session)
    target = target.settled(state)
    with target.running(target.swarm_of(session, state)) as running:
        blocking.run(Session(running._ref, session, None).feedback(turn, score, comment, by))
    terminal.note(f"Turn {turn} is rated {score:g}.")
    return 0


def _state(target: RunTarget, session: str) -> SessionState:
    return reading.run(target.store, lambda log: reading.state_of(log, session))


def _replace(
    target: RunTarget,
    session: str,
    client: str | None,
    text: str | None,
    keywords: dict[str, Any],
    option: list[str] | None,
    as_json: bool,
) -> int:
    given, state = model_options(option), _state(target, session)
    target = target.settled(state)
    swarm = target.swarm_of(session, state)
    options = options_for_session(target.store, session, state, given, is_named=True)
    # The address is the one that was just chosen, and not that of the replaced message.
    options = {"base_url": None, **apply_options(swarm, state, options)}
    if text is None or text == "-":
        limit = answering(swarm, state)[1].max_message_bytes
        if not (text := terminal.piped_text(limit, "max_message_bytes")):
            raise UsageError("The message is empty. Give it as an argument, or pipe it in.")
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json, client=client)
        reply = conversation.say(text, options, **keywords)
    return conclude(reply, [reply], target, as_json)
