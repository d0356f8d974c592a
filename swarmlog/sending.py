"""Checks what a caller sends and reads the attached files, in the caller's process."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, TypedDict, cast, get_args

from pydantic import BaseModel, PydanticUserError
from typing_extensions import TypeVar

from swarmlog.actors.requests import (
    LAST_MESSAGE,
    OnBusy,
    Private,
    Rating,
    SendRequest,
    Transcript,
    Upload,
)
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state_handles import storable
from swarmlog.definitions.stored_arguments import storable_arguments
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, check_choice, quoted
from swarmlog.events.plain import to_plain
from swarmlog.events.sizes import SMALL_BYTES, Bounds
from swarmlog.events.tenants import plain_text
from swarmlog.events.values import DirectToolCall, new_id
from swarmlog.files.errors import check_size, refused
from swarmlog.tracing import traces

Output = TypeVar("Output", bound=BaseModel, default=Any)

MAX_ID_CHARS = 1024
MAX_DEBOUNCE = 3600
_ON_BUSY = get_args(OnBusy)

FileLike = str | os.PathLike[str] | BinaryIO | tuple[str, bytes]
MAX_FILES = 100
_MAX_PATH_CHARS = 4096
_MAX_NAMES = 1000


class SendOptions(TypedDict, Generic[Output], total=False):
    key: str | None
    """Your id for the message. A second send with the same key runs nothing.

    It returns the reply to the first.
    """
    output: type[Output] | None
    """A pydantic model that the answer must fit. `Reply.output` is an instance of it."""
    files: Iterable[FileLike] | FileLike | None
    """The files to attach: paths, open files, or pairs of a name and bytes."""
    model: str | None
    """A `provider/model` that replaces the agent's model for this turn."""
    options: Mapping[str, Any] | None
    """The provider's options for this turn. See `docs/reference/providers.md#options`."""
    settings: Settings | Mapping[str, Any] | None
    """Settings for this turn."""
    deps: Any
    """Any picklable value, such as a user's token, which your functions get as `ctx.deps`.

    It is never stored, but whatever your code copies from it into a prompt or a result is.
    """
    on_busy: OnBusy
    """What to do if the session has an unfinished turn.

    `queue`, the default, answers this message afterwards. `interrupt` cancels that turn. `reject`
    raises `SessionBusy`. `merge` has one turn answer both messages. See
    `docs/guides/timing-messages.md`.
    """
    debounce: float | None
    """The seconds for which the client must send nothing more before the turn starts.

    It implies `on_busy="merge"`.
    """
    surface: str | None
    """Where the message comes from. An agent's `Persona` acts only if this is "web"."""
    sources: Iterable[str] | None
    """Limits the turn to the MCP servers whose `source` is listed."""
    vendors: Iterable[str] | None
    """Limits the turn to the MCP servers whose `vendor` is listed, or that have none."""
    web_search: bool
    """Whether the model may search the web. See `docs/reference/providers.md#web-search`."""
    metadata: Mapping[str, Any] | None
    """Plain data that is stored with the message, for tools and exports. No model sees it."""


class FromChatUi(NamedTuple):
    """What only the routes for chat UIs send with a message."""

    earlier: Transcript | None
    client_tools: Blob | None

    def added_to(self, request: SendRequest) -> SendRequest:
        # A UI sends an edited message whole, so it keeps no files or tools of the old one.
        tools = self.client_tools
        extra = (request.extra or {}) | {"files": (), "client_tools": tools and tools.digest}
        return request._replace(extra=extra, earlier=self.earlier, blobs=(tools,) if tools else ())


