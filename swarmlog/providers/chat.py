"""The Chat Completions protocol, with the deviations of the many servers that imitate it."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.events.values import Native, StopReason, Usage
from swarmlog.projections.request import PDF, ModelCall, ModelFile, ModelMessage, ModelRequest
from swarmlog.providers import formatting
from swarmlog.providers.failures import Rejected, window_full
from swarmlog.providers.formatting import CACHED
from swarmlog.providers.protocol import (
    DONE,
    ApiProtocol,
    Json,
    OnText,
    ReplyReader,
    RequestTarget,
    arguments_text,
    joined,
    present,
)

_PASSED = (
    "temperature",
    "top_p",
    "stop",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
)
_WINDOW_FULL = ("model_length", "model_context_window_exceeded")
_STOPS: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    **dict.fromkeys(_WINDOW_FULL, "length"),
    "content_filter": "refusal",
}
_REASONING = ("reasoning_content", "reasoning")
"""Servers name a message's reasoning in either way, and take it back under the same name."""
_THINKING = "thinking"
"""Mistral has its reasoning in parts of this type, among the content."""
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes in place of a signature, on a call that another model made."""

_UNKNOWN = "unsupported|unknown|unrecognized|unexpected|not (permitted|allowed|supported)"
_DISPENSABLE = {
    "stream_options": "stream_options|include_usage",
    "parallel_tool_calls": "parallel.tool.call",
    "response_format": "response.format|json.schema",
    "cache_control": "cache.control",
    **{name: rf"(?s)^(?=.*\b{name}\b).*({_UNKNOWN})" for name in _REASONING},
    "max_tokens": "(use|with) .?max_completion_tokens",
}


def write(request: ModelRequest, target: RequestTarget) -> Json:
    options = request.options
    if options.get("web_search"):
        raise ProviderError(f"{target.endpoint.host} has no web search: it lacks /responses.")
    tools = [{"type": "function", "function": dict(tool)} for tool in request.tools]
    # Most servers enforce a format with a grammar, which leaves no way to call a tool, and
    # which the model never sees. So the prompt has the schema either way.
    schema = None if tools else formatting.strict_schema(request.output)
    shape = {"name": "answer", "strict": True, "schema": schema}
    cap = "max_completion_tokens" if "max_tokens" in target.lacks else "max_tokens"
    body = present(
        model=target.model,
        stream=True,
        stream_options={"include_usage": True},
        messages=_messages(request, target),
        tools=tools or None,
        parallel_tool_calls=False if tools and request.max_tool_calls == 1 else None,
        response_format=schema and {"type": "json_schema", "json_schema": shape},
        **{name: options.get(name) for name in _PASSED},
        **{cap: options.get("max_tokens")},
    )
    renames = target.endpoint.provider.renames
    return {renames.get(name, name): it for name, it in body.items() if name not in target.lacks}


def _messages(request: ModelRequest, target: RequestTarget) -> list[Json]:
    system = formatting.system_with_schema(request)
    messages: list[Json] = [{"role": "system", "content": system}] if system.strip() else []
    for given in _images_after_results(formatting.conversation(request.messages, target.origin)):
        message = _message(given, target)
        if messages and messages[-1]["role"] == message["role"] != "tool":
            # Many chat templates demand that the roles take turns.
            last = messages.pop()
            message = last | message | {"content": _merged(last["content"], message["content"])}
        messages.append(message)
    if request.tools and _demands_reasoning(messages, target):
        blank = {"reasoning_content": ""}
        messages = [blank | each if each["role"] == "assistant" else each for each in messages]
    for name in target.lacks.intersection(_REASONING):
        for message in messages:
            message.pop(name, None)
    if _is_routed_claude(target) and formatting.is_caching(request, target):
        _mark_for_cache(request, messages)
    return [*_strictly(messages)] if target.endpoint.provider.has_strict_history else messages


def _strictly(messages: list[Json]) -> Iterator[Json]:
    """Mistral takes only its own form of call id, and no user's message after a tool's result."""
    last = None
    for message in messages:
        if (last, message["role"]) == ("tool", "user"):
            yield {"role": "assistant", "content": "(The results are noted.)"}
        if (last := message["role"]) == "tool":
            message["tool_call_id"] = _nine_characters(message["tool_call_id"])
        for call in message.get("tool_calls", ()):
            call["id"] = _nine_characters(call["id"])
        yield message


def _nine_characters(id: str) -> str:
    if len(id) == 9 and id.isalnum():
        return id
    return base64.b32encode(hashlib.sha256(id.encode()).digest()).decode()[:9]


def _images_after_results(messages: list[ModelMessage]) -> Iterator[ModelMessage]:
    """A result holds only text in this protocol, and nothing may come between a reply's results."""
    for is_result, group in groupby(messages, lambda each: each.role == "tool"):
        yield from (run := list(group))
        for each in run if is_result else ():
            if each.files:
                about = f"(These images are part of the result of tool call {each.call_id}.)"
                yield ModelMessage("user", about, files=each.files)


