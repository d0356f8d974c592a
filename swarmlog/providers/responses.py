"""OpenAI's Responses protocol, with nothing stored at the provider."""

from dataclasses import dataclass, field

from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.events.values import Native, StopReason, Usage
from swarmlog.projections.request import PDF, ModelCall, ModelFile, ModelMessage, ModelRequest
from swarmlog.providers import formatting
from swarmlog.providers.failures import Rejected
from swarmlog.providers.formatting import GAP, Piece
from swarmlog.providers.protocol import (
    ApiProtocol,
    Json,
    OnText,
    ReplyReader,
    RequestTarget,
    arguments_text,
    joined,
    present,
)


def write(request: ModelRequest, target: RequestTarget) -> Json:
    options, said = request.options, formatting.conversation(request.messages, target.origin)
    schema = None if "text" in target.lacks else formatting.strict_schema(request.output)
    shape = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
    # `strict` is on by default, and makes every optional parameter a required one.
    tools = [{"type": "function", **tool, "strict": False} for tool in request.tools]
    effort = options.get("reasoning_effort")
    return present(
        model=target.model,
        stream=True,
        store=False,
        include=None if "include" in target.lacks else ["reasoning.encrypted_content"],
        instructions=(request.system if schema else formatting.system_with_schema(request)) or None,
        input=[item for message in said for item in _items(message)],
        tools=[*tools, {"type": "web_search"}] if options.get("web_search") else tools or None,
        parallel_tool_calls=False if tools and request.max_tool_calls == 1 else None,
        text=schema and {"format": shape},
        reasoning={"effort": effort} if effort else None,
        max_output_tokens=options.get("max_tokens"),
        temperature=options.get("temperature"),
        top_p=options.get("top_p"),
    )


def _items(message: ModelMessage) -> list[Json]:
    if message.role == "assistant":
        items = [_reply_item(piece) for piece in formatting.pieces(message)]
        while items[-1]["type"] == "reasoning":  # A trailing reasoning item is refused.
            items.pop()
        return items
    if message.role == "tool":
        parts = [{"type": "input_text", "text": message.text}, *map(_file_part, message.files)]
        output = parts if message.files else message.text
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
    role = "developer" if message.role == "system" else "user"
    text = {"type": "input_text", "text": formatting.own_text(message)}
    content = [*map(_file_part, message.files), text]
    return [{"type": "message", "role": role, "content": content}]


def _file_part(file: ModelFile) -> Json:
    if file.media_type == PDF:
        return {"type": "input_file", **formatting.pdf_fields(file)}
    return {"type": "input_image", "image_url": formatting.data_url(file), "detail": "auto"}


def _reply_item(piece: Piece) -> Json:
    match piece.content:
        case str(text):
            fields = dict(piece.fields)
            cited = fields.pop("annotations", [])
            content = [{"type": "output_text", "text": text, "annotations": cited}]
            item = {"type": "message", "role": "assistant", "status": "completed"}
            return {**item, "content": content, **fields}
        case ModelCall(call_id, tool, arguments):
            item = {"type": "function_call", "call_id": call_id, "name": tool}
            return {**item, "arguments": arguments_text(arguments), **piece.fields}
    return piece.fields


