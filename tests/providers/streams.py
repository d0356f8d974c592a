"""One scripted reply, as the events of each protocol."""

import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

HALFWAY = object()
"""Comes after the first half of the text."""

READ, CACHED, WRITTEN = 100, 60, 7
"""The tokens that every reply reports."""
CACHE_WRITE, THOUGHT = 10, 3
"""The parts of those that were written to the cache, and that went into thinking."""
_CACHE = {"cached_tokens": CACHED, "cache_write_tokens": CACHE_WRITE}

URL = "https://example.org/news"
CITATION = {
    "type": "web_search_result_location",
    "url": URL,
    "encrypted_index": "RW8=",
    "cited_text": "…",
}
ANNOTATION = {"type": "url_citation", "url": URL, "title": "News", "start_index": 0, "end_index": 1}


class Call(NamedTuple):
    tool: str
    arguments: str = ""
    id: str | None = None


def call(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


@dataclass
class Say:
    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str | None = None
    stop: Literal["end", "length", "refusal", "pause"] = "end"
    hold: threading.Event | None = None
    """Halfway through the text, wait until this is set."""
    cut: Literal["connection", "stream"] | None = None
    """Halfway through the text, drop the connection, or end the stream as if all were well."""
    search: str | None = None
    """What the provider searches the web for, before the text, which then cites the result."""
    deferred: bool = False
    """The search comes without its result."""
    found: str | None = None
    """The id of such a search, whose result opens this reply."""


def signature(serial):
    return f"c2lnbmVk+/{serial}=="


def search_blocks(serial, query):
    id = f"srvtoolu_{serial}"
    use = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": query}}
    return use, search_result(id)


def search_result(id):
    page = {"type": "web_search_result", "url": URL, "title": "News", "encrypted_content": "RXF=="}
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": [page]}


def search_item(serial, query):
    item = {"type": "web_search_call", "id": f"ws_{serial}", "status": "completed"}
    return item | {"action": {"type": "search", "query": query}}


def _words(text, event):
    words = [event(word) for word in re.findall(r"\s*\S+|\s+", text)]
    half = (len(words) + 1) // 2
    return [*words[:half], HALFWAY, *words[half:]]


def _bits(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _calls(say, prefix, serial):
    return [
        each if each.id is not None else each._replace(id=f"{prefix}_{serial}_{position}")
        for position, each in enumerate(say.calls)
    ]


def messages(say, serial):
    blocks = []
    if say.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": bit} for bit in _bits(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature(serial)})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.found:
        blocks.append((search_result(say.found), []))
    if say.search:
        use, result = search_blocks(serial, say.search)
        bits = _bits(json.dumps(use["input"]))
        deltas = [{"type": "input_json_delta", "partial_json": bit} for bit in bits]
        blocks += [(use | {"input": {}}, deltas), *([] if say.deferred else [(result, [])])]
    if say.text:
        deltas = _words(say.text, lambda word: {"type": "text_delta", "text": word})
        deltas += [{"type": "citations_delta", "citation": CITATION}] if say.search else []
        blocks.append(({"type": "text", "text": ""}, deltas))
    for each in _calls(say, "toolu", serial):
        deltas = [{"type": "input_json_delta", "partial_json": b} for b in _bits(each.arguments)]
        blocks.append(({"type": "tool_use", "id": each.id, "name": each.tool, "input": {}}, deltas))
    usage = {"input_tokens": READ - CACHED - CACHE_WRITE, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": CACHED, "cache_creation_input_tokens": CACHE_WRITE}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    yield {"type": "ping"}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            event = {"type": "content_block_delta", "index": index, "delta": delta}
            yield HALFWAY if delta is HALFWAY else event
        yield {"type": "content_block_stop", "index": index}
    ended = "tool_use" if say.calls else "end_turn"
    reason = {"end": ended, "length": "max_tokens", "pause": "pause_turn"}.get(say.stop, say.stop)
    usage = {"input_tokens": None, "output_tokens": WRITTEN}
    usage |= {"output_tokens_details": {"thinking_tokens": THOUGHT}}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def responses(say, serial):
    items = []
    if say.thinking is not None:
        summary = [{"type": "summary_text", "text": say.thinking}]
        item = {"type": "reasoning", "id": f"rs_{serial}", "summary": summary}
        items.append((item | {"encrypted_content": signature(serial)}, []))
    if say.search:
        items.append((search_item(serial, say.search), []))
    if say.text:
        cited = [ANNOTATION] if say.search else []
        content = [{"type": "output_text", "text": say.text, "annotations": cited}]
        item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
        deltas = _words(
            say.text, lambda word: {"type": "response.output_text.delta", "delta": word}
        )
        items.append((item | {"phase": "commentary" if say.calls else "final_answer"}, deltas))
    for each in _calls(say, "call", serial):
        item = {"type": "function_call", "id": f"fc_{serial}_{len(items)}", "call_id": each.id}
        kind = "response.function_call_arguments.delta"
        deltas = [{"type": kind, "delta": bit} for bit in _bits(each.arguments)]
        items.append((item | {"name": each.tool, "arguments": each.arguments}, deltas))
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, (item, deltas) in enumerate(items):
        begun = {"type": item["type"], "id": item["id"]}
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        yield from deltas
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    reason = {"end": None, "length": "max_output_tokens", "refusal": "content_filter"}[say.stop]
    status = "incomplete" if reason else "completed"
    usage = {"input_tokens": READ, "output_tokens": WRITTEN}
    usage |= {"output_tokens_details": {"reasoning_tokens": THOUGHT}}
    response = {
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [item for item, _ in items],
        "usage": usage | {"input_tokens_details": dict(_CACHE)},
    }
    yield {"type": f"response.{status}", "response": response}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def chat(say, serial):
    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=bit) for bit in _bits(say.thinking or ""))
    yield from _words(say.text, lambda word: chunk(content=word))
    for index, each in enumerate(_calls(say, "call", serial)):
        head = {"index": index, "id": each.id, "type": "function"}
        yield chunk(tool_calls=[head | {"function": {"name": each.tool, "arguments": ""}}])
        for bit in _bits(each.arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": bit}}])
    ended = "tool_calls" if say.calls else "stop"
    yield chunk({"end": ended, "length": "length", "refusal": "content_filter"}[say.stop])
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN}
    usage |= {"completion_tokens_details": {"reasoning_tokens": THOUGHT}}
    yield {"choices": [], "usage": usage | {"prompt_tokens_details": dict(_CACHE)}}
    yield "[DONE]"