def _demands_reasoning(messages: list[Json], target: RequestTarget) -> bool:
    """DeepSeek refuses a reply without the field, even one that another model wrote."""
    is_named = "deepseek" in f"{target.model} {target.endpoint.host}".lower()
    provider = target.endpoint.provider
    is_direct = provider.demands_reasoning or (is_named and provider.protocol == "responses")
    return is_direct or any("reasoning_content" in each for each in messages)


def _is_routed_claude(target: RequestTarget) -> bool:
    """Through OpenRouter, Claude caches only what is marked."""
    endpoint = target.endpoint
    is_router = "prompt_cache" in endpoint.provider.options or endpoint.host == "openrouter.ai"
    return is_router and "claude" in target.model.lower()


def _mark_for_cache(request: ModelRequest, messages: list[Json]) -> None:
    first, last = messages[0], messages[-1]
    if first["role"] == "system":
        tools_size = len(str(request.tools))
        first["content"] = formatting.cached_system(request, first["content"], tools_size)
    if formatting.caches_conversation(request):
        *parts, end = _merged([], last["content"])
        last["content"] = [*parts, end | CACHED]


def _merged(*contents: Any) -> Any:
    if not any(isinstance(each, list) for each in contents):
        return "\n\n".join(filter(None, contents))
    said = filter(None, contents)
    lists = [each if type(each) is list else [{"type": "text", "text": each}] for each in said]
    return [part for parts in lists for part in parts]


def _file_part(file: ModelFile) -> Json:
    if file.media_type == PDF:
        return {"type": "file", "file": formatting.pdf_fields(file)}
    return {"type": "image_url", "image_url": {"url": formatting.data_url(file)}}


def _thinking_part(thought: Json) -> Json:
    return {**thought, "type": _THINKING, _THINKING: [{"type": "text", "text": thought[_THINKING]}]}


