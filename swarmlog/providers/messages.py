"""Anthropic's Messages protocol."""

import json
from collections import defaultdict
from contextlib import suppress

from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.definitions.purposes import thinking_tokens
from swarmlog.events.values import NO_USAGE, Native, StopReason, Usage
from swarmlog.projections.request import PDF, ModelCall, ModelFile, ModelMessage, ModelRequest
from swarmlog.providers import formatting
from swarmlog.providers.failures import window_full
from swarmlog.providers.formatting import CACHED, GAP, WORTH_CACHING, Piece
from swarmlog.providers.protocol import (
    ApiProtocol,
    Json,
    OnText,
    RequestTarget,
    arguments_text,
    joined,
    present,
)

DEFAULT_MAX_TOKENS = 16_000
"""The protocol demands a cap. Room for thinking comes on top of this one."""

_DISPENSABLE = {
    "output_config": r"output_config|output.format|\bschema|grammar",
    "cache_control": "cache.control",
}
# A direct web search works with every model, and needs no container for code.
_WEB_SEARCH = {"type": "web_search_20260318", "name": "web_search", "allowed_callers": ["direct"]}

SEARCH, FOUND = "server_tool_use", "web_search_tool_result"
_STOPS: dict[str | None, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


def write(request: ModelRequest, target: RequestTarget) -> Json:
    options, said = request.options, formatting.conversation(request.messages, target.origin)
    searches = bool(options.get("web_search"))  # Its citations and a format exclude each other.
    takes_format = not searches and "output_config" not in target.lacks
    schema = formatting.strict_schema(request.output) if takes_format else None
    system = request.system if schema else formatting.system_with_schema(request)
    output = present(
        format=schema and {"type": "json_schema", "schema": schema},
        effort=options.get("reasoning_effort"),
    )
    body = present(
        model=target.model,
        stream=True,
        system=system if system.strip() else None,
        messages=_with_whole_searches(_messages(said), searches),
        max_tokens=options.get("max_tokens", DEFAULT_MAX_TOKENS + thinking_tokens(options)),
        stop_sequences=options.get("stop"),
        output_config=output or None,
        **{name: options.get(name) for name in ("temperature", "top_p", "top_k", "thinking")},
        **_tools(request, said),
    )
    is_caching = formatting.is_caching(request, target)
    return body | _cache_marks(request, body, target) if is_caching else body


def _cache_marks(request: ModelRequest, body: Json, target: RequestTarget) -> Json:
    marks: Json = {}
    size = len(str(body.get("tools", "")))
    if size >= WORTH_CACHING:  # The tools stay cached when the system prompt changes.
        marks["tools"] = [*body["tools"][:-1], body["tools"][-1] | CACHED]
    if "system" in body:
        marks["system"] = formatting.cached_system(request, body["system"], size)
    if not formatting.caches_conversation(request):
        return marks
    if not target.endpoint.cloud:
        return marks | CACHED
    *earlier, last = body["messages"]  # The clouds take a mark on a block, but not on the request.
    content = [*last["content"][:-1], last["content"][-1] | CACHED]
    return marks | {"messages": [*earlier, last | {"content": content}]}


def _tools(request: ModelRequest, said: list[ModelMessage]) -> Json:
    searches = request.options.get("web_search")
    if searches and any(tool["name"] == _WEB_SEARCH["name"] for tool in request.tools):
        raise ProviderError("The agent has a tool 'web_search', as the provider's own is named.")
    if request.tools or searches:
        tools = [
            present(
                name=tool["name"],
                description=tool["description"] or None,
                input_schema=tool["parameters"],
            )
            for tool in request.tools
        ]
        tools += [_WEB_SEARCH] if searches else []
        single = {"type": "auto", "disable_parallel_tool_use": True}
        return {"tools": tools, "tool_choice": single if request.max_tool_calls == 1 else None}
    # Calls in the history are refused by some hosts unless the request defines tools.
    called = sorted({call.tool for message in said for call in message.calls})
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in called]
    return {"tools": tools, "tool_choice": {"type": "none"}} if tools else {}


def _messages(said: list[ModelMessage]) -> list[Json]:
    messages: list[Json] = []
    for message in said:
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _blocks(message)
    return messages


def _with_whole_searches(messages: list[Json], searches: bool) -> list[Json]:
    """Drop web searches without a result, and results without a search.

    A search that came beside a tool call has its result in the next reply, and either may have been
    trimmed.

    Only one that the provider is about to run may stand alone.
    """
    blocks = [block for message in messages for block in message["content"]]
    asked = {block["id"] for block in blocks if block["type"] == SEARCH}
    found = {block["tool_use_id"] for block in blocks if block["type"] == FOUND}
    if searches and all(block["type"] == "tool_result" for block in messages[-1]["content"]):
        found |= {block["id"] for block in messages[-2]["content"] if block["type"] == SEARCH}
    halves = asked ^ found
    for message in messages if halves else ():
        message["content"] = [
            each
            for each in message["content"]
            if each.get("tool_use_id", each.get("id")) not in halves
        ]
    return messages


