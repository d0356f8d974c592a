"""Events as records of Python's `logging`. Only `log_debug` shows what anybody wrote."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev

default_logger = logging.getLogger("swarmlog")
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


def has_readers(settings: Settings) -> bool:
    if settings.log_info or settings.log_debug:
        return True
    return settings.log and (settings.log_console or default_logger.isEnabledFor(logging.INFO))


def report(
    logger: Any, settings: Settings, about: dict[str, Any], events: Iterable[ev.Event]
) -> None:
    for event in events:
        setting, line = _LINES.get(type(event), ("", ""))
        extra = about | {"turn": event.turn, "seq": event.seq}
        if setting and getattr(settings, setting):
            text = line.format_map(vars(event))
            _emit(logger, settings, logging.INFO, text, extra, setting != "log")
        if settings.log_debug:
            _emit(logger, settings, logging.DEBUG, repr(event), extra, True)


def _emit(
    logger: Any, settings: Settings, level: int, text: str, extra: dict[str, Any], asked: bool
) -> None:
    """What was asked for by a setting passes the logger's own level, which nobody may have set."""
    record = default_logger.makeRecord(
        getattr(logger, "name", "swarmlog"), level, __file__, 0, text, (), None, extra=extra
    )
    if settings.log_console:
        print(_FORMAT.format(record), file=sys.stderr, flush=True)
    if not isinstance(logger, logging.Logger):
        logger.log(level, "%s", text, extra=extra)
    elif asked or logger is not default_logger or logger.isEnabledFor(level):
        logger.handle(record)
