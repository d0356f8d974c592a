"""What follows a commit, off the turn's path: logging, notifying hooks and adapters, in order."""

import asyncio
import logging
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any, NamedTuple

from swarmlog.actors.state.adapters import tell_adapter
from swarmlog.actors.turn.bans import tell_ban_adapter
from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.hooks import Hooks, method
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import read_pages
from swarmlog.projections.reply import all_pending
from swarmlog.projections.session import apply
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")

PATIENCE = 0.5
"""Seconds for which a reply waits for the hooks of its turn."""
MAX_HELD = 100
"""How many commits wait in memory for slow hooks. Later ones are read back from the log."""


_FORMAT = logging.Formatter("%(asctime)s %(process_id)s %(session)r turn %(turn)d: %(message)s")
_LINES: dict[type, tuple[str, str]] = {
    ev.TurnStarted: ("log", "started with {agent}"),
    ev.TurnWaiting: ("log", "waiting"),
    ev.TurnResumed: ("log", "resumed after a {after}"),
    ev.TurnEnded: ("log", "ended as {status}"),
    ev.Ban: ("log", "client banned under {policy}"),
    ev.Rescued: ("log", "rescued by {strategy}"),
    ev.AgentChanged: ("log_info", "moved from {previous} to {agent}"),
    ev.ModelReplied: ("log_info", "{model} replied ({usage})"),
    ev.ModelConsulted: ("log_info", "{model} was consulted for {purpose} ({usage})"),
    ev.ToolCall: ("log_info", "call {call_id} of {tool!r}"),
    ev.ToolResult: ("log_info", "call {call_id} ended as {outcome}"),
}


class _Backlog(NamedTuple):
    base: SessionState
    through: int


class HookDispatcher:
    def __init__(self, ctx: StepContext) -> None:
        self.ctx = ctx
        self._due: deque[UnitOfWork | _Backlog] = deque()
        self._may_be_a_hooks = False
        self.task: asyncio.Task[None] | None = None

    def add(self, unit: UnitOfWork) -> None:
        ctx = self.ctx
        if ctx.setups.has_hooks:
            self._hold(unit)
            self._may_be_a_hooks = bool(self.task) and all(
                isinstance(each, ev.Change) for each in unit.events
            )
            self.task = self.task or ctx.chore(self._work_off())
        elif has_readers(ctx.settings(unit.state)):
            self._report(logger, unit)

    async def catch_up(self) -> None:
        """Wait briefly for the hooks, unless the caller may be a hook that is changing state."""
        may_be_a_hook, self._may_be_a_hooks = self._may_be_a_hooks, False
        if self.task and not may_be_a_hook:
            await asyncio.wait([self.task], timeout=PATIENCE)

    def _hold(self, unit: UnitOfWork) -> None:
        due = self._due
        if due and isinstance(last := due[-1], _Backlog) and last.through == unit.base.seq:
            due[-1] = last._replace(through=unit.state.seq)
        else:
            due.append(unit if len(due) < MAX_HELD else _Backlog(unit.base, unit.state.seq))

    async def _work_off(self) -> None:
        try:
            while self._due:
                if isinstance(due := self._due.popleft(), UnitOfWork):
                    await self._try_to_tell(due)
                    continue
                try:
                    async for unit in self._read_back(due):
                        await self._try_to_tell(unit)
                except StoreError:
                    logger.exception("Hooks of session %r missed events.", self.ctx.session)
        finally:
            self.task = None

    async def _read_back(self, backlog: _Backlog) -> AsyncIterator[UnitOfWork]:
        journal, unit = self.ctx.journal, UnitOfWork(backlog.base)
        async for page in read_pages(journal.log, journal.stream, backlog.base.seq):
            for event in page:
                if unit.events and event.commit != unit.events[0].commit:
                    yield unit
                    unit = UnitOfWork(unit.state)
                unit.events.append(event)
                unit.state = apply(unit.state, event)
                if event.seq == backlog.through:
                    yield unit
                    return

    async def _try_to_tell(self, unit: UnitOfWork) -> None:
        try:
            await self._tell(unit)
        except Exception:
            logger.exception("A hook of session %r failed.", self.ctx.session)

    def _report(self, to: object, unit: UnitOfWork) -> None:
        ctx = self.ctx
        about = {"session": ctx.session, "client": unit.state.client}
        about["process_id"] = ctx.setups.wide_settings.process_id or ""
        report(to, ctx.settings(unit.state), about, unit.events)

    async def _tell(self, unit: UnitOfWork) -> None:
        hooks, caller = self.ctx.hooks(unit.state), self.ctx.caller(unit.state)
        for event in unit.events:
            if hooks.on_event:
                copied = event.model_copy(deep=True)
                await caller.notify(
                    "The hook on_event", hooks.on_event, event=copied, ctx=caller.context
                )
            await self._tell_of(event, unit, hooks)
        own = hooks.logger and await caller.decide(
            "The hook logger", hooks.logger, client=unit.state.client
        )
        if own or has_readers(self.ctx.settings(unit.state)):
            self._report(own or logger, unit)

    async def _tell_of(self, event: ev.Event, unit: UnitOfWork, hooks: Hooks) -> None:
        ctx, state = self.ctx, unit.state
        caller, client = ctx.caller(state), state.client
        match event:
            case (
                ev.Change() | ev.Ban() | ev.Message() | ev.InputPassed() | ev.InterruptedChecked()
            ) if state.in_fork:
                pass  # An adapter would take it for the real client's.
            case ev.AgentChanged() | ev.StackChanged() if state.in_fork:
                pass  # These hooks save what `default_agent` and `default_stack` load.
            case ev.Change():
                await tell_adapter(ctx.setups.wide_hooks, caller, event, state.scope_state)
            case ev.Ban():
                log, swarm = ctx.host.log, ctx.setups.swarm
                tell_ban = partial(tell_ban_adapter, log, swarm, caller, True, {event.policy})
                await caller.notify("Telling the ban adapter", tell_ban)
            case _ if state.parent:  # To the outside, a child is only its parent's tool call.
                pass
            case ev.Message() | ev.InputPassed() | ev.InterruptedChecked() if tell := method(
                hooks.history_adapter, "set"
            ):
                for message in _for_history(event, unit):
                    told = {"message": message, "client": client, "agent": message.agent}
                    await caller.notify("The history adapter's set", tell, **told)
            case ev.AgentChanged() if hooks.on_agent_changed:
                move = {"agent": event.agent, "swarm": state.swarm, "previous": event.previous}
                await caller.notify(
                    "The hook on_agent_changed", hooks.on_agent_changed, client=client, **move
                )
            case ev.StackChanged() if hooks.on_stack_changed:
                stack = {"client": client, "stack": list(event.stack), "swarm": state.swarm}
                await caller.notify("The hook on_stack_changed", hooks.on_stack_changed, **stack)
            case ev.CallWaiting() if hooks.on_waiting:
                for pending in all_pending(ctx.session, state):
                    if pending.call_id == event.call_id:
                        waits = {"pending": pending.model_copy(deep=True), "ctx": caller.context}
                        await caller.notify("The hook on_waiting", hooks.on_waiting, **waits)


