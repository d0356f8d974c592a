"""Showing a model whatever a tool has returned. What JSON cannot hold is marked in its place."""

import base64
import dataclasses
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Set, ValuesView
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from swarmlog.events.errors import describe, without_url_secrets
from swarmlog.events.plain import json_key, labelled, to_plain
from swarmlog.events.sizes import is_array, measure

_MAX_NESTING = 64
_START_BYTES = 2**18
"""How much is written of data that is over its limit. All up to the limit would take seconds."""
_SPARE_CHARS = 1024
_MAX_HEX_BYTES = 256
_MAX_INT_BITS = 14_000
"""Python refuses to write a larger number in decimal."""
_IMAGE_MARK = "\0image:"
_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}

OnImage = Callable[[bytes, str], str]
"""Takes an image and its media type, and gives the text that stands in its place."""


def display(value: object, max_bytes: int, on_image: OnImage | None = None) -> str:
    """Text as it is, and anything else as JSON. It never raises."""
    if type(value) is str:
        return cut(value, max_bytes)
    room = _START_BYTES if max_bytes > _START_BYTES and _is_over(value, max_bytes) else max_bytes
    return cut(json.dumps(displayable(value, room, on_image), ensure_ascii=False), max_bytes, room)


def _is_over(value: object, max_bytes: int) -> bool:
    try:
        return measure(value, max_bytes, binary=False).bytes > max_bytes
    except BaseException:  # It has run a tool's own code. The converter marks what fails there.
        return False


def displayable(value: object, max_bytes: int, on_image: OnImage | None = None) -> Any:
    """The value in JSON's types. Items are left out only once its JSON is over `max_bytes`."""
    return _Converter(max_bytes, on_image).convert(value)


def image_type(data: bytes) -> str | None:
    """The media type, if the bytes start as an image of a format that providers take."""
    return next((kind for kind, start in _IMAGES.items() if re.match(start, data, re.DOTALL)), None)


def image_as_text(data: bytes, media_type: str) -> str:
    """The form in which an image leaves the sandbox, whose results are JSON."""
    return _IMAGE_MARK + base64.b64encode(data).decode()


