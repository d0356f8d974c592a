"""A model request, in the one form that all providers start from.

Live turns and replay both make its messages with `render`, so they cannot differ.
"""

import json
import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.plain import to_plain, to_text
from swarmlog.events.values import Digest, Native, Outcome, Spans
from swarmlog.projections.state import Said

PDF = "application/pdf"
CUT_OFF = "[This reply was cut off here.]"
_LEFT_OUT = "(Some earlier messages or tool calls are left out: the conversation is too long.)"
_NO_ROOM = "[Left out, since this request cannot carry it.]"
_SHORT_ARGUMENT = 200
_SEQ = attrgetter("seq")
_CACHE_HINTS = "has_stable_start", "varies_from"

_CLOSING = re.compile(r"<(?=\s*+/\s*+file(?![\w:.-]))", re.IGNORECASE)
_WRAPPED = re.compile(r'^(<file name="[^\n]*">\n).*?(\n</file>|\Z)', re.DOTALL | re.MULTILINE)


class ModelCall(NamedTuple):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    provider_id: str | None = None


class ModelFile(NamedTuple):
    """An image, or a document that has no text to give instead."""

    name: str
    media_type: str
    data: bytes


class ModelMessage(NamedTuple):
    """One message of a `ModelRequest`. Only a tool's result has `call_id` and `outcome`."""

    role: Literal["user", "assistant", "system", "tool"]
    text: str
    calls: tuple[ModelCall, ...] = ()
    """Each has `call_id`, `tool` and `arguments`."""
    call_id: str | None = None
    outcome: Outcome | None = None
    native: Native | None = None
    agent: str | None = None
    """The agent that the message belongs to. It is set only for a history filter."""
    files: tuple[ModelFile, ...] = ()
    """Each has `name`, `media_type` and `data`."""
    notice: bool = False
    """Whether a system message is a notice, which the model may answer or leave alone."""


_message = partial(tuple.__new__, ModelMessage)
"""Makes a message from all of its fields, in a third of the constructor's time."""


class ModelRequest(NamedTuple):
    """A request to a model, as a `Model` or a `ScriptedModel`'s function receives it."""

    agent: str
    model: str
    system: str
    messages: Sequence[ModelMessage]
    tools: Sequence[Mapping[str, Any]] = ()
    """Each has `name`, `description` and `parameters`, a JSON Schema."""
    options: Mapping[str, Any] = {}
    output: Mapping[str, Any] | None = None
    """The JSON Schema that the answer must fit."""
    max_tool_calls: int = 1
    number: int = 1
    """Which of the session's model replies is asked for, counting from 1."""
    purpose: str = "chat"
    """`chat` for the conversation itself, or else what the call is for, such as `summarization`."""
    has_stable_start: bool = False
    """Whether the window moves in large steps only, as it does unless `keep_messages` is set."""
    varies_from: int | None = None
    """Where the sections of `system` begin that differ between turns or clients, if it has any."""

    @property
    def stable_system(self) -> str:
        """The start of `system` that other requests share, and that is therefore worth caching."""
        return self.system[: self.varies_from]

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"messages": [_message_json(each) for each in self.messages]}
        return {name: value for name, value in fields.items() if name not in _CACHE_HINTS}


def _message_json(message: ModelMessage) -> dict[str, Any]:
    fields = message._asdict() | {
        "calls": [call._asdict() for call in message.calls],
        "files": [each._asdict() | {"data": f"{len(each.data):,} bytes"} for each in message.files],
        "native": message.native and message.native.model_dump(),
    }
    return {name: value for name, value in fields.items() if value or name == "text"}


def render(
    said: Sequence[Said], blobs: Mapping[Digest, Any], asked: ev.ModelRequested
) -> list[ModelMessage]:
    """The request's messages. Old requests use this too, so a new rule needs a flag in `asked`."""
    return framed(to_messages(said, blobs, asked), asked)


