"""All that touches OpenTelemetry's SDK."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from swarmlog.tracing.context import FinishedSpan, TraceContext


def provider() -> TracerProvider | None:
    found = trace.get_tracer_provider()
    found = getattr(found, "provider", found)  # A vendor's provider may wrap the SDK's.
    return found if isinstance(found, TracerProvider) else None


def export_by_otlp(service: str) -> TracerProvider:
    """Set a provider whose exporter takes its address and headers from the environment."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    resource = Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    own = TracerProvider(resource=resource)
    own.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(own)
    return own


def sampled(tracing: TracerProvider, trace_id: int | None = None) -> TraceContext:
    """The context for a turn: the current span's, or a new trace, as the sampler decides."""
    within = context.get_current() if trace_id is None else context.Context()
    parent = trace.get_current_span(within).get_span_context()
    trace_id = trace_id or parent.trace_id or tracing.id_generator.generate_trace_id()
    verdict = tracing.sampler.should_sample(within, trace_id, "invoke_agent")
    is_sampled = verdict.decision is Decision.RECORD_AND_SAMPLE
    state = (verdict.trace_state or parent.trace_state).to_header()
    return TraceContext(trace_id, parent.span_id, is_sampled, state)


@contextmanager
def under(parent: TraceContext) -> Iterator[None]:
    token = context.attach(_holding(parent))
    try:
        yield
    finally:
        context.detach(token)


def record(tracing: TracerProvider, span: FinishedSpan) -> None:
    """The API takes no id for a span, so a copy of the tracer is given one to generate."""
    tracer: Any = copy.copy(_tracer(tracing, span.scope))
    tracer.id_generator, tracer.sampler = _GivenIds(span), ALWAYS_ON
    links = [trace.Link(_span_context(to), attributes) for to, attributes in span.links]
    kind, (status, description) = trace.SpanKind[span.kind], span.status
    opened = tracer.start_span(
        span.name, _holding(span.parent), kind, span.attributes, links, span.start
    )
    for event in span.events:
        opened.add_event(*event)
    opened.set_status(trace.StatusCode[status], description)
    opened.end(span.end)


class Forwarder(SpanProcessor):
    """An actor's spans, which go to the provider of the process that holds the runtime."""

    def __init__(self, send: Callable[[FinishedSpan], None]) -> None:
        self._send = send

    def install(self) -> None:
        own = TracerProvider(shutdown_on_exit=False)
        own.add_span_processor(self)
        trace.set_tracer_provider(own)

    def on_end(self, span: ReadableSpan) -> None:
        own, scope = span.get_span_context(), span.instrumentation_scope
        if not (own and scope and own.trace_flags.sampled):
            return
        finished = FinishedSpan(
            name=span.name,
            id=own.span_id,
            parent=_plain(own)._replace(span_id=span.parent.span_id if span.parent else 0),
            start=span.start_time or 0,
            end=span.end_time or 0,
            attributes=dict(span.attributes or {}),
            kind=span.kind.name,
            status=(span.status.status_code.name, span.status.description),
            events=[(e.name, dict(e.attributes or {}), e.timestamp) for e in span.events],
            links=[(_plain(e.context), dict(e.attributes or {})) for e in span.links],
            scope=(scope.name, scope.version, scope.schema_url),
        )
        self._send(finished)


def reduced(value: object) -> Any:
    """A tracer holds its exporter's locks, so it is pickled as the call that gets it."""
    if not isinstance(value, Tracer):
        return NotImplemented
    return trace.get_tracer, (value.instrumentation_info.name, value.instrumentation_info.version)


class _GivenIds(IdGenerator):
    def __init__(self, span: FinishedSpan) -> None:
        self._span = span

    def generate_span_id(self) -> int:
        return self._span.id

    def generate_trace_id(self) -> int:
        return self._span.parent.trace_id


@lru_cache(256)
def _tracer(tracing: TracerProvider, scope: tuple[str, str | None, str | None]) -> trace.Tracer:
    return tracing.get_tracer(*scope)


def _plain(span: trace.SpanContext) -> TraceContext:
    state = span.trace_state.to_header()
    return TraceContext(span.trace_id, span.span_id, span.trace_flags.sampled, state)


def _span_context(given: TraceContext) -> trace.SpanContext:
    flags, state = trace.TraceFlags(given.sampled), trace.TraceState.from_header([given.state])
    return trace.SpanContext(given.trace_id, given.span_id, False, flags, state)


def _holding(parent: TraceContext) -> context.Context:
    return trace.set_span_in_context(
        trace.NonRecordingSpan(_span_context(parent)), context.Context()
    )
