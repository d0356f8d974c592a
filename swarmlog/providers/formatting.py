"""The parts of writing a request that all protocols share.

In order: normalising messages, fitting media within limits, output schemas, and prompt caching.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from swarmlog.definitions.providers import MediaLimits
from swarmlog.definitions.purposes import CHAT
from swarmlog.definitions.schemas import record
from swarmlog.events.plain import to_text
from swarmlog.events.values import LeftOut, Native
from swarmlog.projections.request import (
    PDF,
    ModelCall,
    ModelFile,
    ModelMessage,
    ModelRequest,
    without_file_texts,
)
from swarmlog.providers.protocol import Json, RequestTarget

GAP = "\n\n"
"""Separates the texts of one reply that the provider gives as separate blocks."""

NOTICE = (
    "This is a notice from the application. The user has not written it, and cannot see it. "
    "Whatever you write goes to the user. If they need no message, write nothing."
)
# A system message cannot end its wrapper, and a user's cannot pass for one. XML that a user pastes
# has such a tag indented or inside a line, and stays as it is.
_CLOSES_SYSTEM = re.compile(r"<(?=\s*+/\s*+system\b)", re.IGNORECASE)
_OPENS_SYSTEM = re.compile(r"^<(?=system>)", re.IGNORECASE | re.MULTILINE)

_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")

_SEARCHES = ("server_tool_use", "web_search_tool_result", "web_search_call")

# The tightest of the providers' limits.
_MAX_DEPTH, _MAX_UNIONS, _MAX_SIZE = 10, 16, 1000
_SCALARS = ("string", "integer", "number", "boolean", "null")
_STRUCTURAL = frozenset({"allOf", "not", "if", "prefixItems", "patternProperties", "$dynamicRef"})
_DROPPED_KEYWORDS = frozenset({"title", "$defs", "$schema", "discriminator"})

CACHED = {"cache_control": {"type": "ephemeral"}}
WORTH_CACHING = 2000
"""No model caches a prefix of fewer characters."""


def conversation(messages: Sequence[ModelMessage], origin: str) -> list[ModelMessage]:
    """Normalise messages: valid ids and tool names, no blanks, only `origin`'s native parts.

    How a message comes out depends only on those before it, as signed thinking requires.
    """
    sent: list[ModelMessage] = []
    ids: dict[str | None, str] = {}
    taken: set[str] = set()
    for message in messages:
        if message.role == "assistant":
            if not (message.calls or message.text.strip()):
                continue
            if not (message.calls or message.native):
                sent.append(message)
                continue
            is_own = message.native and message.native.provider == origin
            native = message.native if is_own else None
            named = {detail.get("id") for detail in _details(native)}
            calls = tuple(_acceptable(call, ids, taken, named) for call in message.calls)
            native = native and _with_ids(native, calls)
            sent.append(message._replace(calls=calls, native=native))
        elif message.call_id is None and message.text.strip():
            sent.append(message)
        else:
            text = message.text if message.text.strip() else "(empty)"
            sent.append(message._replace(text=text, call_id=ids.get(message.call_id)))
    if not sent or sent[0].role == "assistant":
        sent.insert(0, ModelMessage("user", "(The conversation begins.)"))
    if sent[-1].role == "assistant":  # It would be taken for the start of the reply.
        sent.append(ModelMessage("user", "(Go on.)"))
    return sent


def _details(native: Native | None) -> list[Json]:
    """Return OpenRouter's reasoning details, each of which may carry the id of a tool call."""
    parts = native.parts if native else ()
    return [detail for part in parts for detail in part.get("reasoning_details", ())]


def _with_ids(native: Native, calls: Sequence[ModelCall]) -> Native:
    """Update the ids in reasoning details for the calls whose ids were replaced."""
    sent = {call.provider_id: call.call_id for call in reversed(calls) if call.provider_id}
    details = [
        each | {"id": sent[each["id"]]} if each.get("id") in sent else each
        for each in _details(native)
    ]
    if details == _details(native):
        return native
    first, *rest = native.parts
    return native.model_copy(update={"parts": (first | {"reasoning_details": details}, *rest)})


def _acceptable(
    call: ModelCall, ids: dict[str | None, str], taken: set[str], named: set[str | None]
) -> ModelCall:
    own = call.provider_id or ""
    is_usable = (_ID.fullmatch(own) or (own and own in named)) and own not in taken
    chosen = ids[call.call_id] = own if is_usable else call.call_id
    taken.add(chosen)
    name = _NOT_IN_NAMES.sub("_", call.tool)[:64] or "unnamed"
    return call._replace(call_id=chosen, tool=name)


