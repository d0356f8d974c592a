"""Correcting the two slips in a model's arguments whose meaning is plain.

A list or an object may come as a JSON string, and `null` may come for what can be left out.
A value that its schema allows is never changed, and whatever else is wrong is left to be refused.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from swarmlog.events.plain import nests_deeper

_Schema = Mapping[str, Any]
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_MAX_STEPS = 200
"""A schema that takes more to follow, as one does that refers to itself, may allow anything."""


def corrected(arguments: Mapping[str, Any], schema: _Schema, max_nesting: int) -> dict[str, Any]:
    if not any(map(_may_hold_a_slip, arguments.values())):
        return dict(arguments)
    try:
        return dict(_corrected(dict(arguments), schema, schema, max_nesting))
    except (AttributeError, LookupError, TypeError):  # The schema is malformed.
        return dict(arguments)


def _may_hold_a_slip(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{"))
    return value is None or isinstance(value, (list, dict))


def _corrected(value: Any, schema: Any, root: _Schema, room: int) -> Any:
    if not isinstance(value, str | list | dict) or room <= 0:
        return value
    branches = list(_branches(schema, root))
    if isinstance(value, str) and _may_hold_a_slip(value) and not _fitting(value, branches):
        parsed = _parsed(value, room)
        value = parsed if parsed is not None and _fitting(parsed, branches) else value
    if isinstance(value, str) or len(fitting := _fitting(value, branches)) != 1:
        return value
    (branch,) = fitting
    if isinstance(value, list):
        return [
            _corrected(item, _inner(branch, at), root, room - 1) for at, item in enumerate(value)
        ]
    known = branch.get("properties", {})
    optional = known.keys() - branch.get("required", ())
    return {
        name: _corrected(item, _inner(branch, name), root, room - 1)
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
        elif "type" in each and not each.keys() & {"$ref", "anyOf", "oneOf"}:
            yield each
        elif str(each.get("$ref")).startswith("#"):
            target: Any = root
            for part in each["$ref"].split("/")[1:]:
                target = target[int(part) if isinstance(target, list) else part]
            stack.append(target)
        elif choices := each.get("anyOf") or each.get("oneOf"):
            shared = {key: part for key, part in each.items() if key not in ("anyOf", "oneOf")}
            stack += [shared | choice for choice in choices]
        elif len(each.get("allOf", ())) == 1:
            stack += each["allOf"]
        else:
            yield each
    yield {}


def _fitting(value: Any, branches: list[_Schema]) -> list[_Schema]:
    """Those that allow a value of this type and, if they are tagged, an object with this tag."""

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


def _parsed(text: str, room: int) -> Any:
    """None unless it is JSON that can be read in only one way."""

    def refuse(_: str) -> NoReturn:
        raise ValueError

    def finite(number: str) -> float:
        return value if math.isfinite(value := float(number)) else refuse(number)

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return found if len(found := dict(pairs)) == len(pairs) else refuse(text)

    try:
        value = json.loads(
            text,
            strict=False,
            parse_constant=refuse,
            parse_float=finite,
            object_pairs_hook=distinct,
        )
        return None if nests_deeper(value, room) else value
    except (ValueError, RecursionError):
        return None
