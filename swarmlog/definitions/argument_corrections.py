"""Following a JSON Schema through a model's arguments, to find and correct common mistakes."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from swarmlog.definitions.schemas import referred_to
from swarmlog.events.plain import nests_deeper

_Schema = Mapping[str, Any]
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_MAX_STEPS = 200
"""A schema that takes more steps to follow, such as a recursive one, may allow anything."""


def corrected(arguments: Mapping[str, Any], schema: _Schema, max_nesting: int) -> dict[str, Any]:
    """Correct two mistakes of models: JSON sent as a string, and null for an omitted argument."""
    if any(map(_may_need_correction, arguments.values())):
        with suppress(AttributeError, LookupError, TypeError):  # The schema is malformed.
            return dict(_corrected(dict(arguments), schema, schema, max_nesting))
    return dict(arguments)


def _may_need_correction(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{"))
    return value is None or isinstance(value, (list, dict))


def _corrected(value: Any, schema: Any, root: _Schema, depth_left: int) -> Any:
    if not isinstance(value, str | list | dict) or depth_left <= 0:
        return value
    branches = list(_branches(schema, root))
    if isinstance(value, str) and _may_need_correction(value) and not _fitting(value, branches):
        parsed = _parsed(value, depth_left)
        value = parsed if parsed is not None and _fitting(parsed, branches) else value
    if isinstance(value, str) or len(fitting := _fitting(value, branches)) != 1:
        return value
    (branch,) = fitting
    if isinstance(value, list):
        return [
            _corrected(item, _inner(branch, at), root, depth_left - 1)
            for at, item in enumerate(value)
        ]
    known = branch.get("properties", {})
    optional = known.keys() - branch.get("required", ())
    return {
        name: _corrected(item, _inner(branch, name), root, depth_left - 1)
        for name, item in value.items()
        if not (item is None and name in optional)
        or _fitting(None, list(_branches(known[name], root)))
    }


def has_flag_for_number(value: Any, schema: Any, root: _Schema) -> bool:
    """Whether `true` or `false` stands for a number anywhere, which pydantic would make 1 or 0."""
    if not isinstance(value, bool | list | dict):
        return False
    fitting = _fitting(value, branches := list(_branches(schema, root)))
    if isinstance(value, bool):
        return not fitting and any(each.get("type") in ("integer", "number") for each in branches)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return len(fitting) == 1 and any(
        has_flag_for_number(item, _inner(fitting[0], key), root) for key, item in items
    )


def with_integers(value: Any, schema: Any, root: _Schema) -> Any:
    """JSON Schema takes 2.0 for an integer, which `range` or an index does not."""
    if not isinstance(value, float | list | dict):
        return value
    branches = list(_branches(schema, root))
    if isinstance(value, float):
        types = [each.get("type") for each in branches]
        listed = {name for each in types for name in (each if type(each) is list else [each])}
        is_integer = value.is_integer() and "integer" in listed and "number" not in listed
        return int(value) if is_integer else value
    if len(fitting := _fitting(value, branches)) != 1:
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    inner = {key: with_integers(item, _inner(fitting[0], key), root) for key, item in items}
    return inner if isinstance(value, dict) else [*inner.values()]


def _inner(branch: _Schema, key: int | str) -> Any:
    """The schema of a list's item or of an object's field."""
    if isinstance(key, int):
        first = branch.get("prefixItems", ())
        return first[key] if key < len(first) else branch.get("items")
    others = None if "patternProperties" in branch else branch.get("additionalProperties")
    return branch.get("properties", {}).get(key, others)


def _branches(schema: Any, root: _Schema) -> Iterator[_Schema]:
    """The alternatives that a schema allows, with its references followed."""
    stack = [schema]
    for _ in range(_MAX_STEPS):
        if not stack:
            return
        if not isinstance(each := stack.pop(), Mapping):
            yield {}
        elif each.get("nullable") is True:
            stack += [{"type": "null"}, {**each, "nullable": False}]
        elif each.get("allOf"):
            stack.append(_with_first_part(each, root))
        elif "type" in each and not each.keys() & {"$ref", "anyOf", "oneOf"}:
            yield each
        elif str(each.get("$ref")).startswith("#"):
            stack.append(referred_to(each["$ref"], root))
        elif choices := each.get("anyOf") or each.get("oneOf"):
            shared = {key: part for key, part in each.items() if key not in ("anyOf", "oneOf")}
            stack += [shared | choice for choice in choices]
        else:
            yield each
    yield {}


def _with_first_part(schema: _Schema, root: _Schema) -> _Schema:
    """Merge the first part of `allOf` into its schema. OpenAPI extends an object in that way."""
    first, *rest = schema["allOf"]
    first = dict(first) if isinstance(first, Mapping) else {}
    if str(first.get("$ref")).startswith("#"):
        rest.append(referred_to(first.pop("$ref"), root))
    return {
        **first,
        **schema,
        "allOf": [*first.get("allOf", ()), *rest],
        "properties": {**first.get("properties", {}), **schema.get("properties", {})},
        "required": [*first.get("required", ()), *schema.get("required", ())],
    }


def required_names(schema: _Schema) -> list[str]:
    """The properties that an object needs, whichever alternative it takes."""
    names = list(schema.get("required", ()))
    with suppress(LookupError, TypeError):  # A reference is no plain path.
        first, *others = [each.get("required", ()) for each in _branches(schema, schema)]
        names += [name for name in first if all(name in each for each in others)]
    return names


def _fitting(value: Any, branches: list[_Schema]) -> list[_Schema]:
    """Return the branches that allow the value's type and, if they are tagged, its tag."""

    def fits(branch: _Schema) -> bool:
        types = branch.get("type", kind := _TYPES.get(type(value)))
        if kind not in (types if isinstance(types, list) else [types]):
            return False
        if isinstance(value, dict) and len(branches) > 1:
            tags = branch.get("properties", {})
            return all(_is_listed(value[name], tags[name]) for name in value.keys() & tags.keys())
        return value is not None or _is_listed(None, branch)

    return list(filter(fits, branches))


def _is_listed(value: Any, schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return True
    return bool(schema.get("const", value) == value and value in schema.get("enum", [value]))


def _parsed(text: str, depth_left: int) -> Any:
    """Parse unambiguous JSON, and return None for any other text."""

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError
        return value

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    with suppress(ValueError, RecursionError):
        value = json.loads(
            text,
            strict=False,
            parse_constant=finite,
            parse_float=finite,
            object_pairs_hook=distinct,
        )
        return None if nests_deeper(value, depth_left) else value
    return None