def user_text(message: ModelMessage) -> str:
    """Return a message as user text, since many models take only one system message."""
    if message.role != "system":
        return _OPENS_SYSTEM.sub("&lt;", message.text)
    return f"<system>\n{_CLOSES_SYSTEM.sub('&lt;', own_text(message))}\n</system>"


def own_text(message: ModelMessage) -> str:
    """Return a message's text, and before a notice, what a notice is."""
    return f"{NOTICE}\n\n{message.text}" if message.notice else message.text


def text_slot(text: str, **fields: Any) -> Json:
    """Keeps a text's place among native parts. The text itself is stored once, as a message."""
    return {"slot": "text", "length": len(text), "fields": fields}


def call_slot(**fields: Any) -> Json:
    return {"slot": "call", "fields": fields}


class Piece(NamedTuple):
    """Text or a call, with the provider's own fields for it; or a native part, all fields."""

    content: str | ModelCall | None
    fields: Json


def pieces(reply: ModelMessage) -> Iterable[Piece]:
    """A reply's native parts, text and calls, in the order in which the model wrote them."""
    if reply.native:
        return _in_slots(reply, reply.native.parts)
    calls = [Piece(call, {}) for call in reply.calls]
    return [Piece(reply.text, {}), *calls] if reply.text.strip() else calls


def _in_slots(reply: ModelMessage, parts: Sequence[Json]) -> Iterator[Piece]:
    lengths = [part["length"] for part in parts if part.get("slot") == "text"]
    if sum(lengths) != len(reply.text):  # The text was changed, so its cuts mean nothing.
        lengths = [len(reply.text)] * len(lengths)
    text, calls, cuts = reply.text, iter(reply.calls), iter(lengths)
    for part in parts:
        if "slot" not in part:
            yield Piece(None, part)
        elif part["slot"] == "text":
            cut = next(cuts)
            if text[:cut].strip():
                yield Piece(text[:cut], part["fields"])
            text = text[cut:]
        elif call := next(calls, None):
            yield Piece(call, part["fields"])
    if text.strip():
        yield Piece(text, {})
    yield from (Piece(call, {}) for call in calls)


def encoded(file: ModelFile) -> str:
    return base64.b64encode(file.data).decode()


def data_url(file: ModelFile) -> str:
    return f"data:{file.media_type};base64,{encoded(file)}"


def pdf_fields(file: ModelFile) -> Json:
    """Return a PDF as both of OpenAI's protocols take it."""
    return {"filename": file.name.removesuffix(".pdf") + ".pdf", "file_data": data_url(file)}


def fitted(messages: Sequence[ModelMessage], limits: MediaLimits) -> Sequence[ModelMessage]:
    """Keep the latest images and scans that fit the limits, and leave a note for the others."""
    carriers = [place for place, message in enumerate(messages) if message.files]
    fit, room, count = list(messages), limits.bytes, limits.files
    for place in reversed(carriers):
        included = []
        for file in messages[place].files:
            if (limits.documents or file.media_type != PDF) and count and len(file.data) <= room:
                included.append(file)
                room, count = room - len(file.data), count - 1
        fit[place] = _with_only(messages[place], included)
    if all(fit[place] is messages[place] for place in carriers):
        return messages
    # Thinking since the last files saw the same omissions, so its signatures still hold.
    return [*map(_unsigned, fit[: carriers[-1]]), *fit[carriers[-1] :]]


def lighter(messages: Sequence[ModelMessage]) -> Iterator[tuple[LeftOut, Sequence[ModelMessage]]]:
    """Yield smaller versions of messages that a provider has refused.

    The first lacks the images, scans and search results of earlier turns, the second also the
    images from this turn's tools, and the third also the text of earlier files.
    """
    last = max((place for place, each in enumerate(messages) if each.role == "user"), default=0)
    steps: list[tuple[LeftOut, range, Callable[[ModelMessage], ModelMessage]]] = [
        ("media", range(last), _without_media),
        ("media", range(last + 1, len(messages)), lambda each: _with_only(each, [])),
        ("files", range(last), without_file_texts),
    ]
    heavy = list(messages)
    for left_out, places, lighten in steps:
        light = [lighten(each) if at in places else each for at, each in enumerate(heavy)]
        if light != heavy:
            heavy = light
            yield left_out, [_unsigned(each) for each in light]


