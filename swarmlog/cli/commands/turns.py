"""`approve`, `deny`, `answer`, `cancel`, `resume` and `retry`. They act on a turn that exists."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

import typer

from swarmlog import blocking
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.conversation import Conversation, Downloads, conclude
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Json, SessionId, model_options
from swarmlog.cli.targets import RunTarget, answering, check_model, with_target
from swarmlog.cli.terminal import line, piped_text
from swarmlog.cli.view import View, show_next_commands
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import InvalidRequest, SwarmlogError
from swarmlog.events.log import Log, SessionInfo, runtime_of, session_stream
from swarmlog.events.plain import parse_json
from swarmlog.events.types import answer_key
from swarmlog.projections.reply import Reply, all_pending, reply_of
from swarmlog.projections.state import SessionState, next_due
from swarmlog.runtime import Runtime
from swarmlog.session import Session

commands = typer.Typer()

CallId = Annotated[str, typer.Argument(metavar="CALL_ID", help="The id of the waiting tool call.")]
By = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="The name to record as the decider.")
]
Secrets = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        metavar="K=V",
        help="The api_key or extra_headers that the turn was sent with. Repeatable.",
    ),
]

_AT_ONCE = 100
_MAX_NESTING = 64
GRACE = 5.0
"""Seconds that a live owner is watched: Ray's actors outlive a killed driver by a few."""


@commands.command()
@with_target
def approve(
    target: RunTarget,
    session: SessionId,
    call_id: CallId,
    by: By = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Arguments to use in place of the model's.")
    ] = None,
    option: Secrets = None,
    as_json: Json = False,
) -> int:
    """Approve a waiting tool call, and continue its turn."""
    corrected = None if arguments is None else json_object(arguments)
    action = partial(Session.approve, by=by, arguments=corrected)
    return _answer_call(target, session, call_id, option, as_json, lambda _: action)


@commands.command()
@with_target
def deny(
    target: RunTarget,
    session: SessionId,
    call_id: CallId,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reason, which the model is shown.")
    ] = None,
    by: By = None,
    option: Secrets = None,
    as_json: Json = False,
) -> int:
    """Refuse a waiting tool call, and continue its turn."""
    action = partial(Session.deny, reason=reason, by=by)
    return _answer_call(target, session, call_id, option, as_json, lambda _: action)


@commands.command()
@with_target
def answer(
    target: RunTarget,
    session: SessionId,
    call_id: CallId,
    result: Annotated[
        str | None, typer.Argument(metavar="RESULT", help="The result. By default, piped input.")
    ] = None,
    by: By = None,
    then: Annotated[
        Literal["back"] | None,
        typer.Option(help="Hand the session back after an operator's answer."),
    ] = None,
    option: Secrets = None,
    as_json: Json = False,
) -> int:
    """Give an external tool's result or an operator's answer. The turn then continues."""

    def action(state: SessionState) -> Callable[..., Awaitable[Reply]]:
        given = _piped_result(target, session, state) if result is None else result
        return partial(Session.answer, result=given, by=by, then=then)

    return _answer_call(target, session, call_id, option, as_json, action)