def to_messages(
    said: Sequence[Said], blobs: Mapping[Digest, Any], asked: ev.ModelRequested
) -> list[ModelMessage]:
    """One reply's native parts, text and calls are several events, and become one message."""
    messages: list[ModelMessage] = []
    if asked.cuts:
        own_cuts = {cut[0]: cut for cut in asked.cuts if not cut[1]}
        said = [_with_text_cut(event, own_cuts.get(event.seq)) for event in said]
    reply_open = False  # whether the last message is a reply whose text is still to come
    for event in in_call_order(said) if asked.ordered else said:
        if type(event) is ev.Message and event.files:
            messages.append(with_files(event, blobs, asked.cuts))
        elif type(event) is ev.Message:
            native = messages.pop().native if reply_open and event.role == "assistant" else None
            fields = event.role, event.text, (), None, None, native, None, (), event.notice
            messages.append(_message(fields))
        elif type(event) is ev.ToolCall:
            call = ModelCall(event.call_id, event.tool, event.arguments, event.provider_id)
            if messages and messages[-1].role == "assistant":
                messages[-1] = messages[-1]._replace(calls=(*messages[-1].calls, call))
            else:
                messages.append(
                    _message(("assistant", "", (call,), None, None, None, None, (), False))
                )
        elif type(event) is ev.ToolResult and event.files:
            messages.append(with_files(event, blobs, asked.cuts))
        elif type(event) is ev.ToolResult:
            result = "tool", event.content, (), event.call_id, event.outcome, None, None, (), False
            messages.append(_message(result))
        elif type(event) is ev.ModelReplied:
            messages.append(ModelMessage("assistant", "", native=event.native))
        elif type(event) is ev.ReplyRejected:
            native = messages.pop().native if reply_open else None
            if event.text.strip():
                messages.append(ModelMessage("assistant", event.text, native=native))
            messages.append(ModelMessage("user", event.reason))
        elif type(event) is ev.ReplyInterrupted:
            messages.append(ModelMessage("assistant", f"{event.text}\n{CUT_OFF}"))
        elif type(event) is ev.Briefed:
            is_ahead = event.lasting and bool(messages) and messages[-1].role == "user"
            messages.insert(len(messages) - is_ahead, ModelMessage("user", event.text))
        reply_open = type(event) is ev.ModelReplied
    return messages


def in_call_order(said: Sequence[Said]) -> Sequence[Said]:
    """Calls that run side by side end in any order, and some models pair results by place.

    What an operator has said in the meantime comes after the results.
    """
    places: dict[str, int] = {}
    ordered, first = None, 0

    def rank(event: Said) -> int:
        return places[event.call_id] if type(event) is ev.ToolResult else len(said)

    for place, event in enumerate(said):
        if type(event) is ev.ToolCall:
            first, places[event.call_id] = place + 1, place
        elif type(event) is ev.ToolResult and place > first:
            ordered = ordered or list(said)
            ordered.pop(place)
            insort(ordered, event, first, place, key=rank)
    return ordered or said


def shortened(text: str, chars: int) -> str:
    """The start and the end of a text, around a mark. A question often follows what is pasted."""
    if len(text) <= chars:
        return text
    end = chars // 4
    mark = f"[{len(text) - chars:,} characters are cut here: the whole is too long to show.]"
    return f"{text[: chars - end]}\n{mark}\n{text[len(text) - end :]}"