def _for_history(event: ev.Event, unit: UnitOfWork) -> list[ev.Message]:
    """An adapter's messages come back as context, so it hears of none that a policy keeps out."""
    if isinstance(event, ev.InterruptedChecked):
        return [*unit.base.turn.interrupted[:1]] if event.policy is None else []
    if not isinstance(event, ev.Message):
        return [each for each in unit.base.turn.said if isinstance(each, ev.Message)][:1]
    is_held = any(
        each.turn == event.turn
        and (
            (isinstance(each, ev.TurnStarted) and each.unchecked)
            or (isinstance(each, ev.Refused) and each.cause != "output")
        )
        for each in unit.events
    )
    return [] if is_held or event.loaded else [event]


def has_readers(settings: Settings) -> bool:
    if settings.log_info or settings.log_debug:
        return True
    return settings.log and (settings.log_console or logger.isEnabledFor(logging.INFO))


def report(to: Any, settings: Settings, about: dict[str, Any], events: Iterable[ev.Event]) -> None:
    for event in events:
        setting, line = _LINES.get(type(event), ("", ""))
        extra = about | {"turn": event.turn, "seq": event.seq}
        if setting and getattr(settings, setting):
            text = line.format_map(vars(event))
            _emit(to, settings, logging.INFO, text, extra, setting != "log")
        if settings.log_debug:
            _emit(to, settings, logging.DEBUG, repr(event), extra, True)


def _emit(
    to: Any, settings: Settings, level: int, text: str, extra: dict[str, Any], asked: bool
) -> None:
    """A line that a setting asks for is logged whatever the logger's level, which may be unset."""
    record = logger.makeRecord(
        getattr(to, "name", "swarmlog"), level, __file__, 0, text, (), None, extra=extra
    )
    if settings.log_console:
        print(_FORMAT.format(record), file=sys.stderr, flush=True)
    if not isinstance(to, logging.Logger):
        to.log(level, "%s", text, extra=extra)
    elif asked or to is not logger or to.isEnabledFor(level):
        to.handle(record)
