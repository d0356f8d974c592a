"""What the providers refuse in a request. The fields that exist are read from their SDKs."""

import base64
import json
import re
from datetime import date
from functools import cache
from io import BytesIO
from itertools import pairwise


class Refused(Exception):
    pass


def need(condition, complaint):
    if not condition:
        raise Refused(complaint)


def fault(seen, signed):
    """Why a provider would answer 400, or None. `signed` has what each signature was given for."""
    body = seen.body
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        need(body["model"] and body["stream"] is True, "model and stream are required")
        unknown = body.keys() - (_VENDOR_FIELDS.get(seen.vendor) or _fields(seen.protocol))
        if seen.headers.get("anthropic-version") == "2023-06-01":
            unknown -= _SAMPLING
        need(not unknown, f"unknown fields {unknown}")
        need(None not in body.values(), "a field is null")
        need(body.get("tools") != [], "tools is empty")
        need("tools" in body or not body.keys() & _WITH_TOOLS, "a choice of tools without tools")
        {"messages": _messages, "responses": _responses, "chat": _chat}[seen.protocol](seen, signed)
        if seen.protocol == "chat" and seen.vendor in _CHAT_RULES:
            _CHAT_RULES[seen.vendor](body, signed)
    except (Refused, LookupError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return None


_WITH_TOOLS = {"tool_choice", "parallel_tool_calls"}
_SAMPLING = {"temperature", "top_p", "top_k"}
_BASIC = {"model", "messages", "stream", "temperature", "top_p", "max_tokens", "stop", "tools"}
_BASIC |= {"tool_choice", "response_format", "reasoning_effort"}
_BASIC |= {"presence_penalty", "frequency_penalty"}
_VENDOR_FIELDS = {
    "mistral": _BASIC | {"random_seed", "parallel_tool_calls"},
    "ollama": _BASIC | {"seed", "stream_options"},
    "deepseek": _BASIC | {"thinking", "stream_options"},
}
"""Mistral's are among those of its SDK, and the others among those of their documentation."""
_OLD_VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}


def cloud_fault(seen):
    """What Bedrock and Vertex refuse, beside what Anthropic does."""
    body = seen.body
    try:
        need(body["anthropic_version"] in ("2026-10-21", _OLD_VERSIONS[seen.vendor]), "version")
        need(not body.keys() & {"model", "cache_control"}, "extra inputs are not permitted")
        need(body.get("stream") is (True if seen.vendor == "vertex" else None), "stream")
        need(all("input_schema" in each for each in body.get("tools", ())), "an unknown tool type")
    except (Refused, LookupError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def as_messages(seen, model):
    """A request to a cloud, as the request to Anthropic that it stands for."""
    body = seen.body | {"model": model, "stream": True}
    version = body.pop("anthropic_version", None)
    headers = {"anthropic-version": "2023-06-01" if version in _OLD_VERSIONS.values() else version}
    return seen._replace(body=body, headers=seen.headers | headers)


@cache
def _fields(protocol):
    if protocol == "messages":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return set(MessageCreateParamsStreaming.__annotations__)
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    if protocol == "chat":
        return set(CompletionCreateParamsStreaming.__annotations__)
    return set(ResponseCreateParamsStreaming.__annotations__)


def _only(item, *fields):
    need(item.keys() <= set(fields), f"unknown fields {item.keys() - set(fields)}")


def _name(name):
    need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"invalid tool name {name!r}")


def _tool(tool, schema):
    _name(tool["name"])
    need(tool[schema]["type"] == "object", "a tool's parameters must be an object")


def _strict(schema):
    _only(
        schema,
        *["type", "description", "enum", "anyOf", "items", "properties", "required"],
        _CLOSED,
    )
    need(("type" in schema) != ("anyOf" in schema), "a schema needs a type or anyOf")
    inner = [*schema.get("anyOf", ()), *schema.get("properties", {}).values()]
    if schema.get("type") == "object":
        need(schema[_CLOSED] is False, "an object must be closed")
        need(schema["required"] == list(schema["properties"]), "every field must be required")
    for each in [schema["items"]] if schema.get("type") == "array" else inner:
        _strict(each)


_CLOSED = "additionalProperties"


