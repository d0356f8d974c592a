"""Tracing as the runtime uses it. While it is off, each function returns at once."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from swarmlog.events.types import Event
from swarmlog.projections.state import SessionState, Turn
from swarmlog.tracing.context import FinishedSpan, TraceContext
from swarmlog.tracing.spans import SpanMaker, TurnTrace, derived_id, steps

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

logger = logging.getLogger("swarmlog")

CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_NOTHING = nullcontext()


def provider() -> "TracerProvider | None":
    """Whoever has set a provider has imported the SDK, so nothing is imported to find out."""
    if "opentelemetry.sdk.trace" not in sys.modules:
        return None
    from swarmlog.tracing import sdk

    return sdk.provider()


@asynccontextmanager
async def exporting(service: str) -> AsyncIterator[None]:
    """Set a provider if the environment names a collector, and flush the spans at the end."""
    if not provider() and _wants_otlp():
        try:
            from swarmlog.tracing import sdk

            sdk.export_by_otlp(service)
        except ImportError:
            logger.warning(
                "OTEL_EXPORTER_OTLP_ENDPOINT is set, but traces need OpenTelemetry's "
                'SDK. In a clone of swarmlog, run: pip install ".[traces]"'
            )
    try:
        yield
    finally:
        if tracing := provider():
            await asyncio.to_thread(tracing.force_flush)


def _wants_otlp() -> bool:
    def setting(*names: str) -> str:
        return next(filter(None, map(os.environ.get, names)), "").strip().lower()

    if (
        not setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
        or setting("OTEL_SDK_DISABLED") == "true"
        or "otlp" not in (setting("OTEL_TRACES_EXPORTER") or "otlp")
    ):
        return False
    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        logger.warning(
            "No traces are sent, since the OTLP protocol is %r. Use http/protobuf, or set a tracer "
            "provider of your own.",
            protocol,
        )
        return False
    return True


def of_caller() -> str | None:
    """The context to store with a message that is being sent."""
    if not (tracing := provider()):
        return None
    from swarmlog.tracing import sdk

    return str(sdk.sampled(tracing))


def of_call(session: str, turn: Turn, call_id: str) -> str | None:
    return str(trace.of_call(call_id)) if (trace := _trace(session, turn)) else None


def of_request(session: str, turn: Turn, seq: int) -> str | None:
    return str(trace.of_request(seq)) if (trace := _trace(session, turn)) else None


def under(parent: str | None) -> AbstractContextManager[None]:
    """Make that the current span, for users' code and the tasks and threads that it runs in."""
    if not (parent and provider()):
        return _NOTHING
    from swarmlog.tracing import sdk

    return sdk.under(TraceContext.parse(parent))


def finish_spans(session: str, base: SessionState, commit: Sequence[Event]) -> None:
    """Record the spans that a stored commit ends. A fault in tracing must not fail the turn."""
    if not provider():
        return
    asked = os.environ.get(CAPTURE_CONTENT, "").strip().lower()
    with_content = asked in ("true", "span_only", "span_and_event")
    for before, event, after in steps(base, commit):
        try:
            if (trace := _trace(session, before.turn)) and trace.caller.sampled:
                for span in SpanMaker(trace, event, commit, with_content).spans(before, after):
                    record(span)
        except Exception:
            logger.warning("A span of session %r was not made.", session, exc_info=True)


def record(span: FinishedSpan) -> None:
    """It never raises, although the provider runs users' own processors."""
    if tracing := provider():
        from swarmlog.tracing import sdk

        try:
            sdk.record(tracing, span)
        except Exception:
            logger.warning("The span %r was not recorded.", span.name, exc_info=True)


def reduced(value: object) -> Any:
    """How to pickle a tracer that a tool refers to. Any other value gives `NotImplemented`."""
    if not provider():
        return NotImplemented
    from swarmlog.tracing import sdk

    return sdk.reduced(value)


def _trace(session: str, turn: Turn) -> TurnTrace | None:
    if not (tracing := provider()):
        return None
    if turn.ask.trace:
        return TurnTrace(session, turn, TraceContext.parse(turn.ask.trace))
    from swarmlog.tracing import sdk

    # No traced caller began the turn, so every process derives the same trace for it.
    own = sdk.sampled(tracing, derived_id(16, session, turn.number, turn.ask.key))
    return TurnTrace(session, turn, own)
