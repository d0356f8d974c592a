"""Validating values against JSON Schemas. `jsonschema` is slow to import, so that is deferred."""

import json
import re
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache
from types import UnionType
from typing import Any, NotRequired, Required, TypeVar, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from swarmlog.events.plain import parse_json, to_plain, with_sorted_sets

Output = TypeVar("Output", bound=BaseModel)

BY_NAME = "properties", "patternProperties", "dependentSchemas", "$defs", "definitions", "schemas"
"""Under these keywords, a key is a schema's name, even if it is spelt like a keyword."""
VALUES = "const", "enum", "default", "example", "examples"
"""These keywords hold data, and no schema."""


class StableSchema(GenerateJsonSchema):
    """Approvals and a workflow's steps hold only for their schema, so it must survive a restart."""

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(with_sorted_sets(dft))


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema: dict[str, Any] = to_plain(model.model_json_schema(schema_generator=StableSchema))
    return schema


def misfit(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Return a sentence that says where the value violates the schema, or None if it is valid."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = extended(validator_for(schema, default=Draft202012Validator))
    # With `$schema`, a reference to the root would lead back to the stock validator.
    schema = {key: part for key, part in schema.items() if key != "$schema"}
    # The registry is empty, so that no $ref is ever fetched.
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER, registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable as unresolvable:
        return f"The schema refers to {unresolvable.ref}, which is not in it."
    return f"At {error.json_path}: {error.message}." if error else None


@cache
def extended(kind: Any) -> Any:
    """Read schemas as their authors do: OpenAPI's `nullable`, JavaScript's patterns, decimals."""
    from jsonschema import ValidationError, validators

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not compiled(wanted).search(value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def unless_null(check: Callable[..., Any]) -> Callable[..., Any]:
        def checked(validator: Any, wanted: Any, value: Any, schema: Any) -> Any:
            is_allowed = value is None and schema.get("nullable") is True
            return () if is_allowed else check(validator, wanted, value, schema)

        return checked

    checks = kind.VALIDATORS | {"pattern": pattern, "multipleOf": _multiple_of}
    extend: Any = validators.extend
    return extend(kind, {name: unless_null(check) for name, check in checks.items()})


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterable[Any]:
    """The keyword `multipleOf`. As a binary float, 19.99 is no multiple of 0.01."""
    from jsonschema import Draft202012Validator

    with suppress(ValueError):
        if type(value) in (int, float) and not Fraction(str(value)) % Fraction(str(step)):
            return ()
    check: Any = Draft202012Validator.VALIDATORS["multipleOf"]
    return list(check(validator, step, value, schema))


def compiled(pattern: str) -> Any:
    r"""Raises `re.error`. Only `regex` knows JavaScript's `\p{L}` and `(?<name>)`."""
    try:
        return re.compile(pattern)
    except re.error:
        import regex

        with suppress(regex.error):
            return regex.compile(pattern)
        raise


def referred_to(ref: str, root: Mapping[str, Any]) -> Any:
    """The part of a schema that a path such as `#/$defs/a` leads to. Raises `LookupError`."""
    target: Any = root
    for part in ref.split("/")[1:]:
        name = part.replace("~1", "/").replace("~0", "~")
        target = target[int(name) if isinstance(target, list) else name]
    return target


def record(**fields: Any) -> dict[str, Any]:
    """The schema of an object that has exactly these fields."""
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def instance_of(output: type[Output], text: str) -> Output:
    """Parse an answer as an instance of the caller's `output` class.

    The model sees only the schema, so even a strict class takes all JSON that fits it.
    """
    try:
        return output.model_validate_json(text)
    except ValidationError as error:
        value = parse_json(text, len(text))
        if error.errors()[0]["type"] == "json_invalid":  # Such as a real line break in a string.
            text = json.dumps(value)
        elif misfit(value, output.model_json_schema()):
            raise
    fits = not misfit(value, output.model_json_schema())
    return output.model_validate_json(text, strict=False if fits else None)


def for_pydantic(hint: Any, inside: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    if sys.version_info >= (3, 12) or hint in inside:
        return hint
    if typing.is_typeddict(hint):
        fields = {}
        for name, each in get_type_hints(hint, include_extras=True).items():
            need: Any = Required if name in hint.__required_keys__ else NotRequired
            marked = each if get_origin(each) in (Required, NotRequired) else need[each]
            fields[name] = for_pydantic(marked, (*inside, hint))
        make: Any = typing_extensions.TypedDict
        rebuilt = make(hint.__name__, fields)
        rebuilt.__doc__ = hint.__doc__
        return rebuilt
    parts = tuple(for_pydantic(each, inside) for each in get_args(hint))
    if all(new is old for new, old in zip(parts, get_args(hint), strict=True)):
        return hint
    origin: Any = typing.Union if get_origin(hint) is UnionType else get_origin(hint)
    return origin[parts if len(parts) > 1 else parts[0]]