class _Pairs:
    """Each call has one result, before anything else is said."""

    def __init__(self, id_pattern=r"[A-Za-z0-9_-]{1,40}"):
        self.open, self.used, self._id_pattern = set(), set(), id_pattern

    def call(self, id, name):
        need(re.fullmatch(self._id_pattern, id), f"invalid call id {id!r}")
        need(id not in self.used, f"call id {id} is repeated")
        _name(name)
        self.open.add(id)
        self.used.add(id)

    def result(self, id, content):
        need(id in self.open, f"result {id} answers no call")
        need(content, "a result is empty")
        self.open.remove(id)

    def settled(self):
        need(not self.open, f"calls {self.open} have no result")


def _messages(seen, signed):
    body, pairs = seen.body, _Pairs()
    need(seen.headers["anthropic-version"] in ("2023-06-01", "2026-10-21"), "unknown version")
    if body["model"].startswith("claude-sonnet-5-5"):
        need(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool choice")
    need(body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens is low")
    last = body["messages"][-1]
    is_paused = any(block["type"] == "server_tool_use" for block in last["content"])
    need(body["messages"][0]["role"] == "user" and (last["role"] == "user" or is_paused), "prefill")
    need(json.dumps(body).count('"cache_control":') <= 4, "too many cache breakpoints")
    need(len(json.dumps(body)) <= 32_000_000, "the request is too large")
    _searches(body)
    for tool in body.get("tools", ()):
        if tool.get("type") == "web_search_20260318":
            from anthropic.types import WebSearchTool20260318Param

            _only(tool, *WebSearchTool20260318Param.__annotations__)
        else:
            _tool(tool, "input_schema")
    if shape := body.get("output_config", {}).get("format"):
        _strict(shape["schema"])
    for position, message in enumerate(body["messages"]):
        need(message["role"] in ("user", "assistant") and message["content"], "invalid message")
        if message["role"] == "assistant":
            pairs.settled()
            need("thinking" not in message["content"][-1]["type"], "a reply ends with thinking")
        for block in message["content"]:
            if block["type"] == "tool_use":
                need("tools" in body and isinstance(block["input"], dict), "invalid tool_use")
                pairs.call(block["id"], block["name"])
            elif block["type"] == "tool_result":
                pairs.result(block["tool_use_id"], block["content"])
                _result_blocks(block)
            elif block["type"] == "thinking":
                _thinking(block, body | {"messages": body["messages"][:position]}, signed)
            elif block["type"] not in ("redacted_thinking", *_SEARCH_BLOCKS):
                need(block["type"] in ("text", "image", "document"), "unknown block")
                if source := block.get("source"):
                    need(block["type"] == "document" or len(source["data"]) <= 5 * 2**20, "large")
                    _file(block["type"], f"data:{source['media_type']};base64,{source['data']}")
                need(block["type"] != "text" or block["text"].strip(), "blank text")
                if message["role"] == "user":
                    pairs.settled()
    pairs.settled()


def _result_blocks(result):
    from anthropic.types import ImageBlockParam, TextBlockParam

    for block in result["content"] if isinstance(result["content"], list) else ():
        _only(
            block,
            *{"text": TextBlockParam, "image": ImageBlockParam}[block["type"]].__annotations__,
        )
        if source := block.get("source"):
            need(not result.get("is_error"), "an error can hold only text")
            _file("image", f"data:{source['media_type']};base64,{source['data']}")


def _output_parts(output):
    from openai.types.responses import ResponseInputImageContentParam, ResponseInputTextContentParam

    kinds = {
        "input_text": ResponseInputTextContentParam,
        "input_image": ResponseInputImageContentParam,
    }
    for part in output if isinstance(output, list) else ():
        _only(part, *kinds[part["type"]].__annotations__)
        if part["type"] == "input_image":
            _file("image", part["image_url"])


_SEARCH_BLOCKS = ("server_tool_use", "web_search_tool_result")


def _searches(body):
    """A search has its result, unless the provider is about to run it."""
    open = {}
    for position, message in enumerate(body["messages"]):
        for block in message["content"]:
            if block["type"] == "server_tool_use":
                _only(block, "type", "id", "name", "input")
                open[block["id"]] = position
            elif block["type"] == "web_search_tool_result":
                need(open.pop(block["tool_use_id"], None), "a search result answers no search")
    for position in open.values():
        later = [block for each in body["messages"][position + 1 :] for block in each["content"]]
        need(all(block["type"] == "tool_result" for block in later), "a search has no result")


def _file(kind, url):
    from PIL import Image

    media_type, data = re.fullmatch(r"data:([\w/]+);base64,(.*)", url).groups()
    data = base64.b64decode(data, validate=True)
    if kind == "document":
        return need(media_type == "application/pdf" and data.startswith(b"%PDF"), "not a PDF")
    with Image.open(BytesIO(data)) as image:
        need(image.get_format_mimetype() == media_type, "the image is not of its media type")
        need(max(image.size) <= 2000, "the image has too many pixels")
        need(not getattr(image, "is_animated", False), "the image is animated")
    return None


def _thinking(block, before, signed):
    _only(block, "type", "thinking", "signature")
    thought, asked = signed[block["signature"]]
    if asked["messages"][-1]["role"] == "assistant":  # It came after a pause.
        asked = asked | {"messages": asked["messages"][:-1]}
    need(block["thinking"] == thought, "a thinking block was modified")
    for name in ("model", "system", "tools", "messages"):
        then, now = (_unmarked(each.get(name)) for each in (asked, before))
        need(then == now, f"{name} changed before a thinking block")


def _unmarked(part):
    """A cache mark is no content: a conversation moves it to its end with each request."""
    if isinstance(part, dict):
        return {name: _unmarked(each) for name, each in part.items() if name != "cache_control"}
    return list(map(_unmarked, part)) if isinstance(part, list) else part


def _responses(seen, signed):
    body, pairs = seen.body, _Pairs()
    need(body["store"] is False, "the conversation would be stored")
    for tool in body.get("tools", ()):
        if tool == {"type": "web_search"}:
            continue
        _tool(tool, "parameters")
        if tool.get("strict", True):
            _strict(tool["parameters"])
    if "text" in body:
        _strict(body["text"]["format"]["schema"])
    reasoned = False
    for item, after in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item["type"] == "reasoning":
            thought, _ = signed[item["encrypted_content"]]
            need(item["summary"][0]["text"] == thought, "reasoning was modified")
            need("id" in after, "reasoning came without the item that follows it")
        elif item["type"] == "web_search_call":
            need(item["id"] and item["action"] and item["status"], "invalid web_search_call")
            continue
        elif item["type"] == "function_call":
            json.loads(item["arguments"])
            pairs.call(item["call_id"], item["name"])
        elif item["type"] == "function_call_output":
            pairs.result(item["call_id"], item["output"])
            _output_parts(item["output"])
        elif item["role"] == "assistant":
            need(all(part["type"] == "output_text" for part in item["content"]), "invalid content")
        else:
            need(item["role"] in ("user", "developer"), "unknown role")
            need(all(part["type"].startswith("input_") for part in item["content"]), "invalid part")
            for part in item["content"]:
                if part["type"] == "input_image":
                    _file(part["detail"] and "image", part["image_url"])
                elif part["type"] == "input_file":
                    _file(part["filename"] and "document", part["file_data"])
            pairs.settled()
        reasoned = "id" in item and (reasoned or item["type"] == "reasoning")
        need(reasoned or "id" not in item, "an item came without its reasoning")
    pairs.settled()


def _chat(seen, signed):
    body, pairs = seen.body, _Pairs(r"[\w-]+") if seen.vendor == "openrouter" else _Pairs()
    for tool in body.get("tools", ()):
        _tool(tool["function"], "parameters")
    if "response_format" in body:
        _strict(body["response_format"]["json_schema"]["schema"])
    last = None
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            _only(message, "role", "content", "tool_call_id")
            pairs.result(message["tool_call_id"], message["content"])
            parts = message["content"] if isinstance(message["content"], list) else ()
            need(all(part["type"] == "text" for part in parts), "a result can hold only text")
        else:
            pairs.settled()
            _only(message, "role", "content", "tool_calls", *_REASONING.get(seen.vendor, ()))
            need(role in ("user", "assistant") or last is None, "a late system message")
            need(role != last, "roles must take turns")
            need(message["content"] or message["tool_calls"], "an empty message")
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] == "image_url":
                _file("image", part["image_url"]["url"])
            elif part["type"] == "file":
                _file(part["file"]["filename"] and "document", part["file"]["file_data"])
            elif (part["type"], seen.vendor, role) == ("thinking", "mistral", "assistant"):
                _only(part, "type", "thinking", "signature", "closed")  # Its SDK's `ThinkChunk`
                need(all(each["type"] == "text" for each in part["thinking"]), "invalid thinking")
            else:
                need(part["type"] == "text" and part["text"], "invalid part")
                _only(
                    part, "type", "text", *["cache_control"] * (seen.vendor in (None, "openrouter"))
                )
        for each in message.get("tool_calls", ()):
            json.loads(each["function"]["arguments"])
            pairs.call(each["id"], each["function"]["name"])
        if body["model"].startswith("gemini") and "tool_calls" in message:
            need(
                message["tool_calls"][0]["extra_content"]["google"]["thought_signature"], "unsigned"
            )
        last = role
    pairs.settled()


_REASONING = {
    None: ("reasoning_content", "reasoning", "reasoning_details"),
    "deepseek": ("reasoning_content",),
    "llamacpp": ("reasoning_content",),
    "groq": ("reasoning",),
    "ollama": ("reasoning",),
    "together": ("reasoning",),
    "openrouter": ("reasoning", "reasoning_details"),
}
"""The fields in which each provider takes a reply's reasoning back."""


def _replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def _openai_chat(body, signed):
    need("max_tokens" not in body, "use max_completion_tokens")
    if "tools" in body and re.match(r"gpt-(5\.[4-9]|[6-9])", body["model"]):
        need(body.get("reasoning_effort") == "none", "tools need /responses, or no reasoning")


def _azure_chat(body, signed):
    need("max_tokens" not in body, "use max_completion_tokens")
    if "tools" in body and re.match(r"gpt-(5\.[6-9]|[6-9])", body["model"]):
        need(body.get("reasoning_effort") == "none", "tools need /responses, or no reasoning")


def _gemini_chat(body, signed):
    for reply in _replies(body):
        for each in reply.get("tool_calls", ())[:1]:
            signature = each["extra_content"]["google"]["thought_signature"]
            need(signature in (*signed, "skip_thought_signature_validator"), "a wrong signature")


def _openrouter_chat(body, signed):
    need(json.dumps(body).count('"cache_control":') <= 4, "too many cache breakpoints")
    for reply in _replies(body):
        ids = {each["id"] for each in reply.get("tool_calls", ())}
        named = {each["id"] for each in reply.get("reasoning_details", ()) if each.get("id")}
        need(named <= ids, "reasoning_details names no call of its message")


def _mistral_chat(body, signed):
    roles = [each["role"] for each in body["messages"]]
    need(("tool", "user") not in pairwise(roles), "unexpected role 'user' after role 'tool'")
    need(roles[-1] in ("user", "tool"), "the last role must be user or tool")
    for reply in _replies(body):
        for each in reply.get("tool_calls", ()):
            need(re.fullmatch("[a-zA-Z0-9]{9}", each["id"]), "a call id must have 9 characters")


def _deepseek_chat(body, signed):
    need(body.get("response_format", {}).get("type") != "json_schema", "this type is unavailable")
    if "tools" in body:
        need(all("reasoning_content" in each for each in _replies(body)), "no reasoning_content")


def _cohere_chat(body, signed):
    need(not body.keys() & {"stream_options", "parallel_tool_calls"}, "an unsupported field")


_CHAT_RULES = {
    "openai": _openai_chat,
    "azure": _azure_chat,
    "gemini": _gemini_chat,
    "openrouter": _openrouter_chat,
    "deepseek": _deepseek_chat,
    "mistral": _mistral_chat,
    "cohere": _cohere_chat,
}


def refusal(seen):
    """Return the status and words that refuse a well-formed request for its model, or None."""
    model = seen.body["model"]
    last_day = ENDS.get(seen.vendor, {}).get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model))
    if last_day and last_day < date.today():
        return 404, f"The model `{model}` does not exist or you do not have access to it."
    if model.startswith("claude-sonnet-5-5") and (fields := seen.body.keys() & _SAMPLING):
        return 400, f"`{min(fields)}` is deprecated for this model."
    return None


ENDS = {
    "anthropic": {"claude-sonnet-4-5": date(2026, 11, 30), "claude-3-opus": date(2026, 1, 5)},
    "openai": {
        **dict.fromkeys(["gpt-4", "gpt-3.5-turbo"], date(2026, 10, 23)),
        **dict.fromkeys(["gpt-5", "gpt-5-mini", "o3"], date(2026, 12, 11)),
        **dict.fromkeys(["gpt-4o", "gpt-4o-mini"], date(2027, 1, 14)),
    },
}


def transcription_fault(form):
    from openai.types.audio.transcription_create_params import TranscriptionCreateParamsBase

    extensions = ("flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm")
    try:
        _only(form, *TranscriptionCreateParamsBase.__annotations__)
        name, data = form["file"]
        need(form["model"] and name.rpartition(".")[2] in extensions, "unsupported file format")
        need(0 < len(data) <= 25 * 2**20, "the file's size is out of bounds")
    except (Refused, LookupError) as error:
        return f"{type(error).__name__}: {error}"
    return None
