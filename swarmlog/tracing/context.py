"""Spans and their contexts as plain values, which can be stored and sent between processes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

SCHEMA_URL = "https://opentelemetry.io/schemas/1.45.0"
"""The version of the semantic conventions whose `gen_ai` names the spans use."""


class TraceContext(NamedTuple):
    trace_id: int
    span_id: int
    """This is 0 for a trace that has no span yet."""
    sampled: bool
    state: str = ""

    def __str__(self) -> str:
        """W3C's `traceparent`, and then its `tracestate`."""
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-0{self.sampled:d} {self.state}".strip()

    @classmethod
    def parse(cls, text: str) -> Self:
        parent, _, state = text.partition(" ")
        _, trace_id, span_id, flags = (int(each, 16) for each in parent.split("-"))
        return cls(trace_id, span_id, bool(flags), state)


class FinishedSpan(NamedTuple):
    """Times are in nanoseconds, and `kind` and `status` are the names of OpenTelemetry's values."""

    name: str
    id: int
    parent: TraceContext
    start: int
    end: int
    attributes: Mapping[str, Any]
    kind: str = "INTERNAL"
    status: tuple[str, str | None] = ("UNSET", None)
    events: Sequence[tuple[str, Mapping[str, Any], int]] = ()
    links: Sequence[tuple[TraceContext, Mapping[str, Any]]] = ()
    scope: tuple[str, str | None, str | None] = ("swarmlog", None, SCHEMA_URL)
    """The name, version and schema of the tracer."""
