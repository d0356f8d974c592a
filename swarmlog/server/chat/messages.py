"""The messages that a chat UI sends. Only what the user and the assistant said is read."""

import asyncio
from typing import Any, NamedTuple

from swarmlog.actors.requests import EarlierMessage, Upload
from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.server.chat.notes import without_withdrawn
from swarmlog.transcripts import EMPTY_MESSAGE, read_transcript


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
    # The others are blanked and not removed, so that an error gives a message's own number.
    said = [
        {"role": each["role"], "content": each.get("content"), "refusal": each.get("refusal")}
        if each["role"] in ("user", "assistant")
        else {"role": "system", "content": ""}
        for each in messages
    ]
    read = read_transcript(said).messages if said else ()
    kept = [_message(each) for each in read if each.role != "system"]
    return [each for each in kept if each.text.strip()]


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
