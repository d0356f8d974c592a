"""Anthropic's Messages protocol."""

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.purposes import thinking_tokens
from swarmlog.projections.request import PDF, ModelCall, ModelFile, ModelMessage, ModelRequest
from swarmlog.providers.caching import (
    CACHED,
    WORTH_CACHING,
    cached_system,
    caches_conversation,
    is_caching,
)
from swarmlog.providers.conversation import Piece, conversation, pieces, user_text
from swarmlog.providers.media import encoded
from swarmlog.providers.messages_reader import FOUND, SEARCH, MessageReader
from swarmlog.providers.output import strict_schema, system_with_schema
from swarmlog.providers.wire import Json, Target, Wire, present

DEFAULT_MAX_TOKENS = 16_000
"""The protocol demands a cap. Room for thinking comes on top of this one."""

_NO_FORMAT = r"output_config|output.format|\bschema|grammar"
# Called directly, it works with every model and needs no container for code.
_WEB_SEARCH = {"type": "web_search_20260318", "name": "web_search", "allowed_callers": ["direct"]}


def write(request: ModelRequest, target: Target) -> Json:
    options, said = request.options, conversation(request.messages, target.origin)
    searches = bool(options.get("web_search"))  # Its citations and a format exclude each other.
    schema = None if searches or "output_config" in target.lacks else strict_schema(request.output)
    system = request.system if schema else system_with_schema(request)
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
    return body | _cache_marks(request, body) if is_caching(request, target) else body


def _cache_marks(request: ModelRequest, body: Json) -> Json:
    marks: Json = {}
    size = len(str(body.get("tools", "")))
    if size >= WORTH_CACHING:  # The tools stay cached when the system prompt changes.
        marks["tools"] = [*body["tools"][:-1], body["tools"][-1] | CACHED]
    if "system" in body:
        marks["system"] = cached_system(request, body["system"], size)
    return marks | CACHED if caches_conversation(request) else marks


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
    """A search that came beside a call has its result in the next reply, and either can be gone.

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
        return [_reply_block(piece) for piece in pieces(message)]
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
        return [{**result, "is_error": message.outcome != "ok"}]
    return [*map(_file_block, message.files), {"type": "text", "text": user_text(message)}]


def _file_block(file: ModelFile) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": encoded(file)}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _reply_block(piece: Piece) -> Json:
    match piece.content:
        case str(text):
            return {"type": "text", "text": text, **piece.fields}
        case ModelCall(call_id, tool, arguments):
            return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    return piece.fields


WIRE = Wire(
    "/v1/messages",
    write,
    MessageReader,
    {"output_config": _NO_FORMAT, "cache_control": "cache.control"},
)
