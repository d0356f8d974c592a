"""Checks of what a model wrote: its schemas, and the output of its test cases.

These schemas are applied in our actors, so all that could take long is refused.
"""

import json
import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from swarmlog.definitions.schemas import extended
from swarmlog.events.errors import SwarmlogError
from swarmlog.events.plain import nests_deeper, well_formed

_MAX_CHARACTERS = 20_000
_MAX_NESTING = 24
_SLOW = (
    "$ref", "$dynamicRef", "$schema", "patternProperties", "unevaluatedProperties",
    "unevaluatedItems",
)  # fmt: skip
"""Each of these keywords can make a check take exponential time."""


class ForgeRefused(SwarmlogError):
    def __init__(self, gate: str, reason: str) -> None:
        super().__init__(gate, reason)

    def __str__(self) -> str:
        return "Refused at the {} gate: {}".format(*self.args)


def truncated(text: str, most: int = 1000) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def fault_in_schema(schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, FormatChecker, exceptions

    if len(json.dumps(schema)) > _MAX_CHARACTERS or nests_deeper(schema, _MAX_NESTING):
        return f"it has over {_MAX_CHARACTERS:,} characters, or nests over {_MAX_NESTING} deep"
    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except exceptions.SchemaError as error:
        return f"it is no valid JSON Schema (at {error.json_path}: {truncated(error.message)})"
    for part in _parts(schema):
        if slow := [each for each in _SLOW if each in part]:
            return f"it uses {slow[0]}, which is not supported; write each part out in place"
        try:
            _matcher(part.get("pattern", ""))
        except SchemaError:
            return "it has a pattern that is not valid, or uses look-around or back-references"
    return None


def misfit(value: Any, schema: dict[str, Any]) -> str | None:
    """Return a sentence that says where the value first violates the schema, or None."""
    error = next(_validator()(schema).iter_errors(value), None) if schema else None
    return f"At {error.json_path}: {truncated(error.message)}." if error else None


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, dict):
        yield schema
        for each in DRAFT202012.subresources_of(schema):
            yield from _parts(each)


@lru_cache(256)
def _matcher(pattern: str) -> SchemaValidator:
    """Compile a pattern with pydantic's engine, which unlike `re` takes linear time."""
    return SchemaValidator(core_schema.str_schema(pattern=well_formed(pattern)))


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matcher(wanted).isinstance_python(well_formed(value)):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def unique(_: Any, wanted: bool, value: Any, __: Any) -> Iterator[ValidationError]:
        items = value if wanted and isinstance(value, list) else []
        if len({json.dumps(each, sort_keys=True) for each in items}) < len(items):
            yield ValidationError("its items are not all different")

    extend: Any = validators.extend
    return extend(extended(Draft202012Validator), {"pattern": pattern, "uniqueItems": unique})


def difference(output: Any, expected: Any, scrub: Callable[[str], str] = str) -> str | None:
    if _same(output, expected):
        return None
    got, wanted = (truncated(json.dumps(each, ensure_ascii=False)) for each in (output, expected))
    return f"It returned {scrub(got)}, and {wanted} was expected."


def _same(one: Any, other: Any) -> bool:
    """Compare as JSON values: 1 equals 1.0 but not true, and floats may differ by rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-12)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