@commands.command()
@with_target
def cancel(
    target: RunTarget,
    session: SessionId,
    call_id: Annotated[
        str | None, typer.Argument(metavar="CALL_ID", help="A background call to stop instead.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Stop a session's turn, whichever process runs it."""
    state = blocking.run(_state(target.store, session))
    if call_id is not None:
        action = partial(Session.cancel, call_id=call_id)
        return _continue_turn(target, session, state, as_json, action)
    target = target.settled(state)
    if state.is_idle and (reply := reply_of(session, state, state.turn.number)):
        terminal.note(f"Nothing to cancel: turn {reply.turn} ended as {reply.status}.")
        conclude(reply, [reply], target, as_json)
        return exits.DONE
    swarm = target.swarm_of(session, state)
    if state.queue:
        check_model(swarm, state, state.queue[0].ask.options)
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json)
        reply = conversation.cancel()
    conclude(reply, shown := conversation.replies, target, as_json)
    queued = [] if shown[-1].turn == reply.turn else [shown[-1]]
    return exits.status_of([*queued, *filter(exits.is_cut, shown)])


@commands.command()
@with_target
def resume(
    target: RunTarget,
    session: Annotated[
        str | None,
        typer.Argument(metavar="SESSION", help="By default, all of the swarm's sessions."),
    ] = None,
    as_json: Json = False,
) -> int:
    """Finish the turns whose process has died."""
    if session is None:
        return _resume_all(target.settled(), as_json)
    state = blocking.run(_state(target.store, session))
    if state.is_idle and not state.owners:
        terminal.note(f"Nothing to resume: turn {state.turn.number} has ended.")
    return _continue_turn(target, session, state, as_json, Session.wait)


@commands.command()
@with_target
def retry(
    target: RunTarget, session: SessionId, option: Secrets = None, as_json: Json = False
) -> int:
    """Continue a failed turn from where it stopped."""
    state = blocking.run(_state(target.store, session))
    has_halted = any(each.kind == "code" for each in all_pending(session, state))
    if not (state.is_idle or has_halted):
        raise InvalidRequest(f"Session '{session}' has a turn to finish. Use `agents resume`.")
    if state.turn.status != "failed" and not has_halted:
        ending = f"turn {state.turn.number} ended as {state.turn.status}"
        raise InvalidRequest(f"Nothing to retry: {ending}.")
    options = model_options(option)
    action = partial(Session.retry, options=options)
    return _continue_turn(target, session, state, as_json, action, options, is_retry=True)


def json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(parsed := parse_json(text, _MAX_NESTING), dict):
            return parsed
        cause = "this is another value"
    except ValueError as error:
        cause = str(error)
    raise UsageError(f"""--arguments takes a JSON object, such as '{{"amount": 20}}': {cause}.""")


async def _state(store: str | None, session: str, call_id: str | None = None) -> SessionState:
    """The state of a session. It is an error if the session or the call does not exist."""
    async with reading.opened(store) as log:
        state = await reading.state_of(log, session)
        if call_id is None or state.around(call_id).turn.call(call_id):
            return state
        if await log.find(session_stream(session), answer_key(call_id)):
            terminal.note(f"Call {call_id} has had its answer, which stands.")
            return state
    waiting = [f"{each.call_id} ({each.tool})" for each in all_pending(session, state)]
    others = f"These wait: {', '.join(waiting)}." if waiting else "None waits."
    raise InvalidRequest(f"Session '{session}' has no call '{call_id}' that waits. {others}")


def _piped_result(target: RunTarget, session: str, state: SessionState) -> str:
    _, settings = answering(target.swarm_of(session, state), state)
    if not (result := piped_text(settings.max_result_bytes, "max_result_bytes")):
        raise UsageError("The result is missing. Give it as an argument, or pipe it in.")
    return result


def _answer_call(
    target: RunTarget,
    session: str,
    call_id: str,
    option: list[str] | None,
    as_json: bool,
    action_for: Callable[[SessionState], Callable[..., Awaitable[Reply]]],
) -> int:
    """The action is made once the call is known to exist, so that no input is read in vain."""
    state = blocking.run(_state(target.store, session, call_id))
    action = partial(action_for(state), call_id=call_id)
    return _continue_turn(target, session, state, as_json, action, model_options(option))


def _continue_turn(
    target: RunTarget,
    session: str,
    state: SessionState,
    as_json: bool,
    action: Callable[[Session], Awaitable[Reply]],
    options: Mapping[str, Any] | None = None,
    is_retry: bool = False,
) -> int:
    target = target.settled(state)
    swarm = target.swarm_of(session, state)
    if not state.is_idle or is_retry:
        check_model(swarm, state, {**(state.turn.ask.options or {}), **(options or {})})
    with target.running(swarm) as running:
        conversation = Conversation(running, session, state, as_json)
        if options and state.turn.status == "waiting":  # The turn gets the key, and still waits.
            blocking.run(conversation.session.retry(options=options))
        reply = conversation.continue_turn(lambda: action(conversation.session))
        conversation.finish_background(target)
    if reply.decision:
        terminal.note(f"Decision: {reply.decision}.")
    return conclude(reply, conversation.replies, target, as_json)


def _resume_all(target: RunTarget, as_json: bool) -> int:
    """Resume the orphaned turns of the named swarm, or else of every swarm that can be loaded."""
    named = target.named_swarm()
    orphans = blocking.run(find_orphans(target.store, named.name if named else None, target.tenant))
    swarms: dict[tuple[RunTarget, str], Swarm] = {}
    ready: dict[tuple[RunTarget, str], dict[str, SessionState]] = {}
    for session, state in orphans.items():
        try:
            if (group := (target.settled(state), state.swarm)) not in swarms:
                swarms[group] = target.swarm_of(session, state)
            check_model(swarms[group], state, state.turn.ask.options)
            ready.setdefault(group, {})[session] = state
        except SwarmlogError as error:
            exits.error(str(error))
    replies = []
    for (own_target, name), states in ready.items():
        with own_target.running(swarms[own_target, name]) as running:
            replies += blocking.run(_finish(running, states, own_target, as_json))
    if as_json:
        with suppress(BrokenPipeError):
            terminal.out_json([reply.model_dump(mode="json") for reply in replies])
    if not orphans:
        terminal.note("Nothing to resume.")
    all_taken = sum(map(len, ready.values())) == len(orphans)
    return exits.status_of(replies) if all_taken else exits.FAILED


async def _finish(
    running: Runtime, states: dict[str, SessionState], target: RunTarget, quiet: bool
) -> list[Reply]:
    view, slots = View(quiet), asyncio.Semaphore(_AT_ONCE)

    async def finish(session: str, state: SessionState) -> None:
        downloads = Downloads(running)
        held = []  # Chunks are held until the reply, so that sessions' output is not mixed.
        async with slots:
            async for chunk in Session(running._ref, session, None).follow(
                state.seq, modes="tools"
            ):
                held.append(chunk)
                if reply := chunk.reply:
                    terminal.note(f"Session {line(session)}, turn {reply.turn}: {reply.status}")
                    for each in held:
                        view.show(each)
                    held.clear()
                    show_next_commands(reply.pending, target)
                    await downloads.save(reply)

    await asyncio.gather(*(finish(*each) for each in states.items()))
    return view.replies


async def find_orphans(
    store: str | None, swarm: str | None, tenant: str | None = None
) -> dict[str, SessionState]:
    """The sessions whose owner has died or whose wait has run out, oldest first."""
    async with reading.opened(store) as log:
        listed = partial(log.sessions, swarm=swarm, tenant=tenant)
        owners = [it for it in await log.owners() if await listed(owner=it)]
        deadline = time.monotonic() + GRACE
        while await _count_with_live_owner(log, listed, owners) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        found = await listed(due=time.time())
        for owner in owners:
            if not await _is_alive(log, owner):
                found += await listed(owner=owner)
        if count := await _count_with_live_owner(log, listed, owners):
            terminal.note(f"Sessions left to the live process that runs them: {count}.")
        found.sort(key=lambda each: each.updated)
        states = {each.id: await reading.state_of(log, each.id) for each in found}
    return {id: state for id, state in states.items() if state.owners or next_due(state)}


async def _count_with_live_owner(
    log: Log, listed: Callable[..., Awaitable[list[SessionInfo]]], owners: list[str]
) -> int:
    living = [owner for owner in owners if await _is_alive(log, owner)]
    return sum([len(await listed(owner=owner)) for owner in living])


async def _is_alive(log: Log, owner: str) -> bool:
    """Whether the owner is alive, or its runtime is, which recovers the turns of its own actors."""
    return await log.is_alive(owner) or await log.is_alive(runtime_of(owner))