def checked_id(value: object, subject: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS:
        raise InvalidRequest(f"{subject} must be text of 1 to {MAX_ID_CHARS:,} characters.")
    return plain_text(value)  # No id that a user gives can bring a tenant with it.


def optional_id(value: object, subject: str) -> str | None:
    return None if value is None else checked_id(value, subject)


def private_of(deps: Any, output: Any = None) -> Private | None:
    return None if deps is None and output is None else Private(deps, None, output)


def check_message(text: object) -> None:
    if not isinstance(text, str):
        raise InvalidRequest(f"A message must be text, not {type(text).__name__}.")
    if not text or text.isspace():
        raise InvalidRequest("The message is empty.")


def send_request(
    text: str,
    *,
    key: str | None = None,
    output: type[BaseModel] | None = None,
    model: str | None = None,
    options: Mapping[str, Any] | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    deps: Any = None,
    on_busy: OnBusy = "queue",
    debounce: float | None = None,
    surface: str | None = None,
    sources: Iterable[str] | None = None,
    vendors: Iterable[str] | None = None,
    web_search: bool = False,
    metadata: Mapping[str, Any] | None = None,
    _edits: int | None = None,
    _from_ui: FromChatUi | None = None,
) -> SendRequest:
    if _edits != LAST_MESSAGE:
        check_message(text)
    if not isinstance(model, str | None) or not isinstance(options, Mapping | None):
        raise InvalidRequest("model must be 'provider/model', and options a dictionary.")
    check_choice(on_busy, _ON_BUSY, "on_busy")
    if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise InvalidRequest(f"output must be a pydantic model, not {quoted(output)}.")
    if debounce is not None:
        _check_debounce(debounce, on_busy)
    request = SendRequest(
        text=text,
        key=new_id() if key is None else checked_id(key, "A key"),
        options={**(options or {}), **({"web_search": True} if web_search else {})} or None,
        settings=_given(Settings.of(settings)) if settings else None,
        schema=_schema(output) if output else None,
        private=private_of(deps, output),
        on_busy=on_busy if debounce is None else "merge",
        model=optional_id(model or None, "model"),
        extra=_hints(surface, sources, vendors, debounce, metadata),
        edits=_edits,
    )
    return _from_ui.added_to(request) if _from_ui else request


def with_trace(message: SendRequest) -> SendRequest:
    trace = traces.of_caller()
    return message._replace(extra={**(message.extra or {}), "trace": trace}) if trace else message


def notice_request(text: str, key: str | None, deps: Any) -> SendRequest:
    # No client brings a notice's `deps`, so the hook `load_deps` is asked for them.
    extra = {"notice": True, "has_deps": None if deps is None else True}
    request = send_request(text, key=key, deps=deps)
    # No HTTP header holds a line break, so no client can use up a notice's key before it comes.
    return request._replace(key=f"notice\n{request.key}", extra=extra)


def direct_call(name: str, arguments: Mapping[str, Any] | None) -> DirectToolCall:
    plain = storable_arguments(arguments, "The arguments")
    return DirectToolCall(tool=checked_id(name, "A tool's name"), arguments=plain)


def _check_debounce(seconds: object, on_busy: OnBusy) -> None:
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (is_number and 0 <= cast(float, seconds) <= MAX_DEBOUNCE):
        raise InvalidRequest(
            f"debounce must be 0 to {MAX_DEBOUNCE:,} seconds, not {quoted(seconds)}."
        )
    if on_busy in ("interrupt", "reject"):
        raise InvalidRequest(f"debounce merges messages, so it cannot go with on_busy={on_busy!r}.")


def checked_turn(turn: object) -> int:
    if type(turn) is not int or turn < 1:
        raise InvalidRequest(f"A turn is a number from 1, as in `Reply.turn`, not {quoted(turn)}.")
    return turn


def as_edit(turn: int, keywords: Mapping[str, Any]) -> Any:
    """The keywords of a send that replaces a turn. It stops whatever it would drop anyway."""
    if keywords.get("debounce") is not None:
        raise InvalidRequest("An edit is answered at once, and so takes no debounce.")
    on_busy = keywords.get("on_busy", "interrupt")
    check_choice(on_busy, ("interrupt", "reject"), "on_busy")
    return {**keywords, "on_busy": on_busy, "_edits": turn}


def rating_of(turn: int, score: float, comment: str | None, by: str | None) -> Rating:
    if not isinstance(score, Real) or not 0 <= score <= 1:
        raise InvalidRequest(f"A score must be a number from 0 to 1, not {quoted(score)}.")
    if not isinstance(comment, str | None):
        raise InvalidRequest(f"A comment must be text, not {type(comment).__name__}.")
    return Rating(new_id(), checked_turn(turn), float(score), comment, optional_id(by, "by"))


def _hints(
    surface: str | None, sources: Any, vendors: Any, debounce: float | None, metadata: Any
) -> dict[str, Any] | None:
    hints: dict[str, Any] = {"debounce": debounce} if debounce else {}
    if metadata is not None:
        if not isinstance(metadata, Mapping) or not all(isinstance(k, str) for k in metadata):
            raise InvalidRequest("metadata must be a dictionary whose keys are text.")
        hints["metadata"] = storable(dict(metadata), "The metadata") or None
    if surface is not None:
        hints["surface"] = checked_id(surface, "surface").lower()
    for name, given in (("sources", sources), ("vendors", vendors)):
        if given is not None:
            several = isinstance(given, Iterable) and not isinstance(given, str)
            names = list(islice(given, _MAX_NAMES + 1)) if several else [given]
            if len(names) > _MAX_NAMES:
                raise InvalidRequest(f"{name} can have at most {_MAX_NAMES:,} names.")
            hints[name] = tuple(checked_id(each, f"Each of {name}") for each in names)
    return hints or None


def _given(settings: Settings) -> dict[str, Any]:
    settings.check_narrow("on a call")
    return settings.model_dump(mode="json", exclude_unset=True)


@lru_cache(maxsize=256)
def _schema(output: type[BaseModel]) -> Blob:
    try:
        return Blob.of(to_plain(output.model_json_schema()))
    except PydanticUserError as error:
        raise InvalidRequest(f"{output.__name__} has no JSON Schema: {error.message}") from None


class UploadSource(NamedTuple):
    """A file that has not been read yet."""

    name: str
    size: int | None
    """The size is None for a stream that cannot seek, such as a pipe."""
    read: Callable[[int], bytes]
    """Reads at most the given number of bytes."""


def sources_of(files: Any) -> list[UploadSource]:
    if files is None:
        return []
    is_one = isinstance(files, str | bytes | os.PathLike) or hasattr(files, "read")
    is_several = isinstance(files, Iterable) and not (is_one or _is_pair(files))
    if isinstance(files, Mapping):
        files = files.items()
    given = list(islice(files, MAX_FILES + 1)) if is_several else [files]
    if len(given) > MAX_FILES:
        raise InvalidRequest(f"A message can have at most {MAX_FILES} files.")
    return [_source(each) for each in given]


def are_small(sources: list[UploadSource]) -> bool:
    """Whether reading the files costs less than asking the session for its limit would."""
    sizes = (SMALL_BYTES + 1 if each.size is None else each.size for each in sources)
    return sum(sizes) <= SMALL_BYTES


def uploads_of(sources: list[UploadSource], limit: int, total: int) -> tuple[Upload, ...]:
    """`limit` holds for each file, and `total` for their sum."""
    too_much = Bounds(total, "max_total_file_bytes").refusal("The files")
    for name, size, _ in sources:
        check_size(name, size or 0, limit)
    if sum(each.size or 0 for each in sources) > total:
        raise too_much
    uploads = []
    for name, _, read in sources:
        with _naming(name):
            uploads.append(Upload(name, data := read(limit + 1)))
        check_size(name, len(data), limit)
        if (total := total - len(data)) < 0:
            raise too_much
    return tuple(uploads)


def _is_pair(file: Any) -> bool:
    match file:
        case tuple([str(), data]) | list([str(), data]):
            return isinstance(data, bytes | bytearray | memoryview)
    return False


def _source(file: Any) -> UploadSource:
    if _is_pair(file):
        name, data = checked_id(file[0], "A file's name"), file[1]
        return UploadSource(name, memoryview(data).nbytes, lambda _: bytes(data))
    if isinstance(file, str | os.PathLike):
        return _of_path(os.fsdecode(file))
    if not hasattr(file, "read"):
        raise InvalidRequest(
            f"A file must be a path, an open file or a pair of a name and bytes, not "
            f"{type(file).__name__}."
        )
    path = getattr(file, "name", None)
    name = Path(path).name if isinstance(path, str | os.PathLike) else "file"
    with _naming(name):
        size = file.seek(0, os.SEEK_END) if getattr(file, "seekable", bool)() else None
    read = partial(_read_open, getattr(file, "buffer", file), size is not None)
    return UploadSource(name, size, read)


def check_path(typed: str) -> None:
    if len(typed) > _MAX_PATH_CHARS:
        raise InvalidRequest(f"A path has at most {_MAX_PATH_CHARS:,} characters: {quoted(typed)}.")


def _of_path(typed: str) -> UploadSource:
    check_path(typed)
    path = Path(os.path.expanduser(typed))
    with _naming(typed[:MAX_ID_CHARS]):
        found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise refused(typed, "it is a folder." if path.is_dir() else "it is no ordinary file.")

    def read(most: int) -> bytes:
        with path.open("rb") as file:
            return _read_open(file, False, most)

    return UploadSource(path.name, found.st_size, read)


def _read_open(file: Any, rewind: bool, most: int) -> bytes:
    if rewind:
        file.seek(0)
    data = bytearray()
    while len(data) < most and (more := file.read(min(most - len(data), 2**20))):
        data += more.encode() if isinstance(more, str) else more
    return bytes(data)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise refused(name, "there is no such file.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise refused(name, f"{str(cause).rstrip('.')}.") from None
