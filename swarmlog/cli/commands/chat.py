"""`tell` and `chat`."""

import hashlib
import sys
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from swarmlog import blocking
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.conversation import Conversation, conclude, options_for_session
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, ModelOptions, model_options
from swarmlog.cli.targets import RunTarget, actor_named, answering, apply_options, with_target
from swarmlog.cli.terminal import line, piped_text
from swarmlog.cli.view import awaited, show_next_commands
from swarmlog.definitions.swarm import BUILD, Swarm
from swarmlog.events.codec import pack
from swarmlog.events.errors import InvalidRequest, Overloaded
from swarmlog.events.log import Log, SessionInfo
from swarmlog.events.plain import parse_json
from swarmlog.events.tenants import qualified
from swarmlog.events.values import new_id
from swarmlog.projections.reply import Pending, Reply
from swarmlog.projections.state import SessionState

commands = typer.Typer()

Named = Annotated[
    str | None,
    typer.Option(
        "--session", metavar="ID", help="The session. By default, the latest from tell or chat."
    ),
]
New = Annotated[bool, typer.Option("--new", help="Start a new session.")]
Client = Annotated[
    str | None,
    typer.Option("--client", metavar="ID", help="The client that the session belongs to."),
]
Key = Annotated[
    str | None,
    typer.Option(
        "--key", metavar="KEY", help="Run only once per key. A repeat prints the first answer."
    ),
]
Files = Annotated[
    list[str] | None,
    typer.Option("--file", metavar="FILE", help="Attach a file. Repeatable."),
]
Metadata = Annotated[
    str | None,
    typer.Option(
        "--metadata", metavar="JSON", help="Data to store with the message. No model sees it."
    ),
]
Stdin = Annotated[
    bool | None,
    typer.Option("--stdin/--no-stdin", help="Always wait for piped input, or ignore it."),
]
Stream = Annotated[
    bool,
    typer.Option(
        "--stream/--no-stream", help="Stream into a pipe, even text that is later discarded."
    ),
]

_MAX_NESTING = 64
_ID_CHARS = 12


@commands.command()
@with_target
def tell(
    target: RunTarget,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message.")] = "",
    session: Named = None,
    new: New = False,
    client: Client = None,
    key: Key = None,
    file: Files = None,
    option: ModelOptions = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Add the message to the running turn.")
    ] = False,
    debounce: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Like --merge, but first wait for this long a pause."),
    ] = None,
    metadata: Metadata = None,
    stdin: Stdin = None,
    stream: Stream = False,
    as_json: Json = False,
) -> int:
    """Send a message and any piped input, and print the answer."""
    given, data = model_options(option), metadata_of(metadata)
    target, swarm, id, state = _destination(target, session, new, client, key)
    options = options_for_session(target.store, id, state, given, is_named=session is not None)
    options = apply_options(swarm, state, options)
    message = _message(text, answering(swarm, state)[1].max_message_bytes, stdin, bool(file))
    if not (state.is_idle or as_json or merge or debounce is not None):
        terminal.note(f"Turn {state.turn.number} is not finished, so this message is queued.")
    with target.running(swarm) as running:
        conversation = Conversation(running, id, state, as_json, stream, client)
        on_busy = "merge" if merge else "queue"
        reply = conversation.say(
            message, options, key, file or (), metadata=data, on_busy=on_busy, debounce=debounce
        )
        conversation.finish_background(target)
    if session is None and not state.seq and not as_json:
        terminal.note(f"New session: {id}")
    return conclude(reply, [reply], target, as_json)