def _blocks(message: ModelMessage) -> list[Json]:
    if message.role == "assistant":
        return [_reply_block(piece) for piece in formatting.pieces(message)]
    if message.role == "tool":
        blocks = [{"type": "text", "text": message.text}, *map(_file_block, message.files)]
        content = blocks if message.files else message.text
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
        return [{**result, "is_error": message.outcome != "ok"}]
    text = {"type": "text", "text": formatting.user_text(message)}
    return [*map(_file_block, message.files), text]


def _file_block(file: ModelFile) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": formatting.encoded(file)}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _reply_block(piece: Piece) -> Json:
    match piece.content:
        case str(text):
            return {"type": "text", "text": text, **piece.fields}
        case ModelCall(call_id, tool, arguments):
            return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    return piece.fields


class MessageReader:
    def __init__(self, origin: str, on_text: OnText) -> None:
        self.finished = False
        self._origin, self._on_text = origin, on_text
        self._blocks: dict[int, Json] = {}
        self._deltas: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._usage: Json = {}
        self._stop: str | None = None
        self._gathered: list[Json] = []
        """The finished blocks of the requests so far."""
        self._spent = NO_USAGE

    def event(self, event: Json) -> None:
        index = event.get("index", 0)
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                self._start(index, event["content_block"])
            case "content_block_delta":
                for field, piece in event["delta"].items():
                    if field != "type" and isinstance(piece, str):
                        self._deltas[index][field].append(piece)
                if citation := event["delta"].get("citation"):
                    block = self._blocks.setdefault(index, {"type": "text"})
                    block["citations"] = [*(block.get("citations") or ()), citation]
                if text := event["delta"].get("text"):
                    self._blocks.setdefault(index, {"type": "text"})
                    self._on_text(text)
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                self._count(event)
                self.finished |= bool(self._stop)
            case "message_stop":
                self.finished = True

    def whole(self, body: Json) -> None:
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._count(body)
        self._stop, self.finished = body.get("stop_reason"), True

    def _start(self, index: int, block: Json) -> None:
        before = [*self._gathered, *self._blocks.values()]
        if _starts_a_paragraph(block, before):
            self._on_text(GAP)
        self._blocks[index] = block
        if text := block.get("text"):
            self._on_text(text)

    def _count(self, holder: Json) -> None:
        self._usage |= present(**holder.get("usage") or {})

    def _gather(self) -> None:
        for index, block in self._blocks.items():
            for field, deltas in self._deltas[index].items():
                block[field] = joined([block.get(field) or "", *deltas])
            if block["type"] == SEARCH and (written := block.pop("partial_json", "")):
                with suppress(ValueError):  # One that was cut has no result, and is not sent back.
                    block["input"] = json.loads(written)
            self._gathered.append(block)
        self._spent += _usage(self._usage)
        self._blocks, self._usage = {}, {}
        self._deltas.clear()

    def continuation(self, body: Json) -> Json | None:
        if self._stop != "pause_turn":
            return None
        self._gather()
        self.finished = False
        said = [b for b in self._gathered if b["type"] != "text" or (b.get("text") or "").strip()]
        so_far = [{"role": "assistant", "content": said}] if said else []
        return body | {"messages": [*body["messages"], *so_far]}

    def completion(self) -> Completion:
        self._gather()
        if self._stop == "schema_enforcement_failed":
            return Completion("It did not fit its schema.", stop="invalid", usage=self._spent)
        texts, calls, parts, is_signed = [], [], [], False
        for place, block in enumerate(self._gathered):
            if _starts_a_paragraph(block, self._gathered[:place]):
                texts.append(GAP)
                parts.append(formatting.text_slot(GAP))  # A blank slot is not sent back.
            if block["type"] == "text":
                texts.append(block.get("text") or "")
                cited = present(citations=block.get("citations") or None)
                parts.append(formatting.text_slot(texts[-1], **cited))
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or arguments_text(block.get("input"))
                calls.append(ProposedCall(block.get("name") or "", arguments, block.get("id")))
                parts.append(formatting.call_slot())
            elif block["type"] in (SEARCH, FOUND):
                parts.append(block)
            elif block.get("signature") or block["type"] == "redacted_thinking":
                parts.append(block)  # Thinking that was cut has no signature, and would be refused.
                is_signed = True
        if self._stop == "model_context_window_exceeded" and not (calls or "".join(texts).strip()):
            raise window_full()
        native = None
        if any("slot" not in part for part in parts):
            native = Native(provider=self._origin, parts=tuple(parts), bound=is_signed)
        stop = _STOPS.get(self._stop, "end")
        return Completion("".join(texts), tuple(calls), stop, self._spent, native)


def _starts_a_paragraph(block: Json, before: list[Json]) -> bool:
    """Return whether a text block follows a search, where the reply has no separator."""
    kinds = [each["type"] for each in before if each["type"] in ("text", FOUND)]
    return block["type"] == "text" and kinds[-1:] == [FOUND] and "text" in kinds


def _usage(counts: Json) -> Usage:
    cached = counts.get("cache_read_input_tokens", 0)
    written = counts.get("cache_creation_input_tokens", 0)
    return Usage(
        input_tokens=counts.get("input_tokens", 0) + cached + written,
        output_tokens=counts.get("output_tokens", 0),
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens") or 0,
    )


PROTOCOL = ApiProtocol("/v1/messages", write, MessageReader, _DISPENSABLE)
