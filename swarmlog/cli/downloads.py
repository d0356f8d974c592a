"""Saving the files of a reply in the working folder."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from swarmlog.cli import terminal
from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.reply import File, Reply
from swarmlog.saving import PathTaken, save

if TYPE_CHECKING:
    from swarmlog.runtime import Runtime

_UNSAFE = re.compile(r'[<>:"|?*]')
_STEM_BYTES, _SUFFIX_BYTES = 200, 20
_MOST_NAMESAKES = 100_000


class Downloads:
    """A turn that waits has several replies, which list the same files."""

    def __init__(self, runtime: "Runtime") -> None:
        self._settings, self._store = runtime.swarm.in_force.settings, runtime._deployment.store
        self._saved: set[File] = set()

    async def save(self, reply: Reply) -> None:
        for file in reply.files:
            if file not in self._saved:
                data = await file.read()
                path = await asyncio.to_thread(
                    save_new, file.name, data, self._settings, self._store
                )
                terminal.note(f"Saved {terminal.line(str(path))}")
                self._saved.add(file)


def save_new(
    name: str, data: bytes, settings: Settings | None = None, source: str | None = None
) -> Path:
    """Under the first name that is free, or that already holds these very bytes."""
    stem, suffix = _base_name(name)
    for number in range(1, _MOST_NAMESAKES):
        path = Path.cwd() / (f"{stem}{suffix}" if number == 1 else f"{stem} ({number}){suffix}")
        if _holds(path, data):
            return path
        if not os.path.lexists(path):  # A link is not followed, and a pipe is not written to.
            with suppress(PathTaken):
                save(path, data, settings, source=source)
                return path
    raise InvalidRequest(f"No name is free for {stem}{suffix} in {Path.cwd()}. Use another folder.")


def _base_name(name: str) -> tuple[str, str]:
    """A model may have chosen it. It names no folder, no hidden file and no option."""
    last = re.split(r"[/\\]", name)[-1]
    plain = _UNSAFE.sub("_", "".join(each if each.isprintable() else "_" for each in last))
    stem, suffix = os.path.splitext(plain.strip(" .").lstrip("-. ") or "file")
    return _cut(stem, _STEM_BYTES), _cut(suffix, _SUFFIX_BYTES)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _holds(path: Path, data: bytes) -> bool:
    is_readable = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_readable and path.stat().st_size == len(data) and path.read_bytes() == data