@commands.command()
@with_target
def chat(
    target: RunTarget,
    session: Named = None,
    new: New = False,
    client: Client = None,
    option: ModelOptions = None,
) -> int:
    """Chat with an agent. Ctrl-C cancels a turn, and Ctrl-D exits."""
    given = model_options(option)
    target, swarm, id, state = _destination(target, session, new, client, None)
    options = options_for_session(target.store, id, state, given, is_named=session is not None)
    options = apply_options(swarm, state, options)
    if sys.stdin.isatty():
        import readline  # noqa: F401  (gives `input` its line editing)
    with target.running(swarm) as running:
        conversation = Conversation(running, id, state, client=client)
        terminal.note(f"Session {line(id)}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
        last = None
        with suppress(EOFError):
            if not state.is_idle:
                conversation.continue_turn(conversation.session.wait)
                last = conversation.last
            while True:
                if last and last.pending:
                    last = _decide(conversation, last.pending[0])
                    continue
                try:
                    message = _next_message()
                    conversation.catch_up(target)
                    conversation.say(message, options)
                    conversation.catch_up(target)
                    last = conversation.last
                except (InvalidRequest, Overloaded) as error:
                    exits.error(str(error))
        terminal.note("")
        if last:
            conversation.finish_background(target)
            last = conversation.last
    show_next_commands(last.pending if last else [], target)
    ending = [last] if last and last.status != "cancelled" else []
    return exits.status_of([*ending, *filter(exits.is_cut, conversation.replies)])


def _destination(
    target: RunTarget, session: str | None, new: bool, client: str | None, key: str | None
) -> tuple[RunTarget, Swarm, str, SessionState]:
    """Where a message goes: the settled target, its swarm, and the session's id and state."""
    client = qualified(client, target.tenant)
    if session is None:
        swarm = (target := _or_last_actor(target, client)).swarm()
        session = None if new else blocking.run(_latest(target, swarm, client))
        session = session or qualified(_fresh_id(swarm, client, key), target.tenant)
        state = blocking.run(reading.state_or_empty(target.store, session))
        return target, swarm, session, state
    state = blocking.run(reading.state_or_empty(target.store, session))
    if not state.seq:
        return (target := _or_last_actor(target, client)), target.swarm(), session, state
    if new and key is None:
        raise InvalidRequest(f"Session '{session}' exists. Leave out --new, or use another id.")
    if client not in (None, state.client):
        raise InvalidRequest(f"Session '{session}' belongs to another client.")
    return target.settled(state), target.swarm_of(session, state), session, state


def _or_last_actor(target: RunTarget, client: str | None) -> RunTarget:
    """The settled target. If nothing names a swarm, the actor that was told last is meant."""
    if (target := target.settled()).app or target.actor:
        return target
    if actor := actor_named(blocking.run(_last_swarm(target, client))):
        terminal.note(f"Actor: {line(actor)}")
    return target._replace(actor=actor)


async def _made_here(log: Log, tenant: str | None, client: str | None) -> list[SessionInfo]:
    """The sessions that the command line has made in that tenant, or in none, latest first."""
    found = await log.sessions(tenant=tenant, client=client, terminal=True)
    return [each for each in found if each.tenant == tenant]


async def _last_swarm(target: RunTarget, client: str | None) -> str:
    if not await reading.store_exists(target.store):
        return ""
    async with reading.opened(target.store) as log:
        found = await _made_here(log, target.tenant, client)
    return next((each.swarm for each in found if each.swarm != BUILD), "")


def _fresh_id(swarm: Swarm, client: str | None, key: str | None) -> str:
    """A new session id. It follows from the key, so that a repeated command finds its session."""
    seed = new_id() if key is None else [swarm.name, client, key]
    return hashlib.sha256(pack(seed)).hexdigest()[:_ID_CHARS]


async def _latest(target: RunTarget, swarm: Swarm, client: str | None) -> str | None:
    """The latest session that the command line made, unless somebody has taken it up over HTTP."""
    if not await reading.store_exists(target.store):
        return None
    async with reading.opened(target.store) as log:
        found = [e for e in await _made_here(log, target.tenant, client) if e.swarm == swarm.name]
        if not found:
            return None
        state = await reading.state_of(log, found[0].id)
    last = state.queue[-1].ask if state.queue else state.turn.ask
    return None if last.surface == "web" else found[0].id


def _message(text: str, limit: int, stdin: bool | None, has_files: bool) -> str:
    parts = ["" if text == "-" else text]
    if stdin is not False:
        wait = bool(stdin) or text == "-" or not (has_files or text.strip())
        parts.append(piped_text(limit, "max_message_bytes", wait))
    if not (message := "\n\n".join(part for part in parts if part.strip())) and not has_files:
        raise UsageError("The message is empty. Give it as an argument, or pipe it in.")
    return message


def metadata_of(given: str | None) -> dict[str, Any] | None:
    if given is None:
        return None
    with suppress(ValueError):
        if isinstance(metadata := parse_json(given, _MAX_NESTING), dict):
            return metadata
    raise UsageError("""--metadata takes a JSON object, such as '{"page": "/cart"}'.""")


def _next_message() -> str:
    while True:
        try:
            if (text := input("> ")).strip():
                return text
        except KeyboardInterrupt:
            terminal.note("\nCtrl-D leaves.")


def _decide(conversation: Conversation, call: Pending) -> Reply:
    """Ask what becomes of a call. Only a plain yes approves it."""
    session, verdict = conversation.session, ""
    terminal.note(awaited(call).rstrip())
    try:
        if call.kind != "approval":
            action = partial(session.answer, call.call_id, input("Result: "))
        else:
            while verdict not in ("y", "yes", "n", "no"):
                verdict = input("Approve? [y/n] ").strip().lower()
            action = partial(session.approve if verdict[0] == "y" else session.deny, call.call_id)
    except KeyboardInterrupt:
        terminal.note("")
        conversation.cancel()
    else:
        conversation.continue_turn(action)
    return conversation.last