def with_images(value: Any) -> Any:
    """Plain data, with bytes in the place of each text that `image_as_text` made."""
    if isinstance(value, list):
        return list(map(with_images, value))
    if isinstance(value, dict):
        return {key: with_images(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith(_IMAGE_MARK):
        with suppress(ValueError):
            return base64.b64decode(value.removeprefix(_IMAGE_MARK))
    return value


def cut(text: str, max_bytes: int, room: int | None = None) -> str:
    """The text or, if it is over the limit or a smaller `room`, its start and a mark."""
    room = max_bytes if room is None else room
    data = text[: room + 1].encode("utf-8", "surrogatepass")
    if len(data) <= room:
        return text
    mark = f"\n[Cut: the whole is over {max_bytes:,} bytes.]"
    return data[: max(0, room - len(mark))].decode(errors="ignore") + mark


class _Converter:
    def __init__(self, room: int, on_image: OnImage | None = None) -> None:
        self._room, self._on_image = room, on_image
        self._parents: list[int] = []

    def convert(self, value: Any) -> Any:
        kind = type(value)
        self._room -= len(value) + 2 if kind is str else 2
        if kind is str and self._room < -_SPARE_CHARS:  # The rest would be cut off anyway.
            return value[: max(len(value) + self._room, 0) + _SPARE_CHARS]
        if value is None or kind is str or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= _MAX_INT_BITS else hex(value)
        if kind is float:
            return to_plain(value)
        if kind.__name__ in ("NaTType", "NAType"):  # These are pandas' missing values.
            return None
        if id(value) in self._parents:
            return f"[Not shown again: the {kind.__name__} that this is in.]"
        if len(self._parents) >= _MAX_NESTING:
            return f"[Not shown: it nests more than {_MAX_NESTING} deep.]"
        self._parents.append(id(value))
        try:
            return self._converted(value)
        except BaseException as error:
            return _failed(error)
        finally:
            self._parents.pop()

    def _converted(self, value: Any) -> Any:
        if type(value) not in (dict, list):
            rows = max(self._room, 0) // 2 + 2 * _MAX_NESTING  # Each takes two bytes or more.
            if is_array(type(value)) and value.shape and value.shape[0] > rows:
                value = getattr(value, "iloc", value)[:rows]
            value = _with_labels(value)
        match value:
            case dict() | Mapping():
                pairs = [(self._key(key), self.convert(value[key])) for key in self._fitting(value)]
                return plain if len(plain := dict(pairs)) == len(pairs) else list(map(list, pairs))
            case Enum():
                return self.convert(value.value)
            case float():
                return to_plain(value)
            case bytes() | bytearray() | memoryview():
                if self._on_image and (kind := image_type(bytes(value[:16]))):
                    return self._on_image(bytes(value), kind)
                return self.convert(_bytes_as_text(bytes(value)))
            case list() | tuple() | Set() | deque() | range() | KeysView() | ValuesView():
                return [self.convert(each) for each in self._fitting(value)]
            case Iterator():  # Reading it would run more of the tool's code, perhaps for ever.
                return f"[Not shown: an unread {type(value).__name__}.]"
        if self._on_image and (image := _drawn(value)):
            return self.convert(image)
        if hasattr(type(value), "__pydantic_serializer__"):
            return self._model(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._dataclass(value)
        if hasattr(type(value), "tolist"):
            is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
            return self.convert((value.astype(str) if is_time else value).tolist())
        try:
            return self.convert(to_jsonable_python(value))
        except (TypeError, ValueError):
            return self.convert(_object_as_text(value))

    def _model(self, model: Any) -> Any:
        """A model is shown as pydantic writes it. If that fails, each field is tried alone."""
        write = partial(to_jsonable_python, model, fallback=self.convert)
        try:
            return self._written(write)
        except BaseException:
            kind = type(model)
        if getattr(kind, "__pydantic_root_model__", False):
            return self._field(model, "root")
        shown: dict[str, Any] = {}
        fields = [name for name, each in kind.__pydantic_fields__.items() if not each.exclude]
        extra = getattr(model, "__pydantic_extra__", None) or ()
        for name in (*fields, *extra, *kind.__pydantic_decorators__.computed_fields):
            try:
                shown |= self._written(partial(write, include={name}))
            except BaseException:
                shown[name] = self._field(model, name)
        return shown

    def _written(self, write: Callable[[], Any]) -> Any:
        room = self._room
        try:
            plain = write()
        finally:
            self._room = room  # Whatever it has converted is counted below, or not used.
        self._parents, parents = self._parents[:-1], self._parents
        try:
            return self.convert(plain)
        finally:
            self._parents = parents

    def _dataclass(self, value: Any) -> Any:
        """Fields that its repr hides may hold clients or keys, so they are shown only if plain."""
        fields = dataclasses.fields(value)
        if not all(each.repr for each in fields):
            with suppress(TypeError, ValueError):
                return self._written(partial(to_plain, value))
        return {
            each.name: self._field(value, each.name) if each.repr else "[Not shown.]"
            for each in fields
        }

    def _field(self, holder: object, name: str) -> Any:
        try:
            return self.convert(getattr(holder, name))
        except BaseException as error:
            return _failed(error)

    def _key(self, key: object) -> str:
        return json_key(self.convert(key))

    def _fitting(self, items: Iterable[Any]) -> Iterator[Any]:
        for each in items:
            if self._room < -2 * _MAX_NESTING:
                return
            yield each


def _with_labels(value: Any) -> Any:
    if (table := labelled(value)) is not None:
        return table
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if "_sa_instance_state" in getattr(value, "__dict__", ()):  # It is a row of SQLAlchemy's ORM.
        return {name: each for name, each in vars(value).items() if name[0] != "_"}
    return value


def _drawn(value: Any) -> bytes | None:
    """The bytes of a Pillow image, or of another object that notebooks show as a picture."""
    for name in ("_repr_png_", "_repr_jpeg_"):
        if hasattr(type(value), name) and isinstance(data := getattr(value, name)(), bytes):
            return data
    return None


def _failed(error: BaseException) -> str:
    return f"[Not shown: reading it raised {describe(error, 200)}]"


def _bytes_as_text(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return data.decode()
    if len(data) <= _MAX_HEX_BYTES:
        return f"[{len(data)} bytes, in hex: {data.hex()}]"
    return f"[Not shown: {len(data):,} bytes of binary data.]"


def _object_as_text(value: object) -> str:
    """Only what an object says of itself is shown, since its attributes may hold keys."""
    kind: Any = type(value)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
        return f"[Not shown: an instance of {kind.__name__}, which has no JSON or text form.]"
    return without_url_secrets(str(value))
