"""Turning the arguments that a program gives for a tool call into the plain data that is stored."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from swarmlog.definitions.state_handles import storable
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import to_plain


def storable_arguments(arguments: Mapping[str, Any] | None, subject: str) -> dict[str, Any]:
    """A pydantic model is stored under its serialization aliases, and the tool reads it under its
    validation aliases. Where those differ, a field would take its default in silence.
    """
    if not isinstance(arguments, Mapping | None):
        raise InvalidRequest(f"{subject} must be a dictionary, not {type(arguments).__name__}.")
    plain: dict[str, Any] = storable(dict(arguments or {}), subject)
    for path, model in _models(arguments):
        if name := _lost_field(model):
            raise InvalidRequest(
                f"{subject} would lose '{'.'.join(map(str, (*path, name)))}', which its model "
                "writes under one name and reads under another. Give that field one alias=, or "
                "pass a dictionary."
            )
    return plain


def _lost_field(model: BaseModel) -> str | None:
    fields = type(model).model_fields
    if any(each.serialization_alias != each.validation_alias for each in fields.values()):
        with suppress(ValidationError):  # A tool that takes this model reports that itself.
            read = model.model_validate(to_plain(model), strict=False)
            for name, field in fields.items():
                is_unread = name not in read.model_fields_set and not field.exclude
                if is_unread and getattr(model, name, None) != getattr(read, name):
                    return name
    return None


def _models(
    value: object, path: tuple[object, ...] = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[object, ...], BaseModel]]:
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
