"""Finding a field that is lost when a pydantic model is stored as an argument, and parsed again.

A field may be written under one name and read under another. It then takes its default in silence.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.tool import AnyTool

_Path = tuple[object, ...]


def lost_field(tool: AnyTool, given: Mapping[str, Any], plain: Mapping[str, Any]) -> str | None:
    """The path of a field whose value the tool would not get. `plain` is the stored `given`."""
    doubtful = {path: model for path, model in _models(given) if _has_two_names(model)}
    with suppress(InvalidArguments):  # The call itself reports that.
        for path, parsed in _models(tool.parse(plain)) if doubtful else ():
            if type(model := doubtful.get(path)) is not type(parsed):
                continue
            for name, field in type(parsed).model_fields.items():
                is_unread = name not in parsed.model_fields_set and not field.exclude
                if is_unread and getattr(model, name, None) != getattr(parsed, name):
                    return ".".join(map(str, (*path, name)))
    return None


def _has_two_names(model: BaseModel) -> bool:
    fields = type(model).model_fields.values()
    return any(each.serialization_alias != each.validation_alias for each in fields)


def _models(
    value: object, path: _Path = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[_Path, BaseModel]]:
    if type(value) in (str, int, float) or id(value) in above:  # A serializer may hide a cycle.
        return
    above = (*above, id(value))
    if isinstance(value, BaseModel):
        yield path, value
        fields = type(value).model_fields
        value = {name: getattr(value, name, None) for name in fields if not fields[name].exclude}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _models(item, (*path, key), above)
