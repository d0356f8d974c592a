"""The images of a tool's result, made fit for a model as a message's are."""

from collections.abc import Sequence
from typing import NamedTuple

from swarmlog.actors.agent.attempts import Ended
from swarmlog.actors.requests import Upload
from swarmlog.actors.turn.conversion import as_attachment, converted
from swarmlog.definitions.context import NewFile
from swarmlog.definitions.settings import Settings
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.values import Attachment
from swarmlog.files.errors import check_size
from swarmlog.sandbox.errors import SandboxError

_MOST = 20
"""Most providers take no more in one request."""


class Images(NamedTuple):
    files: tuple[Attachment, ...] = ()
    blobs: tuple[Blob, ...] = ()
    notes: tuple[str, ...] = ()
    """A line for each image that the model is not shown."""


def without_images(ended: Ended) -> str:
    """The result's text, for a workflow. Each image is marked in its place, so JSON stays JSON."""
    content = ended.content
    for name in (each.name for each in ended.files if not each.for_client):
        content = content.replace(f"[{name}]", f"[{name}: this image is not shown]")
    return content


async def read_images(files: Sequence[NewFile], settings: Settings) -> Images:
    """The tool has run, so an image that cannot be read costs a note and never its result."""
    images = [Upload(each.name, each.data) for each in files if each.for_model]
    shown: list[Attachment] = []
    blobs: list[Blob] = []
    notes = []
    for image in images[:_MOST]:
        try:
            check_size(image.name, len(image.data), settings.max_file_bytes)
            seen = await converted(image, settings)
        except (InvalidRequest, ConfigurationError, SandboxError) as error:
            notes.append(f"[You are not shown {image.name!r}. {error}]")
            continue
        file, stored = await as_attachment(image, seen)
        shown.append(file)
        blobs += stored
    if (more := len(images) - _MOST) > 0:
        notes.append(f"[You are shown the first {_MOST} images, and not the other {more}.]")
    return Images(tuple(shown), tuple(blobs), tuple(notes))
