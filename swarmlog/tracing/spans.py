"""The spans that a commit ends, by OpenTelemetry's GenAI conventions.

A span's id and start follow from the log. So whichever process stores the end of a turn or a call
can finish its span, after any wait or crash, and no process keeps a span open.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.codec import pack
from swarmlog.events.plain import to_text, well_formed
from swarmlog.events.tenants import tenant_of
from swarmlog.events.values import Usage
from swarmlog.projections.session import apply
from swarmlog.projections.state import OpenCall, SessionState, Turn
from swarmlog.tracing.context import FinishedSpan, TraceContext

_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "google": "gcp.gemini"}
_PROVIDERS |= {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "mistral": "mistral_ai"}
"""The providers for which the conventions have another name than ours."""
_FINISH_REASONS = {"end": "stop", "refusal": "content_filter", "invalid": "error"}
_MAX_CONTENT_CHARS = 100_000
"""Collectors refuse a batch that is too large, with all of its spans."""


def derived_id(size: int, *parts: object) -> int:
    parts += tuple(filter(None, map(tenant_of, parts)))  # Two tenants may use one session's id.
    return int.from_bytes(hashlib.sha256(pack(parts)).digest()[:size]) or 1


class TurnTrace:
    """Where the spans of one turn go. `caller` is the context of the turn's message."""

    def __init__(self, session: str, turn: Turn, caller: TraceContext) -> None:
        self.session, self.turn, self.caller = session, turn, caller

    def of_turn(self) -> TraceContext:
        return self._context("turn", self.turn.began)

    def of_call(self, call_id: str) -> TraceContext:
        return self._context("call", call_id)

    def of_request(self, seq: int) -> TraceContext:
        return self._context("request", seq)

    def _context(self, *name: object) -> TraceContext:
        id = derived_id(8, self.caller.trace_id, self.session, *name)
        return self.caller._replace(span_id=id)


def steps(
    state: SessionState, events: Iterable[ev.Event]
) -> Iterator[tuple[SessionState, ev.Event, SessionState]]:
    """Each event, between the states that it parts. A background call sees its own turn."""
    for event in events:
        before, state = state, apply(state, event)
        yield before.around(event.call_id) if type(event) is ev.ToolResult else before, event, state


