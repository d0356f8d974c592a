"""`code_search`, `file_reader` and `file_write`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from swarmlog.definitions.context import ToolContext
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import well_formed
from swarmlog.files.text import encoding_of
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import Workspace, refuse_tenant

MAX_FILE_BYTES = 10 * 2**20
MAX_MATCHES = 200
SEARCH_SECONDS = 20.0
PAGE_CHARS = 45_000
"""A page is shorter than a result's limit, so the model sees the note on how to read on."""
_LINE_CHARS = 300


def code_search(pattern: Annotated[str, Field(min_length=1, max_length=1000)]) -> str:
    """Search the project's text files. Each match is given as path:line: text.

    Args:
        pattern: A regular expression, matched against each line. Start with (?i) to ignore case.
    """
    found: list[str] = []
    try:
        for match in _matches(pattern):
            if len(found) == MAX_MATCHES:
                found.append(f"[Only the first {MAX_MATCHES} matches are shown.]")
                break
            found.append(match)
    except TimeoutError:
        found.append(f"[The search was stopped after {SEARCH_SECONDS:g} s. Try a simpler pattern.]")
    return "\n".join(found) or "No line matches."


def _matches(pattern: str) -> Iterator[str]:
    import regex  # Unlike `re`, it can be stopped in the midst of a match.

    try:
        compiled = regex.compile(pattern)
    except regex.error:
        compiled = regex.compile(regex.escape(pattern))  # As for `main(`.
    workspace = Workspace()
    deadline = time.monotonic() + SEARCH_SECONDS
    for path in workspace.files():
        lines = []
        with suppress(InvalidRequest):
            lines = _text(workspace.root / path, path).split("\n")
        for number, line in enumerate(lines, 1):
            left = max(0, deadline - time.monotonic())
            if match := compiled.search(line := line.removesuffix("\r"), timeout=left):
                start = max(0, min(match.start() - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
                end = start + _LINE_CHARS
                shown = "…" * (start > 0) + line[start:end].strip() + "…" * (end < len(line))
                yield f"{path}:{number}: {shown}"
        if time.monotonic() > deadline:
            raise TimeoutError


def file_reader(path: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
    """Read a text file of the project.

    Args:
        path: Relative to the project's folder.
        offset: How many characters to skip, in order to read on in a long file.
    """
    text, end = _text(Workspace().resolve(path), path), offset + PAGE_CHARS
    if len(text) > end:
        return (
            f"{text[offset:end]}\n[{len(text) - end} characters follow. Read on at offset {end}.]"
        )
    return text[offset:] or f"[The file has {len(text)} characters.]"


def file_write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a text file in the project, or replace one.

    Args:
        path: Relative to the project's folder. Missing folders are made.
        content: The whole of the new file.
    """
    refuse_tenant(ctx.tenant, "write a file")
    real, data = Workspace().resolve(path), well_formed(content).encode()
    if real.exists() and not real.is_file():
        raise InvalidRequest(f"'{path}' is not a regular file.")
    if len(data) > MAX_FILE_BYTES:
        raise InvalidRequest(f"The content is over the limit of {MAX_FILE_BYTES:,} bytes.")
    write_atomically(real, data)
    return f"Wrote {len(data)} bytes to {path}."


def _text(real: Path, path: str) -> str:
    try:
        if not real.is_file():  # A pipe would block for ever.
            cause = "is not a regular file" if real.exists() else "does not exist"
            raise InvalidRequest(f"'{path}' {cause}. code_search finds files by their content.")
        if real.stat().st_size > MAX_FILE_BYTES:
            raise InvalidRequest(f"'{path}' is over the limit of {MAX_FILE_BYTES:,} bytes.")
        data = real.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"'{path}' cannot be read: {error.strerror}.") from None
    if "\0" in (text := data.decode(encoding_of(data), "replace")):
        raise InvalidRequest(f"'{path}' is not a text file.")
    return text
