"""Reading a file for a model, under limits of time and memory, and the form in which it is kept."""

import asyncio
from collections.abc import Callable
from typing import Any

from swarmlog.actors.requests import Upload
from swarmlog.definitions.settings import Settings
from swarmlog.events.codec import Blob, unpack
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.values import Attachment
from swarmlog.files import convert
from swarmlog.files.convert import Shown, needs_process
from swarmlog.files.errors import refused
from swarmlog.projections.tokens import IMAGE_TOKENS, text_tokens
from swarmlog.sandbox.errors import CodeFailed, Crashed, MemoryExceeded, TimeExceeded
from swarmlog.sandbox.limits import Limits

CONVERSION_SECONDS = 60
CONVERSION_MB = 1024
"""The least memory for a conversion. A large table gets more, since it takes 15 times its size."""

_RAISED = {each.__name__: each for each in (InvalidRequest, ConfigurationError)}


async def converted(upload: Upload, settings: Settings) -> Shown:
    caps = settings.max_unpacked_bytes, settings.shown_file_chars
    if not needs_process(*upload):
        return await asyncio.to_thread(convert.read, *upload, *caps)
    limits = Limits(
        memory_mb=max(CONVERSION_MB, 30 * len(upload.data) // 2**20),
        timeout_ms=int(CONVERSION_SECONDS * 1000),
        output_kb=8192 + min(caps) // 256,
    )
    return Shown(*unpack(await limited(convert.read_packed, upload, *caps, limits=limits)))


async def limited(function: Callable[..., Any], file: Upload, *more: Any, limits: Limits) -> Any:
    from swarmlog.sandbox.runs import run_limited  # Few sessions need it, and it is not light.

    try:
        return await run_limited(function, *file, *more, limits=limits)
    except CodeFailed as error:
        if error.raised in _RAISED:
            raise _RAISED[error.raised](error.reason) from None
        cause = f"its reader failed ({error})."
    except MemoryExceeded:
        cause = f"it is too large: reading it takes over {limits.memory_mb:,} MB of memory."
    except TimeExceeded:
        cause = f"it is too large: reading it takes over {limits.timeout_ms / 1000:g} s."
    except Crashed:
        cause = "it is corrupt: its reader crashed."
    raise refused(file.name, cause)


async def as_attachment(upload: Upload, seen: Shown) -> tuple[Attachment, list[Blob]]:
    original = await asyncio.to_thread(Blob.of, upload.data)
    given = Blob.of(stored) if (stored := seen.stored()) else None
    file = Attachment(
        name=upload.name,
        media_type=seen.media_type,
        size=len(upload.data),
        data=original.digest,
        text=given and given.digest,
        tokens=text_tokens(seen.text) + IMAGE_TOKENS * (seen.pages or seen.kind == "image"),
    )
    return file, [original, given] if given else [original]
