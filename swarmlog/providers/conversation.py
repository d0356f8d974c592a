"""A request's messages, bent to the rules that every provider has."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from swarmlog.events.values import Native
from swarmlog.projections.request import ModelCall, ModelMessage
from swarmlog.providers.wire import Json

GAP = "\n\n"
"""Parts the texts of one reply that the provider gives separately."""

_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def conversation(messages: Sequence[ModelMessage], origin: str) -> list[ModelMessage]:
    """With ids and tool names that all take, nothing blank, and only `origin`'s native parts.

    How a message comes out depends only on those before it, as signed thinking requires.
    """
    sent: list[ModelMessage] = []
    ids: dict[str | None, str] = {}
    taken: set[str] = set()
    for message in messages:
        if message.role == "assistant":
            if not (message.calls or message.text.strip()):
                continue
            native = (
                message.native if message.native and message.native.provider == origin else None
            )
            named = {detail.get("id") for detail in _details(native)}
            calls = tuple(_acceptable(call, ids, taken, named) for call in message.calls)
            native = native and _with_ids(native, calls)
            sent.append(message._replace(calls=calls, native=native))
        else:
            text = message.text if message.text.strip() else "(empty)"
            sent.append(message._replace(text=text, call_id=ids.get(message.call_id)))
    if not sent or sent[0].role == "assistant":
        sent.insert(0, ModelMessage("user", "(The conversation begins.)"))
    if sent[-1].role == "assistant":  # It would be taken for the start of the reply.
        sent.append(ModelMessage("user", "(Go on.)"))
    return sent


def _details(native: Native | None) -> list[Json]:
    """OpenRouter's reasoning names, by its id, the call that it led to."""
    parts = native.parts if native else ()
    return [detail for part in parts for detail in part.get("reasoning_details", ())]


def _with_ids(native: Native, calls: Sequence[ModelCall]) -> Native:
    """Where a call's id had to be replaced, the reasoning that names it follows."""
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
    is_kept = (_ID.fullmatch(own) or (own and own in named)) and own not in taken
    chosen = ids[call.call_id] = own if is_kept else call.call_id
    taken.add(chosen)
    name = _NOT_IN_NAMES.sub("_", call.tool)[:64] or "unnamed"
    return call._replace(call_id=chosen, tool=name)


def user_text(message: ModelMessage) -> str:
    """For protocols in which many models take no system message after the first."""
    return f"<system>\n{message.text}\n</system>" if message.role == "system" else message.text


def text_slot(text: str, **fields: Any) -> Json:
    """Keeps a text's place among native parts. The text itself is stored once, as a message."""
    return {"slot": "text", "length": len(text), "fields": fields}


def call_slot(**fields: Any) -> Json:
    return {"slot": "call", "fields": fields}


class Piece(NamedTuple):
    """Text or a call, with the provider's own fields for it; or a native part, all fields."""

    content: str | ModelCall | None
    fields: Json


def pieces(reply: ModelMessage) -> Iterator[Piece]:
    """A reply's native parts, text and calls, in the order in which the model wrote them."""
    parts = reply.native.parts if reply.native else ()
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
