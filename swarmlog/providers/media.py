"""Keeping a request's files within what a provider takes.

A conversation outlives the model that its files were accepted for, and files add up. Neither may
leave a session with a history that every later request fails on.
"""

import base64
import json
from collections.abc import Callable, Iterator, Sequence

from swarmlog.definitions.providers import Sight
from swarmlog.events.values import LeftOut
from swarmlog.projections.request import PDF, ModelFile, ModelMessage, without_file_texts

_SEARCHES = ("server_tool_use", "web_search_tool_result", "web_search_call")


def encoded(file: ModelFile) -> str:
    return base64.b64encode(file.data).decode()


def data_url(file: ModelFile) -> str:
    return f"data:{file.media_type};base64,{encoded(file)}"


def pdf_name(file: ModelFile) -> str:
    return file.name if file.name.endswith(".pdf") else f"{file.name}.pdf"


def fitted(messages: Sequence[ModelMessage], sight: Sight) -> Sequence[ModelMessage]:
    """With the latest images and scans that there is room for, and a note for each other."""
    carriers = [place for place, message in enumerate(messages) if message.files]
    fit, room, count = list(messages), sight.bytes, sight.files
    for place in reversed(carriers):
        kept = []
        for file in messages[place].files:
            if (sight.documents or file.media_type != PDF) and count and len(file.data) <= room:
                kept.append(file)
                room, count = room - len(file.data), count - 1
        fit[place] = _with_only(messages[place], kept)
    if all(fit[place] is messages[place] for place in carriers):
        return messages
    # What was thought since the last files came was thought with these same ones left out.
    return [*map(_unsigned, fit[: carriers[-1]]), *fit[carriers[-1] :]]


def lighter(messages: Sequence[ModelMessage]) -> Iterator[tuple[LeftOut, Sequence[ModelMessage]]]:
    """What to try once a provider has refused these: first without the images, scans and search
    results of earlier turns, then without their files' texts too."""
    last = max((place for place, each in enumerate(messages) if each.role == "user"), default=0)
    earlier, current = list(messages[:last]), messages[last:]
    for left_out, lighten in _LIGHTENINGS.items():
        if (light := [lighten(each) for each in earlier]) != earlier:
            earlier = light
            yield left_out, [_unsigned(each) for each in (*earlier, *current)]


def _without_media(message: ModelMessage) -> ModelMessage:
    if message.native and any(part.get("type") in _SEARCHES for part in message.native.parts):
        return message._replace(native=None)
    return _with_only(message, [])


_LIGHTENINGS: dict[LeftOut, Callable[[ModelMessage], ModelMessage]] = {
    "media": _without_media,
    "files": without_file_texts,
}


def _with_only(message: ModelMessage, kept: list[ModelFile]) -> ModelMessage:
    if len(kept) == len(message.files):
        return message
    names = [
        json.dumps(each.name, ensure_ascii=False) for each in message.files if each not in kept
    ]
    note = f"[Left out, since this request cannot carry them: {', '.join(names) or 'copies'}.]"
    return message._replace(text=f"{message.text}\n\n{note}", files=tuple(kept))


def _unsigned(message: ModelMessage) -> ModelMessage:
    """Signed thinking is refused once anything before it has changed."""
    return message._replace(native=None) if message.native and message.native.bound else message