class SpanMaker:
    """Makes the spans that one event ends. `commit` holds that event and its neighbours."""

    def __init__(
        self, trace: TurnTrace, event: ev.Event, commit: Sequence[ev.Event], with_content: bool
    ) -> None:
        self._trace, self._event, self._commit = trace, event, commit
        self._with_content = with_content

    def spans(self, before: SessionState, after: SessionState) -> Iterator[FinishedSpan]:
        event, turn = self._event, before.turn
        if isinstance(event, ev.ToolResult):
            # A question only passes on a wait, and the call that waits has a span of its own.
            if (call := turn.call(event.call_id)) and not call.call.question:
                yield self._tool(call, event)
            return
        if turn.request and before.setup and after.turn.request is not turn.request:
            yield self._chat(turn, turn.request, before.setup)
        if isinstance(event, ev.ModelConsulted):
            yield self._consultation(turn, event)
        elif isinstance(event, ev.TurnEnded):
            yield self._agent(after, event)

    def _agent(self, state: SessionState, ended: ev.TurnEnded) -> FinishedSpan:
        turn, (_, began, agent) = state.turn, state.turn.began
        attributes = {
            "gen_ai.agent.name": agent,
            **(_model(state.setup.model) if state.setup else {}),
            **_tokens(turn.usage),
            "swarmlog.swarm": state.swarm,
            "swarmlog.outcome": ended.status,
        }
        answers = [ev.Message(role="assistant", text=turn.text, agent=turn.agent)] * turn.answered
        attributes |= self._messages([each for each in turn.said if _is_input(each)], answers)
        error = (ended.code or "other") if ended.status == "failed" else None
        own, parent = self._trace.of_turn(), self._trace.caller
        return self._span("invoke_agent", agent, own, parent, began, attributes, error, ended.error)

    def _chat(self, turn: Turn, request: ev.ModelRequested, setup: ev.SetupChanged) -> FinishedSpan:
        error: str | None = None
        event, detail = self._event, None
        attributes = {"gen_ai.agent.name": setup.agent, **_model(setup.model)}
        if isinstance(event, ev.ModelReplied):
            made = [each for each in self._commit if each.seq > event.seq and _is_output(each)]
            reason = _FINISH_REASONS.get(event.stop, event.stop)
            reason = "tool_call" if any(type(each) is ev.ToolCall for each in made) else reason
            attributes |= _response(event, reason) | self._messages(turn.said, made, reason)
        elif isinstance(event, ev.TurnEnded) and event.status == "failed":
            error, detail = event.code or "other", event.error
        elif isinstance(event, ev.RequestTooLong | ev.TurnResumed):
            error = "too_long" if isinstance(event, ev.RequestTooLong) else "process_lost"
        attributes.setdefault("swarmlog.outcome", "error" if error else "cancelled")
        own, parent = self._trace.of_request(request.seq), self._trace.of_turn()
        model = attributes["gen_ai.request.model"]
        return self._span("chat", model, own, parent, request.time, attributes, error, detail)

    def _consultation(self, turn: Turn, event: ev.ModelConsulted) -> FinishedSpan:
        """No event marks its start, so it is taken to begin with the turn's last step."""
        earlier = (each.time for each in (*turn.said[-1:], *turn.step_results[-1:]))
        attributes = {
            "gen_ai.agent.name": event.agent,
            **_model(event.model),
            **_response(event, _FINISH_REASONS.get(event.stop, event.stop)),
            "swarmlog.purpose": event.purpose,
        }
        own, parent = self._trace.of_request(event.seq), self._trace.of_turn()
        began = max([turn.began[1], *earlier])
        return self._span(
            "chat", attributes["gen_ai.request.model"], own, parent, began, attributes
        )

    def _tool(self, opened: OpenCall, result: ev.ToolResult) -> FinishedSpan:
        call, trace = opened.call, self._trace
        attributes = {
            "gen_ai.agent.name": call.agent,
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.call_id,
            "gen_ai.tool.type": "function",
            "swarmlog.attempts": opened.attempts,
            "swarmlog.outcome": result.outcome,
        }
        if self._with_content:
            attributes["gen_ai.tool.call.arguments"] = _cut(to_text(call.arguments))
            attributes["gen_ai.tool.call.result"] = _cut(result.content)
        error = result.outcome if result.outcome in ("error", "unknown") else None
        own = trace.of_call(call.call_id)
        parent = trace.of_call(call.parent) if call.parent else trace.of_turn()
        return self._span("execute_tool", call.tool, own, parent, call.time, attributes, error)

    def _messages(
        self, given: Sequence[ev.Event], made: Sequence[ev.Event], reason: str = "stop"
    ) -> dict[str, Any]:
        if not self._with_content:
            return {}
        inputs = [{"role": _role(each), "parts": [part]} for each in given if (part := _part(each))]
        output = {"role": "assistant", "parts": [*map(_part, made)], "finish_reason": reason}
        return {
            "gen_ai.input.messages": to_text(inputs),
            "gen_ai.output.messages": to_text([output] if made else []),
        }

    def _span(
        self,
        operation: str,
        subject: str,
        own: TraceContext,
        parent: TraceContext,
        began: float,
        attributes: dict[str, Any],
        error: str | None = None,
        detail: str | None = None,
    ) -> FinishedSpan:
        """An error's `detail` may quote a message, so it counts as content."""
        attributes |= {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": str(self._trace.session),
            **({"swarmlog.tenant": tenant} if (tenant := tenant_of(self._trace.session)) else {}),
            "swarmlog.turn": self._trace.turn.number,
            **({"error.type": error} if error else {}),
        }
        description = well_formed(detail) if self._with_content else None
        return FinishedSpan(
            name=well_formed(f"{operation} {subject}"),
            id=own.span_id,
            parent=parent,
            start=int(began * 1e9),
            end=int(max(began, self._event.time) * 1e9),
            attributes=well_formed(attributes),
            kind="CLIENT" if operation == "chat" else "INTERNAL",
            status=("ERROR", description) if error else ("UNSET", None),
        )


def _model(name: str, side: str = "request") -> dict[str, Any]:
    provider, _, model = name.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        f"gen_ai.{side}.model": model,
    }


def _response(event: ev.ModelReplied | ev.ModelConsulted, reason: str) -> dict[str, Any]:
    return {
        **_model(event.model, "response"),
        **_tokens(event.usage),
        "gen_ai.response.finish_reasons": [reason],
        "swarmlog.outcome": "ok",
    }


def _tokens(usage: Usage) -> dict[str, int]:
    parts = {
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{name: count for name, count in parts.items() if count},
    }


def _is_input(event: ev.Event) -> bool:
    return type(event) is ev.Message and event.role != "assistant"


def _is_output(event: ev.Event) -> bool:
    return type(event) is ev.ToolCall or (type(event) is ev.Message and event.role == "assistant")


def _role(event: ev.Event) -> str:
    if isinstance(event, ev.Message):
        return event.role
    return "tool" if isinstance(event, ev.ToolResult) else "assistant"


def _part(event: ev.Event) -> dict[str, Any] | None:
    match event:
        case ev.Message():
            return {"type": "text", "content": _cut(event.text)}
        case ev.ToolCall():
            call = {"id": event.call_id, "name": event.tool, "arguments": event.arguments}
            return {"type": "tool_call", **call}
        case ev.ToolResult():
            response = {"id": event.call_id, "response": _cut(event.content)}
            return {"type": "tool_call_response", **response}
    return None


def _cut(text: str) -> str:
    rest = len(text) - _MAX_CONTENT_CHARS
    return f"{text[:_MAX_CONTENT_CHARS]}\n[{rest:,} more characters]" if rest > 0 else text