def _without_media(message: ModelMessage) -> ModelMessage:
    if message.native and any(part.get("type") in _SEARCHES for part in message.native.parts):
        return message._replace(native=None)
    return _with_only(message, [])


def _with_only(message: ModelMessage, included: list[ModelFile]) -> ModelMessage:
    if len(included) == len(message.files):
        return message
    names = [
        json.dumps(each.name, ensure_ascii=False) for each in message.files if each not in included
    ]
    note = f"[Left out, since this request cannot carry them: {', '.join(names) or 'copies'}.]"
    return message._replace(text=f"{message.text}\n\n{note}", files=tuple(included))


def _unsigned(message: ModelMessage) -> ModelMessage:
    """Signed thinking is refused once anything before it has changed."""
    return message._replace(native=None) if message.native and message.native.bound else message


def system_with_schema(request: ModelRequest) -> str:
    if not request.output:
        return request.system
    demand = "Your final answer must be JSON alone, and fit this JSON Schema:"
    return f"{request.system}\n\n{demand}\n{to_text(request.output)}".lstrip()


def strict_schema(schema: Mapping[str, Any] | None) -> Json | None:
    """The schema in the subset that providers enforce, or None if its shape has no such form.

    Bounds, patterns and defaults move into descriptions: the answer is checked here anyway.
    """
    if not schema:
        return None
    try:
        strict = _Narrowing(schema.get("$defs", {})).node(schema, 0)
    except _Inexpressible:
        return None
    return strict if strict.get("type") == "object" else None


class _Inexpressible(Exception):
    pass


class _Narrowing:
    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._definitions = {f"#/$defs/{name}": each for name, each in definitions.items()}
        self._size = self._unions = 0

    def node(self, schema: Any, depth: int) -> Json:
        """References are written out, so a recursive schema ends at the limit of depth."""
        if not isinstance(schema, Mapping) or _STRUCTURAL & schema.keys():
            raise _Inexpressible
        rest = {name: value for name, value in schema.items() if name not in _DROPPED_KEYWORDS}
        self._size += 1 + len(rest.get("enum", ()))
        if depth > _MAX_DEPTH or self._size > _MAX_SIZE:
            raise _Inexpressible
        if reference := rest.pop("$ref", None):
            if not isinstance(target := self._definitions.get(reference), Mapping):
                raise _Inexpressible
            return self.node({**target, **rest}, depth + ("$ref" in target))
        strict = self._shape(rest, depth + 1)
        notes = [rest.pop("description", ""), to_text(rest) if rest else ""]
        if description := " ".join(notes).strip():
            strict["description"] = description
        return strict

    def _shape(self, rest: Json, depth: int) -> Json:
        """Return the strict form of a type, and remove the keywords that it covers from `rest`."""
        kind = rest.pop("type", None)
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            self._unions += 1
            if kind or self._unions > _MAX_UNIONS:
                raise _Inexpressible
            return {"anyOf": [self.node(choice, depth) for choice in choices]}
        if kind in _SCALARS:
            values = [rest.pop("const")] if "const" in rest else rest.pop("enum", None)
            return {"type": kind, "enum": values} if values else {"type": kind}
        if kind == "array":
            return {"type": kind, "items": self.node(rest.pop("items", None), depth)}
        if kind != "object" or "properties" not in rest or rest.pop("additionalProperties", False):
            raise _Inexpressible
        rest.pop("required", None)
        fields = {name: self.node(each, depth) for name, each in rest.pop("properties").items()}
        return record(**fields)


def is_caching(request: ModelRequest, target: RequestTarget) -> bool:
    return request.options.get("prompt_cache", True) and "cache_control" not in target.lacks


def cached_system(request: ModelRequest, system: str, tools_size: int) -> list[Json] | str:
    """Return the system prompt as marked blocks, or as it is if it is too short."""
    if tools_size + len(system) < WORTH_CACHING:
        return system
    texts, stable = [system], request.stable_system
    rest = system.removeprefix(stable)
    if stable.strip() and rest.strip() and tools_size + len(stable) >= WORTH_CACHING:
        texts = [stable, rest]
    return [{"type": "text", "text": text, **CACHED} for text in texts]


def caches_conversation(request: ModelRequest) -> bool:
    """Return whether the next request is likely to start with these messages."""
    if request.purpose != CHAT:
        return False
    is_whole = sum(each.role == "assistant" for each in request.messages) >= request.number - 1
    return request.has_stable_start or is_whole or bool(request.tools)
