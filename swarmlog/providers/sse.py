"""Splitting a stream of server-sent events.

The SDKs pass each event through six generators and read it line by line, which costs more than
the rest of a model call. This takes all the events of one read at once.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

_USUAL = re.compile(rb"(?:event: ([^\n]*)\n)?data: ([^\n]*)")


class EventSplitter:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._after_return = False

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """The name and the data of each event that these bytes end."""
        if self._after_return or b"\r" in data:
            data = self._with_plain_newlines(data)
        if not data:
            return []
        if self._unended and self._unended[-1].endswith(b"\n"):
            self._unended[-1], data = self._unended[-1][:-1], b"\n" + data
        *blocks, rest = data.split(b"\n\n")
        if blocks and self._unended:
            blocks[0], self._unended = b"".join([*self._unended, blocks[0]]), []
        if rest:
            self._unended.append(rest)
        return [_event(block) for block in blocks]

    def _with_plain_newlines(self, data: bytes) -> bytes:
        rest = data.removeprefix(b"\n") if self._after_return else data
        self._after_return = data.endswith(b"\r") if data else self._after_return
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _event(block: bytes) -> tuple[bytes, bytes]:
    if usual := _USUAL.fullmatch(block):
        return usual[1] or b"", usual[2]
    name, lines = b"", []
    for line in block.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"event":
            name = value.removeprefix(b" ")
        elif field == b"data":
            lines.append(value.removeprefix(b" "))
    return name, b"\n".join(lines)


def parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # Only the slower parser takes half of a surrogate pair.
        return json.loads(data.decode())
