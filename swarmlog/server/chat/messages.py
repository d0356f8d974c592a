"""The messages that a chat UI sends. Only what the user and the assistant said is read."""

import asyncio
from typing import Any, NamedTuple

from swarmlog.actors.requests import EarlierMessage, Upload
from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.server.chat.notes import without_withdrawn
from swarmlog.transcripts import EMPTY_MESSAGE, read_transcript

_SPEAKERS = "user", "assistant"


class UiMessage(NamedTuple):
    role: str
    text: str
    uploads: tuple[Upload, ...] = ()
    fault: str | None = None
    """Why it cannot be sent as a new message. In a history, its `text` marks what is missing."""

    def checked(self) -> "UiMessage":
        if self.fault:
            raise InvalidRequest(self.fault)
        return self

    def as_earlier(self) -> EarlierMessage:
        role: Any = self.role
        return EarlierMessage(role, self.text, self.uploads)


async def read_messages(messages: list[dict[str, Any]]) -> list[UiMessage]:
    """Read OpenAI's chat messages. It takes a thread, since they may hold large files."""
    return await asyncio.to_thread(_read, messages)


def _read(messages: list[dict[str, Any]]) -> list[UiMessage]:
    kept = [said for each in messages if each["role"] in _SPEAKERS for said in _read_one(each)]
    return [each for each in kept if each.text.strip()]


def _read_one(message: dict[str, Any]) -> list[UiMessage]:
    """A UI keeps sending a message that was turned away, so it must not fail those after it."""
    fields = {name: message.get(name) for name in ("role", "content", "refusal")}
    try:
        read = read_transcript([fields]).messages
    except InvalidRequest as error:
        fault = f"The message cannot be read: {str(error).partition(': ')[2]}"
        return [UiMessage(message["role"], f"[{fault}]", fault=fault)]
    return [_message(each) for each in read if each.role != "system"]


def _message(read: EarlierMessage) -> UiMessage:
    if read.role == "assistant":
        return UiMessage(read.role, without_withdrawn(read.text))
    fault = "The message is empty." if read.text == EMPTY_MESSAGE else None
    if kind := next((each["type"] for each in read.unshown if "type" in each), None):
        fault = (
            f"A part of type {quoted(kind)} cannot be read, and this server fetches nothing. "
            "Send text, or a file's own content, as in a `data:` URL."
        )
    return UiMessage(read.role, read.text, read.uploads, fault)