def _cut(text: str, cut: ev.Cut) -> str:
    _, _, kept, whole = cut
    return shortened(text, max(len(text) * kept // whole, kept))


def _argument_cut(value: Any, cut: ev.Cut) -> Any:
    """Short arguments, such as ids and paths, stay whole."""
    _, _, kept, whole = cut
    text = to_text(value)
    chars = max(len(text) * kept // whole, _SHORT_ARGUMENT)
    return value if len(text) <= chars else shortened(text, chars)


def _with_text_cut(event: Said, cut: ev.Cut | None) -> Said:
    if not cut:
        return event
    if type(event) is ev.ToolCall:
        arguments = {name: _argument_cut(each, cut) for name, each in event.arguments.items()}
        return event.model_copy(update={"arguments": arguments})
    field = "content" if type(event) is ev.ToolResult else "text"
    return event.model_copy(update={field: _cut(getattr(event, field), cut)})


def with_files(
    message: ev.Message | ev.ToolResult, blobs: Mapping[Digest, Any], cuts: Iterable[ev.Cut] = ()
) -> ModelMessage:
    if isinstance(message, ev.Message):
        bare = ModelMessage(message.role, message.text)
    else:
        bare = ModelMessage("tool", message.content, (), message.call_id, message.outcome)
    texts, files = [bare.text], []
    own_cuts = {cut[1]: cut for cut in cuts if cut[0] == message.seq}
    for part, each in enumerate(message.files, 1):
        given = blobs[each.text or each.data]
        if cut := own_cuts.get(part):
            given = _cut(given, cut) if isinstance(given, str) else _NO_ROOM
        elif isinstance(given, bytes):
            files.append(ModelFile(each.name, each.media_type, given))
            given = ""
        elif isinstance(given, dict):  # A copy of an image, and how it differs.
            files.append(ModelFile(each.name, "image/jpeg", given["jpeg"]))
            given = given["text"]
        texts.append(_wrapped(each.name, given))
    return bare._replace(text="\n\n".join(filter(None, texts)), files=tuple(files))


def _wrapped(name: str, text: str) -> str:
    """Neither a file's name nor its text can end the wrapper, and pass for the user's words."""
    name = json.dumps(name, ensure_ascii=False).replace("<", "&lt;").replace(">", "&gt;")
    if not text:
        return f"<file name={name}/>"
    return f"<file name={name}>\n{_CLOSING.sub('&lt;', text)}\n</file>"


def without_file_texts(message: ModelMessage) -> ModelMessage:
    if message.role != "user":
        return message
    return message._replace(text=_WRAPPED.sub(rf"\1{_NO_ROOM}\2", message.text))


def file_digests(said: Iterable[Said]) -> set[Digest]:
    return {
        file.text or file.data
        for event in said
        if type(event) is ev.Message or type(event) is ev.ToolResult
        for file in event.files
    }


def framed(messages: list[ModelMessage], asked: ev.ModelRequested) -> list[ModelMessage]:
    """Add user messages at the ends, where providers refuse one from the assistant."""
    if asked.marked:
        messages.insert(0, ModelMessage("user", _LEFT_OUT))
    if messages and messages[0].role == "assistant":
        messages.insert(0, ModelMessage("user", "(The conversation starts.)"))
    if messages and messages[-1].role == "assistant":
        messages.append(ModelMessage("user", "(Answer the last message again.)"))
    return messages


def as_message(event: Said, agent: str) -> ModelMessage | None:
    """One event as a message of its own, for a history filter."""
    if isinstance(event, ev.Message):
        return ModelMessage(event.role, event.text, agent=agent)
    if isinstance(event, ev.ReplyInterrupted):
        return ModelMessage("assistant", event.text, agent=agent)
    if isinstance(event, ev.ToolCall):
        call = ModelCall(event.call_id, event.tool, to_plain(event.arguments), event.provider_id)
        return ModelMessage("assistant", "", (call,), agent=agent)
    if isinstance(event, ev.ToolResult):
        return ModelMessage("tool", event.content, (), event.call_id, event.outcome, agent=agent)
    return None


def within(said: Sequence[Said], spans: Spans) -> list[Said]:
    """The events that a recorded context names."""
    found: list[Said] = []
    for first, last in spans:
        found += said[bisect_left(said, first, key=_SEQ) : bisect_right(said, last, key=_SEQ)]
    return found


def consultation(fields: Mapping[str, Any]) -> ModelRequest:
    """The request that a `model-consulted` event's blob stands for."""
    rest = {name: value for name, value in fields.items() if name != "prompt"}
    return ModelRequest(**rest, messages=[ModelMessage("user", fields["prompt"])])


def request_from(
    setup: ev.SetupChanged, blobs: Mapping[Digest, Any], messages: list[ModelMessage], number: int
) -> ModelRequest:
    return ModelRequest(
        agent=setup.agent,
        model=setup.model,
        system=blobs[setup.system],
        messages=messages,
        tools=blobs[setup.tools],
        options=blobs[setup.options],
        output=blobs[setup.output] if setup.output else None,
        max_tool_calls=blobs[setup.settings]["max_tool_calls"],
        number=number,
        has_stable_start=blobs[setup.settings]["keep_messages"] is None,
        varies_from=setup.varies_from,
    )