class ResponseReader(ReplyReader):
    def __init__(self, origin: str, on_text: OnText) -> None:
        self.finished = False
        self._origin, self._on_text = origin, on_text
        self._items: list[_Streamed] = []
        self._response: Json = {}
        self._current_message: _Streamed | None = None

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._add_text(self._open(event, "message"), event["delta"])
            case "response.output_item.added":
                self._items.append(_Streamed(event["item"], event.get("output_index")))
            case "response.function_call_arguments.delta":
                self._open(event, "function_call").deltas.append(event["delta"])
            case "response.output_item.done":
                streamed = self._open(event, event["item"]["type"])
                streamed.item, streamed.is_done = event["item"], True
            case "response.completed" | "response.incomplete":
                self._response, self.finished = event.get("response") or {}, True
            case "response.failed":
                raise Rejected(event["response"].get("error"))
            case "error":
                raise Rejected(event)

    def whole(self, body: Json) -> None:
        if "output" not in body:
            raise ProviderError("The answer holds no output. Check the address.")
        self._response, self.finished = body, True

    def _open(self, event: Json, kind: str) -> "_Streamed":
        """Return the item that an event belongs to. Some servers announce none, or give no ids."""
        id = event.get("item_id") or event.get("item", {}).get("id")
        index, unfinished = event.get("output_index"), []
        for each in self._items:
            if each.item["type"] == kind and not each.is_done:
                if id and each.item.get("id") == id:
                    return each
                unfinished.append(each)
        for each in reversed(unfinished):
            is_unnamed = not (id and each.item.get("id"))
            if is_unnamed if None in (index, each.index) else index == each.index:
                return each
        self._items.append(_Streamed(present(type=kind, id=id), index))
        return self._items[-1]

    def _add_text(self, message: "_Streamed", text: str) -> None:
        """Commentary is held back, since a final answer may yet take its place."""
        message.deltas.append(text)
        if message.item.get("phase") != "commentary":
            self._on_text(text if self._current_message in (None, message) else GAP + text)
            self._current_message = message

    def completion(self) -> Completion:
        items = _merged(self._items, self._response.get("output") or [])
        reasoned = any(item.get("encrypted_content") for item in items)
        has_answer = any(
            item.get("phase") == "final_answer" and _message_text(item) for item in items
        )
        texts: list[str] = []
        calls, parts = [], []
        for item in items:
            # An id ties an item to its reasoning, and is refused without it.
            fields = present(id=item.get("id") if reasoned else None, phase=item.get("phase"))
            if item["type"] == "message":
                text, fields = _message_text(item), fields | _cited(item)
                if has_answer and item.get("phase") == "commentary":
                    parts += [_reply_item(Piece(text, fields))] if text.strip() else []
                    continue
                if text and any(texts):
                    texts.append(GAP)
                    parts.append(formatting.text_slot(GAP))  # A blank slot is not sent back.
                texts.append(text)
                parts.append(formatting.text_slot(text, **fields))
            elif item["type"] == "function_call":
                arguments = arguments_text(item.get("arguments"))
                calls.append(ProposedCall(item.get("name") or "", arguments, item.get("call_id")))
                parts.append(formatting.call_slot(**fields))
            elif item.get("encrypted_content") or item["type"] == "web_search_call":
                parts.append(item)
        native = None
        if any("slot" not in part or part["fields"] for part in parts):
            native = Native(provider=self._origin, parts=tuple(parts))
        usage = _usage(self._response.get("usage") or {})
        return Completion("".join(texts), tuple(calls), _stop(self._response, items), usage, native)


@dataclass(eq=False)
class _Streamed:
    """An item of the output, as far as the stream has told of it."""

    item: Json
    index: int | None
    deltas: list[str] = field(default_factory=list)
    is_done: bool = False

    def gathered(self) -> Json:
        if self.is_done or not (text := joined(self.deltas)):
            return self.item
        if self.item["type"] == "message":
            return self.item | {"content": [{"text": text}]}
        return self.item | {"arguments": text}


def _merged(streamed: list[_Streamed], final: list[Json]) -> list[Json]:
    """Either the stream or the final response may lack an item, so the two are paired by id.

    Where ids are missing or differ, as through some proxies, items of one type pair in order.
    """
    by_id = {_id(item): place for place, item in enumerate(final) if _id(item)}
    places = [by_id.get(_id(each.item)) for each in streamed]
    unpaired = [place for place in range(len(final)) if place not in places]
    slots = [[item] for item in final]
    before: list[Json] = []
    last = None
    for given, place in zip(streamed, places, strict=True):
        item, is_whole = given.gathered(), given.is_done
        if place is None:
            place = next((each for each in unpaired if _are_alike(final[each], item)), None)
            unpaired = [each for each in unpaired if each != place]
        if place is not None:
            last = place
            slots[place][0] = item if is_whole else final[place]
        elif is_whole or _message_text(item) or (item.get("name") and item.get("arguments")):
            (before if last is None else slots[last]).append(item)
    return [*before, *(item for slot in slots for item in slot)]


def _id(item: Json) -> str | None:
    return item.get("call_id") or item.get("id")


def _are_alike(one: Json, other: Json) -> bool:
    differ = any(one.get(n) and other.get(n) and one[n] != other[n] for n in ("phase", "call_id"))
    return one["type"] == other["type"] and not differ


def _cited(message: Json) -> Json:
    cited = [
        each for part in message.get("content") or () for each in part.get("annotations") or ()
    ]
    return {"annotations": cited} if cited else {}


def _message_text(item: Json) -> str:
    parts = item.get("content") or () if item["type"] == "message" else ()
    return joined(part.get("text") or part.get("refusal") or "" for part in parts)


def _stop(response: Json, items: list[Json]) -> StopReason:
    reason = (response.get("incomplete_details") or {}).get("reason")
    content = [part for item in items for part in item.get("content") or ()]
    if reason == "content_filter" or any(part.get("type") == "refusal" for part in content):
        return "refusal"
    return "length" if response.get("status") == "incomplete" else "end"


def _usage(counts: Json) -> Usage:
    cache = counts.get("input_tokens_details") or {}
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cached_tokens=cache.get("cached_tokens") or 0,
        cache_write_tokens=cache.get("cache_write_tokens") or 0,
        reasoning_tokens=(counts.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


_DISPENSABLE = {
    "text": r"text\.format|response_format|json_schema",
    "include": "encrypted.content is not supported",
}
PROTOCOL = ApiProtocol("/responses", write, ResponseReader, _DISPENSABLE, has_stop=False)
