"""What a session's commit tells the hooks and the adapters, from memory or from the log."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from swarmlog.actors.feed.hook_consumers import HOOKS, Notice, being_told
from swarmlog.actors.requests import Private
from swarmlog.actors.session import event_logging
from swarmlog.actors.state.adapters import adapter_for, tell_adapter
from swarmlog.actors.turn.bans import ban_notices
from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.executor import load_deps
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.hooks import Hooks, method
from swarmlog.events import types as ev
from swarmlog.events.consumers import Delivery
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.log import Log, read_pages, stream_name
from swarmlog.projections.reply import all_pending
from swarmlog.projections.session import apply
from swarmlog.projections.snapshot import from_snapshot
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")

_SCALARS = {type(None), bool, int, float, str}


async def commit(ctx: StepContext, unit: UnitOfWork) -> None:
    """Store the unit together with the deliveries that its events make due."""
    if not (ctx.setups.has_hooks and ctx.host.consumers):
        await ctx.journal.commit(unit)
        return
    with ctx.host.consumers.telling(_notices(ctx, unit)) as deliveries:
        unit.others += deliveries
        await ctx.journal.commit(unit)


async def catch_up(ctx: StepContext) -> None:
    """Wait briefly for the session's hooks and adapters, unless the caller is one of them."""
    if ctx.setups.has_hooks and ctx.host.consumers and not being_told.get():
        bans = stream_name("bans", ctx.setups.swarm.name, ctx.journal.state.client)
        await ctx.host.consumers.catch_up([ctx.journal.stream, bans])


def _notices(ctx: StepContext, unit: UnitOfWork) -> list[Notice]:
    """One notice for the hooks, if any has to hear of the commit, and one for each change."""
    ctx = replace(ctx, privates=dict(ctx.privates))  # The turn may have ended when they are told.
    stream, hooks = ctx.journal.stream, ctx.hooks(unit.state)
    receivers = [
        (adapter, each.seq) for each in unit.events if (adapter := _adapter_for(ctx, unit, each))
    ]
    if any(hooks.logger or next(_hook_calls(ctx, unit, hooks, each), None) for each in unit.events):
        receivers.append((HOOKS, unit.state.seq))
    notices = [
        Notice(name, stream, seq, partial(_tell, ctx, name, unit)) for name, seq in receivers
    ]
    for other in unit.others:
        notices += ban_notices(ctx.log, ctx.setups.swarm, other, lambda: ctx.caller(unit.state))
    return notices


class ReadBack:
    """Tells a receiver of a session's commits that are not in memory, as after a crash."""

    def __init__(self, receiver: str, context: Callable[[], StepContext]) -> None:
        self._receiver, self._context = receiver, context
        self._last: UnitOfWork | None = None
        self._incarnation: int | None = None
        self._privates: dict[str, Private] = {}
        """They are kept, so that the hook `load_deps` is not asked for each commit of a turn."""

    async def __call__(self, delivery: Delivery) -> None:
        ctx, stream = self._context(), delivery.stream
        log = ctx.log
        if (incarnation := (await log.incarnations([stream])).get(stream)) is None:
            return
        if incarnation != self._incarnation:
            self._last, self._incarnation, self._privates = None, incarnation, {}
        try:
            self._last = await self._commit_at(log, stream, delivery.seq)
        except StoreError as error:
            if isinstance(error, Outage) or self._receiver != HOOKS:
                raise
            logger.exception("Hooks of session %r missed events.", ctx.session)
            return
        ctx.journal.incarnation = incarnation
        ctx.privates = self._privates = self._privates | ctx.privates
        await _tell(ctx, self._receiver, self._last, delivery)

    async def _commit_at(self, log: Log, stream: str, seq: int) -> UnitOfWork:
        if (last := self._last) and last.base.seq < seq <= last.state.seq:
            return last
        base = last.state if last else from_snapshot(await log.snapshot(stream), 0, 0)
        unit = UnitOfWork(base if base.seq < seq else SessionState(0))
        async for page in read_pages(log, stream, unit.base.seq, self._incarnation):
            for event in page:
                if unit.events and event.commit != unit.events[0].commit:
                    if unit.state.seq >= seq:
                        return unit
                    unit = UnitOfWork(unit.state)
                unit.events.append(event)
                unit.state = apply(unit.state, event)
        return unit