def _message(message: ModelMessage, target: RequestTarget) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if message.files:
        return {"role": "user", "content": _merged([*map(_file_part, message.files)], message.text)}
    if message.role != "assistant":
        return {"role": "user", "content": formatting.user_text(message)}
    reply: Json = {"role": "assistant", "content": message.text or None}
    for content, fields in formatting.pieces(message):
        if isinstance(content, ModelCall):
            function = {"name": content.tool, "arguments": arguments_text(content.arguments)}
            call = {"id": content.call_id, "type": "function", "function": function, **fields}
            reply.setdefault("tool_calls", []).append(call)
        else:
            reply |= fields
    if (thinking := reply.pop(_THINKING, None)) and target.endpoint.provider.thinks_in_content:
        reply["content"] = _merged([*map(_thinking_part, thinking)], reply["content"])
    if message.calls and target.endpoint.provider.signs_calls:
        reply["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return reply


class ChatReader(ReplyReader):
    def __init__(self, origin: str, on_text: OnText) -> None:
        self.finished = False
        self._origin, self._on_text = origin, on_text
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._thoughts: list[Json] = []
        self._partial_calls: list[_PartialCall] = []
        self._usage: Json = {}
        self._stop: StopReason = "end"

    @property
    def _calls(self) -> list["_PartialCall"]:
        return [call for call in self._partial_calls if call.name or call.arguments]

    def event(self, event: Json) -> None:
        if event.get("object") == "error":
            raise Rejected(event)
        self.finished |= event is DONE
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        for choice in (event.get("choices") or ())[:1]:
            reason = str(choice.get("finish_reason") or "").lower()
            native_reason = choice.get("native_finish_reason")
            if "malformed_function_call" in f"{reason} {native_reason}".lower():
                raise Rejected({"code": "malformed_function_call", "message": "It is malformed."})
            if choice.get("error") or reason in ("error", "insufficient_system_resource"):
                raise Rejected(choice.get("error") or "The reply broke off.")
            if "delta" in choice or not self._text:
                self._add(choice.get("delta", choice.get("message")) or {})
            is_full = reason in _WINDOW_FULL or native_reason in _WINDOW_FULL
            if is_full and not (self._calls or joined(self._text).strip()):
                raise window_full()
            self._stop = _STOPS.get(reason, self._stop)
            self.finished |= bool(reason)

    def whole(self, body: Json) -> None:
        if not body.get("choices"):
            raise Rejected(body)
        message = body["choices"][0].get("message") or {}
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self.event(body)
        self.finished = True

    def _add(self, delta: Json) -> None:
        if text := _text_in(delta.get("content")) + (delta.get("refusal") or ""):
            self._text.append(text)
            self._on_text(text)
        if delta.get("refusal"):
            self._stop = "refusal"
        for name in _REASONING:
            if (reasoning := delta.get(name)) and isinstance(reasoning, str):
                self._reasoning.setdefault(name, []).append(reasoning)
        for part in delta["content"] if isinstance(delta.get("content"), list) else ():
            if isinstance(part, dict) and part.get("type") == _THINKING:
                self._add_thinking(part)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for fragment in delta.get("tool_calls") or ():
            _add_fragment(self._partial_calls, fragment)
        if function := delta.get("function_call"):
            _add_fragment(self._partial_calls, {"function": function})

    def _add_thinking(self, part: Json) -> None:
        """Mistral streams a block of thinking in pieces. A signature ends its block."""
        if not self._thoughts or "signature" in self._thoughts[-1]:
            self._thoughts.append({_THINKING: ""})
        self._thoughts[-1][_THINKING] += _text_in(part.get(_THINKING))
        if signature := part.get("signature"):
            self._thoughts[-1]["signature"] = signature

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and takes it back whole."""
        fields = {"reasoning.text": "text", "reasoning.summary": "summary"}
        field = fields.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        if field and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last |= {name: value for name, value in detail.items() if value} | {field: text}
        else:
            self._details.append(detail)

    def completion(self) -> Completion:
        calls = [ProposedCall(each.name, each.arguments, each.id) for each in self._calls]
        usage = _usage(self._usage)
        return Completion(joined(self._text), tuple(calls), self._stop, usage, self._native())

    def _native(self) -> Native | None:
        calls = self._calls
        reasoning: Json = {name: joined(bits) for name, bits in self._reasoning.items()}
        if self._details:
            reasoning.pop("reasoning", None)  # OpenRouter's details hold the same text.
            reasoning["reasoning_details"] = self._details
        if thoughts := [each for each in self._thoughts if any(each.values())]:
            reasoning[_THINKING] = thoughts
        if not (reasoning or any(call.fields for call in calls)):
            return None
        parts = reasoning, *[formatting.call_slot(**call.fields) for call in calls]
        signed = any(detail.get("signature") for detail in (*self._details, *thoughts))
        return Native(provider=self._origin, parts=parts, bound=signed)


def _text_in(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_in, content))
    if isinstance(content, dict):
        is_text = content.get("type", "text") in ("text", "output_text")
        return _text_in(content.get("text")) if is_text else ""
    return "" if content is None else str(content)


def _usage(counts: Json) -> Usage:
    read, itemised = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
    # Gemini counts thinking in the total alone.
    unlisted = max(0, (counts.get("total_tokens") or 0) - read - itemised)
    cache = counts.get("prompt_tokens_details") or {}
    output = counts.get("completion_tokens_details") or {}
    return Usage(
        input_tokens=read,
        output_tokens=itemised + unlisted,
        cached_tokens=cache.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=cache.get("cache_write_tokens") or 0,
        reasoning_tokens=output.get("reasoning_tokens") or unlisted,
    )


@dataclass
class _PartialCall:
    index: int | None
    id: str | None = None
    name: str = ""
    arguments: str = ""
    fields: Json = field(default_factory=dict)
    """Extra fields that the server expects back with the call."""

    def is_whole(self) -> bool:
        if not self.arguments.rstrip().endswith("}"):
            return False
        try:
            json.loads(self.arguments, strict=False)
        except (ValueError, RecursionError):
            return False
        return True


def _add_fragment(calls: list[_PartialCall], fragment: Json) -> None:
    """Add a fragment of a stream to the tool call that it continues, or start another call."""
    function = fragment.get("function") or {}
    new = _PartialCall(
        fragment.get("index"),
        str(fragment["id"]) if fragment.get("id") else None,
        function.get("name") or "",
        arguments_text(function.get("arguments")),
        {"extra_content": fragment["extra_content"]} if fragment.get("extra_content") else {},
    )
    alike = [each for each in calls if new.index in (None, each.index)]
    alike = [each for each in alike if new.id and each.id == new.id] or alike
    if not alike or _is_another(call := alike[-1], new):
        calls.append(new)
    elif not (new.arguments.lstrip().startswith("{") and call.is_whole()):
        _extend(call, new)
    elif (call.arguments == "{}" and not new.name) or _repeats(call, new):
        call.arguments = ""
        _extend(call, new)
    else:
        new.name = new.name or call.name
        calls.append(new)


def _is_another(call: _PartialCall, new: _PartialCall) -> bool:
    if not (call.name and new.name):
        return False
    other_id = bool(call.id and new.id and call.id != new.id)
    if new.name == call.name:
        return other_id and (not call.arguments or call.is_whole())
    return other_id or bool(call.arguments) or new.index is None


def _repeats(call: _PartialCall, new: _PartialCall) -> bool:
    """Whether a whole call has come again, or has come after an empty stand-in for it."""
    return new.id is not None and new.id == call.id and call.arguments in ("{}", new.arguments)


def _extend(call: _PartialCall, new: _PartialCall) -> None:
    call.id = call.id or new.id
    call.name += new.name if new.name != call.name else ""
    call.arguments += new.arguments
    call.fields |= new.fields


PROTOCOL = ApiProtocol("/chat/completions", write, ChatReader, _DISPENSABLE)
