"""The providers that the test server stands in for, and how each one's answers differ."""

import base64
import json
import struct
import zlib
from typing import NamedTuple

import jsonschema

from tests.providers import streams


class Vendor(NamedTuple):
    model: str
    key_variable: str | None
    url_variable: str | None
    """Without one, the address is given as the option `base_url`."""
    variables: dict = {}  # noqa: RUF012


VENDORS = {
    "anthropic": Vendor("anthropic/claude-sonnet-4-6", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": Vendor("openai/gpt-5.4-mini", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "azure": Vendor("azure/gpt-5.6", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "gemini": Vendor("gemini/gemini-3.8-flash", "GEMINI_API_KEY", "GEMINI_BASE_URL"),
    "groq": Vendor("groq/openai/gpt-oss-120b", "GROQ_API_KEY", "GROQ_BASE_URL"),
    "cohere": Vendor("cohere/command-a-03-2025", "COHERE_API_KEY", "COHERE_BASE_URL"),
    "together": Vendor("together/openai/gpt-oss-120b", "TOGETHER_API_KEY", "TOGETHER_BASE_URL"),
    "openrouter": Vendor(
        "openrouter/anthropic/claude-sonnet-4.6", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"
    ),
    "deepseek": Vendor("deepseek/deepseek-flash", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"),
    "mistral": Vendor("mistral/mistral-medium-latest", "MISTRAL_API_KEY", "MISTRAL_BASE_URL"),
    "ollama": Vendor("ollama/qwen3:8b", None, "OLLAMA_HOST"),
    "bedrock": Vendor(
        "bedrock/eu.anthropic.claude-sonnet-4-6",
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        {"AWS_REGION": "eu-west-1"},
    ),
    "vertex": Vendor(
        "vertex/claude-sonnet-4-6",
        None,
        "ANTHROPIC_VERTEX_BASE_URL",
        {"CLOUD_ML_REGION": "europe-west1", "ANTHROPIC_VERTEX_PROJECT_ID": "shop"},
    ),
    "llamacpp": Vendor("openai/qwen3", None, None),
}


def too_long(vendor, protocol, tokens, limit):
    """The body of the 400 that answers a request of more tokens than the model's window."""
    invalid = {"type": "invalid_request_error"}
    if vendor == "llamacpp":
        said = f"request ({tokens} tokens) exceeds the available context size ({limit} tokens)"
        return {"error": {"code": 400, "type": "exceed_context_size_error", "message": said}}
    if vendor == "bedrock":
        return {"message": "Input is too long for requested model."}
    if protocol == "messages":
        said = f"prompt is too long: {tokens} tokens > {limit} maximum"
        return {"type": "error", "error": invalid | {"message": said}}
    if protocol == "responses":
        said = "Your input exceeds the context window of this model. Please adjust your input."
        return {"error": invalid | {"code": "context_length_exceeded", "message": said}}
    maximum = f"maximum context length is {limit} tokens. However, you requested {tokens} tokens."
    match vendor:
        case "gemini":
            said = (
                f"The input token count ({tokens}) exceeds the maximum number of tokens "
                f"allowed ({limit})."
            )
            return [{"error": {"code": 400, "status": "INVALID_ARGUMENT", "message": said}}]
        case "groq":
            said = "Please reduce the length of the messages or completion."
            return {"error": invalid | {"param": "messages", "message": said}}
        case "cohere":
            said = "too many tokens: total number of tokens in the prompt cannot exceed"
            return {"message": f"{said} {limit} - received {tokens}."}
        case "together":
            said = f"`inputs` tokens + `max_new_tokens` must be <= {limit}. Given: {tokens}"
            return {"error": invalid | {"message": f"Input validation error: {said}"}}
        case "openrouter":
            return {"error": {"code": 400, "message": f"This endpoint's {maximum}"}}
        case "mistral":
            said = f"Prompt contains {tokens} tokens, too large for model with {limit} maximum"
            return invalid | {"object": "error", "message": f"{said} context length"}
        case "deepseek":
            return {"error": invalid | {"message": f"This model's {maximum}"}}
    coded = invalid | {"code": "context_length_exceeded"}
    return {"error": coded | {"message": f"This model's {maximum}"}}


def aws_frame(event):
    """An event, as a frame of the binary stream in which Bedrock answers."""
    if event["type"] == "error":
        kinds = {":message-type": "exception", ":exception-type": event["error"]["type"]}
        payload = {"message": event["error"]["message"]}
    else:
        kinds = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (kinds | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def failed_call(say, body):
    """Groq checks a call's arguments itself. Return the body of its 400, if they do not fit."""
    tools = {each["function"]["name"]: each["function"] for each in body.get("tools", ())}
    for each in say.calls:
        try:
            jsonschema.validate(json.loads(each.arguments), tools[each.tool]["parameters"])
        except (jsonschema.ValidationError, KeyError, ValueError) as error:
            said = f"Tool call validation failed: {getattr(error, 'message', error)}"
            written = f'{{"name": "{each.tool}", "arguments": {each.arguments}}}'
            fields = {"code": "tool_use_failed", "failed_generation": written}
            return {"error": {"type": "invalid_request_error", "message": said, **fields}}
    return None


def chat_dialect(seen, events, serial):
    """Yield the events of a Chat Completions stream as this request's provider sends them."""
    vendor, body = seen.vendor, seen.body
    for event in events:
        if isinstance(event, dict) and "usage" in event:
            if vendor in ("openai", "azure") and "stream_options" not in body:
                continue
            if vendor == "gemini":
                total = streams.READ + streams.WRITTEN
                event["usage"] = {
                    "prompt_tokens": streams.READ,
                    "completion_tokens": streams.WRITTEN - streams.THOUGHT,
                    "total_tokens": total,
                }
            if vendor == "openrouter" and "cache_control" not in json.dumps(body):
                del event["usage"]["prompt_tokens_details"]
        elif isinstance(event, dict):
            _in_dialect(event["choices"][0]["delta"], vendor, body["model"], serial)
        yield event


def _in_dialect(delta, vendor, model, serial):
    if vendor not in ("deepseek", "llamacpp"):
        thought = delta.pop("reasoning_content", None)
        if thought and vendor in ("groq", "together", "openrouter", "ollama"):
            delta["reasoning"] = thought
        elif thought and vendor == "mistral":
            delta["content"] = [
                {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            ]
    for each in delta.get("tool_calls", ()):
        if "id" in each and vendor == "gemini":
            each["extra_content"] = {"google": {"thought_signature": streams.signature(serial)}}
        elif "id" in each and vendor == "mistral":
            each["id"] = f"M{serial:04}x{each['index']:03}"
        elif "id" in each and vendor == "openrouter" and "gemini" in model:
            each["id"] = f"tool_{each['function']['name']}_{each['id']:x<20}"
            detail = {"type": "reasoning.encrypted", "data": streams.signature(serial)}
            delta["reasoning_details"] = [detail | {"id": each["id"]}]
