"""Finding the message that an edit or a regeneration replaces, before anything is stored."""

from typing import Any, NamedTuple

from swarmlog.actors.requests import LAST_MESSAGE, SendRequest
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import read_backwards
from swarmlog.events.values import TurnOptions
from swarmlog.projections.history import message_from
from swarmlog.projections.state import SessionState

_KEPT = ("files", "metadata", "surface", "sources", "vendors", "has_deps", "client_tools")


class Original(NamedTuple):
    first_dropped: int
    text: str
    agent: str
    ask: TurnOptions


async def original_of(ctx: StepContext, state: SessionState, wanted: int) -> Original:
    """The client's message of that turn or, for `LAST_MESSAGE`, the last one on the branch."""
    name = f"Session '{ctx.session}'"
    if wanted > state.last_accepted:
        known = f"Its last is {state.last_accepted}." if state.last_accepted else "It has none."
        raise InvalidRequest(f"{name} has no turn {wanted}. {known}")
    said = {e.turn: [message_from(e.text, e.ask, state.answering)] for e in state.queue if e.text}
    drops: list[ev.TurnsDropped] = []
    refused: set[int] = set()
    moved_to = None
    async for event in read_backwards(ctx.log, ctx.journal.stream, state.seq):
        if type(event) is ev.TurnsDropped:
            drops.append(event)
        elif type(event) is ev.AgentChanged and event.by == "code":
            moved_to = state.agent  # Such a move is not taken back.
        elif type(event) is ev.Refused and event.cause != "output" and not event.received:
            refused.add(event.turn)
        elif type(event) is ev.Message and event.role == "user":
            said.setdefault(event.turn, []).insert(0, event)
        elif isinstance(event, ev.TurnStarted | ev.MessageQueued) and (ask := event.ask):
            turn = event.turn
            if wanted not in (LAST_MESSAGE, turn):
                continue
            drop = next((each for each in drops if each.first_turn <= turn < each.turn), None)
            if turn in said and not drop:
                has_dropped = turn in refused or any(each.turn == turn for each in drops)
                # A turn that was stopped before it could drop others leaves that to this one.
                first = turn if has_dropped else ask.replaces or turn
                own = said[turn]  # Messages that were merged into one turn count as one.
                files = tuple(file for each in own for file in each.files)
                ask = ask.model_copy(update={"files": files, "metadata": own[0].metadata})
                return Original(
                    first, "\n\n".join(e.text for e in own), moved_to or own[0].agent, ask
                )
            if wanted and drop:
                raise InvalidRequest(
                    f"Turn {turn} was replaced by turn {drop.turn}. Edit a turn of `history()`."
                )
            if wanted:
                break
    if wanted:
        raise InvalidRequest(f"Turn {wanted} has no message from the client to edit.")
    raise InvalidRequest(f"{name} has no message to answer again.")


async def replacing(ctx: StepContext, message: SendRequest, original: Original) -> SendRequest:
    """The new message, with the files and options of the original unless it brings its own."""
    ask = original.ask
    extra: dict[str, Any] = {name: getattr(ask, name) for name in _KEPT}
    if message.private and message.private.deps is not None:
        del extra["has_deps"]
    given = message.options or {}
    options = {**(ask.options or {}), **given}
    if options.get("base_url") == (ask.options or {}).get("base_url"):
        for name in ask.secrets:  # The agent's own key must not take the place of the caller's.
            if name not in given:
                raise InvalidRequest(
                    f"The message was sent with the option '{name}', which is not stored. "
                    "Give it again in options."
                )
    schema = message.schema
    if ask.output and not schema:
        schema = Blob(ask.output, await ctx.log.blob(ask.output))
    return message._replace(
        text=message.text or original.text,
        options=options or None,
        settings=(ask.settings or {}) | (message.settings or {}),
        model=message.model or ask.model,
        schema=schema,
        extra=extra
        | (message.extra or {})
        | {"replaces": original.first_dropped, "agent": original.agent},
    )