async def _tell(ctx: StepContext, receiver: str, unit: UnitOfWork, delivery: Delivery) -> None:
    if unit.state.turn.is_open or any(type(each) is ev.TurnEnded for each in unit.events):
        await load_deps(ctx, unit.state)  # The context is a copy, so the turn never gets these.
    if receiver == HOOKS:
        try:
            await _tell_hooks(ctx, unit)
        except Exception:
            logger.exception("A hook of session %r failed.", ctx.session)
        return
    if delivery.attempts:  # `configure` may have mended the adapter.
        ctx = replace(ctx, setups=ctx.host.setups)
    state, event = unit.state, unit.events[delivery.seq - unit.base.seq - 1]
    caller = ctx.caller(state)
    if isinstance(event, ev.Change):
        await tell_adapter(ctx.setups.wide_hooks, caller, event, state.scope_state)
    elif tell := method(ctx.hooks(state).history_adapter, "set"):
        for message in _for_history(event, unit):
            told = {"message": message, "client": state.client, "agent": message.agent}
            await caller.deliver("The history adapter's set", tell, **told)


async def _tell_hooks(ctx: StepContext, unit: UnitOfWork) -> None:
    hooks, caller = ctx.hooks(unit.state), ctx.caller(unit.state)
    for event in unit.events:
        for name, arguments in _hook_calls(ctx, unit, hooks, event):
            copies = {key: _copy(value) for key, value in arguments.items()}
            with_context = {"ctx": caller.context} if name in ("on_event", "on_waiting") else {}
            await caller.notify(f"The hook {name}", getattr(hooks, name), **copies, **with_context)
    if hooks.logger:
        own = await caller.decide("The hook logger", hooks.logger, client=unit.state.client)
        event_logging.report(ctx, unit, own)


def _copy(value: Any) -> Any:
    """A hook may change what it gets. Events are frozen, so only their containers need copying."""
    if type(value) is dict:
        return {key: _copy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    if not isinstance(value, BaseModel):
        return value
    fields = vars(value).items()
    inner = {name: _copy(each) for name, each in fields if type(each) not in _SCALARS}
    return value.model_copy(update=inner) if inner else value


def _hook_calls(
    ctx: StepContext, unit: UnitOfWork, hooks: Hooks, event: ev.Event
) -> Iterator[tuple[str, dict[str, object]]]:
    """The name and the arguments of each hook that is told of the event."""
    state = unit.state
    if hooks.on_event:
        yield "on_event", {"event": event}
    match event:
        case _ if state.parent:  # To the outside, a child is only its parent's tool call.
            pass
        case ev.AgentChanged() | ev.StackChanged() if state.in_fork:
            pass  # These hooks save what `default_agent` and `default_stack` load.
        case ev.AgentChanged() if hooks.on_agent_changed:
            move = {"agent": event.agent, "swarm": state.swarm, "previous": event.previous}
            yield "on_agent_changed", {"client": state.client, **move}
        case ev.StackChanged() if hooks.on_stack_changed:
            stack = {"stack": list(event.stack), "swarm": state.swarm}
            yield "on_stack_changed", {"client": state.client, **stack}
        case ev.CallWaiting() if hooks.on_waiting:
            for pending in all_pending(ctx.session, state):
                if pending.call_id == event.call_id:
                    yield "on_waiting", {"pending": pending}


def _adapter_for(ctx: StepContext, unit: UnitOfWork, event: ev.Event) -> str | None:
    state = unit.state
    if state.in_fork:  # An adapter would take it for the real client's.
        return None
    if isinstance(event, ev.Change):
        return adapter_for(ctx.setups.wide_hooks, event)
    is_told = not state.parent and method(ctx.hooks(state).history_adapter, "set")
    return "history_adapter" if is_told and _for_history(event, unit) else None


def _for_history(event: ev.Event, unit: UnitOfWork) -> list[ev.Message]:
    """An adapter's messages come back as context, so it hears of none that a policy keeps out."""
    if isinstance(event, ev.InterruptedChecked):
        return [*unit.base.turn.interrupted[:1]] if event.policy is None else []
    if isinstance(event, ev.InputPassed):
        return [each for each in unit.base.turn.said if isinstance(each, ev.Message)][:1]
    if not isinstance(event, ev.Message):
        return []
    is_held = any(
        each.turn == event.turn
        and (
            (isinstance(each, ev.TurnStarted) and each.unchecked)
            or (isinstance(each, ev.Refused) and each.cause != "output" and not each.received)
        )
        for each in unit.events
    )
    return [] if is_held or event.loaded else [event]
