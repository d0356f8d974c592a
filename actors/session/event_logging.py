"""The log records that a session's commits give, as its settings ask for them."""

import logging
import sys
from typing import Any

from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev

logger = logging.getLogger("swarmlog")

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


def _has_readers(settings: Settings) -> bool:
    if settings.log_info or settings.log_debug:
        return True
    return settings.log and (settings.log_console or logger.isEnabledFor(logging.INFO))


def report(ctx: StepContext, unit: UnitOfWork, own: object = None) -> None:
    """`own` is what the hook `logger` has returned."""
    settings, to = ctx.settings(unit.state), own or logger
    if not (own or _has_readers(settings)):
        return
    about: dict[str, Any] = {"session": str(ctx.session), "client": str(unit.state.client)}
    about["tenant"] = unit.state.tenant
    about["process_id"] = ctx.setups.wide_settings.process_id or ""
    for event in unit.events:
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
