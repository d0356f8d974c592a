"""A reply in Anthropic's Messages protocol, which may take several requests."""

import json
from collections import defaultdict
from contextlib import suppress

from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events.values import NO_USAGE, Native, StopReason, Usage
from swarmlog.providers.conversation import GAP, call_slot, text_slot
from swarmlog.providers.failures import window_full
from swarmlog.providers.wire import Json, OnText, arguments_text, joined, present

SEARCH, FOUND = "server_tool_use", "web_search_tool_result"
_STOPS: dict[str | None, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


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
                parts.append(text_slot(GAP))  # A blank slot is not sent back.
            if block["type"] == "text":
                texts.append(block.get("text") or "")
                parts.append(
                    text_slot(texts[-1], **present(citations=block.get("citations") or None))
                )
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or arguments_text(block.get("input"))
                calls.append(ProposedCall(block.get("name") or "", arguments, block.get("id")))
                parts.append(call_slot())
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
    """Nothing in the reply parts the text before a search from the text after it."""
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
